"""Joins a Lua script and the modules that it requires into the one text that Redis takes.

Redis has no `require`, so the text begins with one of our own, which holds each module's source and
runs it on first use. Under `EVAL` that is in every call, so rare paths require their modules where
they use them. The scripts that callers wait for most are also offered as Redis functions, whose
modules stay loaded from call to call. That halves their cost.
"""

import re
from bisect import bisect_right
from functools import cache
from importlib.resources import files

from jobqueue.engine.connection.script import Script

_REQUIRED = re.compile(r"require\('([\w.]+)'\)")
_PLACE_IN_ERROR = re.compile(r"@?user_(?:script|function):(\d+)")

# The first line is left empty for the name of a library.
_HEAD = """
local loaded = {}
local function require(name)
local module = loaded[name]
if module then return module
"""
_BEFORE_SCRIPT = """\
end
loaded[name] = module
return module
end
local function script()
"""
_AFTER_SCRIPT = """\
end
local function main(keys, arguments)
local call = require('base.call')
call.begin(keys[1], arguments)
local reply = script()
call.finish()
return reply
end
"""
_FEATURES = (
    "durable",
    "gathering",
    "guards",
    "history",
    "migrate",
    "partitions",
    "schedules",
    "watching",
    "workflows",
)
"""The packages that have a `lua` folder of their own. All other Lua is in `engine/lua`."""
_FUNCTION_FLAGS = {"dispatch": (), "exchange": ("allow-oom",), "watch": ("allow-oom",)}
"""A full Redis refuses a function unless it has this flag."""


class Program(Script):
    def __init__(self, name: str) -> None:
        self._first_lines: list[int] = []
        self._files: list[str] = []
        parts = [_HEAD]
        for module in _modules_of(f"scripts.{name}"):
            parts.append(f"elseif name == '{module}' then module = (function()\n")
            self._append(parts, module, "end)()\n")
        parts.append(_BEFORE_SCRIPT)
        self._append(parts, f"scripts.{name}", _AFTER_SCRIPT)
        super().__init__(parts, _FUNCTION_FLAGS.get(name))

    def name_places(self, error: str) -> str:
        """Puts our files and their lines in place of the line numbers in an error of Redis's."""

        def place(found: re.Match[str]) -> str:
            line = int(found[1])
            index = max(0, bisect_right(self._first_lines, line) - 1)
            return f"{self._files[index]}:{line - self._first_lines[index] + 1}"

        return _PLACE_IN_ERROR.sub(place, error)

    def _append(self, parts: list[str], module: str, ending: str) -> None:
        self._first_lines.append(sum(part.count("\n") for part in parts) + 1)
        self._files.append(_file_of(module))
        parts += _read(module), ending


load = cache(Program)


def _modules_of(script: str) -> list[str]:
    """All that it may require, the nearest first, since `require` tries them in this order."""
    found = [script]
    for module in found:
        found += [
            name for name in dict.fromkeys(_REQUIRED.findall(_read(module))) if name not in found
        ]
    return found[1:]


@cache
def _file_of(module: str) -> str:
    folder, _, name = module.replace(".", "/").partition("/")
    if folder in _FEATURES:
        return f"{folder}/lua/{name}.lua"
    paths = (f"{package}/lua/{folder}/{name}.lua" for package in ("engine", *_FEATURES))
    return next(path for path in paths if (files("jobqueue") / path).is_file())


@cache
def _read(module: str) -> str:
    return (files("jobqueue") / _file_of(module)).read_text(encoding="utf-8")
