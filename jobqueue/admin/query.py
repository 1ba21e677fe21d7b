"""Whether a job matches the filters: by a quick look at its stored text, and then in full."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from pydantic_core import to_json, to_jsonable_python

from jobqueue.admin.filters import (
    PENDING,
    SEARCHED,
    UNFINISHED,
    Filters,
    to_age_or_time,
    to_reason,
    to_states,
)
from jobqueue.admin.grammar import Term, terms_in
from jobqueue.engine.queries import job_queries
from jobqueue.engine.queries.reading import moment
from jobqueue.engine.store import Store, milliseconds
from jobqueue.history import history_queries
from jobqueue.model.body import key_id_in
from jobqueue.model.durations import Duration, to_seconds
from jobqueue.model.errors import ConfigError, NotFound, Unavailable
from jobqueue.model.masking import leaves, may_have_secret_names
from jobqueue.model.names import to_id, to_queue
from jobqueue.model.on_demand import json
from jobqueue.model.records import JobRecord, State
from jobqueue.payload.untyped import plain
from jobqueue.workflows import workflow_queries

_IMPLIED_STATES = {"cause": State.FAILED, "reason": State.FAILED, "waiting_for": State.WAITING}
_CUT = "..."
"""What `_fold` makes of the ellipsis with which a row ends a long value."""
_CLOCK_DIFFERENCE = 300
"""Seconds by which a caller's "now" may be ahead of Redis's."""


class _Field(NamedTuple):
    """A value that a payload must have. All but `path` is in lower case."""

    path: str
    value: str
    typed: str = ""
    """In a search, the whole term. An error that quotes it is a match too."""
    following: str = ""
    """The value with the words after it, since people leave out the quotes of `name=Ann Lee`."""

    def is_in(self, payload: dict[str, Any]) -> bool:
        found = (text for value in _values_at(payload, self.path) for text in _spellings(value))
        if self.typed and self.value.endswith(_CUT):
            return any(text.startswith(self.value.removesuffix(_CUT)) for text in found)
        return any(text == self.value or self.following.startswith(f"{text} ") for text in found)

    def is_quoted_by(self, job: JobRecord) -> bool:
        whole = re.compile(rf"(?<![\w.]){re.escape(self.typed)}(?![\w-]|[.@]\w)")
        texts = (*_texts_of(job), json.dumps(job.payload, ensure_ascii=False))
        return bool(self.typed) and any(whole.search(_fold(str(text))) for text in texts)


class Query:
    """Filters, checked and ready to be applied."""

    def __init__(
        self, store: Store, filters: Filters, as_of: datetime | None, unseen: set[str]
    ) -> None:
        given: dict[str, Any] = dict(filters)
        terms = list(terms_in(given.get("search", "")))
        # Whoever pastes a whole row means its job, whatever else the row says.
        if "ids" not in given and (ids := _ids_among(store, terms)):
            given["ids"], terms = ids, []
        if "ids" in given and "cause" in given:
            raise ConfigError("ids and cause were both given. Give one of the two.")
        self.given = given.keys()
        """The names of the filters that are set."""
        self.unseen = unseen
        """The kinds of payload that it has met and could not look at."""
        self._as_of = as_of
        self.now = as_of.timestamp() if as_of else store.now()
        # Like `now`, these are seconds since 1970 on Redis's clock.
        self.since = _moment(given.get("since"), self.now, "since")
        self._older_than = _moment(given.get("older_than"), self.now, "older_than")
        self.until = self.now if self._older_than is None else min(self.now, self._older_than)
        """No later failure matches, so a pass over failures ends even if jobs keep failing."""
        if as_of and self._older_than and self._older_than > self.now + _CLOCK_DIFFERENCE:
            raise ConfigError(
                f"{moment(self._older_than * 1000):%Y-%m-%d %H:%M} UTC is in the future, so every "
                "job is older than that. Give a past time, or leave it out to take them all."
            )
        self.ids = list(dict.fromkeys(map(to_id, given["ids"]))) if "ids" in given else None
        self.reason = to_reason(given["reason"]) if "reason" in given else None
        self.queue = to_queue(given["queue"]) if "queue" in given else None
        self.cause = given.get("cause", "").strip().lower() or None
        if self.cause and not re.fullmatch(r"[0-9a-f]{12}(-[0-9a-f]{12})*", self.cause):
            raise ConfigError(f"{self.cause!r:.80} is no cause. Copy one from `failed --by-cause`.")
        self._workflow = to_id(given["workflow"]) if "workflow" in given else ""
        self._is_within = workflow_queries.within_workflow(store, self._workflow)
        self.states = to_states(given.get("state", SEARCHED))
        for name, only in _IMPLIED_STATES.items():
            if name in given:
                self.states = [state for state in self.states if state is only]
        self.follows_jobs = set(PENDING) <= set(self.states)
        """Whether a job stays a match as it is parked, delayed and made ready again."""
        self._read_texts(given, terms)

    def _read_texts(self, given: dict[str, Any], terms: list[Term]) -> None:
        self._job, self._text, self._error, self._waiting_for, self._worker = (
            _fold(given.get(name, "").strip())
            for name in ("job", "text", "error", "waiting_for", "worker")
        )
        self._phrases = [_fold(term.value) for term in terms if term.kind == "text"]
        self._fields = [
            _Field(path, _as_text(to_jsonable_python(value, fallback=str)))
            for path, value in given.get("payload", {}).items()
        ]
        for position, term in enumerate(terms):
            if term.kind == "field":
                following = "".join(f"{_as_text(each.value)} " for each in terms[position:])
                typed = _fold(term.typed).strip("{},; ")
                self._fields.append(_Field(term.name, _as_text(term.value), typed, following))
        self.reads_payloads = bool(self._text or self._error or self._fields or self._phrases)
        # JSON escapes no letter or digit, so a match has these words in its stored text.
        wanted = (self._job, self._text, self._error, *(field.value for field in self._fields))
        # A job's state is not stored with it, nor is the sentence that says why it is waiting.
        if "waiting" not in self._phrases:
            wanted += tuple(phrase for phrase in self._phrases if phrase not in SEARCHED)
        words = (max(re.findall(r"\w+", text), key=len, default="") for text in wanted)
        self._words = [word for word in words if word]
        values = (field.value for field in self._fields if field.value.isalnum())
        self._whole_words = [re.compile(rf"{value}(?<!\w{value})(?!\w)") for value in values]
        self.has_prefilter = bool(self._words) or self.reads_payloads
        """Whether `could_match` can rule any job out."""

    def could_match(self, id: str, body: bytes, rest: bytes) -> bool:
        """A quick look at what is stored, which spares most jobs from being read in full."""
        if not self.has_prefilter:
            return True
        if self.reads_payloads and body:
            self._note_unseen(body)
        # Encrypted errors may hold the words, and a value with its type may be written otherwise.
        if b"encrypted:" in rest or (self._fields and b'"$type"' in body):
            return True
        stored = id + _fold((body + rest).decode(errors="replace"))
        if not all(word in stored for word in self._words):
            return False
        # A value as short as 7 is somewhere in the text of nearly every job.
        if not all(alone.search(stored, stored.find("\n")) for alone in self._whole_words):
            return False
        payload = job_queries.shown_payload(body)[0] if self._fields else {}
        return all(
            field.is_in(payload)
            or (field.typed and stored.count(_fold(field.path)) > (field.path in payload))
            for field in self._fields
        )

    def _note_unseen(self, body: bytes) -> None:
        """It must not depend on the words, or it would confirm a guess at a secret."""
        if key_id_in(body):
            self.unseen.add("sealed")
        elif b"\n" not in body.rstrip(b"\n"):
            self.unseen.add("dropped")
        elif "masked" not in self.unseen and (b"***" in body or may_have_secret_names(body)):
            self.unseen.add("masked")

    def matches(self, job: JobRecord) -> bool:
        """Whether it passes the filters on other things than its state, which a walk sees to.

        A record's secrets are masked, so no guess at one can match.
        """
        errors = [job.error] if job.error else []
        return (
            self.includes(job.queue, job.job)
            and self.reason in (None, job.reason)
            and self._is_in_time(job)
            and (not self._workflow or self._is_within(job.workflow))
            and self._waits_as_asked(_fold(job.waiting_for or ""))
            and _fold(job.worker or "").startswith(self._worker)
            and _is_among(self._error, _error_texts(errors))
            and _is_among(self._text, _texts_of(job))
            and all(
                phrase == job.state or _is_among(phrase, _row_of(job)) for phrase in self._phrases
            )
            and all(field.is_in(job.payload) or field.is_quoted_by(job) for field in self._fields)
        )

    def includes(self, queue: str, job: str) -> bool:
        is_job = not self._job or f".{_fold(job)}".endswith(f".{self._job}")
        return is_job and self.queue in (None, queue)

    def _waits_as_asked(self, waiting_for: str) -> bool:
        """A rate limit's id ends with its period, as in "rate:llm per 60s", which is optional."""
        return self._waiting_for in ("", waiting_for, re.sub(r" per \S+s$", "", waiting_for))

    def _is_in_time(self, job: JobRecord) -> bool:
        # A running job counts as new.
        entered = milliseconds(self.now) if job.state is State.RUNNING else _stamp(job.since)
        follows = self.follows_jobs and job.state in UNFINISHED
        arrived = _stamp(job.dispatched_at) if follows else entered
        return (
            (self.since is None or entered >= milliseconds(self.since))
            and (self._older_than is None or entered <= milliseconds(self._older_than))
            and (self._as_of is None or arrived <= _stamp(self._as_of))
        )


