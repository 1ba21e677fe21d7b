"""Loads a Lua script with the libraries it includes, and finds the keys it has to declare."""

import re
from functools import cache
from importlib.resources import files

from jobqueue.store.link import Script

_INCLUDE = re.compile(r"^-- include: (.+)$", re.MULTILINE)
_KEY = re.compile(r"\bK\.(\w+)")


@cache
def load(name: str) -> tuple[Script, tuple[str, ...]]:
    """The script, and the names of the keys that follow the receipt in its KEYS."""
    source = "\n".join(_with_includes(name, {}).values())
    keys = tuple(sorted(set(_KEY.findall(source)) - {"receipt"}))
    table = ", ".join(f"{key} = KEYS[{i}]" for i, key in enumerate(("receipt", *keys), 1))
    return Script(f"local K = {{{table}}}\n{source}"), keys


def _with_includes(name: str, sources: dict[str, str]) -> dict[str, str]:
    source = (files(__package__) / "lua" / f"{name}.lua").read_text(encoding="utf-8")
    for library in " ".join(_INCLUDE.findall(source)).split():
        if f"lib/{library}" not in sources:
            _with_includes(f"lib/{library}", sources)
    sources[name] = source
    return sources
