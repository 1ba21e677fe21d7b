"""What is kept of jobs that have ended, and the statistics of their classes."""
