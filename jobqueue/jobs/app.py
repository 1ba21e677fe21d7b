"""Import the user's modules, which registers their jobs, listeners and schedules."""

import importlib
import importlib.util
import os
import pkgutil
import re
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType

from jobqueue.jobs import events
from jobqueue.model.errors import ConfigError

# Importing these would start a program, or need packages that production does not have.
_SKIPPED = re.compile(r"__main__|tests|test_.*|conftest|migrations|node_modules")
# A folder with no __init__.py often holds scripts, which would run if they were imported. Only
# the files there that seem to declare a job, a listener, middleware or a schedule are.
_DECLARATION = re.compile(
    rb"^\s*(async )?def handle(_many)?\(|^class \w+\(.*Job"
    rb"|^@(\w+\.)?(task|shared_task|on|use)\b|^(\w+\.)?schedule\(|^(jobqueue\.)?(on|use)\(",
    re.MULTILINE,
)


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
            for name in _module_names(text.strip()):
                _import_submodules(_import(name))
        for listener in events.listeners["app_loaded"]:
            listener()


@contextmanager
def _refusing_dispatches() -> Iterator[None]:
    """Every worker process and command imports the app, and each would queue the job again."""
    importer = threading.get_ident()
    # Unlike the app's own threads, those to which an async dispatch hands its work inherit this.
    is_importing = ContextVar("jobqueue_importing", default=False)
    token = is_importing.set(True)

    def refuse(send: object) -> bool:
        if not is_importing.get():
            return False
        stack = traceback.extract_stack(sys._current_frames()[importer])
        line = [frame for frame in stack if frame.name in ("<module>", "load_app")][-1]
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
        is_importing.reset(token)


def _module_names(text: str) -> list[str]:
    """Read a dotted name, or a path as the shell completes it."""
    path = Path(os.path.abspath(text))  # noqa: PTH100  `resolve` would follow links.
    if _is_source_root(path):
        return list(_modules_in([_put_on_the_path(path)]))
    name = _name_of(path) if "/" in text or text.endswith(".py") else text
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)*", name):
        raise ConfigError(
            f"app {text!r} is neither a module name nor a path inside the current folder. "
            'Write it like "shop.jobs" or "shop/jobs.py".'
        )
    return [name]


def _name_of(path: Path) -> str:
    """The name under which the rest of the app imports the file, since its jobs bear that name."""
    path = path.parent if path.name == "__init__.py" else path
    for top in (path, *path.parents):
        if (top.parent / "__init__.py").exists():
            continue
        if not _is_importable(top) and _is_source_root(top.parent):
            _put_on_the_path(top.parent)
        if _is_importable(top) or top.parent == Path.cwd():
            return _dotted(path.relative_to(top.parent))
    return _dotted(Path(os.path.relpath(path)))


def _dotted(path: Path) -> str:
    return ".".join(path.parts).removesuffix(".py")


def _is_source_root(folder: Path) -> bool:
    is_package = (folder / "__init__.py").exists()
    return folder.name == "src" and folder.is_dir() and not is_package and folder != Path.cwd()


def _put_on_the_path(folder: Path) -> str:
    if str(folder) not in sys.path:
        sys.path.insert(1, str(folder))
    return str(folder)


def _is_importable(top: Path) -> bool:
    """Whether importing its name, as a top-level module or package, would find this very one."""
    spec = importlib.util.find_spec(top.stem) if top.stem.isidentifier() else None
    if spec is None:
        return False
    places = spec.submodule_search_locations or [spec.origin or ""]
    return any(Path(place).resolve() == top.resolve() for place in places)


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
    for name in _modules_in(vars(module).get("__path__", [])):
        _import_submodules(importlib.import_module(f"{module.__name__}.{name}"))


def _modules_in(folders: Iterable[str]) -> Iterator[str]:
    for folder in list(folders):
        for found in pkgutil.iter_modules([folder]):
            if not _SKIPPED.fullmatch(found.name):
                yield found.name
        for entry in sorted(Path(folder).glob("*")):
            if not (entry / "__init__.py").exists():
                yield from _declaring_modules(entry)


def _declaring_modules(path: Path) -> Iterator[str]:
    """The dotted names, from `path` down, of the files that seem to declare something."""
    if not path.is_dir() or path.is_symlink() or not path.name.isidentifier():
        return
    if _SKIPPED.fullmatch(path.name) or (path / "pyvenv.cfg").exists():
        return
    for entry in sorted(path.glob("*")):
        is_module = entry.suffix == ".py" and not _SKIPPED.fullmatch(entry.stem)
        if is_module and entry.stem.isidentifier() and _DECLARATION.search(entry.read_bytes()):
            yield f"{path.name}.{entry.stem}".removesuffix(".__init__")
        for name in _declaring_modules(entry):
            yield f"{path.name}.{name}"
