"""The `format` of a namespace that has yet to be migrated, and the stores that it names."""

import re
from typing import Any, NamedTuple

from jobqueue.engine.keys import Keys
from jobqueue.engine.store import Store
from jobqueue.partitions.layout import SINGLE, Layout, tag_of

_OLD = re.compile(r"1((?:/[0-9]+){6})?( migrating)?")


class OldFormat(NamedTuple):
    """Of two the greater is the later."""

    is_closed: bool = False
    """Whether the migration has begun."""
    version: int = 0
    partitions: int = 1
    planned: int = 0
    former: int = 1
    changed_at: int = 0
    author: int = 0

    def __str__(self) -> str:
        layout = "/".join(map(str, (1, *self[1:]))) if self.version else "1"
        return f"{layout} migrating" if self.is_closed else layout

    @property
    def stores(self) -> int:
        """Partitions that are out of use have to refuse old producers too."""
        return max(self.partitions, self.planned, self.former)

    def successor(self) -> Layout:
        if not self.version:
            return SINGLE
        return Layout(version=1, counts=(self.partitions,), inherited=self.partitions)


class OldStore:
    """One partition, without the check of its format that any other use of a store begins with."""

    def __init__(self, home: Store, number: int) -> None:
        self.number = number
        tag = tag_of(home.namespace, number)
        link = home.link.sibling(Keys(tag).prefix.decode()) if number else home.link
        self._store = Store("", tag, link)
        self._store.skew, self._store.overrides = home.skew, home.overrides
        self.keys, self.call = self._store.keys, link.call

    def format(self) -> OldFormat | None:
        """None if it is in any other format."""
        stored = self.call("HGET", self.keys["meta"], "format")
        if stored is None:
            return OldFormat() if self.number or self._has_old_declarations() else None
        found = _OLD.fullmatch(stored.decode(errors="replace"))
        return found and OldFormat(bool(found[2]), *map(int, (found[1] or "").split("/")[1:]))

    def run(self, action: str, format: OldFormat, **request: Any) -> Any:
        """Raises `IncompatibleFormat` if another process has moved the store on from `format`."""
        request |= {"action": action, "format": str(format)}
        return self._store.run("migrate", request, durable=True)

    def close(self) -> None:
        if self.number:
            self._store.close()

    def _has_old_declarations(self) -> bool:
        """The first dispatch writes the format, but a worker may have been there before it."""
        if self.call("EXISTS", self.keys["schedules"]):
            return True
        # Both formats have these keys. Only format 1 calls a guard's id `lane`.
        hashes = (self.call("HVALS", self.keys[name]) for name in ("guard_settings", "guards"))
        return any(b'"lane":' in record for records in hashes for record in records)
