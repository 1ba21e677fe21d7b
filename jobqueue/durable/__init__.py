"""Jobs that wait, as Redis keeps them. worker/execution/waiting.py says how a job waits."""
