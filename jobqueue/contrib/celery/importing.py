"""Moves the messages that wait in Celery's Redis broker. For each, the oldest first:

1. It is made into a job. If that fails, it stays where it is.
2. One script takes it from its queue into a list of our own in the broker. If a Celery worker has
   been quicker, that is the end.
3. The job is dispatched, under an idempotency key that is made from the message.
4. It is removed from our list.

A run begins with what an earlier one has left in that list, and the key stops a second copy.
"""

import base64
import bz2
import json
import lzma
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import redis

from jobqueue import ConfigError, NotFound, PayloadError, Unavailable
from jobqueue.contrib.celery import canvas, sending
from jobqueue.contrib.celery.config import redis_url
from jobqueue.contrib.celery.serialization import restored

_PAGE = 100
_PRIORITY_SEPARATOR = "\x06\x16"
_DECOMPRESSORS: dict[str | None, Any] = {
    None: bytes,
    "application/x-gzip": zlib.decompress,
    "application/x-bz2": bz2.decompress,
    "application/x-lzma": lzma.decompress,
}
_OPTION_HEADERS = ("eta", "expires", "retries", "root_id", "parent_id", "group_index", "shadow")
_CELERYS_HEADERS = {
    *_OPTION_HEADERS,
    *("lang", "task", "id", "group", "timelimit", "argsrepr", "kwargsrepr", "origin", "stamps"),
    *("ignore_result", "replaced_task_nesting", "stamped_headers", "compression", "redelivered"),
}
_MOVE = """
if redis.call('LREM', KEYS[1], -1, ARGV[1]) == 0 then return 0 end
return redis.call('RPUSH', KEYS[2], ARGV[1])
"""
_MOVE_UNACKED = """
if redis.call('HDEL', KEYS[1], ARGV[1]) == 0 then return 0 end
redis.call('ZREM', KEYS[2], ARGV[1])
return redis.call('RPUSH', KEYS[3], ARGV[2])
"""


class Outcome(NamedTuple):
    message: str
    """Its task and id."""
    why_left: str | None = None


class Importer:
    def __init__(self, url: str, prefix: str = "", separator: str | None = None) -> None:
        try:
            self._broker: Any = redis.Redis.from_url(redis_url(url), socket_timeout=30)
        except ValueError as error:
            raise ConfigError(f"The broker must be a Redis: {error}") from None
        self._prefix, self._separator = prefix, separator or _PRIORITY_SEPARATOR

    def move(self, queue: str, dry_run: bool, takes_unacked: bool) -> Iterator[Outcome]:
        """One pass over what waits for this queue."""
        home, taken = self._prefix + queue, f"{self._prefix}jobqueue-import:{queue}"
        try:
            yield from self._unacked(queue, takes_unacked, dry_run)
            for key in (taken, home, *(f"{home}{self._separator}{n}" for n in range(1, 10))):
                left = 0
                while page := self._broker.lrange(key, -left - _PAGE, -left - 1):
                    for raw in reversed(page):
                        if outcome := self._move_one(raw, queue, key, dry_run):
                            left += bool(dry_run or outcome.why_left)
                            yield outcome
        except redis.RedisError as error:
            raise Unavailable(f"The broker failed ({error}). Run this again to go on.") from None

    def _move_one(self, raw: bytes, queue: str, key: str, dry_run: bool) -> Outcome | None:
        name, taken = _name_of(raw), f"{self._prefix}jobqueue-import:{queue}"
        try:
            prepared = _prepare(json.loads(raw), queue)
        except (ConfigError, NotFound, PayloadError) as error:
            return Outcome(name, str(error))
        except (
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            OSError,
            EOFError,
            zlib.error,
            lzma.LZMAError,
        ):
            return Outcome(name, "It is not a task's message in Celery's protocol 2.")
        if dry_run:
            return Outcome(name)
        if key != taken and not self._broker.eval(_MOVE, 2, key, taken, raw):
            return None
        try:
            sending.dispatch(*prepared)
        except (ConfigError, PayloadError) as error:
            back = self._prefix + queue if key == taken else key
            self._broker.eval(_MOVE, 2, taken, back, raw)
            return None if key == taken else Outcome(name, str(error))
        self._broker.lrem(taken, -1, raw)
        return Outcome(name)

    def _unacked(self, queue: str, takes_them: bool, dry_run: bool) -> Iterator[Outcome]:
        """What Celery's workers hold, as for an ETA. Taking one puts it back in its queue."""
        keys = [self._prefix + name for name in ("unacked", "unacked_index", queue)]
        for tag, entry in self._broker.hscan_iter(keys[0]):
            message, _, routing_key = json.loads(entry)
            raw = json.dumps(message).encode()
            if routing_key != queue:
                continue
            if not takes_them:
                why = "A Celery worker holds it. Stop that; if it was killed, give --unacked."
                yield Outcome(_name_of(raw), why)
            elif not dry_run:
                self._broker.eval(_MOVE_UNACKED, len(keys), *keys, tag, raw)
            elif outcome := self._move_one(raw, queue, keys[0], dry_run):
                yield outcome


def _name_of(raw: bytes) -> str:
    try:
        return "{task}[{id}]".format_map(json.loads(raw)["headers"])
    except (ValueError, LookupError, TypeError):
        return f"a message of {len(raw):,} bytes with the checksum {zlib.crc32(raw):08x}"


def _prepare(message: dict[str, Any], queue: str) -> tuple[Any, Any]:
    headers, properties = message["headers"], message["properties"]
    if (kind := message["content-type"]) != "application/json":
        raise PayloadError(f"It is {kind!r:.80}, and only JSON is read. Let Celery run it.")
    if (compression := headers.get("compression")) not in _DECOMPRESSORS:
        raise PayloadError(f"It is compressed as {compression!r:.80}. Let Celery run it.")
    body = _DECOMPRESSORS[compression](base64.b64decode(message["body"]))
    args, kwargs, embedded = restored(json.loads(body))
    rest = embedded.get("chain") or []
    if embedded.get("chord") or any(link["options"].get("chord") for link in rest):
        raise PayloadError("Celery's backend counts the members of its chord. Let Celery run it.")
    later = canvas.chain(rest[::-1])
    canvas.refuse_droppable(later.awaited(False))
    time_limit, soft_time_limit = headers.get("timelimit") or (None, None)
    options = {key: headers.get(key) for key in _OPTION_HEADERS} | {
        "task_id": headers["id"],
        "group_id": headers.get("group"),
        "retries": headers.get("retries") or None,
        "headers": {key: headers[key] for key in headers.keys() - _CELERYS_HEADERS},
        "queue": queue,
        "priority": properties.get("priority") or None,
        "ignore_result": headers.get("ignore_result") or None,
        "time_limit": time_limit,
        "soft_time_limit": soft_time_limit,
        "chain": rest,
        "link": embedded.get("callbacks"),
        "link_error": embedded.get("errbacks"),
        "once": f"{headers['id']}:{properties['delivery_tag']}",
    }
    return sending.prepare(headers["task"], args, kwargs, options)
