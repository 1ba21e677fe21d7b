"""The way from every process to Redis, where calls are delayed, lost and repeated."""

import copy
from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import chain, compress
from typing import NamedTuple
from zlib import crc32

from jobqueue import JobQueueError, Unavailable
from jobqueue.engine.connection.link import NotSent
from simulation.world.kernel import Host, Process, kernel
from simulation.world.threads import Waiters

PATIENCE = 4.0
"""For how long the real link sends a call again."""
_ROUTINE = ("exchange", "heartbeat", "publish_classes", "publish_guards")
_LATENCY = 0.0005
_TIME_TO_RESUME = 0.5
_WIRE = Process("wire", Host("wire"))
"""It carries the copies that arrive late, even if their sender has died."""


@dataclass
class Mishap:
    """What happens to one call."""

    what: str
    seconds: float = 0
    skips: int = 0
    """How many calls of scripts it lets pass first."""
    is_picky: bool = False
    """Whether it strikes and counts only the rarer scripts."""


MISHAPS = (
    *("lost request", "lost reply", "slow request", "slow reply"),
    "late copy",  # The request arrives a second time, so many seconds later.
    "early death",  # Of the caller, just before it would have sent the request.
    "death",  # The same, just after Redis has carried the request out.
    "power cut",  # The same for all of its machine.
    "freeze",  # Of its machine, at that moment.
)
_HOLD_THE_REPLY = ("lost reply", "slow reply", "freeze")


class Trouble(NamedTuple):
    began: float
    ended: float
    host: Host | None
    """None if it has troubled all."""
    holds_replies: bool
    """Whether a process may act on a reply long after Redis has given it."""


@dataclass
class Replica:
    """One that has fallen behind, and catches up only when a call waits for it."""

    dump: list
    since: float


