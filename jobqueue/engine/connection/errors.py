"""What each error that a server can answer with means: resend, or tell the caller."""

import re
import socket

from jobqueue.engine.connection.url import Address, Url
from jobqueue.model.errors import ConfigError, JobQueueError, Unavailable


class Rejected(JobQueueError):
    """One of our scripts answered `JQ <code> <text>`."""

    def __init__(self, code: str, text: str) -> None:
        super().__init__(code, text)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[1])


class UnknownScript(JobQueueError):
    """The server has no script with that digest, or no function of that name."""


class Forbidden(ConfigError):
    """The server lacks the command, or denies it to this user."""


class LoginRefused(ConfigError):
    """The password is wrong, missing or has expired."""


class NotSent(Unavailable):
    """The request has certainly had no effect, so it may go to another server."""


class Full(Unavailable):
    """Redis has refused the whole request, as it is at `maxmemory`."""


class Transient(Exception):
    """A failure that may pass, so the request is worth sending again."""

    may_have_run = False
    """Whether the request may have taken effect all the same."""


class Refused(Transient):
    """The server is there, and will not carry out the request now."""


class Absent(Transient):
    """Nothing listens at the address."""

    CAUSES = (ConnectionRefusedError, FileNotFoundError, socket.gaierror)


class Silent(Transient):
    """The server gives no answer at all."""

    def __init__(self, address: Address) -> None:
        super().__init__(f"{address} does not answer")
        self.address = address


class Moved(Refused):
    """A Cluster node says that another one owns the slot."""

    def __init__(self, owner: Address) -> None:
        super().__init__(f"the namespace's slot has moved to {owner}")
        self.owner = owner


_TRANSIENT_CODES = {
    "ASK": "the namespace's slot is migrating",
    "TRYAGAIN": "the namespace's slot is migrating",
    "BUSY": "it is busy with a long script",
    "CLUSTERDOWN": "the cluster is down",
    "LOADING": "it is still loading its data",
    "MASTERDOWN": "it is a replica that has lost its primary",
    "MISCONF": "it cannot write to its disk",
    "NOREPLICAS": "it has too few replicas to take writes",
    "READONLY": "it is a read-only replica",
    "UNBLOCKED": "it is no longer the primary",
}
_RAISED_IN_SCRIPT = re.compile(r"user_(script|function)|Error running script|\.lua:\d")
# When a script's own command is refused, the code may stand anywhere in the script's error.
_CODE_IN_SCRIPT = re.compile(r"\b(OOM|NOPERM|MASTERDOWN|MISCONF|NOREPLICAS|READONLY) ")
_QUOTA_IN_SCRIPT = re.compile(r"(quota|limit) exceeded")
_DENIED_IN_SCRIPT = re.compile(r"The user executing the script|ACL failure in script")
_NO_SUCH_COMMAND = re.compile(
    r"(unknown|unsupported) (sub)?command|command.* (disabled|not (allowed|available|supported))",
    re.IGNORECASE,
)
_WRONG_LOGIN = re.compile(r"^WRONGPASS|^ERR.*(invalid|without any|no) (password|username)", re.I)


def explain(reply: str, url: Url, address: Address) -> Exception:
    """The exception for an error reply.

    Hosted services have refusals of their own, for quotas and upkeep. So one that we do not know
    counts as an outage, unless it comes from our own script or data.
    """
    # Redis quotes the arguments of a command that it does not know, and they may be private.
    reply = reply.partition(", with args beginning")[0]
    code, _, text = reply.removeprefix("ERR ").partition(" ")
    if code == "JQ":
        code, _, text = text.partition(" ")
        return Rejected(code, text)
    if code == "NOSCRIPT" or reply.startswith("ERR Function not found"):
        return UnknownScript(reply)
    if code == "MOVED":
        host, _, port = text.split()[1].rpartition(":")
        return Moved(Address(host or address.host, int(port)))
    in_script = _RAISED_IN_SCRIPT.search(reply)
    if in_script and (inner_code := _CODE_IN_SCRIPT.search(reply)):
        code = inner_code[1]
    if code in _TRANSIENT_CODES:
        return Refused(_TRANSIENT_CODES[code])
    if code == "OOM":
        return Full(
            f"Redis at {url} refused the write because its memory is full. "
            "Let workers drain the queues, or raise maxmemory."
        )
    if misconfiguration := _misconfiguration(code, reply, url, address):
        return misconfiguration
    if code == "WRONGTYPE" or (in_script and not _QUOTA_IN_SCRIPT.search(reply)):
        return JobQueueError(f"Redis at {url} answered with an error: {reply}")
    if _NO_SUCH_COMMAND.search(reply):
        return Forbidden(f"Redis at {url} lacks a command that jobqueue needs ({reply}).")
    return Refused(f"it answers {reply.strip()!r}")


def _misconfiguration(code: str, reply: str, url: Url, address: Address) -> ConfigError | None:
    """The error for a reply that only a change to the URL or to the server will end."""
    if code == "NOAUTH":
        option = ", and for Sentinels as ?sentinel_password=" if url.kind == "sentinel" else ""
        return LoginRefused(f"Redis at {url} needs a password. Give it as :password@host{option}.")
    if _WRONG_LOGIN.search(reply):
        option = ", whose sentinel_password is for the Sentinels" if url.kind == "sentinel" else ""
        if url.login.username and not url.login.password:
            option += ": a lone word before the @ is a username, and a password follows a colon"
        return LoginRefused(
            f"Redis at {address} refused the login of {url}: wrong password or username, "
            f"or the server has no password. Correct the URL{option}."
        )
    if code == "NOPERM" or _DENIED_IN_SCRIPT.search(reply):
        return Forbidden(
            f"Redis at {url} denies this user a permission ({reply}). "
            "Grant it the namespace's keys and +@all -@admin -@dangerous."
        )
    if code == "DENIED":
        return ConfigError(f"Redis at {url} is in protected mode. Give the server a password.")
    if reply.startswith(("ERR DB index", "ERR Only 0th database")):
        return ConfigError(f"Redis at {url} has no database {url.db}. Use a lower number.")
    if reply.startswith("ERR No such master"):
        return ConfigError(
            f"The Sentinel at {address} knows no service {url.service!r}. "
            "Use the name from its `sentinel monitor` line."
        )
    return None
