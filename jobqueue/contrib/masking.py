"""Keeps a job's secrets out of what is sent to other services."""

from typing import Any

from jobqueue.jobs.job import Job
from jobqueue.model.masking import MASK, Secrets
from jobqueue.model.text import mask_urls
from jobqueue.payload.secrets import secrets_of


def secrets_in_reach_of(job: Job) -> list[str | bytes]:
    """Its payload's, and those that its run has received since."""
    return secrets_of(job) + job.attempt.known_secrets()


def masked(data: Any, job: Job) -> Any:
    """A copy of JSON-like data with the job's secrets, and passwords in URLs, masked."""
    secrets = secrets_in_reach_of(job)
    mask = Secrets(secrets).mask

    def copy(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: copy(part) for key, part in value.items()}
        if isinstance(value, list | tuple):
            return [copy(part) for part in value]
        if isinstance(value, str):
            return mask_urls(mask(value))
        return MASK if isinstance(value, bytes) and value in secrets else value

    return copy(data)
