"""What a worker does with a job that it cannot decode."""

from contextlib import suppress
from functools import partial

from jobqueue.jobs import decoding
from jobqueue.model import clock
from jobqueue.model.body import CorruptBody, SealedBody, UnreadableBody, read_header
from jobqueue.model.failure import ErrorInfo, Reason
from jobqueue.model.log import log
from jobqueue.model.outcomes import Errored, Released
from jobqueue.worker.execution.run import HOOK_TIMEOUT, Run, Runner

UNREADABLE_FOR = 600
OFFER_AFTER = 0.05
"""So short that the job is due again while this worker has paused its claims; see `Child`."""
_KEEP_OFFERING_FOR = 1.0
_LONGEST_REASON = 300


def decide(run: Run, runner: Runner) -> Released | Errored:
    """Another worker may have the code for it, so it waits a while before it fails."""
    problem: Exception = UnreadableBody("it could be read only on a second attempt")
    try:
        runner.call(partial(decoding.decode, run.body), HOOK_TIMEOUT)
    except (UnreadableBody, CorruptBody) as error:
        problem = error
    except BaseException as error:
        problem = UnreadableBody(f"decoding it raised {type(error).__name__}")
    with suppress(UnreadableBody, CorruptBody):
        run.job_name = read_header(run.body.partition(b"\n")[0])[0]
    record, now = run.record, run.plan.now()
    waited = now - (record.unreadable_since or now)
    announces_it = record.notice and record.notice["reason"] == Reason.UNREADABLE
    # A hook job cannot fail and be retried, so it waits for an encryption key however long.
    may_wait = waited < UNREADABLE_FOR or (run.is_hook_job and isinstance(problem, SealedBody))
    if isinstance(problem, UnreadableBody) and may_wait and not announces_it:
        if record.unreadable_since is None:
            log.warning(f"put back for another worker: {problem}")
        return Released(_wait(waited), unreadable=str(problem)[:_LONGEST_REASON])
    info = ErrorInfo("Unreadable", ErrorInfo.capture(problem).message)
    return Errored(info, reason=Reason.UNREADABLE, spends_try=False)


def _wait(waited: float) -> float:
    """After a long wait the same worker tends to get the job again, so some stay short."""
    if waited < _KEEP_OFFERING_FOR or clock.random.random() < 0.5:
        return OFFER_AFTER
    return min(5, max(0.5, waited / 4)) * clock.random.uniform(0.75, 1.25)
