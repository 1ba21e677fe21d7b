"""A producer that has no key, in a namespace that is encrypted. See lua/scripts/dispatch.lua."""

import math
from weakref import WeakKeyDictionary

from jobqueue.engine.store import Request, Store
from jobqueue.model import clock
from jobqueue.model.durations import format_duration
from jobqueue.model.errors import ConfigError
from jobqueue.model.log import log

_GRACE = 3600.0
"""For how long after its first encrypted job a namespace takes others, as in dispatch.lua."""
_AFTER_AN_OUTAGE = 5.0
_LOG_EVERY = 60.0
_REMEDY = (
    "Set JOBQUEUE_ENCRYPTION_KEYS for this process. If encryption is no longer wanted, run "
    "`jobqueue encryption off`."
)

_logged_at: WeakKeyDictionary[Store, float] = WeakKeyDictionary()
_allowed_until: WeakKeyDictionary[Store, float] = WeakKeyDictionary()


def log_if_in_the_clear(store: Store, reply: Request) -> None:
    """Takes the script's warning, if there is one, out of its reply."""
    left = reply.pop("clear for", None)
    if left is not None and clock.monotonic() >= _logged_at.get(store, -math.inf) + _LOG_EVERY:
        _logged_at[store] = clock.monotonic()
        log.error(
            f"a job was stored in the clear, though the namespace {store.namespace!r} is "
            f"encrypted. In {format_duration(left // 1000)} such dispatches are refused. {_REMEDY}"
        )


def needs_check(store: Store) -> bool:
    """Whether `check_allowed` would have to ask Redis, which it does about once an hour."""
    is_known = clock.monotonic() < _allowed_until.get(store, -math.inf)
    return not (store.encryption_keys or is_known)


def encrypted_since(store: Store, patience: float) -> int | None:
    """When the namespace got its first encrypted job, in milliseconds."""
    since = store.link.call("HGET", store.keys["meta"], "encrypted_since", patience=patience)
    return int(since) if since else None


def check_allowed(store: Store, patience: float = 4.0) -> None:
    """Raises `refusal` if a dispatch would, for data that the dispatch script does not store."""
    if needs_check(store):
        asked_at, since = clock.monotonic(), encrypted_since(store, patience)
        _allow(store, asked_at, since / 1000 + _GRACE - store.now() if since else _GRACE)


def check_during_outage(store: Store, since: int | None, now: float) -> None:
    """The same, by a copy of `encrypted_since`. Redis is asked again soon."""
    seconds_left = since / 1000 + _GRACE - now if since else _GRACE
    _allow(store, clock.monotonic(), min(seconds_left, _AFTER_AN_OUTAGE))


def _allow(store: Store, start: float, seconds: float) -> None:
    if seconds <= 0:
        raise refusal(store)
    _allowed_until[store] = start + seconds


def refusal(store: Store) -> ConfigError:
    return ConfigError(
        f"Nothing was queued: the namespace {store.namespace!r} is encrypted, and this process has "
        f"no key. {_REMEDY}"
    )
