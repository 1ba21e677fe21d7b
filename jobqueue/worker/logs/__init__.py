"""Logging in a child process, which is a guest in the app.

We configure no logging library: the app may do that at any moment, and must find each as it would
in any other process. Instead, an adapter wraps the place through which all of a library's lines
pass. There it adds the job's fields, applies `--log-level` and `--log-format`, and prints in our
format whatever the app has given nowhere to go.

Our own lines, and those of the parent, go to the first library that the app has set up: structlog,
then loguru, then `logging`. So they pass through its redaction.
"""

import importlib
import io
import logging
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

from jobqueue.jobs.definition import registry
from jobqueue.model.log import Fields, log
from jobqueue.worker.ending import flush_streams
from jobqueue.worker.logs import for_logging
from jobqueue.worker.logs.lines import job_fields, with_defaults
from jobqueue.worker.protocol.options import LogFormat
from jobqueue.worker.protocol.output import output
from jobqueue.worker.protocol.relay import Receiver

_OPTIONAL_LIBRARIES = ("structlog", "loguru")

# In order of preference. Each has `install`, `is_set_up`, `write` and `force_level`.
_adapters: list[ModuleType] = [for_logging]
_receiver = Receiver()


def configure(level: str | None, format: LogFormat | None) -> None:
    """Call before the app is imported. The arguments are the flags, or None if not given."""
    output.set_flags(level, format)
    log.destination = _write
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Half of a printed line would otherwise end up in front of one of ours.
        sys.stdout.reconfigure(line_buffering=True, write_through=False)
    for_logging.install()
    sys.meta_path.insert(0, _AdaptOnImport())
    for library in _OPTIONAL_LIBRARIES:
        if library in sys.modules:
            _adapt(library)


def app_is_ready() -> None:
    """Call once the app is imported and `worker_started` has run."""
    modules = {definition.job_class.__module__ for definition in registry.values()}
    for_logging.borrow_handlers({name for name in modules if not name.startswith("jobqueue.")})
    if output.forced_level is not None:
        for adapter in _adapters:
            adapter.force_level(output.forced_level)
    _receiver.start(app_logs=_adapter_in_use() is not None)


def shows_successes() -> bool:
    """Whether `succeeded` would do anything. The app can change that at any time."""
    return output.level <= logging.INFO or _adapter_in_use() is not None


def succeeded(seconds: float) -> None:
    """The line for a job that went well. It waits for `flush`, as a write costs more than a job."""
    if _adapter_in_use():
        log.info("succeeded", seconds=round(seconds, 4))
    elif output.level <= logging.INFO:
        output.add("info", {"event": "succeeded", "seconds": round(seconds, 4), **job_fields()})


def flush() -> None:
    output.flush()


def close() -> None:
    """Call before the process exits."""
    _receiver.stop()
    if _adapter_in_use():
        # The parent's last line will find no child to hand it to the app.
        log.info("worker process stopped")
    output.flush()
    flush_streams()


def _write(level: int, event: str, fields: Fields) -> None:
    fields = with_defaults(fields, job_fields())
    if adapter := _adapter_in_use():
        adapter.write(level, event, fields)
    else:
        output.write(level, {"event": event, **fields})


def _adapter_in_use() -> ModuleType | None:
    for adapter in _adapters:
        if adapter.is_set_up():
            return adapter
    return None


def _adapt(library: str) -> None:
    adapter = importlib.import_module(f"{__name__}.for_{library}")
    if adapter not in _adapters:
        adapter.install()
        # structlog goes first, and loguru just before `logging`, which stays last.
        _adapters.insert(0 if library == "structlog" else -1, adapter)


class _AdaptOnImport:
    """Installs an adapter as soon as its library is imported, so that unused ones cost nothing."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _OPTIONAL_LIBRARIES:
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_adapt(module: ModuleType) -> None:
            execute(module)
            _adapt(name)

        spec.loader.exec_module = execute_and_adapt  # type: ignore[method-assign]
        return spec
