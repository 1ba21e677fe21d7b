"""Where jobs run, and how they are stopped. Start at pool.py, and then slot.py."""
