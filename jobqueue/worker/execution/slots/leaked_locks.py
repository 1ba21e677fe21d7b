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
            lock = _pop_value(before[:-_FROM_COPY_TO_CALL], landing.tb_frame)
            if isinstance(lock, _LOCKS):
                lock.release()


def _pop_value(instructions: list[dis.Instruction], frame: FrameType) -> Any:
    """Takes the last expression off them, if it is made of variables, attributes and items."""
    last = instructions.pop()
    if last.opname == "LOAD_ATTR":
        return getattr(_pop_value(instructions, frame), last.argval)
    if last.argrepr == "[]":
        key = _pop_value(instructions, frame)
        return _pop_value(instructions, frame)[key]
    if last.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
        return last.argval
    if last.opname == "LOAD_GLOBAL":
        return frame.f_globals[last.argval]
    if "LOAD_FAST" not in last.opname and last.opname != "LOAD_DEREF":
        raise LookupError(last.opname)
    if not isinstance(last.argval, tuple):
        return frame.f_locals[last.argval]
    # One instruction may handle two variables.
    instructions.append(last._replace(argval=last.argval[0]))
    return frame.f_locals[last.argval[1]]