class Network:
    def __init__(self, redis, note, loss=0.0):
        self.redis, self._note = redis, note
        self.loss = loss
        """The share of calls whose connection breaks, so that they are at once sent again."""
        self.is_lossy = bool(loss)
        self.troubles = []
        self.down_until = {}
        """By a partition's prefix. The empty one stands for all."""
        self.replicas = {}
        self.prefixes = []
        """Those of the partitions that have been called."""
        self.taps = []
        """Each is given the arguments of every call."""
        self.late_copies = 0
        self.calls, self.total_calls = Counter(), 0
        self.checksum = 0
        """Of all that has been sent, which shows whether a replay is exact."""
        self._calling = []
        self._blocked = {}

    def trouble(self, seconds, host=None, holds_replies=False):
        ended = kernel.now + seconds + _TIME_TO_RESUME
        self.troubles.append(Trouble(kernel.now, ended, host, holds_replies))

    def may_hold_a_reply(self, at, until, host):
        """Whether one that Redis gave just before `at` may have taken until `until` to arrive."""
        if self.is_lossy or len(self.prefixes) > 1:
            return not self.is_calm(at, until, host)
        troubles = (each for each in self.troubles if each.holds_replies and each.host is host)
        return any(each.began < at < each.ended for each in troubles)

    def is_calm(self, since, until, host=None):
        """Whether calls went through promptly all that time, from this host or else from all."""
        return not any(
            each.began <= until and since <= each.ended and (not host or each.host in (None, host))
            for each in self.troubles
        )

    def calm_again(self, at, host):
        """The first time from then on at which its calls went through promptly."""
        for each in self.troubles:
            if each.began <= at < each.ended and each.host in (None, host):
                at = each.ended
        return at

    def send(self, link, perform, script=None, patience=PATIENCE):
        if kernel.thread.is_observer:
            return perform()
        self._calling.append(thread := kernel.thread)
        sent_at = kernel.now
        try:
            reply = self._send_until_answered(link, perform, script, sent_at + patience)
            thread.process.confirmed_at = max(thread.process.confirmed_at, sent_at)
            return reply
        finally:
            self._calling.remove(thread)

    @property
    def calls_in_flight(self):
        return sum(thread.process.is_alive for thread in self._calling)

    def run(self, link, script, keys, arguments, durable, options):
        """Runs a script at the moment when its request arrives."""
        self._tap(script.name, [*arguments, *chain(*options.get("before", ()))])
        for argument in arguments:
            self.checksum = crc32(argument, self.checksum)
        blocked = {
            thread: probe
            for thread, (where, probe) in self._blocked.items()
            if where == link.prefix and thread.process.is_alive
        }
        reply, probed = self.redis.run(script, keys, arguments, blocked.values(), **options)
        for thread in compress(blocked, probed):
            del self._blocked[thread]
            kernel.wake(thread)
        if link.prefix not in self.prefixes:
            self.prefixes.append(link.prefix)
        if link.prefix in self.replicas and (durable(reply) if callable(durable) else durable):
            self.fall_behind(link.prefix)
        return reply

    def call(self, *command):
        self._tap(command[0], command)
        return self.redis.call(*command)

    def requests_with(self, words):
        """A list that gains each request with these words in it, as (time, process, text)."""
        found = []

        def notice(arguments):
            for text in arguments:
                if isinstance(text, bytes) and words in text:
                    found.append((kernel.now, kernel.thread.process, text))

        self.taps.append(notice)
        return found

    def _tap(self, name, arguments):
        self.calls[name] += 1
        self.total_calls += 1
        for tap in self.taps:
            tap(arguments)

    def pop_blocking(self, link, keys, seconds):
        """BZPOPMIN, which must block in simulated time."""
        popped = self._block(link, ("ZMPOP", len(keys), *keys, "MIN"), ("EXISTS", *keys), seconds)
        return popped and [popped[0], *popped[1][0]]

    def read_blocking(self, link, key, after, seconds):
        """The same for XREAD of one stream."""
        read = ("XREAD", "STREAMS", key, after)
        return self._block(link, read, read, seconds)

    def _block(self, link, command, probe, seconds):
        """`probe` is a command that tells whether `command` would now find something."""
        deadline, waiters = kernel.now + seconds, Waiters()
        requests_by_then = 0

        def ask():
            nonlocal requests_by_then
            reply = self.call(*command)
            requests_by_then = self.redis.requests
            return reply

        while not (reply := self.send(link, ask)):
            self._blocked[kernel.thread] = link.prefix, probe
            # What was written while the empty reply was on its way has woken nobody.
            is_there = self.redis.requests > requests_by_then and self.redis.call(*probe)
            is_woken = is_there or waiters.wait_for(
                lambda: kernel.thread not in self._blocked, deadline - kernel.now
            )
            self._blocked.pop(kernel.thread, None)
            if not is_woken:
                return None
        return reply

    def fall_behind(self, prefix):
        self.replicas[prefix] = Replica(self.redis.dump(prefix), kernel.now)

    def _send_until_answered(self, link, perform, script, deadline):
        host, pause, may_have_run = kernel.thread.process.host, 0.005, False
        while True:
            if self._can_reach(host, link.prefix):
                what, seconds = self._next_mishap(host, script)
                may_have_run = True
                if answer := self._exchange(perform, what, seconds):
                    return answer()
            link.failures += 1
            if link.fails_fast and not may_have_run:
                raise NotSent("Redis is unavailable in the simulation.")
            if kernel.now + pause >= deadline:
                raise Unavailable("Redis is unavailable in the simulation.")
            kernel.sleep(pause)
            pause = min(2 * pause, 0.2)

    def _exchange(self, perform, what, seconds):
        """One request and its reply. Returns a function that gives the reply, if that arrives."""
        process = kernel.thread.process
        if what.startswith("lost") and seconds:
            process.host.cut_off_until = kernel.now + seconds
        if what == "early death":
            kernel.kill(process)
        if what == "lost request":
            return None
        kernel.sleep(kernel.chance.random() * _LATENCY + (what == "slow request") * seconds)
        answer = _answer_of(perform)
        if what == "power cut":
            process.host.lose_power()
        if what in ("death", "power cut"):
            kernel.kill(process)
        if what == "freeze":
            process.host.frozen_until = kernel.now + seconds
        if what == "late copy":
            self.late_copies += 1
            kernel.spawn(_WIRE, partial(self._deliver_late, perform, seconds))
        kernel.sleep(kernel.chance.random() * _LATENCY + (what == "slow reply") * seconds)
        return None if what == "lost reply" else answer

    def _deliver_late(self, perform, seconds):
        kernel.sleep(seconds)
        _answer_of(perform)
        self.late_copies -= 1

    def _can_reach(self, host, prefix):
        down = self.down_until
        return kernel.now >= max(host.cut_off_until, down.get("", 0), down.get(prefix, 0))

    def _next_mishap(self, host, script):
        for mishap in host.mishaps if script else ():
            mishap.skips -= not (mishap.is_picky and script.name in _ROUTINE)
            if mishap.skips < 0:
                host.mishaps.remove(mishap)
                self._note(f"{mishap.what} at a call of {script.name}")
                self.trouble(mishap.seconds, host, mishap.what in _HOLD_THE_REPLY)
                return mishap.what, mishap.seconds
        if script and self.loss and kernel.chance.random() < self.loss:
            return kernel.chance.choice(("lost request", "lost reply", "lost reply")), 0
        return "", 0


def _answer_of(perform):
    try:
        reply = perform()
    except JobQueueError as error:
        return partial(_raise, error)
    return lambda: reply


def _raise(error):
    raise error


class Link:
    """Has the interface of the product's `Link`, and keeps its promises about resending."""

    label = "redis://simulation"
    is_cluster = False
    failures = 0

    def __init__(self, network, url, key, **_):
        self._network, self.prefix, self.fails_fast = network, _prefix_of(key), False

    def run(self, script, keys, args, *, durable=False, patience=PATIENCE, **options):
        perform = partial(self._network.run, self, script, keys, args, durable, options)
        return self._network.send(self, perform, script, patience)

    def call(self, *command, blocks=0, patience=PATIENCE):
        if command[0] == "BZPOPMIN":
            return self._network.pop_blocking(self, command[1:-1], blocks)
        if command[0] == "XREAD":
            return self._network.read_blocking(self, *command[-2:], blocks)
        return self._network.send(self, partial(self._network.call, *command), None, patience)

    def pipeline(self, commands):
        return self._network.send(self, lambda: [self._network.call(*each) for each in commands])

    def sibling(self, key):
        other = copy.copy(self)
        other.prefix = _prefix_of(key)
        return other

    def fail_fast(self):
        other = copy.copy(self)
        other.fails_fast = True
        return other

    def node(self):
        return self.prefix

    def close(self):
        """It has no connection of its own."""


def _prefix_of(key):
    return key[: key.index("}") + 1]
