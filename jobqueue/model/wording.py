"""How errors, the command line and the dashboard put things into words."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from jobqueue.model.durations import format_duration
from jobqueue.model.on_demand import difflib


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def amount(number: float) -> str:
    """Of a job's progress, which may be a count or a fraction."""
    return f"{round(number, 3):,.15g}"


def were(number: int, noun: str, done: str) -> str:
    """As in "1 job was deleted" and "2 jobs were deleted"."""
    return f"{counted(number, noun)} {'was' if number == 1 else 'were'} {done}"


def closest(typed: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The known name that is most like the typed one. `cutoff` is the least similarity, up to 1."""
    return next(iter(difflib.get_close_matches(typed, list(known), 1, cutoff)), None)


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    """A sentence for an error, or "" if no known name is like the typed one."""
    guess = closest(typed, known)
    return f"Did you mean {guess!r}?" if guess else ""


def short_name(job: str) -> str:
    return job.rpartition(".")[2]


def format_time(seconds: float) -> str:
    """Of a run or a wait, which may be too short to count."""
    return "<1ms" if seconds < 0.001 else format_duration(seconds)


def relative(moment: datetime, now: datetime) -> str:
    seconds = round((moment - now).total_seconds())
    if seconds == 0:
        return "now"
    return f"in {format_duration(seconds)}" if seconds > 0 else f"{format_duration(-seconds)} ago"


def describe_event(entry: dict[str, Any]) -> str:
    job, error, attempt = short_name(entry.get("job", "")), entry.get("error"), entry.get("attempt")
    wait = format_duration(entry.get("wait", 0) / 1000)
    match entry["event"]:
        case "retrying":
            of = f" of {entry['tries']}" if "tries" in entry else ""
            return f"{job} failed try {attempt}{of} with {error}, next in {wait}"
        case "failed" if "wait" in entry:
            return f"{job} failed with {error}; it will be redriven in {wait}"
        case "failed":
            return f"{job} failed for good with {error}"
        case "succeeded":
            return f"{job} succeeded on try {attempt}"
        case "revived" | "redriven":
            return f"{job} was {'retried by hand' if entry['event'] == 'revived' else 'redriven'}"
        case "interrupted":
            return f"{job} was interrupted: {error}"
        case "circuit_opened" | "circuit_closed":
            return f"The breaker {entry['name']} {entry['event'].removeprefix('circuit_')}"
    return str(entry.get("text") or f"{job} {entry['event']}".strip())


def describe_missing(partitions: Sequence[int]) -> str:
    numbers = ", ".join(map(str, partitions))
    return (
        f"{counted(len(partitions), 'partition')} cannot be reached ({numbers}), "
        "so the jobs there are left out. Check the Cluster's nodes."
    )
