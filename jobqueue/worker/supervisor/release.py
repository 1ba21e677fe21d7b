"""Which copy of the app a child runs.

Deploy tools put each release in a folder of its own, and switch a symlink such as `current` to it.
A process that was started through the link stays in the old folder. So the parent remembers the
link, and follows it again at each reload.
"""

import os
import re
import stat
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

_VARIABLES_WITH_PATHS = ("PATH", "PYTHONPATH", "VIRTUAL_ENV")


@dataclass(frozen=True, eq=False)
class Release:
    """What one start or reload found. Children that replace others use the same folder."""

    folder: str
    python: str
    path: list[str]
    environment: dict[str, str]


class Origin:
    """Where the worker was started."""

    def __init__(self) -> None:
        self._folder = Path.cwd()
        self._link = _link_to(self._folder)
        self._first_target = self._link and self._link.resolve()

    def latest_release(self) -> Release:
        target = self._link and self._link.resolve()
        environment = dict(os.environ)
        for name in environment.keys() & _VARIABLES_WITH_PATHS:
            environment[name] = self._moved(environment[name], target)
        # The child's interpreter finds its own library, and may be another version by now.
        library = sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")
        added = [self._moved(entry, target) for entry in sys.path if not entry.startswith(library)]
        return Release(
            folder=self._moved(str(self._folder), target),
            python=self._moved(sys.executable, target),
            path=[entry for entry in added if Path(entry).is_dir()],
            environment=environment,
        )

    def _moved(self, paths: str, target: Path | None) -> str:
        """Paths that led through the link, or into the first release, now lead into `target`."""
        if target is None:
            return paths
        old = f"{re.escape(str(self._link))}|{re.escape(str(self._first_target))}"
        return re.sub(f"(?:^|(?<=:))(?:{old})(?=[/:]|$)", lambda _: str(target), paths)


def _link_to(folder: Path) -> Path | None:
    """The symlink through which the process has reached `folder`, if there is one.

    A shell leaves it in PWD, and the command's own path may hold it. Supervisor and systemd leave
    no trace, so the usual name is looked for too, though not where any user could have put it.
    """
    shells_folder, command = Path(os.environ.get("PWD", "/")), Path(sys.argv[0]).absolute()
    usual = [above / "current" for above in folder.parents if not _is_open_to_all(above)]
    for link in (*usual, shells_folder, *shells_folder.parents, *command.parents):
        if os.path.islink(link) and folder.is_relative_to(os.path.realpath(link)):  # noqa: PTH114
            return link
    return None


def _is_open_to_all(folder: Path) -> bool:
    return bool(folder.stat().st_mode & stat.S_IWOTH)
