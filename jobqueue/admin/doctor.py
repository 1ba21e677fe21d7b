"""Looking for what would lose or strand jobs: in Redis, the queues, outboxes and payloads."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from jobqueue.admin.health import HealthActions
from jobqueue.admin.search import Progress
from jobqueue.admin.server import Finding, Verdict, check_server
from jobqueue.admin.stored_types import first_misfit
from jobqueue.engine import sealing
from jobqueue.engine.queries import fleet_queries, job_queries
from jobqueue.engine.store import Store
from jobqueue.engine.transitions import backlogs
from jobqueue.engine.transitions.backlogs import Backlog
from jobqueue.history import history_queries
from jobqueue.jobs import events
from jobqueue.jobs.decoding import decode
from jobqueue.model.body import CorruptBody, UnreadableBody, key_id_in
from jobqueue.model.durations import format_duration
from jobqueue.model.envelope import HOME
from jobqueue.model.overview import Stall, Status
from jobqueue.model.wording import describe_missing
from jobqueue.outbox import access
from jobqueue.schedules import timetable

_KINDS_SHOWN = 10
_ERRAND = b'[1,"jobqueue.errand",'
_OVERDUE_AFTER = 10.0
"""Seconds for which a row may wait in an outbox."""


class DoctorActions(HealthActions):
    def doctor(self, *, payloads: bool = True, progress: Progress | None = None) -> list[Finding]:
        """Changes nothing. With `payloads`, reads every stored job with the imported classes."""
        all_served = Finding("queues", "ok", "No job waits in a queue without a worker.")
        return [
            *_check_nodes(self.store),
            *(list(_check_queues(self.status())) or [all_served]),
            *_check_stalls(self.stalls()),
            _check_history(self.store),
            *_check_outboxes(self.store),
            *(Finding(topic, "warning", text) for text, topic in events.remarks.items()),
            *(_check_payloads(self.store, progress) if payloads else ()),
        ]


def _check_nodes(store: Store) -> Iterator[Finding]:
    nodes = {each.link.node(): each for each in store.every()}
    for node, each in nodes.items():
        for finding in check_server(fleet_queries.server_info(each)):
            yield finding if len(nodes) == 1 else replace(finding, text=f"{node}: {finding.text}")
    if missing := store.missing:
        yield Finding("partitions", "problem", describe_missing(missing))


def _check_queues(status: Status) -> Iterator[Finding]:
    for name in status.unserved_queues():
        text = f"No worker serves {name} (jobs to run: {status.queues[name].pending:,})."
        yield Finding("queues", "problem", f"{text} Start one with --queue {name}.")
    for name, queue in status.queues.items():
        if queue.paused:
            text = f"{name} is paused. `jobqueue resume {name}` ends that."
            yield Finding("queues", "warning", text)
        if queue.blocked_keys:
            text = (
                f"Failed jobs block ordering keys in {name} (keys: {queue.blocked_keys:,}). "
                f"`jobqueue failed --queue {name}` lists them. Retry or forget them. One that "
                "keeps its last try behind a breaker is still waiting, and `jobqueue run ID` sends "
                "it now."
            )
            yield Finding("queues", "warning", text)


def _check_stalls(found: list[Stall]) -> Iterator[Finding]:
    yield from (Finding("stalls", "warning", str(stall)) for stall in found[:_KINDS_SHOWN])
    if (more := len(found) - _KINDS_SHOWN) > 0:
        yield Finding("stalls", "warning", f"{more:,} more are held up.")


def _check_history(store: Store) -> Finding:
    reach = history_queries.reach(store)
    return Finding("history", "warning" if reach.is_full else "ok", reach.sentence)


def _check_outboxes(store: Store) -> list[Finding]:
    """Reads those that the imported app has, and takes the relays' word for any others."""
    now = store.now()
    verdicts = {each.database: _backlog(each, now) for each in backlogs.reported(store, now)}
    for table in access.tables():
        try:
            with closing(table):
                rows, oldest_at = table.measure(store.namespace)
            verdicts[table.label] = _backlog(Backlog(table.label, rows, oldest_at or 0), now)
        except Exception as error:
            cause = str(error).partition("\n")[0]
            verdicts[table.label] = "problem", f"{table.label}: {cause}. Has it been migrated?"
    return [Finding("outbox", *verdict) for verdict in verdicts.values()]


def _backlog(backlog: Backlog, now: float) -> tuple[Verdict, str]:
    if backlog.wait(now) <= _OVERDUE_AFTER:
        return "ok", f"{backlog.database}: no row is overdue (rows: {backlog.rows:,})."
    return "problem", (
        f"{backlog.database}: the oldest row has waited {format_duration(backlog.wait(now))} "
        f"(rows: {backlog.rows:,}). Start a worker that imports this app, or see its log."
    )


def _bodies(store: Store) -> Iterator[tuple[str, bytes]]:
    """A stored schedule counts too, since it would queue the same unreadable job at each tick."""
    yield from (each for each in job_queries.bodies(store) if not each[1].startswith(_ERRAND))
    if HOME in store.missing:
        return  # The schedules are there, and `_check_nodes` reports that it is down.
    for name, body in timetable.bodies(store):
        yield f"the job of the schedule {name!r}", body


def _check_payloads(store: Store, progress: Progress | None) -> list[Finding]:
    read, reasons, examples = 0, Counter[str](), dict[str, str]()
    in_the_clear, with_journals = 0, set(job_queries.ids_with_journals(store))
    for id, body in _bodies(store):
        read += 1
        if store.encryption_keys and not key_id_in(body):
            in_the_clear += 1
        try:
            job = decode(sealing.opened_body(store, body))
            if id in with_journals and (misfit := first_misfit(store, id, job)):
                raise UnreadableBody(f"today's code cannot read {misfit}")
        except (UnreadableBody, CorruptBody) as error:
            reason = str(error) if str(error) in reasons or len(reasons) < _KINDS_SHOWN else ""
            reasons[reason] += 1
            examples.setdefault(reason, id)
        if progress:
            progress(1)
    findings = [
        Finding(
            "payloads",
            "problem",
            f"{jobs:,} of {read:,} cannot be read, such as {examples[reason]}: "
            f"{reason or 'for various other reasons'}.",
        )
        for reason, jobs in reasons.most_common()
    ]
    if in_the_clear:
        text = (
            f"{in_the_clear:,} of {read:,} are not encrypted. Unless they are older than the key, "
            "a producer lacks encryption_keys."
        )
        findings.append(Finding("payloads", "warning", text))
    return findings or [
        Finding("payloads", "ok", f"Today's classes read every stored job ({read:,}).")
    ]
