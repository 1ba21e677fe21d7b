"""Undoes a bug of Python 3.14 (its issue 148874), which would let one timeout block other jobs.

There an exception from another thread can land after `with lock:` has taken the lock and before
the block has begun. Then nothing releases it.
"""

import dis
import threading
from contextlib import suppress
from types import FrameType
from typing import Any

from jobqueue.model.errors import JobCancelled, JobTimeout

_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_FROM_COPY_TO_CALL = 5
"""`with` loads its object, and then has COPY, LOAD_SPECIAL, SWAP, SWAP, LOAD_SPECIAL and CALL."""


def release_lock_left_by(error: BaseException | None) -> None:
    """Call it on the thread in which the interruption has landed."""
    if error is None or type(error) not in (JobTimeout, JobCancelled):
        return
    landing = error.__traceback__
    while landing and landing.tb_next:
        landing = landing.tb_next
    if landing is None:
        return
    instructions = dis.get_instructions(landing.tb_frame.f_code)
    before = [each for each in instructions if each.offset < landing.tb_lasti]
    if before and (before[-1].opname, before[-1].argrepr) == ("LOAD_SPECIAL", "__enter__"):
        with suppress(LookupError, AttributeError, TypeError, RuntimeError):
            lock = _value_of(before[:-_FROM_COPY_TO_CALL], landing.tb_frame)
            if isinstance(lock, _LOCKS):
                lock.release()


def _value_of(instructions: list[dis.Instruction], frame: FrameType) -> Any:
    """What the last of them have loaded, if that is a variable or a chain of its attributes."""
    *earlier, last = instructions
    if last.opname == "LOAD_ATTR":
        return getattr(_value_of(earlier, frame), last.argval)
    if last.opname == "LOAD_GLOBAL":
        return frame.f_globals[last.argval]
    if "LOAD_FAST" in last.opname or last.opname == "LOAD_DEREF":
        # One instruction may handle two variables.
        return frame.f_locals[last.argval[-1] if isinstance(last.argval, tuple) else last.argval]
    return None
