"""A producer that has no key, in a namespace that is encrypted. See lua/scripts/dispatch.lua."""

import math
from weakref import WeakKeyDictionary

from jobqueue.engine.store import Request, Store
from jobqueue.model import clock
from jobqueue.model.durations import format_duration
from jobqueue.model.errors import ConfigError
from jobqueue.model.log import log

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


def refusal(store: Store) -> ConfigError:
    return ConfigError(
        f"Nothing was queued: the namespace {store.namespace!r} is encrypted, and this process has "
        f"no key. {_REMEDY}"
    )
