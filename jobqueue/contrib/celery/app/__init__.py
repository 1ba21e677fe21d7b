"""The app and its tasks."""

from jobqueue.contrib.celery.app.base import Celery, shared_task

__all__ = ["Celery", "shared_task"]
