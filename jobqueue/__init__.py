"""A fast background job queue on Redis that loses no job and spares recovering services.

Each name is imported on first use. So a program pays only for what it uses, and a worker's parent
process, which runs this file too, loads neither pydantic's models nor asyncio.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.3.0"

if TYPE_CHECKING:
    __all__: list[str]

    # `as` tells type checkers that a name is public.
    # isort: off
    from jobqueue.client import Client as Client
    from jobqueue.dispatch.memo import Memo as Memo
    from jobqueue.dispatch.producer import (
        adispatch_many as adispatch_many,
        dispatch_many as dispatch_many,
    )
    from jobqueue.dispatch.refs import JobRef as JobRef, WorkflowRef as WorkflowRef
    from jobqueue.dispatch.workflows import Workflow as Workflow, batch as batch, chain as chain
    from jobqueue.gathering.option import Gather as Gather
    from jobqueue.guards.kinds import (
        CircuitBreaker as CircuitBreaker,
        Concurrency as Concurrency,
        Guard as Guard,
        RateLimit as RateLimit,
        RetryBudget as RetryBudget,
    )
    from jobqueue.jobs.attempt import Attempt as Attempt, current as current
    from jobqueue.jobs.context import context as context
    from jobqueue.jobs.events import off as off, on as on, remark as remark
    from jobqueue.jobs.job import Job as Job, UnreadableJob as UnreadableJob
    from jobqueue.jobs.middleware import use as use
    from jobqueue.jobs.task import Task as Task, task as task
    from jobqueue.model.backoff import exponential as exponential, ladder as ladder
    from jobqueue.model.errors import (
        ConfigError as ConfigError,
        IncompatibleFormat as IncompatibleFormat,
        JobCancelled as JobCancelled,
        JobFailed as JobFailed,
        JobQueueError as JobQueueError,
        JobTimeout as JobTimeout,
        NotFound as NotFound,
        PayloadError as PayloadError,
        ResultTimeout as ResultTimeout,
        Unavailable as Unavailable,
        Undecryptable as Undecryptable,
        WaitTimeout as WaitTimeout,
        WrongState as WrongState,
    )
    from jobqueue.model.masking import is_secret_name as is_secret_name
    from jobqueue.model.overview import Stall as Stall
    from jobqueue.model.records import State as State, Update as Update
    from jobqueue.model.signals import (
        Fail as Fail,
        Release as Release,
        Retry as Retry,
        Skip as Skip,
        Throttled as Throttled,
    )
    from jobqueue.resilience.failover import Failover as Failover
    from jobqueue.resilience.retrying import retrying as retrying
    from jobqueue.schedules.declaring import schedule as schedule
    from jobqueue.settings import configure as configure, configure_defaults as configure_defaults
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
        "model.masking": "is_secret_name",
        "model.overview": "Stall",
        "model.records": "State Update",
        "model.signals": "Fail Release Retry Skip Throttled",
        "resilience.failover": "Failover",
        "resilience.retrying": "retrying",
        "schedules.declaring": "schedule",
        "settings": "configure configure_defaults",
    }
    __all__ = sorted(name for names in _NAMES_BY_MODULE.values() for name in names.split())

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names.split():
                value = globals()[name] = getattr(import_module(f"jobqueue.{module}"), name)
                return value
        raise AttributeError(f"module 'jobqueue' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list({*globals(), *__all__})
