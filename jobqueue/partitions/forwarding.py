"""Moving a job to the partition of its guards and keys.

It is elsewhere if its class has gained a guard since its dispatch, or if a schedule has fired it.

1. Its holder marks it with `forward_to`.
2. The holder copies it to the right partition, under a receipt.
3. The holder's next exchange deletes the original.
4. The receipt is forgotten.

After a crash between 2 and 3 the job is claimed again. By the mark any worker finishes the move,
whatever its own code says of the class, and the receipt prevents a second copy. That needs it to go
to the same partition again, so `jobqueue partitions` looks for marks.
"""

from collections.abc import Iterable

from jobqueue.engine.queries.reading import loads
from jobqueue.engine.transitions import dispatching
from jobqueue.engine.transitions.holder import Reply, Report
from jobqueue.model.envelope import HOME, Envelope
from jobqueue.model.errors import Unavailable
from jobqueue.model.failure import ErrorInfo, Reason
from jobqueue.model.outcomes import Decision, Errored, Forwarded, Released
from jobqueue.partitions.namespace import Partition, Repartitioned

_TRY_AGAIN = Released(1.0)
_APART_FROM_ITS_WORKFLOW = ErrorInfo(
    "WrongPartition",
    "The job's guards are now in another partition than its workflow, since its class has "
    "changed. Dispatch the workflow anew, or undo the change and retry the job.",
)
# The fields of a state record that describe its place in one store, and not the job.
_LOCAL_FIELDS = (
    "id",
    "queue",
    "guards",
    "line",
    "successor",
    "predecessor",
    "hooks",
    "holds_key",
    "place",
    "forward_to",
)
_NOTES = ("errors", "traceback", "progress", "checkpoint", "steps")


def forward_asking(source: Partition, holder: str, report: Report) -> None:
    """Turns the report's requests to another partition's guards into decisions."""
    asking, report.asking = report.asking, []
    for id, ask in asking:
        if decision := _decide(source, holder, id, ask["guards"][0].get("partition", HOME)):
            report.decided.append((id, decision))
        else:
            report.asking.append((id, ask))


def forward_claimed(source: Partition, holder: str, reply: Reply) -> Report:
    """Takes the jobs that belong elsewhere out of the reply, and returns a report on them."""
    report = Report()
    for id, _, history, *_ in reply.claims:
        number = history.partition if history else None
        if number is not None and (decision := _decide(source, holder, id, number)):
            report.decided.append((id, decision))
    _leave_out(reply, report)
    return report


def put_off(reply: Reply, ids: Iterable[bytes]) -> Report:
    """Takes these jobs out of the reply, and returns a report that releases them for a moment."""
    report = Report(decided=[(id, _TRY_AGAIN) for id in ids])
    _leave_out(reply, report)
    return report


def _leave_out(reply: Reply, report: Report) -> None:
    if gone := dict(report.decided):
        reply.claims = [claim for claim in reply.claims if claim[0] not in gone]
        reply.ids = [id for id in reply.ids if id not in gone]


def forget_receipts(source: Partition, report: Report) -> None:
    """Call it once Redis has the report."""
    names = [each.receipt for _, each in report.decided if isinstance(each, Forwarded)]
    if names:
        dispatching.forget_receipts(source.whole, names)


def _decide(source: Partition, holder: str, id: bytes, number: int) -> Decision | None:
    """None if the job stays where it is."""
    layout, namespace = source.routed_by, source.whole
    try:
        if layout.planned and number != HOME:
            # Its guard or key would be state that a pending `jobqueue partitions` has not seen.
            namespace.cancel_plan(layout)
            return Released(0, keeps_place=True)
        if number % layout.partitions == source.number:
            return None
        target = namespace.partition(number % layout.partitions, layout)
        return _copy(holder, id.decode(), number, source.hurried, target.hurried)
    except (Unavailable, Repartitioned):
        return _TRY_AGAIN


def _copy(
    holder: str, id: str, number: int, source: Partition, target: Partition
) -> Decision | None:
    body, state, running = (
        source.call("HGET", source.keys[name], id) for name in ("jobs", "records", "running")
    )
    if body is None or running is None:
        return _TRY_AGAIN  # It is no longer held, so Redis will ignore the decision.
    state = loads(state or b"{}")
    if "flow" in state or "results" in state:  # A member, or a callback that reads their results.
        return Errored(_APART_FROM_ITS_WORKFLOW, reason=Reason.ERROR, spends_try=False)
    found = source.run("mark_forward", {"holder": holder, "id": id, "to": number}, durable=True)
    if found != b"marked":
        return None if found == b"cancelling" else _TRY_AGAIN
    state = {field: value for field, value in state.items() if field not in _LOCAL_FIELDS}
    if "partition" in state:
        # A producer with another partition_by has put its key apart from its guards. Unless the
        # key follows them, the job is forwarded back and forth for ever.
        state["partition"] = number
    state["forwards"] = state.get("forwards", 0) + 1
    receipt = dispatching.Receipt(f"forward:{id}:{state['forwards']}")
    if not target.call("EXISTS", target.keys.receipt(receipt.name)):
        if target.call("HEXISTS", target.keys["jobs"], id):
            twin = loads(target.call("HGET", target.keys["records"], id) or b"{}")
            if twin.get("forwards", 0) >= state["forwards"]:
                # It was copied, and a failover has brought back the original after its receipt
                # was forgotten.
                return Forwarded(receipt.name)
            return _TRY_AGAIN  # It came from there, and that original is yet to be deleted.
        if state.get("has_run"):
            _copy_notes(id, state.get("steps", 0), source, target)
    queue = running.decode().partition(" ")[2]
    dispatching.store_in(target, [Envelope(id, queue, body, {"state": state})], receipt=receipt)
    source.whole.add_hint(receipt.name, target.number)
    return Forwarded(receipt.name)


def _copy_notes(id: str, steps: int, source: Partition, target: Partition) -> None:
    for name in (*_NOTES, *(f"step:{number + 1}" for number in range(steps))):
        if (note := source.call("HGET", source.keys["notes"], f"{id}:{name}")) is not None:
            target.call("HSET", target.keys["notes"], f"{id}:{name}", note)
