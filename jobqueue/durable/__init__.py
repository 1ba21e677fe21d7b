"""Jobs that wait, as Redis keeps them. worker/execution/waits/waiting.py says how a job waits."""
