"""`python -m jobqueue`."""

from jobqueue.cli import main

main(prog_name="jobqueue")
