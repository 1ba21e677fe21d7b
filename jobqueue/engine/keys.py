"""Key names, for the queries that need no script. docs/format.md says what each key holds."""


class Keys:
    """The keys of one namespace. They share a hash tag, so a script may use any of them."""

    def __init__(self, namespace: str) -> None:
        self.prefix = f"{{{namespace}}}:".encode()
        """The one key that a script declares; lua/base/keys.lua says why."""

    def __getitem__(self, name: str) -> bytes:
        return self.prefix + name.encode()

    def receipt(self, sender: str) -> bytes:
        return self[f"receipt:{sender}"]

    def body(self, id: str) -> bytes:
        return self[f"body:{id}"]

    def notes(self, id: str) -> bytes:
        return self[f"notes:{id}"]

    def result(self, id: str) -> bytes:
        return self[f"result:{id}"]

    def wake(self, queue: str) -> bytes:
        return self[f"wake:{queue}"]
