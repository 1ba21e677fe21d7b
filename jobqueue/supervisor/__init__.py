"""The parent process: it runs no jobs, and looks after the children that do."""
