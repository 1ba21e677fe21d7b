"""The parent process: it runs no jobs, and looks after the children that do.

Start at parent.py, the main loop. children.py decides which processes should exist, process.py is
one of them, and keeper.py renews their leases. worker/protocol/ has what the two sides share.
"""
