"""The calls that only read."""
