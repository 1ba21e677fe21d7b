"""The parent process's transitions: renewing leases, and recovering the jobs of the dead."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic_core import to_json

from jobqueue.engine.store import Request, Store, milliseconds

Blame = Literal["crash", "suspect", "timeout"]

# Seconds for which Redis goes on refusing a recovered holder's calls. From a dead one, only a call
# that was already on its way can still arrive. A silent one may wake up much later.
_REFUSE_THE_DEAD_FOR = 60
_REFUSE_THE_SILENT_FOR = 24 * 3600


@dataclass(frozen=True)
class Beat:
    """Redis's answer to a heartbeat. The times are in seconds, on its clock."""

    now: float
    restart_asked_at: float
    reload_asked_at: float
    revoked: list[str]
    """This worker's holders whose jobs another worker has recovered."""
    expired: list[str]
    """Some holders, of any worker, whose leases have run out."""
    has_suspects: bool


@dataclass(frozen=True)
class Death:
    """The end of a holder, as its own parent saw it."""

    holder: str
    cause: str
    blame: Mapping[str, Blame] = field(default_factory=dict)
    succeeded: Sequence[str] = ()
    """The jobs whose success it had not yet reported; 1,000 at most."""


def heartbeat(
    store: Store,
    worker: str,
    info: Mapping[str, Any],
    holders: Sequence[str],
    lease: float,
    served: Sequence[str] = (),
) -> Beat:
    request: Request = {
        "worker": worker,
        "info": to_json(info),
        "holders": holders,
        "lease": milliseconds(lease),
    }
    if served:
        request["served"] = served
    now, restart, reload, revoked, expired, suspects = store.run("heartbeat", request)
    return Beat(
        now / 1000,
        restart / 1000,
        reload / 1000,
        [holder.decode() for holder in revoked],
        [holder.decode() for holder in expired],
        bool(suspects),
    )


def recover(store: Store, death: Death) -> int:
    """Takes back the jobs of a holder that is known to be dead, and returns how many."""
    request = {
        "blame": death.blame,
        "cause": death.cause,
        "succeeded": death.succeeded,
        "remember": _REFUSE_THE_DEAD_FOR,
    }
    return _recover(store, death.holder, request)


def recover_expired(store: Store, holder: str) -> int:
    """The same for a holder that has stopped renewing, but may yet come back."""
    request = {
        "if_expired": True,
        "blame": {},
        "blame_rest": "loss",
        "cause": "its worker stopped responding",
        "remember": _REFUSE_THE_SILENT_FOR,
    }
    return _recover(store, holder, request)


def _recover(store: Store, holder: str, request: Request) -> int:
    cursor, total, more = b"0", 0, True
    while more:
        page = {**request, "holder": holder, "cursor": cursor, "connection": store.link.label}
        cursor, taken, more = store.run("recover", page)
        total += taken
    return total
