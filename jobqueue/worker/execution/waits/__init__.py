"""A job's `sleep`, `wait_for` and `run`. Start at waiting.py; durable/ has Redis's side."""
