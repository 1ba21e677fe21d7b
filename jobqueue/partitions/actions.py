"""Showing and setting the number of a namespace's partitions."""

from dataclasses import dataclass

from jobqueue.engine.store import Store
from jobqueue.engine.transitions import operating
from jobqueue.model.errors import ConfigError
from jobqueue.partitions import growing
from jobqueue.partitions.layout import MAX_PARTITIONS
from jobqueue.partitions.namespace import Namespace


@dataclass(frozen=True)
class PartitionStatus:
    number: int
    node: str | None
    """The address of its primary. None, like `jobs`, if that cannot be reached."""
    jobs: int | None
    """Those that are stored, the failed ones included."""


class PartitionActions:
    store: Store

    def partitions(self) -> list[PartitionStatus]:
        """A namespace has one unless it has been given more."""
        namespace = self._namespace()
        found = [
            PartitionStatus(each.number, each.link.node(), each.call("HLEN", each.keys["jobs"]))
            for each in namespace.every()
        ]
        found += [PartitionStatus(number, None, None) for number in namespace.missing]
        return sorted(found, key=lambda partition: partition.number)

    def set_partitions(self, count: int) -> None:
        """Raises `WrongState` for a lower number, a worker that is up, or state that would move."""
        if type(count) is not int or not 1 <= count <= MAX_PARTITIONS:
            raise ConfigError(
                f"{count!r:.80} is no number of partitions. Use 1 to {MAX_PARTITIONS}, such as 12."
            )
        growing.grow(self._namespace(), count)
        operating.control(self.store, "log", log=f"The number of partitions was set to {count}")

    def _namespace(self) -> Namespace:
        if not isinstance(self.store, Namespace):
            raise ConfigError("A queue in memory has no partitions. Use a real Redis.")
        return self.store
