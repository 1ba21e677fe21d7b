"""The real Redis, on the simulated clock."""

import re

from jobqueue.engine.connection.link import Link
from jobqueue.engine.connection.url import parse_url
from simulation.world.kernel import EPOCH, kernel

SETTINGS = ("--hash-max-listpack-entries", "100000", "--hash-max-listpack-value", "100mb")
"""A hash then keeps its fields in the order in which they came, and not in one of chance."""

_EXPIRE_EVERY = 5.0
_EXPIRE = """
for _, key in ipairs(redis.call('KEYS', '*')) do
  local at = redis.call('PEXPIRETIME', key)
  if at > 0 and at <= tonumber(ARGV[1]) then redis.call('DEL', key) end
end"""
_DUMP = """
local dump = {}
for i, key in ipairs(redis.call('KEYS', ARGV[1] .. '*')) do
  dump[i] = {key, math.max(0, redis.call('PEXPIRETIME', key)), redis.call('DUMP', key)}
end
return dump"""
_READS_A_SET = re.compile(r"redis\.call\((?='(?:SMEMBERS|SRANDMEMBER)')")
_READ_IN_ORDER = (
    "(function(command, key, most) local all = redis.call('SMEMBERS', key) table.sort(all) "
    "if command == 'SMEMBERS' then return all end "
    "return most and {unpack(all, 1, math.min(#all, most))} or all[1] or false end)("
)


def with_sets_in_order(lua):
    """Each server has an order of its own for a set's members, which no replay could follow."""
    return _READS_A_SET.sub(_READ_IN_ORDER, lua)


class Redis:
    def __init__(self, path, budget=None):
        """`budget` is how many items a script may move beyond what it was asked for."""
        self.path = path
        self._link = Link(parse_url(f"unix://{path}?replicas=0"), "")
        self._budget = b'"budget":%d,' % budget if budget else b""
        self._expired_at = 0.0
        self._link.call("FLUSHALL")

    def run(self, script, keys, arguments, **options):
        self.expire_keys()
        request, *bodies = arguments
        ours = b'{%s"clock":[%d,%d]' % (self._budget, *self._time())
        request = ours + (b"}" if request == b"{}" else b"," + request[1:])
        return self._link.run(script, keys, (request, *bodies), **options)

    def call(self, *command):
        self.expire_keys()
        if command[0] == "TIME":
            return [b"%d" % part for part in self._time()]
        if command[0] in ("SMEMBERS", "SRANDMEMBER"):
            members = sorted(self._link.call("SMEMBERS", command[1]))
            return members[: int(command[2])] if command[2:] else members
        return self._link.call(*command)

    def all_keys(self):
        return sorted(key.decode() for key in self.call("KEYS", "*"))

    def show(self, key):
        reads = {
            b"hash": ("HGETALL", key),
            b"set": ("SMEMBERS", key),
            b"zset": ("ZRANGE", key, 0, -1),
            b"list": ("LRANGE", key, 0, -1),
            b"string": ("GET", key),
        }
        kind = self.call("TYPE", key)
        return f"{self.call(*reads[kind]) if kind in reads else kind!r:.300}"

    def expire_keys(self):
        if kernel.now >= self._expired_at + _EXPIRE_EVERY:
            self._expired_at = kernel.now
            self._link.call("EVAL", _EXPIRE, 0, int(kernel.time() * 1000))

    def dump(self, prefix):
        return self.call("EVAL", _DUMP, 0, prefix)

    def restore(self, prefix, dump):
        for key in self.call("KEYS", prefix + "*"):
            self.call("DEL", key)
        for key, expires_at, value in dump:
            self.call("RESTORE", key, expires_at, value, "ABSTTL")

    def _time(self):
        seconds, microseconds = divmod(int(kernel.monotonic() * 1e6), 10**6)
        return EPOCH + seconds, microseconds
