"""Reading queues, workers and recent activity."""

from collections import Counter, defaultdict
from dataclasses import dataclass, fields
from datetime import datetime

from jobqueue.engine.queries.reading import loads, moment, scan
from jobqueue.engine.store import Store
from jobqueue.model.errors import JobQueueError
from jobqueue.model.overview import LogEntry, QueueStatus, WorkerStatus
from jobqueue.model.wording import describe_event

_TIME_DIGITS = 13


@dataclass(frozen=True)
class Overview:
    now: datetime
    queues: dict[str, QueueStatus]


def overview(store: Store) -> Overview:
    """Without run times, which are among the statistics."""
    counters: dict[str, Counter[str]] = defaultdict(Counter)
    waits: dict[str, list[float]] = defaultdict(list)
    paused: dict[str, bool] = {}
    for each in store.every():
        now, flat, rows = each.run("overview", {})
        for field, value in zip(flat[::2], flat[1::2], strict=True):
            queue, counter = field.decode().split(" ")
            counters[queue][counter] += int(value)
        for name, entries, is_paused, *waiting_since in rows:
            queue = name.decode()
            counters[queue]["entries"] += entries
            paused[queue] = bool(is_paused or paused.get(queue))
            # A delayed job that no worker has come for waits from when it was due.
            waits[queue] += [(now - time) / 1000 for time in waiting_since if 0 < time <= now]
    queues = {
        queue: _queue_status(counters[queue], max(waits[queue], default=None), paused[queue])
        for queue in sorted(paused)
    }
    return Overview(moment(now), queues)


def _queue_status(counts: Counter[str], oldest_wait: float | None, paused: bool) -> QueueStatus:
    return QueueStatus(
        ready=counts["entries"] + counts["lined"],
        delayed=counts["delayed"],
        waiting=counts["waiting"],
        running=counts["running"],
        failed=counts["failed"],
        oldest_wait=oldest_wait,
        paused=paused,
        totals={name: counts[f"total:{name}"] for name in ("succeeded", "retried", "failed")},
        blocked_keys=counts["blocked"],
    )


def workers(store: Store, now: datetime) -> list[WorkerStatus]:
    """Those whose lease has not run out."""
    store = store.every()[0]  # A worker is known to every store.
    alive = []
    for id, stored in sorted(dict(scan(store, "workers")).items()):
        seen_at, info = moment(stored[:_TIME_DIGITS]), loads(stored[_TIME_DIGITS:])
        if (now - seen_at).total_seconds() <= info["lease"]:
            info = {"details": {}, **info, "id": id.decode(), "seen_at": seen_at}
            info["started_at"] = moment(info["started_at"] * 1000)
            known = (field.name for field in fields(WorkerStatus))
            alive.append(WorkerStatus(**{name: info[name] for name in known}))
    return alive


def log(store: Store, most: int, after: str | None = None) -> list[LogEntry]:
    """The newest entries, newest first."""
    rows = []
    for each in store.every():
        rows += each.call(
            "XREVRANGE", each.keys["log"], "+", f"({after}" if after else "-", "COUNT", most
        )
    rows.sort(key=lambda row: tuple(map(int, row[0].split(b"-"))), reverse=True)
    entries = []
    for cursor, (_, stored) in rows[:most]:
        entry, at = loads(stored), moment(cursor.partition(b"-")[0])
        text = describe_event(entry)
        entries.append(LogEntry(cursor.decode(), at, entry["event"], entry.get("id"), text))
    return entries


def server_info(store: Store) -> dict[str, str] | None:
    """Redis's INFO, or None where it is not allowed."""
    store.connect()
    try:
        text = store.call("INFO").decode()
    except JobQueueError:
        return None
    return dict(line.split(":", 1) for line in text.splitlines() if ":" in line)
