"""What users write: jobs, tasks, middleware and listeners.

Start at job.py. Each subclass of `Job` gets a `Definition` (definition.py), and each try of a job
an `Attempt` (attempt.py).
"""
