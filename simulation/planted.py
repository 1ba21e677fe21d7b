"""Shows that the simulation can fail: plants each fault of planted.toml in a copy of the code."""

import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from simulation.story import Author

_ROOT = Path(__file__).parents[1]
_FOUND = re.compile(r"^Seed (\d+) breaks the rule: (.*)", re.MULTILINE)
_MAY_MISS = 0.1


def try_planted_faults(runner, names, seeds, processes):
    """Prints a table. It fails if a fault no longer fits the code, or over a tenth are missed."""
    faults = tomllib.loads((_ROOT / "simulation/planted.toml").read_text())
    if unknown := set(names) - set(faults):
        sys.exit(f"No fault is named {min(unknown)!r}. Use one of: {', '.join(faults)}.")
    names, found = names or list(faults), 0
    print("| Fault | First seed | Rule |\n|---|---|---|")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            for package in ("jobqueue", "simulation", "tests/support"):
                shutil.copytree(_ROOT / package, Path(folder, package))
            Path(folder, "tests/__init__.py").touch()
            _plant(name, faults[name], Path(folder, "jobqueue"))
            needs = faults[name][0].get("needs", ())
            options = ["--seeds", seeds, "--processes", processes]
            seed, rule = _first_failure(folder, *options, *(["--having", *needs] if needs else []))
        if seed and runner.play(Author(int(seed)).write()).rule:
            sys.exit(f"Seed {seed} fails with no fault planted. See to that first.")
        found += seed is not None
        print(f"| `{name}` | {seed or f'none of {seeds}'} | {rule} |", flush=True)
    print(f"\nFound {found} of {len(names)}. Seeds that lack what a fault `needs` were not played.")
    return int(found < (1 - _MAY_MISS) * len(names))


def _plant(name, edits, package):
    for edit in edits:
        path = package / edit["file"]
        text = path.read_text() if path.is_file() else ""
        if text.count(edit["right"]) != 1:
            sys.exit(
                f"The fault {name} needs {edit['right']!r} once in {edit['file']}. "
                "Fit it to the present code, in simulation/planted.toml."
            )
        path.write_text(text.replace(edit["right"], edit["wrong"]))


def _first_failure(folder, *options):
    command = [sys.executable, "-m", "simulation", "--no-shrink", *map(str, options)]
    played = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if found := _FOUND.search(played.stdout):
        return found.groups()
    if played.returncode:
        sys.exit(played.stderr)
    return None, ""
