"""Texts that jobs and their callers share under a name, for a while."""

from hashlib import sha256

from jobqueue.dispatch import producer
from jobqueue.engine import memos
from jobqueue.engine.store import milliseconds
from jobqueue.model.durations import Duration, to_positive_seconds
from jobqueue.payload.codec import check_size


class Memo:
    """A set of fields in the default connection's Redis, encrypted as payloads are."""

    def __init__(self, name: str) -> None:
        # A digest, since the name may be long, or say something about a customer.
        self._name = sha256(name.encode(errors="surrogatepass")).hexdigest()[:32]

    def put(self, field: str, text: str, *, keep: Duration) -> int:
        """Set one field, keep the whole memo for `keep` from now, and return how many it has."""
        sender, data = producer.default(), text.encode()
        check_size("The text", data, sender.max_payload)
        lasts = milliseconds(to_positive_seconds(keep, "keep"))
        return memos.put(sender.store, self._name, field, data, lasts)

    def read(self) -> dict[str, str]:
        """Every field. There is none if the memo has expired, or was never written."""
        return memos.read(producer.default().store, self._name)

    def delete(self) -> None:
        memos.delete(producer.default().store, self._name)
