"""Stopping another thread.

Python can raise an exception in another thread, but it lands only when that thread next runs
Python code. So whatever the thread is blocked in has to be made to return too.
"""

import asyncio
import bdb
import ctypes
import platform
import signal
import socket
import struct
import sys
import threading
from collections.abc import Iterator
from concurrent import futures
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any

_STANDARD_STREAMS = 3
_MOST_DESCRIPTORS = 1024

# Linux's numbers for the calls that can block on a socket, by how they name it. The direct ones
# are read, write, readv, writev, connect, sendto, recvfrom, sendmsg and recvmsg.
_SYSTEM_CALLS = {
    "x86_64": {"direct": (0, 1, 19, 20, 42, 44, 45, 46, 47), "poll": (7, 271), "select": (23, 270)},
    "aarch64": {
        "direct": (63, 64, 65, 66, 203, 206, 207, 211, 212),
        "poll": (73,),
        "select": (72,),
    },
}.get(platform.machine(), {})


def let_signals_wake_the_main_thread() -> None:
    """A pending exception lands as the handler is entered, and so ends any blocking call.

    Apps have next to no use for SIGURG, and it is harmless where nothing handles it.
    """
    signal.signal(signal.SIGURG, lambda *_: None)


def raise_in(thread: threading.Thread, kind: type[BaseException]) -> None:
    ident = ctypes.c_ulong(thread.ident or 0)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(kind))
    if thread is threading.main_thread():
        signal.pthread_kill(ident.value, signal.SIGURG)


def unblock(thread: threading.Thread) -> None:
    """Makes the call that the thread is blocked in return, if it waits on sockets."""
    _shut_sockets(thread)
    for frame in stack_of(thread)[:2]:
        owner = frame.f_locals.get("self")
        if issubclass(type(owner), asyncio.BaseEventLoop):
            # A sync job has called `asyncio.run`.
            with suppress(RuntimeError):
                frame.f_locals["self"].call_soon_threadsafe(int)


def is_running(thread: threading.Thread) -> bool:
    """Whether Linux says so. A blocked thread runs too for a moment, when its process is thawed."""
    with suppress(OSError):
        return _system_call_file(thread).read_text().startswith("running")
    return False


def position_of(thread: threading.Thread) -> tuple[int, int] | None:
    """Stays the same while the thread is blocked. None if the thread has ended."""
    frame = sys._current_frames().get(thread.ident or 0)
    return (id(frame.f_code), frame.f_lasti) if frame else None


def awaited_by(thread: threading.Thread) -> Iterator[threading.Thread | Future[Any]]:
    """The threads and futures that it is waiting for."""
    for frame in stack_of(thread)[:4]:
        if frame.f_code in (threading.Thread.join.__code__, Future.result.__code__):
            yield frame.f_locals["self"]
        elif frame.f_code in (futures.wait.__code__, futures.as_completed.__code__):
            yield from list(frame.f_locals["fs"])


def stack_of(thread: threading.Thread) -> list[FrameType]:
    """The innermost frame comes first."""
    frames, frame = [], sys._current_frames().get(thread.ident or 0)
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames


def is_in_debugger(thread: threading.Thread) -> bool:
    return any(frame.f_code is bdb.Bdb.trace_dispatch.__code__ for frame in stack_of(thread))


def _shut_sockets(thread: threading.Thread) -> None:
    """Makes the read, write or connect that the thread is blocked in fail."""
    descriptors = set(_sockets_in_frame(thread))
    with suppress(OSError, ValueError):
        descriptors.update(_descriptors_in_system_call(thread))
    for descriptor in descriptors:
        # A service manager may give a process a socket for its log.
        if descriptor >= _STANDARD_STREAMS:
            with suppress(OSError):
                borrowed = socket.socket(fileno=descriptor)
                try:
                    borrowed.shutdown(socket.SHUT_RDWR)
                finally:
                    borrowed.detach()


def _sockets_in_frame(thread: threading.Thread) -> Iterator[int]:
    """Works on any system, for the clients that read through the standard library's wrappers."""
    for frame in stack_of(thread)[:1]:
        owner = frame.f_locals.get("self")
        if type(owner) is socket.SocketIO:
            owner = vars(owner)["_sock"]
        if issubclass(type(owner), socket.socket):
            yield socket.socket.fileno(owner)  # type: ignore[arg-type]


def _descriptors_in_system_call(thread: threading.Thread) -> list[int]:
    """Linux says what a thread is blocked in, also within a database driver written in C."""
    path = _system_call_file(thread)
    line = path.read_text()
    number, first, second, *_ = (int(word, 0) for word in line.split())
    if number in _SYSTEM_CALLS.get("direct", ()):
        descriptors = [first]
    elif number in _SYSTEM_CALLS.get("poll", ()):
        entry = struct.Struct("ihh")  # The descriptor, and two sets of events.
        entries = _read_memory(first, min(second, _MOST_DESCRIPTORS) * entry.size)
        descriptors = [descriptor for descriptor, _, _ in entry.iter_unpack(entries)]
    elif number in _SYSTEM_CALLS.get("select", ()) and second:
        to_read = int.from_bytes(_read_memory(second, _MOST_DESCRIPTORS // 8), "little")
        descriptors = [n for n in range(min(first, _MOST_DESCRIPTORS)) if to_read >> n & 1]
    else:
        return []
    # If the call has returned meanwhile, that memory may hold anything.
    return descriptors if path.read_text() == line else []


def _system_call_file(thread: threading.Thread) -> Path:
    return Path(f"/proc/self/task/{thread.native_id}/syscall")


def _read_memory(address: int, size: int) -> bytes:
    with Path("/proc/self/mem").open("rb", buffering=0) as memory:
        memory.seek(address)
        return memory.read(size)
