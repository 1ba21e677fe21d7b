"""Recurring jobs that an app declares in its code."""

import sys
import traceback
import unicodedata
import warnings
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from jobqueue import settings
from jobqueue.engine import sealing
from jobqueue.engine.store import Store
from jobqueue.jobs.attempt import current_attempt
from jobqueue.jobs.job import Job
from jobqueue.model.durations import Duration
from jobqueue.model.errors import ConfigError
from jobqueue.model.names import to_queue
from jobqueue.payload.templates import digest
from jobqueue.schedules.timing import Timing, to_timing

_FINGERPRINT_LENGTH = 12
_LONGEST_NAME = 200


@dataclass(frozen=True)
class Declaration:
    """One call of `schedule`."""

    job: Job
    queue: str
    timing: Timing
    name: str | None
    digest: str
    """Of its class, arguments, queue and timing."""
    module: str | None

    def fingerprints(self, store: Store) -> list[str]:
        """The digest as it is stored, and then as it may have been under other encryption keys.

        With encryption it is keyed, so that it confirms no guess at the arguments.
        """
        return [form[:_FINGERPRINT_LENGTH] for form in sealing.digests(store, self.digest)]

    def listed_as(self, store: Store) -> str:
        return self.name or self.fingerprints(store)[0]


declarations: dict[str, Declaration] = {}


def schedule(
    job: Job,
    *,
    cron: str | None = None,
    tz: str | ZoneInfo | None = None,
    every: Duration | None = None,
    queue: str | None = None,
    name: str | None = None,
) -> None:
    """Dispatch `job` at each tick of `cron` in `tz` (UTC by default), or `every` so often.

    Call it in a module that the workers import. Missed ticks make one run, not many. With a `name`
    it stays the same schedule when its job or timing changes.
    """
    queue, timing = queue_of(job, queue), to_timing(cron, tz, every)
    definition = job.__definition__
    definition.codec.dump(job, settings.peek().max_payload)
    # Defaults stay out of it, as a default_factory gives each process a value of its own.
    given = {field: value for field, value in vars(job).items() if field in job.model_fields_set}
    fingerprint = digest([definition.name, given, queue, getattr(timing, "seconds", str(timing))])
    name = None if name is None else to_schedule_name(name)
    earlier = declarations.get(name or fingerprint)
    # A script that imports itself makes the same call twice, from two modules.
    module = sys._getframe(1).f_globals.get("__name__")
    if earlier and earlier.digest != fingerprint and "__main__" not in (module, earlier.module):
        raise ConfigError(f"Two schedules are named {name!r}. Give each a name of its own.")
    if not _is_starting_up():
        warnings.warn(
            "schedule() takes effect only when a worker imports the app. To add a schedule while "
            "the app runs, use jobqueue.Client().set_schedule(name, job, ...).",
            RuntimeWarning,
            stacklevel=2,
        )
    declarations[name or fingerprint] = Declaration(job, queue, timing, name, fingerprint, module)


def to_schedule_name(text: object) -> str:
    """Case counts, as a name often holds a customer's id."""
    name = unicodedata.normalize("NFC", text.strip()) if isinstance(text, str) else ""
    if not 0 < len(name) <= _LONGEST_NAME or not name.isprintable():
        raise ConfigError(
            f"A schedule's name is {text!r:.80}. "
            f'Use 1 to {_LONGEST_NAME} printable characters, as in "report:4711".'
        )
    return name


def queue_of(job: Job, queue: str | None) -> str:
    if not isinstance(job, Job) or not job.__definition__.is_runnable:
        raise ConfigError(
            f"A schedule got {job!r:.80}. Pass an instance of a job with handle(), "
            "or a task's .job(...)."
        )
    return job.__definition__.queue if queue is None else to_queue(queue)


def _is_starting_up() -> bool:
    """Whether the caller of `schedule` is code that a worker's import would run too."""
    if current_attempt.get() is not None:
        return False
    caller = sys._getframe(2)
    for frame, _ in traceback.walk_stack(caller):
        if frame.f_code.co_name in ("ready", "load_app"):  # A Django app's, or a listener's caller.
            return True
        if frame.f_code.co_name == "<module>" and "__file__" in frame.f_globals:
            # A server's own script is `__main__`, and lies below every request.
            is_script = frame.f_globals["__name__"] == "__main__"
            if not is_script or frame is caller:
                return True
    return False
