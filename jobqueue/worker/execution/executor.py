"""A job's run, from its stored body to its outcome. `Executor.perform` shows it whole.

The steps are coroutines so that sync and async jobs share them. For a sync job none of them ever
suspends, and `drive` runs them on the job's own thread with no event loop.

Most runs need only two of the steps, decoding and `handle`. A worker's slots make those one timed
call, in `perform_sync` and `perform_async`, and leave whatever else turns up to `perform`.
"""

import asyncio
import math
from collections.abc import Callable, Coroutine, Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any, cast

from jobqueue import settings
from jobqueue.engine.transitions.holder import Holder, LeaseLost, Note
from jobqueue.jobs import decoding, events, middleware
from jobqueue.jobs.attempt import current_attempt
from jobqueue.model.backoff import exponential
from jobqueue.model.body import CorruptBody, UnreadableBody
from jobqueue.model.error_rules import ErrorRules
from jobqueue.model.errors import HandedBack, JobCancelled, JobTimeout, PayloadError
from jobqueue.model.failure import ErrorInfo, Reason
from jobqueue.model.log import log
from jobqueue.model.outcomes import Cancelled, Errored, Released, Skipped, decide, expired
from jobqueue.model.signals import Fail, Skip
from jobqueue.worker import logs
from jobqueue.worker.execution import guarding, hooks
from jobqueue.worker.execution.journals import RunningJournal
from jobqueue.worker.execution.run import (
    HOOK_TIMEOUT,
    NO_HISTORY,
    Plan,
    Run,
    Runner,
    describe_by_type,
    timeout_error,
)
from jobqueue.worker.execution.unreadable import handle_unreadable
from jobqueue.worker.loop.exchange import ExchangeLoop

_SHORTEST_SIDE_TIMEOUT = 5.0
_SKIPPED_RESULT = b'\n{"value":null}'
"""It names no class, so it is read as plain JSON, whatever `handle` is declared to return."""
_started, _succeeded = events.listeners["started"], events.listeners["succeeded"]
_wrappers = events.wrappers


def drive(steps: Coroutine[Any, Any, None]) -> None:
    """Runs steps that never suspend."""
    for _ in steps.__await__():
        raise RuntimeError("a sync job's steps tried to suspend")


