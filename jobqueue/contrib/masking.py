"""Keeps a job's secrets out of what is sent to other services."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from pydantic import Secret, SecretBytes, SecretStr

from jobqueue.jobs.job import Job
from jobqueue.model.body import MASK
from jobqueue.model.text import mask_urls


def secrets_of(job: Job) -> list[str]:
    """The values of its secret fields. Longest first, since one may contain another."""
    return sorted(filter(None, _secrets(job.model_dump(warnings=False))), key=len, reverse=True)


def masked(data: Any, secrets: list[str]) -> Any:
    """A copy of JSON-like data with the secrets, and passwords in URLs, masked in all its text."""
    if isinstance(data, dict):
        return {key: masked(value, secrets) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [masked(value, secrets) for value in data]
    if not isinstance(data, str):
        return data
    for secret in secrets:
        data = data.replace(secret, MASK)
    return mask_urls(data)


def _secrets(value: object) -> Iterator[str]:
    if isinstance(value, SecretStr | SecretBytes | Secret):
        plain = value.get_secret_value()
        yield plain.decode(errors="replace") if isinstance(plain, bytes) else str(plain)
        if isinstance(plain, str | bytes):
            # Errors often quote a value, which escapes some of its characters.
            yield repr(plain).removeprefix("b")[1:-1]
    elif isinstance(value, Collection) and not isinstance(value, str | bytes):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _secrets(part)
