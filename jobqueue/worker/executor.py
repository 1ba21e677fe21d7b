"""Runs one job: decodes it, calls it with its middleware and listeners, and decides what is next.

The steps are coroutines so that sync and async jobs share them. For a sync job none of them ever
suspends, and `drive` runs them on the job's own thread with no event loop.
"""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any, Protocol

import structlog
from pydantic_core import from_json

from jobqueue.jobs import decoding, events, settings
from jobqueue.jobs.attempt import Attempt, current_attempt
from jobqueue.jobs.job import Job
from jobqueue.jobs.stand_in import UnreadableJob
from jobqueue.model.backoff import exponential
from jobqueue.model.body import Body, CorruptBody, UnreadableBody, read_header
from jobqueue.model.durations import format_duration
from jobqueue.model.error_rules import ErrorRules
from jobqueue.model.errors import JobFailed, JobTimeout, PayloadError
from jobqueue.model.failure import ErrorInfo, Reason
from jobqueue.model.outcomes import Decision, Errored, History, Released, decide, expired
from jobqueue.model.signals import Fail
from jobqueue.store.holder import Claim, Holder
from jobqueue.store.store import Request
from jobqueue.worker.run import Plan, Run, patiently

UNREADABLE_FOR = 600
HOOK_TIMEOUT = 60

_NO_HISTORY = History()
_set_attempt = vars(Job)["__attempt__"].__set__
_started, _succeeded = events.listeners["started"], events.listeners["succeeded"]

log = structlog.get_logger()


class Place(Protocol):
    """Where a job runs."""

    def call(self, function: Callable[[], Any], timeout: float | None) -> Any:
        """Calls on this thread, waits for the result if it is awaitable, and may time out."""

    def acall(self, function: Callable[[], Any], timeout: float | None) -> Awaitable[Any]:
        """The same within the present task."""


def drive(steps: Coroutine[Any, Any, None]) -> None:
    """Runs steps that never suspend."""
    for _ in steps.__await__():
        raise RuntimeError("a sync job's steps tried to suspend")


