"""One namespace as several whole stores, which a Redis Cluster spreads over its nodes.

The scripts and the queries know one store only. `routing` picks the partition for a dispatch,
`fanout` runs a query on each and merges the answers, and `forwarding` moves a misplaced job.
"""
