"""Import the user's modules, which registers their jobs, listeners and schedules."""

import importlib
import os
import pkgutil
import re
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from jobqueue.jobs import events
from jobqueue.model.errors import ConfigError

# Importing these would start a program, or need packages that production does not have.
_SKIPPED = re.compile(r"__main__|tests|test_.*|conftest|migrations")


def load_app(modules: Sequence[str]) -> None:
    """Import each module from the current folder, and each package with its submodules.

    A name that does not exist is a `ConfigError`. Whatever the app's own code raises propagates.
    """
    folder = str(Path.cwd())
    if sys.path[:1] != [folder]:
        sys.path.insert(0, folder)
    importlib.invalidate_caches()
    with _refusing_dispatches():
        for text in modules:
            _import_submodules(_import(_module_name(text)))


@contextmanager
def _refusing_dispatches() -> Iterator[None]:
    """Every worker process and command imports the app, and each would queue the job again."""
    importer = threading.current_thread()

    def refuse(send: object) -> bool:
        if threading.current_thread() is not importer:
            return False
        line = [frame for frame in traceback.extract_stack() if frame.name == "<module>"][-1]
        raise ConfigError(
            f"{line.filename}, line {line.lineno}, dispatches a job on import, so every worker "
            "process and command would queue it again. Move the call into a function, or under "
            '`if __name__ == "__main__":`.'
        )

    events.deferrers.append(refuse)
    try:
        yield
    finally:
        events.deferrers.remove(refuse)


def _module_name(text: str) -> str:
    """Read a dotted name, or a path as the shell completes it."""
    path = Path(os.path.relpath(text.strip() or ".")).as_posix()
    name = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)*", name):
        raise ConfigError(
            f"app {text!r} is neither a module name nor a path inside the current folder. "
            'Write it like "shop.jobs" or "shop/jobs.py".'
        )
    return name


def _import(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise ConfigError(
            f"There is no module {name!r} in {Path.cwd()} or among the installed packages. "
            "Check the name, and run from your project's top folder."
        ) from None


def _import_submodules(module: ModuleType) -> None:
    for found in pkgutil.iter_modules(vars(module).get("__path__", [])):
        if not _SKIPPED.fullmatch(found.name):
            _import_submodules(importlib.import_module(f"{module.__name__}.{found.name}"))