def _ids_among(store: Store, terms: list[Term]) -> list[str]:
    """Of jobs that are kept. In quotes an id is text, as when one job's payload names another."""
    ids = []
    for term in terms:
        with suppress(NotFound, Unavailable):
            id = to_id(term.typed)
            is_plain = term.typed.lower().startswith(id)
            if is_plain and (job_queries.is_stored(store, id) or history_queries.find(store, id)):
                ids.append(id)
    return ids


def _fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKD", text).casefold())


def _as_text(value: object) -> str:
    """So that 4711 finds "4711", and the other way round."""
    return _fold(value if isinstance(value, str) else to_json(value).decode().removesuffix(".0"))


def _spellings(value: object) -> tuple[str, ...]:
    return (_as_text(value), str(value)) if isinstance(value, float) else (_as_text(value),)


def _values_at(data: object, path: str) -> Iterator[object]:
    for value in plain(data):
        yield from _values_at(value, path)
    if not path:
        yield data
    if isinstance(data, list):
        for item in data:
            yield from _values_at(item, path)
    elif isinstance(data, dict) and path:
        field, _, rest = (path, "", "") if path in data else path.partition(".")
        for name in [field] if field in data else (n for n in data if _fold(n) == _fold(field)):
            yield from _values_at(data[name], rest)


