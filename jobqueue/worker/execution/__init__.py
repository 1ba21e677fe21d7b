"""One job's run, from its stored body to its outcome. Start at executor.py."""
