"""A whole Redis database as JSON, which any version of Redis can load and a person can read."""

import json

from tests.support.project import ROOT


def dump(client, path):
    read = {
        "string": client.get,
        "hash": client.hgetall,
        "list": lambda key: client.lrange(key, 0, -1),
        "set": lambda key: sorted(client.smembers(key)),
        "zset": lambda key: dict(client.zrange(key, 0, -1, withscores=True)),
        "stream": lambda key: dict(client.xrange(key)),
    }
    keys = {key: [client.type(key), read[client.type(key)](key)] for key in sorted(client.keys())}
    with path.open("x", encoding="utf-8") as file:
        # Tracebacks name the folder in which they were recorded.
        print(json.dumps(keys, indent=1).replace(str(ROOT), "/app"), file=file)


def load(client, path):
    write = {
        "string": client.set,
        "hash": lambda key, fields: client.hset(key, mapping=fields),
        "list": lambda key, items: client.rpush(key, *items),
        "set": lambda key, members: client.sadd(key, *members),
        "zset": client.zadd,
        "stream": lambda key, entries: [client.xadd(key, e, id) for id, e in entries.items()],
    }
    for key, (kind, value) in json.loads(path.read_bytes()).items():
        write[kind](key, value)
