"""Logging in a child process, which is a guest in the app.

The app sets up its logging as in any other process, and its lines stay as it formats them. Through
each library's own hooks we add the job's fields, and print what has nowhere else to go.

Our own lines, and those of the parent, go to the first library that the app has set up: structlog,
then loguru, then `logging`. So they pass through its redaction.
"""

import importlib
import io
import logging
import sys
from collections.abc import Callable
from types import ModuleType

from jobqueue.jobs.definition import registry
from jobqueue.model.log import Destination, Fields, log, to_logging
from jobqueue.worker.ending import flush_streams
from jobqueue.worker.logs import for_logging
from jobqueue.worker.logs.lines import job_fields, with_defaults
from jobqueue.worker.protocol.options import LogFormat
from jobqueue.worker.protocol.output import output
from jobqueue.worker.protocol.relay import Receiver

binders: list[Callable[[], None]] = []
"""Called in a job's context once it is decoded, for a library that cannot ask for its fields."""

_structlog: ModuleType | None = None
_loguru: ModuleType | None = None
"""Our adapters. Each is imported only once the app has imported its library."""
_receiver = Receiver()
_is_ready = False


def configure(level: str | None, format: LogFormat | None) -> None:
    """Call before the app is imported. The arguments are the flags, or None if not given."""
    output.set_flags(level, format)
    log.destination = _write
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Half of a printed line would otherwise end up in front of one of ours.
        sys.stdout.reconfigure(line_buffering=True, write_through=False)
    for_logging.install()


def follow_the_app() -> None:
    """Call now and then, since the app may import or set up a library at any time."""
    global _structlog, _loguru
    if log.destination is not _write:
        return  # This process is no worker.
    if "structlog" in sys.modules:
        _structlog = _structlog or importlib.import_module(f"{__name__}.for_structlog")
        _structlog.add_our_processor()
    if "loguru" in sys.modules and not _loguru:
        _loguru = importlib.import_module(f"{__name__}.for_loguru")
        binders.append(_loguru.bind_job_fields)


def app_is_ready() -> None:
    """Call once the app is imported and `worker_started` has run."""
    global _is_ready
    follow_the_app()
    modules = {definition.job_class.__module__ for definition in registry.values()}
    for_logging.app_is_ready({name for name in modules if not name.startswith("jobqueue.")})
    for adapter in filter(None, (_structlog, _loguru)):
        adapter.app_is_ready()
    _is_ready = True
    _receiver.start(app_logs=_apps_log() is not None)


def bind_job_fields() -> None:
    for bind in binders:
        bind()


def shows_info() -> bool:
    """Whether a line of that level would be shown, as the app's logging is now."""
    follow_the_app()
    return output.level <= logging.INFO


def succeeded(seconds: float) -> None:
    """The line for a job that went well. It waits for `flush`, as a write costs more than a job."""
    if _apps_log():
        log.info("succeeded", seconds=round(seconds, 4))
    elif output.level <= logging.INFO:
        output.add("info", {"event": "succeeded", "seconds": round(seconds, 4), **job_fields()})


def flush() -> None:
    output.flush()


def close() -> None:
    """Call before the process exits."""
    _receiver.stop()
    if _apps_log():
        # The parent's last line will find no child to hand it to the app.
        log.info("worker process stopped")
    output.flush()
    flush_streams()


def _write(level: int, event: str, fields: Fields) -> None:
    fields = with_defaults(fields, job_fields())
    if (write := _apps_log()) is None:
        output.write(level, {"event": event, **fields})
    elif output.flag_allows(level):
        write(level, event, fields)


def _apps_log() -> Destination | None:
    if _structlog and _structlog.is_set_up():
        return _structlog.write  # type: ignore[no-any-return]
    if _loguru and _loguru.has_apps_sinks:
        return _loguru.write  # type: ignore[no-any-return]
    if for_logging.is_set_up():
        return to_logging
    # With no sink of its own, the app may still have given loguru a patcher that redacts.
    return _loguru.write if _loguru and (_loguru.has_our_sink or not _is_ready) else None
