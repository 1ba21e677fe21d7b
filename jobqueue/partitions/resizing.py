"""Changing the number of partitions while jobs are stored and processes run.

1. The new number is announced as a plan, in every partition's format.
2. From then on, a process that is about to create keyed state cancels the plan first.
3. The stored state is checked, however long that takes.
4. If the plan still stands, it becomes the layout, in one step at home.
5. The other partitions are told, and those that are now out of use are emptied.

Wherever this dies, the namespace has either the old number or the new one, and running processes
pass that on to the partitions that were not reached.
"""

import secrets
from contextlib import suppress

from jobqueue.engine.queries import fleet_queries
from jobqueue.engine.queries.reading import loads, scan, server_now
from jobqueue.model import clock
from jobqueue.model.errors import Unavailable, WrongState
from jobqueue.partitions import changed_keys
from jobqueue.partitions.layout import SINGLE
from jobqueue.partitions.namespace import TRUST_FOR, Namespace, Partition, Repartitioned

_SOMEONE_ELSE = "Someone else is changing the partitions. Try again."
_LET_THEM_DRAIN = (
    "Stop dispatching the classes that have partition_by, let workers finish their jobs, and retry "
    "or flush the failed ones. Other jobs may go on."
)


def resize(namespace: Namespace, count: int) -> None:
    namespace.connect()
    is_new = namespace.layout.partitions != count
    if is_new:
        # Most refusals come from this first look, which leaves no trace.
        _check(namespace, count)
    try:
        if is_new:
            _change(namespace, count)
        _finish(namespace)  # Also for an earlier run, which may have died before it did.
    except Unavailable as error:
        error.args = (f"{error} The number may be {count} by now. Repeat this to make sure.",)
        raise


def _change(namespace: Namespace, count: int) -> None:
    before = namespace.layout
    plan = before.next(planned=count, author=secrets.randbits(32))
    if not namespace.swap_layout(before, plan):
        raise WrongState(_SOMEONE_ELSE)
    try:
        _spread_layout(namespace, before.partitions)
        _check(namespace, count)
        _vacate(namespace, range(before.partitions, min(before.former, count)))
        _copy_pauses(namespace, range(before.partitions, count))
        former, now = max(before.former, before.partitions), int(namespace.now())
        after = plan.next(partitions=count, planned=0, former=former, changed_at=now)
        if not namespace.swap_layout(plan, after):
            namespace.catch_up()
            if namespace.layout.author not in (plan.author, SINGLE.author):
                raise WrongState(_SOMEONE_ELSE)
            raise _refusal(
                "jobs that it would affect keep arriving", _remedy(plan.partitions, count)
            )
    except BaseException:
        namespace.cancel_plan(plan)
        raise
    namespace.catch_up()


def _finish(namespace: Namespace) -> None:
    layout = namespace.layout
    _spread_layout(namespace, max(layout.former, layout.partitions))
    clock.sleep(TRUST_FOR)  # By then every process's listings include the new partitions.
    # Again, for a queue that was paused or resumed by one that did not know them yet.
    _copy_pauses(namespace, range(1, layout.partitions))
    _vacate(namespace, range(layout.partitions, layout.former))


def _vacate(namespace: Namespace, numbers: range) -> None:
    """Empties those of these partitions that are out of use.

    Above all their leases must go. Nobody renews those, so if such a partition came back with
    them, living workers would be taken for dead.
    """
    for number in numbers:
        cursor = None
        while cursor != b"0" and number >= (layout := namespace.layout).partitions:
            with suppress(Repartitioned):
                partition = namespace.partition(number, layout)
                cursor = partition.run("vacate", {"cursor": cursor or b"0"}, durable=True)


def _spread_layout(namespace: Namespace, count: int) -> None:
    """Reads the home's layout, and gives it to the others."""
    for number in range(count):
        namespace.partition(number).catch_up()


def _copy_pauses(namespace: Namespace, numbers: range) -> None:
    """Starts over if an operator pauses or resumes a queue meanwhile, which it may have undone."""
    copied = None
    while (paused := _paused(namespace)) != copied:
        for partition in map(namespace.partition, numbers):
            for queue in paused ^ _paused(partition):
                partition.call(
                    "SADD" if queue in paused else "SREM", partition.keys["paused"], queue
                )
        copied = paused


def _paused(partition: Partition) -> set[bytes]:
    return set(partition.call("SMEMBERS", partition.keys["paused"]))


def _check(namespace: Namespace, count: int) -> None:
    home, old = namespace.partition(0), namespace.layout.partitions
    for worker in fleet_queries.workers(home, server_now(home)):
        if not worker.details:
            remedy = "It would serve only the first partition. Upgrade or stop it."
            raise _refusal(f"the worker {worker.id} runs jobqueue 0.1.0", remedy)
    for partition in map(namespace.partition, range(old)):
        jobs = partition.call("HLEN", partition.keys["jobs"])
        if jobs and partition.number >= count:
            raise _refusal(f"partition {partition.number} still has jobs", _remedy(old, count))
        if state := _state_that_would_move(partition, old, count):
            raise _refusal(f"it would split the state of {state}", _LET_THEM_DRAIN)


def _state_that_would_move(partition: Partition, old: int, new: int) -> str | None:
    keyed_classes = changed_keys.classes_with_a_key(partition.whole)
    for id, stored in scan(partition, "records", page_size=1000):
        if b'"forward_to"' in stored:
            number = loads(stored).get("forward_to", 0)
            if number % old != number % new:
                return f"the job {id.decode()}, which is being forwarded"
        would_move = False
        if b'"partition"' in stored:
            number = loads(stored).get("partition", 0)
            would_move = number % old != number % new
        elif keyed_classes and loads(stored).keys() & {"unique", "order"}:
            # Its class may have gained partition_by since its dispatch.
            body = partition.call("HGET", partition.keys["jobs"], id) or b""
            would_move = changed_keys.name_in(body) in keyed_classes
        if would_move:
            return f"the job {id.decode()}'s key or guard"
    for name, stored in scan(partition, "guards"):
        guard = loads(stored)
        number = guard["spec"].get("partition", 0)
        if number % old != number % new and not changed_keys.is_idle(guard):
            return f"the guard {name.decode()!r}"
    return None


def _remedy(old: int, new: int) -> str:
    if new > old:
        return _LET_THEM_DRAIN
    return "Stop dispatching, let workers finish all jobs, and retry or flush the failed ones."


def _refusal(why: str, remedy: str) -> WrongState:
    return WrongState(f"The number of partitions stays as it is: {why}. {remedy}")
