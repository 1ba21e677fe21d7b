"""The one look inside Redis: between any two calls, indexes and counters agree with records."""

import traceback

import redis

from jobqueue.engine.keys import Keys
from simulation.feature import Feature
from simulation.world.kernel import kernel
from tests.support.snapshot import Snapshot

_SHARE_OF_CALLS = 0.03


class StoredFormat(Feature):
    traits = ("look inside",)

    def draw_setup(self, author, setup):
        if author.has("look inside"):
            setup["looks_inside"] = True

    def prepare(self):
        if self.world.setup.get("looks_inside"):
            self._client = redis.Redis(
                unix_socket_path=self.world.redis.path, decode_responses=True, protocol=2
            )
            self.world.network.taps.append(self._maybe_look)

    def _maybe_look(self, arguments):
        if kernel.chance.random() < _SHARE_OF_CALLS:
            for prefix in self.world.network.prefixes:
                try:
                    Snapshot(self._client, Keys(prefix.strip("{}"))).check()
                except AssertionError:
                    self.world.expect(
                        False, "What is stored is consistent", traceback.format_exc(-1)
                    )
