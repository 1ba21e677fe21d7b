"""Celery's interface, on jobqueue. An app moves by rewriting `from celery` in its imports.

Modules that Celery also has hold its names. The others do the work, with nothing but jobqueue's
public interface: `sending` makes a job of a call, `running` runs it, `backend` keeps its state,
`beat` declares schedules, and `importing` empties a broker.
"""

from jobqueue.contrib.celery import exceptions, result, schedules, signals, states
from jobqueue.contrib.celery._state import current_app, current_task
from jobqueue.contrib.celery.app.base import Celery, shared_task
from jobqueue.contrib.celery.app.task import Task
from jobqueue.contrib.celery.canvas import Signature, chain, chord, group, signature, subtask
from jobqueue.contrib.celery.utils import uuid

__all__ = [
    "Celery",
    "Signature",
    "Task",
    "chain",
    "chord",
    "current_app",
    "current_task",
    "exceptions",
    "group",
    "result",
    "schedules",
    "shared_task",
    "signals",
    "signature",
    "states",
    "subtask",
    "uuid",
]
