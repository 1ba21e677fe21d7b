"""Listeners, and the hooks through which integrations join in."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from contextvars import copy_context
from functools import partial
from typing import Any, Literal, TypeVar, cast, overload

from jobqueue.model.checks import check_arguments
from jobqueue.model.envelope import Envelope, ordering_keys
from jobqueue.model.errors import ConfigError
from jobqueue.model.log import log
from jobqueue.model.on_demand import asyncio
from jobqueue.model.wording import did_you_mean

Listener = Callable[..., Any]
Wrapper = Callable[[Any], AbstractContextManager[Any] | AbstractAsyncContextManager[Any]]
OnLoop = Callable[[Coroutine[Any, Any, Any]], Any]
"""Runs a coroutine on an event loop, and waits for its result."""
_Listener = TypeVar("_Listener", bound=Listener)

Event = Literal[
    "dispatching",
    "dispatched",
    "started",
    "succeeded",
    "retrying",
    "failed",
    "cancelled",
    "app_loaded",
    "worker_started",
    "worker_stopping",
    "circuit_opened",
    "circuit_closed",
    "stalled",
]
_ARGUMENTS: dict[Event, tuple[str, ...]] = {
    "dispatching": ("job",),
    "dispatched": ("job",),
    "started": ("job",),
    "succeeded": ("job",),
    "retrying": ("job", "error"),
    "failed": ("job", "error"),
    "cancelled": ("job",),
    "app_loaded": (),
    "worker_started": (),
    "worker_stopping": (),
    "circuit_opened": ("name",),
    "circuit_closed": ("name",),
    "stalled": ("stall",),
}

listeners: dict[str, list[Listener]] = {event: [] for event in _ARGUMENTS}

wrappers: list[Wrapper] = []
"""Each gives a context manager for a job, entered around every try and each failure hook.

In a hook `attempt.reason` is set. Only for an async job's try may the manager be async.
"""

listener_wrappers: list[Callable[[Callable[[], Any]], Any]] = []
"""Each is given the call of a listener to make, and returns its result, which may be awaitable."""

context_sources: list[Callable[[str, str, str], Mapping[str, Any]]] = []
"""Each gets a new job's id, name and queue, and gives JSON values for `attempt.carried`."""

remarks: dict[str, str] = {}
"""What `remark` was told: each text, and its topic."""

deferrers: list[Callable[[Any], bool]] = []
"""Each is offered an `Outgoing` dispatch, and returns True if it will send it later, or never."""

outbox_senders: list[Callable[..., None]] = []
"""Holds `send_earlier_rows` of outbox/ordering.py, once the app has an outbox."""


@overload
def on(event: Event) -> Callable[[_Listener], _Listener]: ...
@overload
def on(event: Event, listener: _Listener) -> _Listener: ...
def on(event: Event, listener: Listener | None = None) -> Any:
    """Call `listener`, sync or async, on each `event`. Also a decorator."""
    name = cast(Event, str(event).strip().lower().replace("-", "_"))
    if name not in listeners:
        remedy = did_you_mean(name, listeners) or f"Use one of {', '.join(listeners)}."
        raise ConfigError(f"There is no event {event!r}. {remedy}")

    def register(listener: _Listener) -> _Listener:
        check_arguments(listener, _ARGUMENTS[name], f"A {name!r} listener")
        if name == "app_loaded" and inspect.iscoroutinefunction(listener):
            raise ConfigError("An 'app_loaded' listener is part of the import. Use a plain def.")
        if listener not in listeners[name]:
            listeners[name].append(listener)
        return listener

    return register if listener is None else register(listener)


def off(event: Event, listener: Listener) -> None:
    """Undo `on`."""
    listeners[event].remove(listener)


def remark(topic: str, text: str) -> None:
    """Have `jobqueue doctor` list a warning, such as that a library ignores a setting."""
    remarks[text] = topic


def prepared(listener: Listener, *arguments: object) -> Callable[[], Any]:
    """The call of a listener, inside the `listener_wrappers`."""
    call = partial(listener, *arguments)
    for wrapper in listener_wrappers:
        call = partial(wrapper, call)
    return call


def send_earlier(store: Any, envelopes: list[Envelope]) -> None:
    """Has the outbox send its rows that share an ordering key with these envelopes."""
    if outbox_senders and (keys := ordering_keys(envelopes)):
        for send in outbox_senders:
            send(store, keys, has_order=True)


def send_awaited(store: Any, key: str) -> None:
    """Has the outbox send a job that Redis lacks, by its `signals_key` or its `once` name."""
    for send in outbox_senders:
        send(store, {key})


def _on_a_new_loop(coroutine: Coroutine[Any, Any, Any]) -> Any:
    # This thread may be inside an event loop, which cannot be entered again.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(copy_context().run, asyncio.run, coroutine).result()


def fire(event: str, *arguments: object, on_loop: OnLoop = _on_a_new_loop) -> None:
    """Calls the listeners of an event that happens outside any job's slot."""
    for listener in listeners[event]:
        try:
            if inspect.isawaitable(result := prepared(listener, *arguments)()):
                on_loop(_as_coroutine(result))
        except (Exception, SystemExit):
            # Looked up late, since an app's `dictConfig` disables the loggers that exist by then.
            log.exception(f"a {event} listener raised")


async def _as_coroutine(awaitable: Awaitable[Any]) -> Any:
    return await awaitable
