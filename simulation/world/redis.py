"""The real Redis, on the simulated clock."""

import re
import socket

import hiredis

from jobqueue.engine.connection.errors import explain
from jobqueue.engine.connection.url import parse_url
from simulation.world.kernel import EPOCH, kernel

SETTINGS = ("--hash-max-listpack-entries", "100000", "--hash-max-listpack-value", "100mb")
"""A hash then keeps its fields in the order in which they came, and not in one of chance."""

_EXPIRE_EVERY = 5.0
_EXPIRE = """
for _, key in ipairs(redis.call('KEYS', '*')) do
  local at = redis.call('PEXPIRETIME', key)
  local now, real_now = tonumber(ARGV[1]), redis.call('TIME')[1] * 1000
  if at > 0 and at - real_now < (now - real_now) / 2 then
    -- `SET ... EX` has counted from the real clock. Whole minutes come out the same on a replay.
    local minutes = math.floor((at - real_now) / 60000 + 0.5)
    redis.call('PEXPIREAT', key, string.format('%d', now + minutes * 60000))
  elseif at > 0 and at <= now then
    redis.call('DEL', key)
  end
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


class Wire:
    """What a `Script` needs of a connection. The product's own took a seventh of a story's time."""

    has_functions = True

    def __init__(self, path, encoding=None):
        self.requests = 0
        self.probes, self.probed = (), []
        """Commands that follow each request in the same write, and their latest replies."""
        self._url, self._reader = parse_url(f"unix://{path}"), hiredis.Reader(encoding=encoding)
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(path)

    def call(self, *command):
        return self.ask(command)

    def ask(self, command, timeout=None, before=()):
        replies = self.ask_all((*before, command, *self.probes))
        self.probed = replies[len(before) + 1 :]
        return replies[len(before)]

    def ask_all(self, commands):
        self.requests += 1
        self._socket.sendall(b"".join(map(hiredis.pack_command, commands)))
        replies, reader = [], self._reader
        while len(replies) < len(commands):
            if not (received := self._socket.recv(65536)):
                raise ConnectionError("The simulation's Redis has hung up.")
            reader.feed(received)
            while (reply := reader.gets()) is not False:
                replies.append(reply)
        for reply in replies:
            if isinstance(reply, hiredis.ReplyError):
                raise explain(str(reply), self._url, self._url.addresses[0])
        return replies

    def close(self):
        self._socket.close()


class Redis:
    def __init__(self, path, budget=None):
        """`budget` is how many items a script may move beyond what it was asked for."""
        self.path = path
        self._wire = Wire(path)
        self._budget = b'"budget":%d,' % budget if budget else b""
        self._expired_at = 0.0
        self._wire.call("FLUSHALL")

    @property
    def requests(self):
        """While this stays the same, nothing is written."""
        return self._wire.requests

    def close(self):
        self._wire.close()

    def run(self, script, keys, arguments, probes, before=()):
        """Returns the script's reply, and those to the commands `probes` just after it."""
        self.expire_keys()
        request, *bodies = arguments
        ours = b'{%s"clock":[%d,%d]' % (self._budget, *self._time())
        request = ours + (b"}" if request == b"{}" else b"," + request[1:])
        self._wire.probes = probes
        try:
            reply = script.run((len(keys), *keys, request, *bodies), before, self._wire, None)
        finally:
            self._wire.probes = ()
        return reply, self._wire.probed

    def call(self, *command):
        self.expire_keys()
        if command[0] == "TIME":
            return [b"%d" % part for part in self._time()]
        if command[0] in ("SMEMBERS", "SRANDMEMBER"):
            members = sorted(self._wire.call("SMEMBERS", command[1]))
            return members[: int(command[2])] if command[2:] else members
        return self._wire.call(*command)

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
            self._wire.call("EVAL", _EXPIRE, 0, int(kernel.time() * 1000))

    def dump(self, prefix):
        return self.call("EVAL", _DUMP, 0, prefix)

    def restore(self, prefix, dump):
        deletions = [("DEL", key) for key in self.call("KEYS", prefix + "*")]
        self._wire.ask_all(deletions + [("RESTORE", *entry, "ABSTTL") for entry in dump])

    def _time(self):
        seconds, microseconds = divmod(int(kernel.monotonic() * 1e6), 10**6)
        return EPOCH + seconds, microseconds
