"""Plays stories side by side, in forked processes that each have a Redis to themselves."""

import faulthandler
import gc
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from multiprocessing.connection import wait

from simulation.feature import all_features
from simulation.play import Outcome, play
from simulation.world import redis, stand_ins
from simulation.world.kernel import kernel
from tests.support.servers import RedisServer

_STORIES_PER_PROCESS = 250
"""Nothing of a story can be freed, since that would run its dead threads' `finally` blocks."""
_PATIENCE = 60
"""Real seconds for which a story may compute, or stand still."""
_FORKING = multiprocessing.get_context("fork")


@contextmanager
def open_runner(processes):
    with ExitStack() as stack:
        folder, cores = stack.enter_context(tempfile.TemporaryDirectory()), {}
        for number, core in enumerate(_cores_for(processes)):
            cores[path := f"{folder}/{number}.sock"] = core
            on_core = () if core is None else ("--server_cpulist", str(core))
            stack.enter_context(
                RedisServer(folder, "--unixsocket", path, *on_core, *redis.SETTINGS)
            )
        all_features()
        stand_ins.prepare()
        yield Runner(cores)


def _cores_for(processes):
    """A process and its Redis take turns, which costs least on one core. None is any core."""
    cores = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []
    return cores if len(cores) == processes else [None] * processes


class Runner:
    def __init__(self, cores):
        """`cores` has the socket of each Redis, and the core that it runs on."""
        self._cores = cores

    def play(self, story):
        [(_, outcome)] = self.play_all([story])
        return outcome

    def play_all(self, stories):
        """Yields each with its outcome, as they end."""
        players = [_Player(socket, core) for socket, core in self._cores.items()]
        stories, idle, playing = iter(stories), list(players), []
        try:
            while True:
                while idle and (story := next(stories, None)):
                    playing.append(player := idle.pop())
                    player.begin(story)
                if not playing:
                    return
                playing.remove(player := wait(playing)[0])
                idle.append(player)
                yield player.story, player.finish()
        finally:
            for player in players:
                player.end_process()


class _Player:
    """Plays one story after another. A new process for each would cost a third more."""

    def __init__(self, socket, core):
        self.story = self._process = self._pipe = None
        self._socket, self._core, self._played = socket, core, 0

    def fileno(self):
        return self._pipe.fileno()

    def begin(self, story):
        if not self._process:
            self._pipe, theirs = _FORKING.Pipe()
            self._process = _FORKING.Process(target=_serve, args=(self._socket, theirs, self._pipe))
            self._process.start()
            theirs.close()
            if self._core is not None:
                os.sched_setaffinity(self._process.pid, [self._core])
        self.story = story
        self._played += 1
        self._pipe.send(story)

    def finish(self):
        """A failure is played again in a new process, as `--seed` would play it."""
        was_first, outcome = self._played == 1, self._receive()
        if outcome.rule or self._played == _STORIES_PER_PROCESS:
            self.end_process()
        if was_first or not outcome.rule:
            return outcome
        self.begin(self.story)
        if (alone := self.finish()).rule:
            return alone
        detail = f"{outcome.detail}\nOnly after other stories, it breaks the rule: {outcome.rule}"
        return replace(outcome, rule="No story depends on those before it", detail=detail)

    def end_process(self):
        if self._process:
            self._process.kill()
            self._process.join()
            self._pipe.close()
        self._process, self._played = None, 0

    def _receive(self):
        try:
            return self._pipe.recv()
        except EOFError:
            return Outcome("A story comes to an end", "Its process has crashed, spun or hung.")


def _serve(socket, pipe, parents_end):
    parents_end.close()
    gc.disable()
    try:
        while True:
            story = pipe.recv()
            with _ending_if_stuck():
                outcome = play(story, socket)
            pipe.send(outcome)
    except (EOFError, ConnectionError):  # The parent has gone.
        _end_at_once()


@contextmanager
def _ending_if_stuck():
    """Counts alarms and not seconds, since the process may have been suspended."""
    began, times_seen = time.process_time(), []

    def look(*_):
        times_seen.append(kernel.now)
        if max(times_seen.count(kernel.now), time.process_time() - began) > _PATIENCE:
            faulthandler.dump_traceback()
            _end_at_once()

    signal.signal(signal.SIGALRM, look)
    signal.setitimer(signal.ITIMER_REAL, 1, 1)
    yield
    signal.setitimer(signal.ITIMER_REAL, 0)


def _end_at_once():
    signal.raise_signal(signal.SIGKILL)  # An orderly exit would wait for the stories' threads.
