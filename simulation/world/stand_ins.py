"""Puts the simulation's time, chance, threads and link in the place of the real ones.

They are never put back: `install` is called in a process that does nothing but play stories.
"""

import importlib
import os
import pkgutil
import queue
import socket
import sys
import threading
import time
from functools import cache, partial
from pathlib import Path
from queue import SimpleQueue
from random import Random
from types import SimpleNamespace

import jobqueue
from jobqueue import settings
from jobqueue.engine import scripts
from jobqueue.engine.connection.link import Link
from jobqueue.model import clock
from jobqueue.worker import __main__ as child_program
from jobqueue.worker import startup
from jobqueue.worker.execution.slots import interrupting, pool, spawned
from jobqueue.worker.loop import child
from jobqueue.worker.protocol.launch import PROTOCOL
from simulation.world import network, threads
from simulation.world.kernel import Thread, kernel
from simulation.world.module_state import ModuleState
from simulation.world.redis import with_sets_in_order

_NOT_SIMULATED = ("cli", "dashboard", "demo", "testing", "contrib", "migrate")
_IMPORTED_ON_DEMAND = (
    "cryptography.hazmat.primitives.ciphers.aead",
    "cryptography.hazmat.primitives.kdf.hkdf",
)
_TALKS_TO_THE_REAL_REDIS = "jobqueue.engine.connection"
_REPLACED = (Link, os, socket, time.monotonic, time.perf_counter, SimpleQueue)
_ABOUT_THE_REAL_PROCESS = ("chdir", "close", "register_at_fork", "set_inheritable", "setsid")
_SMALLER_IN_LUA = {
    "SERIALS_PER_BLOCK = 10000": "SERIALS_PER_BLOCK = 3",
    "MOST_TOLD, MOST_BYTES_TOLD = 100,": "MOST_TOLD, MOST_BYTES_TOLD = 1,",
    "WAITERS_PER_ERRAND = 500": "WAITERS_PER_ERRAND = 2",
}
"""So that a few jobs reach the edges that thousands would."""
_WATCHDOG_TICK = 0.25
"""Seconds. Its real twenty looks a second would be most of a story's work."""
_uses = []
"""Each place where a module of the product has imported one of those."""


def prepare():
    """Does once, for all stories, what would otherwise be slow in each."""
    package = Path(jobqueue.__file__).parent
    for found in pkgutil.walk_packages([str(package)], "jobqueue.", onerror=lambda name: None):
        if found.name.split(".")[1] not in _NOT_SIMULATED and found.name != "jobqueue.__main__":
            importlib.import_module(found.name)
    for name, module in list(sys.modules.items()):
        if name.startswith("jobqueue.") and not name.startswith(_TALKS_TO_THE_REAL_REDIS):
            for attribute, value in vars(module).items():
                if any(value is real for real in _REPLACED):
                    _uses.append((module, attribute, value))
    for name in _IMPORTED_ON_DEMAND:
        importlib.import_module(name)
    read = scripts._read
    scripts._read = lambda module: _with_small_limits(with_sets_in_order(read(module)))
    for path in package.glob("*/lua/scripts/*.lua"):
        if not path.is_relative_to(package / "migrate"):
            scripts._FUNCTION_FLAGS.setdefault(path.stem, ())  # A function costs Redis far less.
            scripts.load(path.stem).name = path.stem


def _with_small_limits(lua):
    for real, small in _SMALLER_IN_LUA.items():
        lua = lua.replace(real, small)
    return lua


_first_state = cache(ModuleState)


def install(the_network, seed):
    _first_state().restore()
    clock.monotonic, clock.time, clock.sleep = kernel.monotonic, kernel.time, kernel.sleep
    clock.random, clock.random_bytes = Random(f"product {seed}"), _random_bytes
    unneeded = dict.fromkeys(_ABOUT_THE_REAL_PROCESS, _do_nothing)
    stand_ins = {
        Link: partial(network.Link, the_network),
        os: _like(os, getpid=_pid, _exit=_exit, urandom=_random_bytes, **unneeded),
        socket: _like(socket, gethostname=_host_name, socket=_do_nothing),
        time.monotonic: kernel.monotonic,
        time.perf_counter: kernel.monotonic,
        SimpleQueue: threads.SimpleQueue,
    }
    for module, attribute, real in _uses:
        setattr(module, attribute, stand_ins[real])
    settings._from_pyproject = settings._from_environment = lambda *_: {}
    _replace_threads()
    _replace_the_childs_surroundings()


def _replace_threads():
    threading.Lock = threading._allocate_lock = threads.Lock
    threading.Thread, threading.current_thread = Thread, lambda: kernel.thread
    threading._time = kernel.monotonic
    queue.SimpleQueue = threads.SimpleQueue
    pool._TrackingLoop = threads.EventLoop
    # A job here has no sockets or subprocesses, and is stopped by an exception alone.
    interrupting.raise_in = kernel.interrupt
    interrupting.awaited_by = interrupting.stack_of = lambda thread: []
    interrupting.unblock = interrupting.position_of = interrupting.is_running = _do_nothing
    interrupting.let_signals_wake_the_main_thread = _do_nothing
    spawned.processes_started_by = lambda thread, since: {}
    child.TICK = _WATCHDOG_TICK


def _replace_the_childs_surroundings():
    """Its parent is in workers.py, its app is loaded already, and it gets no signals."""
    sys.argv[1:] = [PROTOCOL]
    startup.Channel = lambda _: kernel.thread.process.channel
    startup.end_process = _exit
    startup.load_app = child_program._die_with_the_parent = _do_nothing
    child_program.SharedStatus = lambda *_: kernel.thread.process.status
    child_program.signal = child_program.atexit = child_program.logs = child_program.gc = _Nothing()


class _Nothing:
    def __getattr__(self, name):
        return _do_nothing


def _host_name():
    return kernel.thread.process.host.name


def _like(module, **changes):
    return SimpleNamespace(**vars(module) | changes)


def _pid():
    return kernel.thread.process.pid


def _exit(status):
    kernel.kill(kernel.thread.process)


def _random_bytes(size):
    return clock.random.randbytes(size)


def _do_nothing(*arguments, **options):
    return None
