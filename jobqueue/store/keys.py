"""Where key names are built. docs/architecture.md says what each key holds."""

from collections.abc import Iterable


class Keys:
    """The keys of one namespace. They share a hash tag, so a script may use any of them."""

    def __init__(self, namespace: str) -> None:
        self._prefix = f"{{{namespace}}}:"

    def __getitem__(self, name: str) -> bytes:
        return (self._prefix + name).encode()

    def receipt(self, sender: str) -> bytes:
        return self[f"receipt:{sender}"]

    def result(self, id: str) -> bytes:
        return self[f"result:{id}"]

    def wake(self, queue: str) -> bytes:
        return self[f"wake:{queue}"]

    def of_queues(self, queues: Iterable[str]) -> list[bytes]:
        """Each queue's ready list and wake-up signal, named as lua/lib/queues.lua names them."""
        return [key for queue in queues for key in (self[f"queues:{queue}"], self.wake(queue))]
