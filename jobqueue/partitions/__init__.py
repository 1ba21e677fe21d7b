"""One namespace as several whole stores, which a Redis Cluster spreads over its nodes.

The engine knows one store only. `Namespace` is a store that stands for all of them: it makes ids
that name a partition, routes each dispatch, and tells queries which stores to ask.

Partition 0 is the *home*. A *place* is the number that a class's `partition_by` gives a job or a
guard: modulo the number of partitions, it says where that belongs.
"""
