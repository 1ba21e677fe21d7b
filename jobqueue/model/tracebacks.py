"""Tracebacks as Python prints them, but quick when many jobs fail in the same place.

Formatting a stack reads and parses source files, which costs more than the rest of a retry.
"""

import traceback
from types import TracebackType

_CAUSE = "\nThe above exception was the direct cause of the following exception:\n\n"
_CONTEXT = "\nDuring handling of the above exception, another exception occurred:\n\n"
_MOST_STACKS = 256

_stacks: dict[tuple[object, ...], str] = {}


def text_of(value: object) -> str:
    try:
        return str(value)
    except BaseException:
        return "<exception str() failed>"


def format_error(error: BaseException) -> str:
    parts, seen = [], set()
    while True:
        seen.add(id(error))
        if isinstance(error, BaseExceptionGroup | SyntaxError) or hasattr(error, "__notes__"):
            parts.append("".join(traceback.format_exception(error)))
            break
        parts.append(_format_stack(error.__traceback__) + _last_line(error))
        earlier = error.__cause__ if error.__suppress_context__ else error.__context__
        if earlier is None or id(earlier) in seen:
            break
        parts.append(_CAUSE if earlier is error.__cause__ else _CONTEXT)
        error = earlier
    return "".join(reversed(parts))


def _last_line(error: BaseException) -> str:
    kind, message = type(error), text_of(error)
    module = "" if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}."
    return f"{module}{kind.__qualname__}{message and f': {message}'}\n"


def _format_stack(top: TracebackType | None) -> str:
    places, entry = [], top
    while entry:
        code = entry.tb_frame.f_code
        places.append((code.co_filename, code.co_name, entry.tb_lineno, entry.tb_lasti))
        entry = entry.tb_next
    if not places:
        return ""
    if (text := _stacks.get(key := tuple(places))) is None:
        if len(_stacks) >= _MOST_STACKS:
            _stacks.clear()
        text = _stacks[key] = "Traceback (most recent call last):\n" + "".join(
            traceback.format_tb(top)
        )
    return text
