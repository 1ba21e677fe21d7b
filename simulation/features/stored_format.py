"""The one look inside Redis: between any two calls, indexes and counters agree with records."""

import operator
import traceback
from functools import cache

from jobqueue.engine.keys import Keys
from simulation.feature import Feature
from simulation.features.guards import settings_of
from simulation.world.kernel import kernel
from simulation.world.redis import Wire
from tests.support.snapshot import Snapshot

_SHARE_OF_CALLS = 0.03


@cache
class _Client:
    """What a snapshot uses of redis-py's client and pipeline, at a fraction of their cost."""

    def __init__(self, path):
        self._wire, self._reads = Wire(path, encoding="utf-8"), []

    def keys(self, pattern):
        return self._wire.call("KEYS", pattern)

    def pipeline(self):
        self._reads = []
        return self

    def hgetall(self, key):
        return self._add(_as_dict, "HGETALL", key)

    def smembers(self, key):
        return self._add(set, "SMEMBERS", key)

    def zrange(self, key, start, end, withscores=False):
        if withscores:
            return self._add(_as_scores, "ZRANGE", key, start, end, "WITHSCORES")
        return self._add(list, "ZRANGE", key, start, end)

    def execute(self):
        conversions, commands = zip(*self._reads, strict=True)
        return list(map(operator.call, conversions, self._wire.ask_all(commands)))

    def _add(self, convert, *command):
        self._reads.append((convert, command))
        return self


def _as_dict(reply):
    return dict(zip(reply[::2], reply[1::2], strict=True))


def _as_scores(reply):
    return list(zip(reply[::2], map(float, reply[1::2]), strict=True))


class StoredFormat(Feature):
    traits = ("look inside",)

    def draw_setup(self, author, setup):
        if author.has("look inside"):
            setup["looks_inside"] = True

    def prepare(self):
        if self.world.setup.get("looks_inside"):
            self._client = _Client(self.world.redis.path)
            self.world.network.taps.append(self._maybe_look)

    def _maybe_look(self, arguments):
        if kernel.chance.random() < _SHARE_OF_CALLS:
            limits_may_fall = len(set(settings_of(self.world, "Concurrency"))) > 1
            for prefix in self.world.network.prefixes:
                try:
                    Snapshot(self._client, Keys(prefix.strip("{}"))).check(limits_may_fall)
                except AssertionError:
                    self.world.expect(
                        False, "What is stored is consistent", traceback.format_exc(-1)
                    )
