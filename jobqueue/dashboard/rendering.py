"""The templates, and the ways in which they write values."""

from collections.abc import Mapping

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from pydantic_core import to_json

from jobqueue.admin.grammar import preview
from jobqueue.model import wording
from jobqueue.model.durations import format_duration
from jobqueue.model.text import mask_urls, printable

_PAYLOAD_SHOWN = 20_000


def _harmless(value: object) -> object:
    """Applied to all that a template prints, before it is escaped, so that none can forget it."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(mask_urls(value), multiline=True)
    return value


def _payload(payload: Mapping[str, object]) -> str:
    # Masked before it is cut, since half a URL would no longer show where its password ends.
    text = mask_urls(to_json(payload, indent=2).decode())
    if len(text) <= _PAYLOAD_SHOWN:
        return text
    rest = len(text) - _PAYLOAD_SHOWN
    return f"{text[:_PAYLOAD_SHOWN]}\n… and {rest:,} more characters; `jobqueue show` prints all"


def bulk_path(action: str) -> str:
    return "/jobs/cancel" if action == "cancel" else f"/failed/{action}"


templates = Environment(
    loader=PackageLoader("jobqueue.dashboard"),
    autoescape=True,
    finalize=_harmless,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.globals.update(bulk_path=bulk_path)
templates.filters.update(
    counted=wording.counted,
    describe_missing=wording.describe_missing,
    number="{:,.0f}".format,
    amount=wording.amount,
    duration=format_duration,
    time=wording.format_time,
    relative=wording.relative,
    short=wording.short_name,
    payload=_payload,
    preview=preview,
)
