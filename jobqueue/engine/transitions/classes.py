"""The job classes that workers have published. See jobs/classes/descriptions.py."""

from collections.abc import Mapping
from hashlib import sha256

from jobqueue.engine import fanout
from jobqueue.engine.cipher import cipher_of
from jobqueue.engine.queries.reading import scan
from jobqueue.engine.store import Store

_PAGE = 100


@fanout.from_all(lambda _: None)
def publish(store: Store, descriptions: Mapping[str, bytes], *, is_starting: bool) -> None:
    """Sends only what Redis lacks. lua/scripts/publish_classes.lua says whose version counts."""
    every_name = list(descriptions)
    for start in range(0, len(every_name), _PAGE):
        digests = {
            name: sha256(descriptions[name]).hexdigest()[:16]
            for name in every_name[start : start + _PAGE]
        }
        request = {"digests": digests, "is_starting": is_starting, "sent": []}
        if wanted := [name.decode() for name in store.run("publish_classes", request)]:
            bodies = [descriptions[name] for name in wanted]
            store.run("publish_classes", request | {"sent": wanted}, bodies)


def with_sealed(store: Store, public: bytes, whole: bytes) -> bytes:
    """Two lines: a description for any process, and a fuller one for those that have the key.

    Equal descriptions give equal bytes, so `publish` sends one again only if it or the key is new.
    """
    return b"%s\n%s" % (public, cipher_of(store).labels(whole.decode())[0].encode())


def description_of(store: Store, name: str) -> bytes | None:
    stored: bytes = store.call("HGET", store.keys["classes"], name) or b""
    public, _, sealed = stored.partition(b"\n")
    if sealed and cipher_of(store).can_open(sealed.decode()):
        return cipher_of(store).open(sealed)
    return public or None


def names(store: Store) -> list[str]:
    return [name.decode() for name, _ in scan(store, "class_marks")]
