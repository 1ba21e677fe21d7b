"""A job's stored name, and telling a class that is imported again from another of that name."""

import sys
from pathlib import Path
from types import CodeType, FrameType
from typing import NamedTuple

from jobqueue.model.errors import ConfigError

NAME_EACH = (
    "Give each its own job_name. If a decorator is between @task and the function, "
    "let it use functools.wraps."
)


class Import(NamedTuple):
    """One execution of a module's body."""

    module: str
    code: CodeType

    def is_repeat_of(self, other: "Import") -> bool:
        return self.module == other.module and self.code is not other.code


def import_under_way() -> Import | None:
    """None in a script's body, and in a function that no import has called, such as a test."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    spec = frame.f_globals.get("__spec__") if frame else None
    if frame and spec and spec.name == frame.f_globals.get("__name__") != "__main__":
        return Import(spec.name, frame.f_code)
    return None


def check_name(name: object) -> str:
    if not (isinstance(name, str) and 0 < len(name) <= 200 and name.isprintable()) or (
        set(name) & set('"\\')
    ):
        raise ConfigError(f'{name!r} is not a job name. Use 1 to 200 characters, without " or \\.')
    return name


def default_name(job_class: type) -> str:
    """A script's classes are named as a worker would see them when it imports the script."""
    module = job_class.__module__
    main = sys.modules.get(module) if module in ("__main__", "__mp_main__") else None
    if spec := getattr(main, "__spec__", None):
        module = spec.name
    elif (path := Path(getattr(main, "__file__", "")).absolute()).is_file():
        module = path.stem
        while ((path := path.parent) / "__init__.py").exists():
            module = f"{path.name}.{module}"
    return f"{module}.{job_class.__qualname__}"
