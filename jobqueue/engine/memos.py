"""What a `Memo` stores. Each call is safe to repeat."""

from jobqueue.engine import keyless
from jobqueue.engine.cipher import cipher_of
from jobqueue.engine.queries.reading import as_dict
from jobqueue.engine.store import Store


def put(store: Store, name: str, field: str, data: bytes, keep: int) -> int:
    keyless.check_allowed(store)
    sealed = cipher_of(store).seal(b" " + data)  # The space keeps text from passing for sealed.
    request = {"action": "memo", "name": name, "field": field, "keep": keep}
    return int(store.run("expiring", request, [sealed], durable=True))


def read(store: Store, name: str) -> dict[str, str]:
    reply, cipher = store.call("HGETALL", store.keys[f"memo:{name}"]), cipher_of(store)
    return {
        field.decode(): cipher.open(data)[1:].decode() for field, data in as_dict(reply).items()
    }


def delete(store: Store, name: str) -> None:
    store.call("UNLINK", store.keys[f"memo:{name}"])
