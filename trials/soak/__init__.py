"""A long run of mixed jobs while processes and Redis are killed, frozen and cut off."""
