"""Small apps to read and run. Each module says how."""
