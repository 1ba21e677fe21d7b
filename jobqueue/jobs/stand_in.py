"""What `failed` listeners get in place of a job that no worker could read."""

from pydantic import Field

from jobqueue.jobs.job import Job


class UnreadableJob(Job):
    name: str
    """The stored name of its class, or "?" if even that is unreadable."""
    payload: bytes = Field(repr=False)
    """As stored, and so with any secrets in the clear."""