class Executor:
    def __init__(
        self,
        holder: Holder,
        now: Callable[[], float],
        report_progress: Callable[[bytes, float, float], None],
        defaults: Mapping[str, Any] | None = None,
    ) -> None:
        self._holder = holder
        self._now = now
        self._report_progress = report_progress
        self._defaults = defaults
        self._plans: dict[bytes, Plan] = {}
        self._logs_success = logging.getLogger().isEnabledFor(logging.INFO)

    def is_async(self, claim: Claim) -> bool:
        """A guess that costs no decoding."""
        plan = self._plans.get(claim[1].partition(b"\n")[0])
        return plan is not None and plan.definition.is_async

    def open(self, claim: Claim) -> Run:
        """Decodes the job. If it is not to run, the run comes back with a decision already."""
        id, body, history, queue = claim
        run = Run(id, body, history or _NO_HISTORY, queue)
        try:
            header, context, payload = body.split(b"\n", 2)
            plan = run.plan = self._plans.get(header) or self._plan(header)
            run.job = plan.load(payload)
            if context:
                run.context = from_json(context)
        except Exception:
            return self._open_unreadable(run)
        _set_attempt(run.job, run)
        run.job_name = plan.definition.name
        run.is_last = plan.policy.is_last(run.number)
        run.is_async = plan.definition.is_async and not run.history.notice
        return run

    def ask(self, run: Run) -> Request | None:
        """What the run has to ask its guards before it may start."""
        if run.decision or run.history.notice or run.history.timed_out:
            return None
        if not run.plan.definition.guards:
            return None
        try:
            guards = [guard.spec(run.job) for guard in run.plan.definition.guards]
        except Exception as error:
            run.error = Fail(f"A guard's name cannot be built from the payload: {error!r}")
            return None
        return {"id": run._id, "guards": guards, "last_try": run.is_last}

    async def perform(self, run: Run, place: Place) -> None:
        """Leaves the outcome in `run`. Raises nothing, whatever the job does."""
        current_attempt.set(run)
        if run.history is not _NO_HISTORY or run.decision or run.error:
            if run.decision:
                return
            if run.history.notice:
                await self._announce(run, run.history.notice, place)
                return
            if await self._ends_unstarted(run, place):
                return
        plan = run.plan
        if _started:
            await self._fire(run, place, "started")
        began = perf_counter()
        try:
            if plan.is_bare and not events.wrappers:
                if run.is_async:
                    await place.acall(run.job.handle, plan.policy.timeout)
                else:
                    place.call(run.job.handle, plan.policy.timeout)
            else:
                await self._handle_wrapped(run, place)
        except BaseException as error:
            run.seconds = perf_counter() - began
            await self._fail(run, place, error)
            return
        run.seconds = perf_counter() - began
        if self._logs_success:
            log.info("succeeded", seconds=round(run.seconds, 4))
        if _succeeded:
            await self._fire(run, place, "succeeded")

    def _plan(self, header: bytes) -> Plan:
        definition = decoding.definition_for(header)
        policy = definition.policy(self._defaults)
        is_bare = policy.idempotent and not (definition.middleware or definition.keep_result)
        plan = Plan(
            definition, policy, definition.codec.load, is_bare, self._holder, self._report_progress
        )
        self._plans[header] = plan
        return plan

    def _open_unreadable(self, run: Run) -> Run:
        """Another worker may have the code for it, so it waits a while before it fails."""
        problem: Exception = UnreadableBody("it could be read only on a second attempt")
        try:
            decoding.decode(run.body)
        except (UnreadableBody, CorruptBody) as error:
            problem = error
        run.job_name, run.is_last = "?", True
        with suppress(UnreadableBody, CorruptBody):
            run.job_name = read_header(run.body.partition(b"\n")[0])[0]
        history = run.history
        waited = self._now() - (history.unreadable_since or self._now())
        announces_it = history.notice and history.notice["reason"] == Reason.UNREADABLE
        if isinstance(problem, UnreadableBody) and waited < UNREADABLE_FOR and not announces_it:
            if history.unreadable_since is None:
                log.warning(
                    f"put back for another worker: {problem}", job=run.job_name, job_id=run.job_id
                )
            wait = min(5, max(0.5, waited / 4)) * random.uniform(0.75, 1.25)
            run.decision = Released(wait, unreadable=True)
        elif history.notice:
            run.job = UnreadableJob(name=run.job_name, payload=run.body.split(b"\n", 2)[-1])
        else:
            info = ErrorInfo("Unreadable", ErrorInfo.capture(problem).message)
            run.decision = Errored(info, reason=Reason.UNREADABLE, final=True, spends_try=False)
        return run

    async def _ends_unstarted(self, run: Run, place: Place) -> bool:
        history = run.history
        if history.timed_out:
            limit = format_duration(run.plan.policy.timeout or 0)
            run.error = JobTimeout(f"ran longer than {limit}, and its process was killed")
        if run.error:
            await self._fail(run, place, run.error)
        elif history.tries and history.expires and self._now() > history.expires:
            info = ErrorInfo("Expired", "Its next try came later than retry_for allows.")
            run.decision = expired(info, run.plan.policy, history)
        return run.decision is not None

    async def _handle_wrapped(self, run: Run, place: Place) -> None:
        definition, policy = run.plan.definition, run.plan.policy
        handle: Callable[[], Any] = run.job.handle
        for layer in reversed(definition.middleware):
            handle = partial(layer, run.job, handle)
        async with AsyncExitStack() as stack:
            await _enter_wrappers(stack, run.job)
            if not policy.idempotent:
                await _store(run, partial(self._holder.note_begun, run._id))
            result = await _call(run, place, handle, policy.timeout)
            if definition.keep_result:
                try:
                    data = definition.result_codec.dump(result, settings.current().max_payload)
                except PayloadError as error:
                    raise Fail(str(error)) from None
                kept = b"%s\n%s" % (definition.name.encode(), data)
                await _store(
                    run, partial(self._holder.note_result, run._id, kept, definition.keep_result)
                )

    async def _fail(self, run: Run, place: Place, error: BaseException) -> None:
        run.error, policy = error, run.plan.policy
        info = ErrorInfo.capture(_without_our_frames(error), _secrets(run))
        try:
            decision: Decision = decide(error, info, policy, run.history, self._now())
        except Exception:
            log.exception("the job's retry_on, fail_on or backoff raised; using the defaults")
            policy = replace(policy, rules=ErrorRules(), backoff=exponential())
            decision = decide(error, info, policy, run.history, self._now())
        run.decision = decision
        if isinstance(decision, Released):
            log.info("released", wait=round(decision.wait, 3))
        elif decision.reason:
            log.warning("try failed", error=str(info), exception=info.traceback)
        else:
            log.warning("retrying", error=str(info), wait=round(decision.wait, 3))
            await self._fire(run, place, "retrying", error)

    async def _announce(self, run: Run, notice: dict[str, Any], place: Place) -> None:
        """Runs the hooks for a job that has failed for good."""
        id, job = notice["id"], run.job
        attempt = Attempt(
            id.encode(), run.job_name, run.queue, max(1, notice["attempts"]), True, run.context
        )
        attempt.reason = Reason(notice["reason"])
        _set_attempt(job, attempt)
        current_attempt.set(attempt)
        type, message = notice["error"]["type"], notice["error"]["message"]
        error = run.history.error
        if error is None and attempt.reason is Reason.TIMEOUT:
            error = JobTimeout(message)
        elif error is None:
            traceback = patiently(partial(self._holder.traceback, id))
            error = JobFailed(type, message, traceback, attempt.reason)
        log.error("failed", reason=attempt.reason, error=f"{type}: {message}")
        hooks = [partial(listener, job, error) for listener in events.listeners["failed"]]
        # If the job's own hook keeps killing its process, the listeners still get their turn.
        if job.__definition__.has_failure_hook and run.history.crashes < 3:
            hooks.insert(0, partial(job.failed, error))
        for hook in hooks:
            try:
                async with AsyncExitStack() as stack:
                    await _enter_wrappers(stack, job)
                    place.call(hook, HOOK_TIMEOUT)
            except BaseException as raised:
                _log_listener_error("failed", raised, run)

    async def _fire(self, run: Run, place: Place, event: str, *arguments: object) -> None:
        for listener in events.listeners[event]:
            try:
                await _call(run, place, partial(listener, run.job, *arguments), None)
            except BaseException as raised:
                _log_listener_error(event, raised, run)


async def _call(run: Run, place: Place, function: Callable[[], Any], timeout: float | None) -> Any:
    return await place.acall(function, timeout) if run.is_async else place.call(function, timeout)


async def _store(run: Run, call: Callable[[], None]) -> None:
    if run.is_async:
        await asyncio.to_thread(patiently, call)
    else:
        patiently(call)


async def _enter_wrappers(stack: AsyncExitStack, job: Job) -> None:
    for wrapper in events.wrappers:
        if isinstance(manager := wrapper(job), AbstractAsyncContextManager):
            await stack.enter_async_context(manager)
        else:
            stack.enter_context(manager)


def _secrets(run: Run) -> list[str]:
    return list(Body.read(run.body).secrets()) if run.context and "secrets" in run.context else []


def _log_listener_error(event: str, error: BaseException, run: Run) -> None:
    info = ErrorInfo.capture(_without_our_frames(error), _secrets(run))
    log.error(f"a {event} hook raised", error=str(info), exception=info.traceback)


def _without_our_frames(error: BaseException) -> BaseException:
    """A traceback should begin in the user's code."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    return error.with_traceback(frames)
