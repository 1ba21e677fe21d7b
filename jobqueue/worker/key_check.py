"""A process's check that its classes split no key or guard; see partitions/changed_keys.py.

Every process makes it, since one that replaces another may find other code. It does so when the app
has been imported, where a refusal is a failure to start. If Redis is away then, it does so before
it claims a job or publishes its classes, and leaves after a refusal.
"""

from jobqueue.jobs.definition import registry
from jobqueue.model.log import log
from jobqueue.partitions.changed_keys import ChangedKeys, refuse_change
from jobqueue.partitions.namespace import Namespace
from jobqueue.worker.protocol.shared_status import SharedStatus


class KeyCheck:
    def __init__(self, store: Namespace, status: SharedStatus) -> None:
        self._store, self._status = store, status
        self._unchecked = [
            name for name, each in registry.items() if each.partitioning.shares_state
        ]

    def make(self) -> None:
        """Raises `ChangedKeys`, or `Unavailable`. Once it has passed, it costs nothing."""
        if self._unchecked:
            self._store.connect()
        for name in self._unchecked:
            definition = registry[name]
            guards = [guard.template for guard in definition.guards]
            refuse_change(self._store, name, definition.option("partition_by"), guards)
        self._unchecked = []

    def pass_or_leave(self) -> bool:
        if self._unchecked and self._status.stop_asked:
            return False  # It is leaving already, perhaps after a refusal on another thread.
        try:
            self.make()
        except ChangedKeys as refusal:
            log.error("this process may not run its code", error=str(refusal))
            self._status.ask_to_stop()
            return False
        return True
