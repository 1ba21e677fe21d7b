"""Chains and batches, as Redis keeps them."""
