"""Sending a job on to the partition of its guards and keys, after its class has changed.

1. Its holder lets go of it. That leaves a pointer, and from then on the job never runs here.
2. The whole job is dispatched to the other partition, under the same id and once by name.
3. The original is deleted.

Anyone may take steps 2 and 3, any number of times. The holder does so at once. If it dies, the next
worker to claim the original does, and so does whoever wants to cancel the job.
"""

from contextlib import suppress
from typing import Any

from jobqueue.engine import sealing
from jobqueue.engine.queries import job_queries
from jobqueue.engine.queries.reading import loads
from jobqueue.engine.transitions import dispatching
from jobqueue.engine.transitions.dispatching import Delivery, Receipt, TooLate
from jobqueue.engine.transitions.messages import Reply, Report
from jobqueue.model.envelope import HOME, Envelope
from jobqueue.model.errors import JobQueueError, Unavailable
from jobqueue.model.failure import ErrorInfo, Reason
from jobqueue.model.log import log
from jobqueue.model.outcomes import Decision, Errored, Released
from jobqueue.partitions import pointers
from jobqueue.partitions.partition import Partition, Repartitioned

_ARRIVE_WITHIN = 60.0
"""Seconds after the original was last seen. Its receipt is kept longer than that."""
_APART_FROM_ITS_WORKFLOW = Errored(
    ErrorInfo(
        "WrongPartition",
        "The job's guards are now in another partition than its workflow, since its class has "
        "changed. Dispatch the workflow anew, or undo the change and retry the job.",
    ),
    reason=Reason.ERROR,
    spends_try=False,
)
_LOCAL_FIELDS = ("id", "queue", "state", "since", "timer", "line", "turn", "due")
"""Those of a record that describe its place in one store, and not the job."""


def send_on_asking(source: Partition, holder: str, report: Report) -> None:
    """Takes the jobs that ask for another partition's guards out of the report."""
    for request in list(report.asking):
        id, ask = request
        if not ask["guards"]:
            continue  # Its class has lost its guards, so it only gives back the room that it took.
        place = ask["guards"][0].get("partition", HOME)
        if _send_on(source, holder, id, place, report.decided):
            report.asking.remove(request)


def send_on_claimed(source: Partition, holder: str, reply: Reply) -> Report:
    """Takes the jobs that belong elsewhere out of the reply. Returns what is left to report."""
    report, gone = Report(), set()
    for id, _, record, *_ in reply.claims:
        try:
            place = record.place if record else None
            if place is not None and _send_on(source, holder, id, place, report.decided):
                gone.add(id)
        except JobQueueError:
            # The other jobs of the reply must still reach their holder.
            report.decided.append((id, Released(1.0)))
            gone.add(id)
    if gone:
        reply.claims = [claim for claim in reply.claims if claim[0] not in gone]
        reply.ids = [id for id in reply.ids if id not in gone]
    return report


def _send_on(
    source: Partition, holder: str, id: bytes, place: int, decided: list[tuple[bytes, Decision]]
) -> bool:
    """Returns whether the holder is rid of the job, or will be by a decision added to `decided`."""
    number = place % source.routed_by.partitions
    if number == source.number:
        return False
    request = {"action": "let_go", "holder": holder, "id": id, "to": number, "place": place}
    answer = source.fail_fast.run("move", request, durable=True)
    if answer == b"workflow":
        decided.append((id, _APART_FROM_ITS_WORKFLOW))
    elif answer == b"gone":
        try:
            finish(source, id.decode())
        except (JobQueueError, Repartitioned) as error:
            log.warning("could not move a job", job_id=id.decode(), error=str(error))
    return bool(answer != b"cancelling")


def finish(source: Partition, id: str) -> None:
    """Takes steps 2 and 3, if the job has been let go and its original is still there."""
    namespace, source = source.whole, source.fail_fast
    seen_at = source.now()
    body = job_queries.read_body(source, id)
    if body is None or not (found := source.run("move", {"action": "read", "id": id})):
        return
    number, stored, notes, answers = found
    record, target = loads(stored), namespace.partition(number).fail_fast
    names = record.get("names", [])
    receipt = Receipt(f"move:{id}:{record['moves']}", seen_at + _ARRIVE_WITHIN)
    notes = {name.decode(): note for name, note in zip(notes[::2], notes[1::2], strict=True)}
    notes.pop("hooks", None)  # Its hook jobs stay behind.
    carried = {
        "action": "arrive",
        "id": id,
        "notes": notes,
        "answers": dict(zip(names, answers, strict=True)),
    }
    body = sealing.sealed_body(source, body)  # Its keys are in their stored form already.
    envelope = Envelope(id, record["queue"], body, {"state": _state_of(record)})
    try:
        duplicates = dispatching.store_in(target, [envelope], Delivery(receipt), "move", **carried)
    except TooLate:
        raise Unavailable(f"The job {id} is on its way to another partition. Try again.") from None
    if names and not duplicates:
        pointers.redirect_names(namespace.partition(HOME).fail_fast, names, target.number)
    # A debounced job has been superseded if a later dispatch has its key there.
    reason = "cancelled" if duplicates else "moved"
    departure = {"action": "depart", "id": id, "moves": record["moves"], "reason": reason}
    if source.run("move", departure, durable=True):
        with suppress(Unavailable):
            dispatching.forget_receipts(target, [receipt.name])


def _state_of(record: dict[str, Any]) -> dict[str, Any]:
    """The record as an envelope's `state`."""
    state = {field: value for field, value in record.items() if field not in _LOCAL_FIELDS}
    if "unique" in state:
        state["unique"], *state["aliases"] = state["unique"]
    return state
