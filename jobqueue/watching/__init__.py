"""Following a job as it runs: its lines, and news of it for the processes that wait for it."""
