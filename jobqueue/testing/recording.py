"""A store on fakeredis that remembers what was dispatched to it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from jobqueue.engine.connection.link import Link
from jobqueue.engine.queries.reading import moment
from jobqueue.engine.store import Request, Store
from jobqueue.jobs.decoding import decode
from jobqueue.jobs.job import Job
from jobqueue.model.durations import format_duration
from jobqueue.model.errors import ConfigError

# Only a label: the link never opens a socket.
_URL = "redis://in-memory"

_WORDS: dict[str, Callable[[Any], str]] = {
    "queue": lambda queue: f"on {queue}",
    "priority": lambda priority: f"with priority {priority}",
    "expires": lambda seconds: f"with expires {format_duration(seconds)}",
    "tries": lambda tries: f"with tries {tries}",
    "timeout": lambda seconds: f"with timeout {format_duration(seconds)}",
    "delay": lambda seconds: f"in {format_duration(seconds)}" if seconds else "with no delay",
    "at": lambda time: f"at {time.isoformat()}",
}


@dataclass(frozen=True)
class Dispatch:
    id: str
    job: Job
    """As a worker would get it: read back from its stored form."""
    queue: str
    delay: float | None = 0
    """In seconds. None if it was dispatched with `at`."""
    at: datetime | None = None
    workflow: str | None = None
    """The id of the outermost workflow that it is part of."""
    priority: int = 0
    expires: float | None = None
    """In seconds, as is `timeout`."""
    tries: int | None = None
    timeout: float | None = None

    def __str__(self) -> str:
        given = {name: value for name, value in vars(self).items() if value}
        return f"{self.job!r:.300}{in_words(given)}"


class RecordingStore(Store):
    """Recording here catches every way of dispatching, and only what Redis has accepted."""

    def __init__(self, namespace: str) -> None:
        super().__init__(_URL, namespace, _link_to_fakeredis())
        self.dispatches: dict[str, Dispatch] = {}
        self._workflows: dict[str, Request] = {}
        """For each workflow, nested or not, the id of the outermost one and when that starts."""
        self._unfinished: dict[str, dict[str, Dispatch]] = {}
        """By workflow, the jobs of those whose last part has yet to come."""

    def once(self, name: str, request: Request, bodies: Sequence[bytes] = ()) -> Any:
        reply = super().once(name, request, bodies)
        if name == "dispatch":
            self._record(request, bodies, reply or {})
        return reply

    async def aonce(self, name: str, request: Request, bodies: Sequence[bytes] = ()) -> Any:
        return self.once(name, request, bodies)

    def _record(self, request: Request, bodies: Sequence[bytes], duplicates: Request) -> None:
        accepted: dict[str, Dispatch] = {}
        envelopes = [(id, group) for group in request["groups"] for id in group["ids"]]
        for (id, group), body in zip(envelopes, bodies, strict=True):
            around = self._workflows.get(group.get("flow", ""))
            body = request.get("large", {}).get(id, body)
            if "signal" in group or ("flow" in group and not around):
                continue  # It is no job, or its workflow is a duplicate.
            if "kind" in group and id not in duplicates:
                self._workflows[id] = around or {"workflow": id, **_timing(group)}
            elif id not in duplicates:
                details = fields_from(group) | (around or {})
                accepted[id] = Dispatch(id, decode(body), group["queue"], **details)
            elif "debounce" in group:
                for recorded in (self.dispatches, accepted):
                    if first := recorded.get(duplicates[id]):
                        recorded[first.id] = replace(first, job=decode(body))
        if upload := request.get("upload"):
            self._unfinished.setdefault(upload["root"], {}).update(accepted)
            accepted = self._unfinished.pop(upload["root"]) if upload["is_last"] else {}
        self.dispatches.update(accepted)


def in_words(fields: Mapping[str, Any]) -> str:
    """Some fields of a `Dispatch`, as in " on mail with priority 5 in 1m"."""
    return "".join(f" {say(fields[name])}" for name, say in _WORDS.items() if name in fields)


def fields_from(options: Request) -> dict[str, Any]:
    """Those of a `Dispatch` that follow from an envelope's options."""
    state = options.get("state", {})
    within, timeout = state.get("start_within"), state.get("timeout")
    return _timing(options) | {
        "priority": state.get("priority", 0),
        "expires": within and within / 1000,
        "tries": state.get("max_tries"),
        "timeout": timeout and timeout / 1000,
    }


def _timing(options: Request) -> dict[str, Any]:
    if "at" in options:
        return {"delay": None, "at": moment(options["at"])}
    return {"delay": options.get("delay", 0) / 1000}


def _link_to_fakeredis() -> Link:
    try:
        import lupa  # type: ignore[import-untyped]  # noqa: F401

        from jobqueue.engine.connection.in_memory import in_memory_link
    except ImportError as error:
        raise ConfigError(
            f'jobqueue.testing needs {error.name}. Run: pip install "jobqueue[testing]"'
        ) from None
    return in_memory_link()
