"""Raising the number of partitions, while producers run and workers do not.

1. The new number is announced as a plan, in every partition's format.
2. From then on a worker cancels the plan, and so does a producer before it creates a key that the
   plan would move.
3. The stored state is checked, however long that takes.
4. If the plan still stands, it becomes the layout, in one step at home.
5. The other partitions are told.

Wherever this dies, the namespace has either the old number or the new one, and running processes
pass that on to the partitions that were not reached.
"""

from typing import Any

from jobqueue.engine.queries import fleet_queries
from jobqueue.engine.queries.reading import loads, scan, server_now
from jobqueue.model import clock
from jobqueue.model.envelope import HOME
from jobqueue.model.errors import Unavailable, WrongState
from jobqueue.partitions import changed_keys
from jobqueue.partitions.layout import TRUST_FOR, Layout
from jobqueue.partitions.namespace import Namespace
from jobqueue.partitions.partition import Partition

_PAGE = 1000
_LET_THEM_DRAIN = (
    "Stop dispatching the classes that have partition_by, let workers finish their jobs, and retry "
    "or flush the failed ones. Other jobs may go on."
)


def grow(namespace: Namespace, count: int) -> None:
    namespace.connect()
    before = namespace.layout
    if count < before.partitions:
        raise _refusal(
            f"there are {before.partitions}, and their number only grows",
            f"For {count}, use a new namespace, and let this one drain.",
        )
    is_new = count > before.partitions
    if is_new:
        # Most refusals come from this first look, which disturbs nobody.
        _check(namespace, before.planning(count))
    try:
        if is_new:
            _change(namespace, before, before.planning(count))
        # Also for an earlier run, which may have died before it came here.
        _spread_layout(namespace)
        _copy_settings(namespace, range(1, count))
    except Unavailable as error:
        error.args = (f"{error} The number may be {count} by now. Repeat this to make sure.",)
        raise


def _change(namespace: Namespace, before: Layout, plan: Layout) -> None:
    if not namespace.swap_layout(before, plan):
        raise _refusal("someone else is changing it", "Try again.")
    try:
        _spread_layout(namespace)
        clock.sleep(TRUST_FOR)  # From then on, no query takes the layout on trust.
        _check(namespace, plan)
        _copy_settings(namespace, range(plan.partitions, plan.planned))
        if not namespace.swap_layout(plan, plan.grown()):
            raise _refusal(
                "a worker, a job with a key or another change has come meanwhile", "Try again."
            )
    except BaseException:
        namespace.cancel_plan(plan)
        raise


def _spread_layout(namespace: Namespace) -> None:
    """Reads the home's layout, and gives it to the others."""
    namespace.catch_up()
    for partition in namespace.partitions:
        partition.catch_up()


def _copy_settings(namespace: Namespace, numbers: range) -> None:
    """Copies from the home what every partition has.

    It starts over if an operator changes any of that meanwhile, which it may have undone.
    """
    copied = None
    while (settings := _settings_of(namespace)) != copied:
        paused, hashes = copied = settings
        for partition in map(namespace.partition, numbers):
            own_paused, own_hashes = _settings_of(partition)
            keys = partition.keys
            commands: list[tuple[str | bytes, ...]] = [
                *(("SREM", keys["paused"], queue) for queue in own_paused - paused),
                *(("SADD", keys["paused"], queue) for queue in paused - own_paused),
            ]
            for name, wanted in hashes.items():
                own = own_hashes[name]
                commands += [("HDEL", keys[name], field) for field in own.keys() - wanted.keys()]
                commands += [("HSET", keys[name], *new) for new in wanted.items() - own.items()]
            for start in range(0, len(commands), _PAGE):
                partition.link.pipeline(commands[start : start + _PAGE])
            partition.copy_encrypted_since(namespace)


def _settings_of(partition: Partition) -> tuple[set[bytes], dict[str, dict[bytes, bytes]]]:
    """The paused queues; and the limits that operators have set, with the guards that they fit."""
    paused = set(partition.call("SMEMBERS", partition.keys["paused"]))
    hashes = ("limits", "guard_settings")
    return paused, {name: dict(scan(partition, name, page_size=_PAGE)) for name in hashes}


def _check(namespace: Namespace, plan: Layout) -> None:
    keyed_classes = changed_keys.classes_with_a_key(namespace)
    for partition in map(namespace.partition, range(plan.partitions)):
        for worker in fleet_queries.workers(partition, server_now(partition)):
            raise _refusal(f"the worker {worker.id} is up", "Stop the workers first.")
        for id, stored in scan(partition, "records", page_size=_PAGE):
            if _would_move(partition, id.decode(), loads(stored), plan, keyed_classes):
                why = f"it would split the state of the job {id.decode()}'s key or guard"
                raise _refusal(why, _LET_THEM_DRAIN)
        for name, spec in changed_keys.guards_with_state(partition):
            if plan.plans_to_move(spec.get("partition", HOME)):
                raise _refusal(f"it would split the state of the guard {name!r}", _LET_THEM_DRAIN)


def _would_move(
    partition: Partition, id: str, record: dict[str, Any], plan: Layout, keyed_classes: list[str]
) -> bool:
    if "partition" in record:
        return plan.plans_to_move(record["partition"])
    # Its class may have gained partition_by since its dispatch.
    has_key = "unique" in record or "lock" in record
    return bool(has_key and keyed_classes) and changed_keys.class_of(partition, id) in keyed_classes


def _refusal(why: str, remedy: str) -> WrongState:
    return WrongState(f"The number of partitions stays as it is: {why}. {remedy}")