class Executor:
    def __init__(
        self,
        holder: Holder,
        loop: ExchangeLoop,
        now: Callable[[], float],
        defaults: Mapping[str, Any] | None = None,
    ) -> None:
        """`now` reads Redis's clock. `defaults` are the worker's flags, such as `--tries`."""
        self._holder = holder
        self._loop = loop
        self._now = now
        self._defaults = defaults
        self.logs_successes = True
        """A worker clears it while they would not be shown, to spare each job the check."""
        self._plans: dict[bytes, Plan] = {}
        holder.keep_history(settings.current().history, settings.current().history_size)
        holder.declare_guards(" ".join(sorted(settings.current().app)), guarding.declared_guards())

    def identify(self, run: Run) -> None:
        """Finds the job's class by the body's first line, and so whether the run is async.

        Call it before `perform`. It runs none of the app's code.
        """
        header = run.body[: run.body.find(b"\n")]
        plan = self._plans.get(header) or self._make_plan(header)
        if plan is None:
            run.job_name, run.is_last = "?", True
            return
        run.plan = plan
        run.job_name = plan.definition.name
        run.is_last = run.number >= plan.last_try
        if run.history is NO_HISTORY:
            run.is_async, run.is_plain = plan.definition.is_async, plan.is_plain
        elif not run.is_hook_job:
            run.is_async = plan.definition.is_async

    async def perform(self, run: Run, runner: Runner) -> None:
        """Takes a run as far as it can go. Raises nothing, whatever the app's code does.

        Afterwards `run.decision` says how it ended, unless it has a `guard_request`. In that case
        it is performed again if its guards admit it.
        """
        current_attempt.set(run)
        if run.is_overrun and run.error is not None:
            await self._end_with(run.error, run, runner)
            return
        try:
            # 1. Decode the payload. If that fails, the job is put back or fails as unreadable.
            if run.job is None:
                self._decode(run, runner)
                if run.decision is not None:
                    return
            # 2. A job with a past may be a hook job, or may have ended before it starts.
            if run.history is not NO_HISTORY:
                if run.is_hook_job:
                    await hooks.announce(run, runner, self._holder)
                    return
                if self._has_ended_already(run):
                    return
                if run.history.has_checkpoint:
                    await _load_cursor(run)
            # 3. Guards are asked in the next exchange. The slot is free meanwhile.
            plan = run.plan
            if (plan.definition.guards or run.history.admitted_by) and not run.is_admitted:
                run.guard_request = guarding.guard_request(run)
                if run.guard_request is not None:
                    return
            # 4. Call `handle`.
            if _started:
                await hooks.fire(run, runner, "started")
                run.go_no_further_if_replaced()
            run.started_at, began = self._now(), perf_counter()
            try:
                if not plan.is_bare or _wrappers or run.history.passes_result:
                    await self._handle_with_extras(run, runner)
                elif run.is_async:
                    await runner.acall(run.job.handle, plan.policy.timeout)
                else:
                    runner.call(run.job.handle, plan.policy.timeout)
            except Skip:
                run.decision = Skipped()
            finally:
                run.seconds = perf_counter() - began
        except BaseException as error:
            # 5. After an error, decide whether it waits, is retried, fails or is cancelled.
            await self._end_with(error, run, runner)
        else:
            if self.logs_successes:
                logs.succeeded(run.seconds)
            if _succeeded:
                await hooks.fire(run, runner, "succeeded")

    def perform_sync(self, run: Run, runner: Runner) -> None:
        if not run.is_plain or _started or _succeeded or _wrappers:
            drive(self.perform(run, runner))
            return
        current_attempt.set(run)
        run.started_at, began = self._now(), perf_counter()
        try:
            runner.call(run.decode_and_handle, run.plan.side_timeout)
        except BaseException as error:
            drive(self._after_plain_error(error, run, runner, perf_counter() - began))
        else:
            run.seconds = perf_counter() - began
            if self.logs_successes:
                logs.succeeded(run.seconds)

    async def perform_async(self, run: Run, runner: Runner) -> None:
        if not run.is_plain or _started or _succeeded or _wrappers:
            await self.perform(run, runner)
            return
        current_attempt.set(run)
        run.started_at, began = self._now(), perf_counter()
        try:
            await runner.acall(run.decode_and_handle, run.plan.side_timeout)
        except BaseException as error:
            await self._after_plain_error(error, run, runner, perf_counter() - began)
        else:
            run.seconds = perf_counter() - began
            if self.logs_successes:
                logs.succeeded(run.seconds)

    async def _after_plain_error(
        self, error: BaseException, run: Run, runner: Runner, seconds: float
    ) -> None:
        if run.job is None and issubclass(type(error), Exception):
            await self.perform(run, runner)  # It cannot be decoded.
            return
        run.seconds = seconds
        if issubclass(type(error), Skip):
            run.decision = Skipped()
            logs.succeeded(seconds)
        else:
            await self._end_with(error, run, runner)

    def _make_plan(self, header: bytes) -> Plan | None:
        try:
            definition = decoding.definition_for(header)
            policy, load = definition.policy(self._defaults), definition.codec.load
        except (UnreadableBody, CorruptBody):
            return None
        except Exception:
            log.exception("a job's class cannot be used")
            return None
        is_bare = policy.idempotent and not (definition.middleware or definition.keep_result)
        side_timeout = max(
            _SHORTEST_SIDE_TIMEOUT, min(policy.timeout or HOOK_TIMEOUT, HOOK_TIMEOUT)
        )
        plan = self._plans[header] = Plan(
            definition=definition,
            policy=policy,
            load=load,
            last_try=policy.tries or math.inf,
            is_bare=is_bare,
            is_plain=is_bare and not definition.guards and side_timeout == policy.timeout,
            side_timeout=side_timeout,
            first_guard_request=guarding.first_guard_request(definition, policy),
            open_journal=self._open_journal,
            cipher=self._holder.store.cipher or None,
        )
        return plan

    def _open_journal(self, run: Run) -> RunningJournal:
        return RunningJournal(run, self._holder, self._loop)

    def _decode(self, run: Run, runner: Runner) -> None:
        """Leaves `run.job` or `run.decision` set, or raises what has interrupted a validator."""
        try:
            runner.call(run.decode, run.plan.side_timeout)
        except Exception:
            if run.history.cancelling:
                raise JobCancelled from None
            handle_unreadable(run, runner, self._now(), self._holder.store.cipher)
        except BaseException:
            if not run.is_hook_job:
                raise
            hooks.use_stand_in(run)

    def _has_ended_already(self, run: Run) -> bool:
        history, policy = run.history, run.plan.policy
        if history.cancelling:
            raise JobCancelled
        if history.timed_out:
            raise timeout_error(policy.timeout, ", and its process was killed")
        if history.has_run and history.expires and self._now() > history.expires:
            info = ErrorInfo("Expired", "Its next try came later than retry_for allows.")
            run.decision = expired(info, policy, history)
        if history.start_by and self._now() > history.start_by:
            info = ErrorInfo("Expired", "It did not start before it expired.")
            run.decision = Errored(info, reason=Reason.EXPIRED, spends_try=False)
        return run.decision is not None

    async def _handle_with_extras(self, run: Run, runner: Runner) -> None:
        """With integrations' wrappers, middleware, and the notes that Redis needs around a try."""
        if _wrappers:
            async with AsyncExitStack() as stack:
                await hooks.enter_wrappers(stack, run.job)
                await self._handle_with_notes(run, runner)
        else:
            await self._handle_with_notes(run, runner)
        run.go_no_further_if_replaced()

    async def _handle_with_notes(self, run: Run, runner: Runner) -> None:
        definition, policy = run.plan.definition, run.plan.policy
        handle = middleware.around(run.job, runner.on_loop)
        if not policy.idempotent:
            await _mark_unrepeatable(run)
        try:
            result = await run.call(runner, handle, policy.timeout)
        except Skip:
            result, run.decision = None, Skipped()
        if definition.keep_result or run.history.passes_result:
            kept = _SKIPPED_RESULT if run.decision else _dump_result(run, result)
            run.keep_note(Note(run.id, "result", kept, keep=definition.keep_result or 0))

    async def _end_with(self, error: BaseException, run: Run, runner: Runner) -> None:
        if run.stand_in:
            return
        run.error = error
        if run.is_cancelled or type(error) is JobCancelled:
            run.decision = Cancelled(still_running=run.is_overrun)
            log.info("cancelled")
            await hooks.fire(run, runner, "cancelled")
        elif _is_only(HandedBack, error):
            run.decision = Released(0, keeps_place=True)
            log.info("put back at its checkpoint")
        elif type(error) is LeaseLost:
            run.decision = Released(0)
        else:
            await self._fail(run, runner, error)

    async def _fail(self, run: Run, runner: Runner, error: BaseException) -> None:
        info, decision = self._decide(run, runner, error)
        if run.is_overrun and isinstance(decision, Errored):
            decision = replace(decision, still_running=True)
        run.decision = decision
        if isinstance(decision, Released):
            log.info("released", wait=round(decision.wait, 3))
        elif decision.reason:
            log.warning("try failed", error=str(info), exception=info.traceback)
        else:
            log.warning("retrying", error=str(info), wait=round(decision.wait, 3))
            await hooks.fire(run, runner, "retrying", error)

    def _decide(
        self, run: Run, runner: Runner, error: BaseException
    ) -> tuple[ErrorInfo, Released | Errored]:
        """The exception's own methods and the job's rules are the app's code, and may break."""
        policy, timeout = run.plan.policy, run.plan.side_timeout
        try:
            info: ErrorInfo = runner.call(partial(run.describe, error), timeout)
        except BaseException:
            info = describe_by_type(error)
        now = self._now()
        try:
            return info, runner.call(
                partial(decide, error, info, policy, run.history, now), timeout
            )
        except BaseException as raised:
            trouble = run.describe(raised).traceback
        log.error("retry_on, fail_on or backoff raised; using the defaults", exception=trouble)
        policy = replace(policy, rules=ErrorRules(), backoff=exponential())
        kinds = [kind for kind in (JobTimeout, Fail) if issubclass(type(error), kind)]
        harmless = kinds[0]() if kinds else Exception()
        return info, decide(harmless, info, policy, run.history, now)


def _dump_result(run: Run, result: object) -> bytes:
    definition = run.plan.definition
    try:
        data = definition.result_codec.dump(result, settings.current().max_payload)
    except PayloadError as error:
        raise Fail(str(error)) from None
    return b"%s\n%s" % (definition.name.encode(), data)


def _is_only(kind: type[BaseException], error: BaseException) -> bool:
    """Whether it is of this kind, or is a task group's bundle of nothing else."""
    if type(error) is BaseExceptionGroup:
        return all(_is_only(kind, each) for each in error.exceptions)
    return type(error) is kind


async def _load_cursor(run: Run) -> None:
    journal = cast(RunningJournal, run.journal())
    if run.is_async:
        await asyncio.to_thread(journal.load_cursor)
    else:
        journal.load_cursor()


async def _mark_unrepeatable(run: Run) -> None:
    journal, note = cast(RunningJournal, run.journal()), Note(run.id, "unrepeatable")
    if run.is_async:
        await journal.astore(note)
    else:
        journal.store(note)
