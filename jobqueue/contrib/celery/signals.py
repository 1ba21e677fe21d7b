"""Celery's signals. Those of a worker are sent in each of its processes."""

from collections.abc import Callable
from typing import Any

from jobqueue import ConfigError
from jobqueue.contrib.celery._state import log_error


class Signal:
    def __init__(self, name: str = "", **_: Any) -> None:
        self.name = name
        self.receivers: dict[tuple[Any, Any], Callable[..., Any]] = {}
        """By the receiver or its `dispatch_uid`, and the sender that it waits for."""

    def connect(
        self, receiver: Any = None, sender: Any = None, weak: bool = True, dispatch_uid: Any = None
    ) -> Any:
        """Also a decorator. A receiver is kept alive, whatever `weak` says."""
        if receiver is None:
            return lambda receiver: self.connect(receiver, sender, weak, dispatch_uid)
        self.receivers.setdefault((dispatch_uid or receiver, sender), receiver)
        return receiver

    def disconnect(
        self, receiver: Any = None, sender: Any = None, dispatch_uid: Any = None
    ) -> bool:
        return self.receivers.pop((dispatch_uid or receiver, sender), None) is not None

    def send(self, sender: Any, **details: Any) -> None:
        for (_, wanted), receiver in list(self.receivers.items()):
            try:
                if wanted is None or wanted == sender:
                    receiver(signal=self, sender=sender, **details)
            except Exception:
                log_error(f"A receiver of {self.name}")


before_task_publish = Signal("before_task_publish")
after_task_publish = Signal("after_task_publish")
task_prerun = Signal("task_prerun")
task_postrun = Signal("task_postrun")
task_success = Signal("task_success")
task_failure = Signal("task_failure")
task_retry = Signal("task_retry")
task_revoked = Signal("task_revoked")
celeryd_init = Signal("celeryd_init")
worker_init = Signal("worker_init")
setup_logging = Signal("setup_logging")
after_setup_logger = Signal("after_setup_logger")
after_setup_task_logger = Signal("after_setup_task_logger")
worker_process_init = Signal("worker_process_init")
worker_ready = Signal("worker_ready")
worker_shutting_down = Signal("worker_shutting_down")
worker_process_shutdown = Signal("worker_process_shutdown")
worker_shutdown = Signal("worker_shutdown")


def __getattr__(name: str) -> Signal:
    if name.startswith(("task_", "worker_", "celeryd_", "beat_", "heartbeat_", "eventlet_")):
        raise ConfigError(
            f"jobqueue never sends Celery's signal {name}. Use task_prerun, task_failure or "
            "worker_process_init, or one of the events of jobqueue.on()."
        )
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
