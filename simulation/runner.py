"""Plays stories side by side, each in a forked process and on a Redis that it has to itself."""

import faulthandler
import gc
import multiprocessing
import signal
import tempfile
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import wait

from simulation.feature import all_features
from simulation.play import Outcome, play
from simulation.world import redis, stand_ins
from tests.support.servers import RedisServer

_LONGEST_STORY = 60
"""Seconds of real time."""
_FORKING = multiprocessing.get_context("fork")


@contextmanager
def open_runner(processes):
    with ExitStack() as stack:
        folder, sockets = stack.enter_context(tempfile.TemporaryDirectory()), []
        for number in range(processes):
            sockets.append(path := f"{folder}/{number}.sock")
            stack.enter_context(RedisServer(folder, "--unixsocket", path, *redis.SETTINGS))
        all_features()
        stand_ins.prepare()
        gc.freeze()
        yield Runner(sockets)


class Runner:
    def __init__(self, sockets):
        self._sockets = sockets

    def play(self, story):
        [(_, outcome)] = self.play_all([story])
        return outcome

    def play_all(self, stories):
        """Yields each with its outcome, as they end."""
        stories, idle, playing = iter(stories), list(self._sockets), {}
        try:
            while True:
                while idle and (story := next(stories, None)):
                    socket, (ours, theirs) = idle.pop(), _FORKING.Pipe(duplex=False)
                    process = _FORKING.Process(target=_play, args=(story, socket, theirs))
                    process.start()
                    theirs.close()
                    playing[ours] = story, socket, process
                if not playing:
                    return
                pipe = wait(playing)[0]
                story, socket, process = playing.pop(pipe)
                outcome = _receive(pipe)
                process.join()
                idle.append(socket)
                yield story, outcome
        finally:
            for _, _, process in playing.values():
                process.kill()
                process.join()


def _play(story, socket, pipe):
    gc.disable()
    faulthandler.dump_traceback_later(_LONGEST_STORY, exit=True)
    pipe.send(play(story, socket))
    pipe.close()
    signal.raise_signal(signal.SIGKILL)  # An orderly exit would wait for the story's threads.


def _receive(pipe):
    with pipe:
        try:
            return pipe.recv()
        except EOFError:
            return Outcome("A story comes to an end", "Its process has crashed, or spun for long.")
