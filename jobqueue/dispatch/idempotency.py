"""Idempotency keys. lua/keyed/naming.lua stores a job or a workflow once under such a name."""

from hashlib import sha256

from jobqueue.engine.store import Store
from jobqueue.model.errors import ConfigError, NotFound
from jobqueue.model.names import ID_LENGTH


def name_of(key: object) -> str:
    """A digest, since the key may be long, or say something about a customer."""
    if not isinstance(key, str) or not key.strip():
        raise ConfigError(
            f"idempotency_key is {key!r:.80}. Use text that names the work, as in 'payout:7'."
        )
    return "key:" + sha256(key.strip().encode(errors="surrogatepass")).hexdigest()[:32]


def id_under(store: Store, key: str) -> tuple[str, bool]:
    """The id that was dispatched with this key, and whether it is a workflow's."""
    name = name_of(key)
    keeper = store.store_of_name(name)
    if receipt := keeper.call("GET", keeper.keys.receipt(name)):
        answer = receipt.decode().partition(" ")[2]
        return answer[:ID_LENGTH], answer[ID_LENGTH + 1 :] in ("chain", "batch")
    raise NotFound(
        f"No job has the idempotency_key {key!r:.200}. A key is kept while its job is, "
        "and for 24 h after that."
    )


def taken_by(other_class: str, id: str) -> ConfigError:
    return ConfigError(
        f"Nothing was queued: this idempotency_key belongs to the {other_class} {id}. "
        "Give each class its own keys, as in 'payout:7' and 'refund:7'."
    )
