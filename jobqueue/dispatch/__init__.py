"""From job objects to stored jobs, and the refs that lead back to them.

1. A dispatch begins in producer.py, or for a chain or a batch in workflows.py.
2. Each job is checked and encoded as an envelope (envelopes.py), and encrypted (engine/sealing.py).
3. The envelopes go to Redis now, or wait for a database's commit (sending.py).
4. The caller gets a ref, through which to follow or cancel the job (refs.py).
"""
