"""Celery's helpers."""

from uuid import uuid4


def uuid() -> str:
    return str(uuid4())
