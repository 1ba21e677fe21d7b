"""Encryption, in the middle of a change of keys: some machines have the new one first."""

import base64
from zlib import crc32

from simulation.app import SECRET
from simulation.feature import Feature

_OLD, _NEW = (base64.urlsafe_b64encode(bytes([number] * 32)).decode() for number in (1, 2))


class Encryption(Feature):
    traits = ("encryption",)

    def draw_setup(self, author, setup):
        if author.has("encryption"):
            setup["keys"] = author.choice((1, 2))

    def settings_for(self, host):
        keys = (_OLD, _NEW)[: self.world.setup.get("keys", 0)]
        return {"encryption_keys": keys[::-1] if crc32(host.name.encode()) % 2 else keys}

    def prepare(self):
        if self.world.setup.get("keys"):
            self.world.network.taps.append(self._check_call)

    def _check_call(self, arguments):
        for text in (each for each in arguments if isinstance(each, bytes)):
            rule = "With a key, nothing private reaches Redis in the clear"
            self.world.expect(SECRET.encode() not in text, rule, text[:300])
