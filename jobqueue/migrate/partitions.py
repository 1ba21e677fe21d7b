"""What format 1 had spread over several partitions. Each function may be repeated."""

from collections.abc import Iterator, Sequence

from jobqueue.migrate.old_format import OldFormat, OldStore

_RECEIPT_LASTS = 31 * 24 * 3600 * 1000


def drop_forwarded_originals(stores: Sequence[OldStore], format: OldFormat) -> None:
    """A worker that died while it forwarded a job may have left it in two partitions.

    If the copy was not made, the job stays, and the next worker to claim it sends it on.
    """
    for source in stores:
        for page in _pages(source, "HSCAN", "old:forward_to"):
            copied = [
                id.decode()
                for id, place in zip(page[::2], page[1::2], strict=True)
                if _is_copied(id.decode(), source, stores[int(place) % format.partitions])
            ]
            source.run("drop_originals", format, ids=copied)


def convert_receipts(stores: Sequence[OldStore], format: OldFormat) -> None:
    """So that an outbox's row that was sent in part, or not deleted, stores no job twice."""
    home = stores[0]
    for store in stores:
        about = {"number": store.number, "partitions": format.partitions}
        cursor = None
        while cursor != b"0":
            cursor = store.run(
                "receipts", format, cursor=cursor or b"0", receipt_lasts=_RECEIPT_LASTS, **about
            )
        for page in _pages(store, "SSCAN", "old:inherited"):
            for receipt, share in (entry.decode().split() for entry in page):
                home.call("SADD", home.keys[f"inherited:{receipt}"], share)
                home.call("PEXPIRE", home.keys[f"inherited:{receipt}"], _RECEIPT_LASTS)


def _is_copied(id: str, source: OldStore, target: OldStore) -> bool:
    move = _moves_of(id, source) + 1
    has_receipt = target.call("EXISTS", target.keys.receipt(f"forward:{id}:{move}"))
    return bool(has_receipt) or _moves_of(id, target) >= move


def _moves_of(id: str, store: OldStore) -> int:
    return int(store.call("HGET", store.keys["old:forwards"], id) or 0)


def _pages(store: OldStore, command: str, name: str) -> Iterator[list[bytes]]:
    cursor = None
    while cursor != b"0":
        cursor, page = store.call(command, store.keys[name], cursor or b"0", "COUNT", 100)
        if page:
            yield page
