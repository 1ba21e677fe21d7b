"""A producer that has no key, in a namespace that is encrypted. See lua/scripts/dispatch.lua."""

import math
from weakref import WeakKeyDictionary

from jobqueue.engine.store import Request, Store
from jobqueue.model import clock
from jobqueue.model.durations import format_duration
from jobqueue.model.errors import ConfigError
from jobqueue.model.log import log

GRACE = 3600.0
"""For how long after its first encrypted job a namespace takes others, as in dispatch.lua."""
_LOG_EVERY = 60.0
_REMEDY = (
    "Set JOBQUEUE_ENCRYPTION_KEYS for this process. If encryption is no longer wanted, run "
    "`jobqueue encryption off`."
)

_logged_at: WeakKeyDictionary[Store, float] = WeakKeyDictionary()


def log_if_in_the_clear(store: Store, reply: Request) -> None:
    """Takes the script's warning, if there is one, out of its reply."""
    left = reply.pop("clear for", None)
    if left is not None and clock.monotonic() >= _logged_at.get(store, -math.inf) + _LOG_EVERY:
        _logged_at[store] = clock.monotonic()
        log.error(
            f"a job was stored in the clear, though the namespace {store.namespace!r} is "
            f"encrypted. In {format_duration(left // 1000)} such dispatches are refused. {_REMEDY}"
        )


def check_allowed(store: Store, patience: float = 4.0) -> float:
    """Raises `refusal` if Redis would. Else it returns for how many seconds that cannot change."""
    since = store.link.call("HGET", store.keys["meta"], "encrypted_since", patience=patience)
    left = int(since) / 1000 + GRACE - store.now() if since else GRACE
    if left <= 0:
        raise refusal(store)
    return left


def refusal(store: Store) -> ConfigError:
    return ConfigError(
        f"Nothing was queued: the namespace {store.namespace!r} is encrypted, and this process has "
        f"no key. {_REMEDY}"
    )
