"""Our log's two formats: readable text and JSON."""

import json
import re
import time
from functools import lru_cache

from pydantic_core import to_json

from jobqueue.model.log import Fields
from jobqueue.model.text import mask_urls, printable
from jobqueue.model.tracebacks import text_of

_COLOURS = {"debug": "2", "info": "32", "warning": "33", "error": "31", "critical": "1;31"}
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')


def _to_json_text(line: Fields) -> str:
    try:
        return to_json(line, fallback=repr, inf_nan_mode="strings").decode()
    except Exception:
        texts = {printable(str(name)): printable(text_of(value)) for name, value in line.items()}
        return to_json(texts).decode()


def as_json(level: str, line: Fields) -> str:
    timestamp = _timestamp(time.time_ns() // 1_000_000)
    text = _to_json_text({"timestamp": timestamp, **line, "level": level})
    if "://" in text:
        text = _JSON_STRING.sub(_mask_json_string, text)
    # JSON escapes only the first 32 control characters.
    if not text.isprintable():
        text = "".join(c if printable(c) == c else f"\\u{ord(c):04x}" for c in text)
    return text


def _mask_json_string(found: re.Match[str]) -> str:
    """Masks the string's value: masking its JSON could cut an escape in two."""
    if "://" not in found[0]:
        return found[0]
    return json.dumps(mask_urls(json.loads(found[0])), ensure_ascii=False)


@lru_cache(maxsize=1)
def _timestamp(milliseconds: int) -> str:
    seconds, rest = divmod(milliseconds, 1000)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{rest:03d}Z"


def as_text(level: str, line: Fields, coloured: bool) -> str:
    def paint(code: str, text: str) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if coloured else text

    texts = {name: text_of(value) for name, value in line.items()}
    for shown_anyway in ("timestamp", "level"):
        texts.pop(shown_anyway, None)
    event = printable(texts.pop("event", ""))
    traceback = printable(texts.pop("exception", ""), multiline=True).rstrip()
    subject = ""
    if "attempt" in texts and "job_id" in texts:
        name = texts.pop("job", "").rpartition(".")[2]
        subject = printable(f"{name} {texts.pop('job_id')} try {texts.pop('attempt')}: ")
        texts.pop("queue", None)
    parts = (
        paint("2", time.strftime("%H:%M:%S")),
        paint(_COLOURS.get(level, "0"), f"{level:<7}"),
        subject + paint("1", event),
        printable(" ".join(f"{name}={text}" for name, text in texts.items())),
    )
    indented = "".join(f"\n    {row}" for row in traceback.splitlines())
    return mask_urls(" ".join(filter(None, parts)) + indented)
