"""What the real code runs on: simulated time, threads, processes and network; a real Redis."""