def _is_among(wanted: str, texts: Iterator[object]) -> bool:
    return not wanted or any(wanted in _fold(str(text)) for text in texts)


def _texts_of(job: JobRecord) -> Iterator[object]:
    yield from (job.id, job.job)
    yield from leaves(job.payload)
    yield from _error_texts([job.error, *job.errors] if job.error else job.errors)


def _row_of(job: JobRecord) -> Iterator[object]:
    yield from (job.queue, job.ordering_key or "", job.workflow or "", *_texts_of(job))
    if job.state is State.WAITING and job.since:
        yield job.explain(job.since)


def _error_texts(errors: list[Any]) -> Iterator[str]:
    """As the command line shows an error, and as text copied from the dashboard has it."""
    return (f"{error.type}{gap}{error.message}" for error in errors for gap in (": ", " "))


def _stamp(time: datetime | None) -> int:
    return milliseconds(time.timestamp()) if time else 0


def _moment(value: Duration | datetime | None, now: float, what: str) -> float | None:
    if isinstance(value, str):
        value = to_age_or_time(value)
    if not isinstance(value, datetime):
        return None if value is None else now - to_seconds(value, what)
    if value.utcoffset() is None:
        raise ConfigError(f"{what} is {value.isoformat()}, with no time zone. Add one, such as Z.")
    return value.timestamp()
