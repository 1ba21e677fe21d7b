"""Values such as a request's id, which travel with each job that is dispatched under them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from pydantic_core import from_json, to_json

from jobqueue.jobs.attempt import CONTEXT_ENTRY, Attempt, current_attempt
from jobqueue.model.errors import PayloadError

MAX_BYTES = 8192

_NO_VALUES: Mapping[str, Any] = {}
# The values of the innermost block, and the try in which it was entered. They count only within
# that try, so a block that a job never left cannot reach the next job on the same thread.
_block: ContextVar[tuple[Attempt | None, Mapping[str, Any]] | None] = ContextVar(
    "jobqueue_context", default=None
)


@contextmanager
def context(**values: Any) -> Iterator[None]:
    """Send these JSON values along with every job that is dispatched within the block.

    A job finds them in `attempt.context`. They also reach its log lines, its failure hooks and
    the jobs that it dispatches. A block adds to the values around it.
    """
    merged = {**in_force(), **{name: _copy(name, value) for name, value in values.items()}}
    if (size := len(to_json(merged))) > MAX_BYTES:
        raise PayloadError(
            f"The context takes {size:,} bytes, and the limit is {MAX_BYTES:,}. "
            "Keep it to ids, and put data in the job's payload."
        )
    with only(merged):
        yield


@contextmanager
def only(values: Mapping[str, Any]) -> Iterator[None]:
    """Puts these values in force, in place of those around it."""
    token = _block.set((current_attempt.get(), values))
    try:
        yield
    finally:
        _block.reset(token)


def in_force() -> Mapping[str, Any]:
    """What a job would carry if it were dispatched here."""
    attempt, block = current_attempt.get(), _block.get()
    if block is not None and block[0] is attempt:
        return block[1]
    if attempt is None or not attempt.carried:
        return _NO_VALUES
    return attempt.carried.get(CONTEXT_ENTRY, _NO_VALUES)  # type: ignore[no-any-return]


def _copy(name: str, value: Any) -> Any:
    """The value as a job will get it, which must be equal."""
    try:
        copy = from_json(to_json(value), allow_inf_nan=False)
        if copy == value:
            return copy
    except ValueError:
        pass
    raise PayloadError(
        f"The context's {name!r} is a {type(value).__name__} that JSON would change. Use text, "
        "numbers, booleans, None, lists and dicts with text keys, as in str(value)."
    )
