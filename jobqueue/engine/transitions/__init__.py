"""The calls that change what Redis holds. Each runs one script."""
