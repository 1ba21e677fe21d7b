"""A fast background job queue on Redis that loses no job and spares recovering services.

Each name is imported on first use. So a program pays only for what it uses, and a worker's parent
process, which runs this file too, loads neither pydantic's models nor asyncio.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.3.0"

if TYPE_CHECKING:
    from jobqueue.client import Client
    from jobqueue.dispatch.memo import Memo
    from jobqueue.dispatch.producer import adispatch_many, dispatch_many
    from jobqueue.dispatch.refs import JobRef, WorkflowRef
    from jobqueue.dispatch.workflows import Workflow, batch, chain
    from jobqueue.gathering.option import Gather
    from jobqueue.guards.kinds import CircuitBreaker, Concurrency, Guard, RateLimit, RetryBudget
    from jobqueue.jobs.attempt import Attempt, current
    from jobqueue.jobs.context import context
    from jobqueue.jobs.events import off, on, remark
    from jobqueue.jobs.job import Job, UnreadableJob
    from jobqueue.jobs.middleware import use
    from jobqueue.jobs.task import Task, task
    from jobqueue.model.backoff import exponential, ladder
    from jobqueue.model.errors import (
        ConfigError,
        IncompatibleFormat,
        JobCancelled,
        JobFailed,
        JobQueueError,
        JobTimeout,
        NotFound,
        PayloadError,
        ResultTimeout,
        Unavailable,
        Undecryptable,
        WaitTimeout,
        WrongState,
    )
    from jobqueue.model.overview import Stall
    from jobqueue.model.records import State, Update
    from jobqueue.model.signals import Fail, Release, Retry, Skip, Throttled
    from jobqueue.resilience.failover import Failover
    from jobqueue.resilience.retrying import retrying
    from jobqueue.schedules.declaring import schedule
    from jobqueue.settings import configure, configure_defaults
else:
    _NAMES_BY_MODULE = {
        "client": "Client",
        "dispatch.memo": "Memo",
        "dispatch.producer": "adispatch_many dispatch_many",
        "dispatch.refs": "JobRef WorkflowRef",
        "dispatch.workflows": "Workflow batch chain",
        "gathering.option": "Gather",
        "guards.kinds": "CircuitBreaker Concurrency Guard RateLimit RetryBudget",
        "jobs.attempt": "Attempt current",
        "jobs.context": "context",
        "jobs.events": "off on remark",
        "jobs.job": "Job UnreadableJob",
        "jobs.middleware": "use",
        "jobs.task": "Task task",
        "model.backoff": "exponential ladder",
        "model.errors": (
            "ConfigError IncompatibleFormat JobCancelled JobFailed JobQueueError JobTimeout "
            "NotFound PayloadError ResultTimeout Unavailable Undecryptable WaitTimeout WrongState"
        ),
        "model.overview": "Stall",
        "model.records": "State Update",
        "model.signals": "Fail Release Retry Skip Throttled",
        "resilience.failover": "Failover",
        "resilience.retrying": "retrying",
        "schedules.declaring": "schedule",
        "settings": "configure configure_defaults",
    }

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names.split():
                value = globals()[name] = getattr(import_module(f"jobqueue.{module}"), name)
                return value
        raise AttributeError(f"module 'jobqueue' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list({*globals(), *__all__})


__all__ = [
    "Attempt",
    "CircuitBreaker",
    "Client",
    "Concurrency",
    "ConfigError",
    "Fail",
    "Failover",
    "Gather",
    "Guard",
    "IncompatibleFormat",
    "Job",
    "JobCancelled",
    "JobFailed",
    "JobQueueError",
    "JobRef",
    "JobTimeout",
    "Memo",
    "NotFound",
    "PayloadError",
    "RateLimit",
    "Release",
    "ResultTimeout",
    "Retry",
    "RetryBudget",
    "Skip",
    "Stall",
    "State",
    "Task",
    "Throttled",
    "Unavailable",
    "Undecryptable",
    "UnreadableJob",
    "Update",
    "WaitTimeout",
    "Workflow",
    "WorkflowRef",
    "WrongState",
    "adispatch_many",
    "batch",
    "chain",
    "configure",
    "configure_defaults",
    "context",
    "current",
    "dispatch_many",
    "exponential",
    "ladder",
    "off",
    "on",
    "remark",
    "retrying",
    "schedule",
    "task",
    "use",
]
