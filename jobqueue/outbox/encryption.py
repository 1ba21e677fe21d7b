"""A copy, in each outbox, of the time since which a namespace has been encrypted.

Redis refuses jobs from a producer that has no key. While Redis is down, this copy does, so that
they do not get into the database in the clear. The relays keep it up to date.

It is a row with no envelopes, under a name that no namespace can have, so nobody tries to send it.
"""

from jobqueue.model.names import new_id
from jobqueue.outbox.table import Row, Table, is_read_only

_MOST_ROWS = 100
"""Relays that start together may each insert one."""


def read_since(table: Table, namespace: str) -> int | None:
    return min((row.written_at for row in table.read(_name(namespace), _MOST_ROWS)), default=None)


def write_since(table: Table, namespace: str, since: int | None) -> None:
    rows = table.read(_name(namespace), _MOST_ROWS)
    try:
        if since and not any(row.written_at == since for row in rows):
            table.insert(Row(new_id(), _name(namespace), False, since, b""))
        if outdated := [row.name for row in rows if row.written_at != since]:
            table.delete(outdated)
    except Exception as error:
        if not is_read_only(error):  # A replica gets the row from its primary.
            raise


def _name(namespace: str) -> str:
    return f"{namespace} is encrypted"
