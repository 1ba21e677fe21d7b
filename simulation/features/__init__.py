"""One file for each feature: its options, its actions and its rules. See ../feature.py."""
