"""The way to the Redis server that holds a namespace, through restarts and failovers.

Start at link.py. For each call it asks topology.py where the primary is, takes a connection
(wire.py) from its pool or from dialer.py, and has replicas.py confirm what the call has written.

redis-py's `Connection` does the connecting, TLS, login and parsing. Its clients are not used: they
resend by rules of their own, and follow a Cluster's `ASK`, which is unsafe for our scripts.
"""
