"""`run`: a wait for the signal in which a child tells its outcome. See durable/lua/children.lua.

The wait is stored before the child is dispatched, once by name. So whoever cancels the parent
finds the child, wherever a crash has come.
"""

from collections.abc import Callable
from copy import copy
from types import NoneType
from typing import Any, cast

from pydantic import ValidationError

from jobqueue import settings
from jobqueue.dispatch import signalling
from jobqueue.dispatch.envelopes import DispatchOptions, Placement, placement_of
from jobqueue.dispatch.producer import Producer
from jobqueue.dispatch.refs import JobRef, WorkflowRef
from jobqueue.dispatch.results import AskRedis, WorkflowReader, load_result
from jobqueue.dispatch.workflows import Upload, Workflow
from jobqueue.durable import mailbox
from jobqueue.durable.mailbox import Signal, Wait
from jobqueue.engine.queries import job_queries, note_queries
from jobqueue.engine.store import Request, Store
from jobqueue.engine.transitions import operating
from jobqueue.engine.transitions.messages import Note
from jobqueue.history import history_queries
from jobqueue.jobs.definition import registry
from jobqueue.jobs.job import Job
from jobqueue.model import clock
from jobqueue.model.errors import ChildFailed, ConfigError, HandedBack, Unavailable
from jobqueue.model.failure import ErrorInfo, Reason
from jobqueue.model.records import JobRecord, State
from jobqueue.model.signals import Fail
from jobqueue.payload.codec import return_type
from jobqueue.worker.execution.run import Run
from jobqueue.worker.execution.waits.waiting import Waits

_PAUSE_IN_OUTAGE = 0.2


class Children:
    def __init__(
        self,
        run: Run,
        waits: Waits,
        store: Store,
        ask: AskRedis,
        store_note: Callable[[Note], None],
    ) -> None:
        self._run, self._waits, self._store = run, waits, store
        self._ask, self._store_note = ask, store_note

    def run(self, name: str, child: Any, options: dict[str, Any]) -> Any:
        """Goes by the outcomes that the child has sent, or suspends until it sends one.

        A failure is raised on every run, even if the child has succeeded since, so that each run
        takes the same path. A retry of the parent sets it aside, unless the parent has caught it.
        """
        self._check(child, options)
        is_workflow = isinstance(child, Workflow | WorkflowRef)
        wait = self._waits.find("workflow" if is_workflow else "job", name)
        self._run.journal().claim_name(wait.name)
        set_aside = None
        for signal in self._waits.box.by_key[wait.key]:
            outcome = cast(Request, signal.outcome)
            if outcome["state"] == "succeeded":
                return self._result(wait, signal, outcome["child"])
            is_new = signal.at > self._run.record.retried_at
            if is_new and outcome["state"] == "refused":
                raise Fail(
                    f"{outcome['limit']:,} jobs wait for {outcome['child']} already, and no more "
                    "may. Have one parent wait for it and then run them, or retry this job later."
                )
            was_caught = signal.number == wait.raised and not wait.failed_as
            if is_new or was_caught or outcome["state"] == "cancelled":
                self._waits.raise_failure(wait, signal, self._error(outcome))
            set_aside = signal
        if set_aside and outcome["state"] == "refused":
            self._start(wait, JobRef(outcome["child"], self._store), {})
        elif set_aside and (obstacle := self._ask(lambda: self._retry(wait, set_aside))):
            self._waits.raise_failure(wait, set_aside, obstacle)
        return self._waits.suspend(
            wait, {} if wait.child else {"child": self._start(wait, child, options)}
        )

    def _check(self, child: object, options: dict[str, Any]) -> None:
        if not isinstance(child, Job | Workflow | JobRef):
            raise ConfigError(f"run() got {child!r:.80}. Pass a job, a workflow or a ref.")
        if "idempotency_key" in options or (options and isinstance(child, JobRef)):
            raise ConfigError(
                f"run() got {', '.join(options)}. It takes no idempotency_key, and with a ref no "
                "option at all. Dispatch the job yourself, and pass only its ref."
            )

    def _start(self, wait: Wait, child: Job | Workflow | JobRef, options: Any) -> str:
        """Returns the child's id."""
        run, is_given = self._run, isinstance(child, JobRef)
        waiter = {"id": run.job_id, "queue": run.queue, "key": wait.key}
        placement = placement_of(
            cast(DispatchOptions, options | {"idempotency_key": wait.idempotency_key(run.job_id)})
        )
        placement.options["once"]["waiter"] = waiter
        placement.options.setdefault("state", {})["parent"] = run.job_id
        self._store_note(self._waits.note_of(wait, {"owns": "0" if is_given else "1"}))
        if isinstance(child, JobRef):
            self._ask(lambda: self._wait_for_ref(wait, child, waiter))
            return self._other_than_parent(child.id)
        try:
            return self._other_than_parent(self._dispatch(child, placement))
        except Unavailable:
            # A workflow's iterator cannot be read again, so it takes another run to repeat this.
            clock.sleep(_PAUSE_IN_OUTAGE)
            raise HandedBack from None

    def _dispatch(self, child: Job | Workflow, placement: Placement) -> str:
        producer, ref = Producer(self._store, settings.current().max_payload), cast(JobRef, None)
        if isinstance(child, Workflow):
            with_results = copy(child)
            with_results.keeps_results = child.is_dispatched = True
            upload = Upload(producer, with_results, placement)
            outgoing, ref = upload.outgoing, upload.ref
        else:
            key = child.__definition__.initial_state(child).get("order")
            if key and key == self._run.plan.definition.initial_state(self._run.job).get("order"):
                raise Fail(
                    f"The child {type(child).__name__} has its parent's ordering key, so each "
                    "would wait for the other for ever. Give it another ordered_by, or none."
                )
            outgoing, ref = producer.prepare(child, placement)
        outgoing.may_wait = False
        outgoing.submit()
        return ref.id

    def _other_than_parent(self, id: str) -> str:
        if id == self._run.job_id:
            raise Fail("The job would wait for itself for ever. Give its child another unique key.")
        return id

    def _wait_for_ref(self, wait: Wait, ref: JobRef, waiter: Request) -> None:
        """If its job has ended already, this posts the outcome that the job would have sent."""
        if ref.pending and ref.status() is State.PENDING:
            raise Unavailable(f"{ref.id} is still in an outbox.")
        if mailbox.add_waiter(self._store, ref.id, waiter):
            return
        if (state := ref.status()) is State.UNKNOWN:
            raise Fail(
                f"Nothing is known of {ref.id}, which the job was to wait for: it may have ended "
                'long ago. Give its class an option such as keep_result = "1h".'
            )
        result = job_queries.read_result(self._store, ref.id)
        if result is None and (ended := history_queries.read_job(self._store, ref.id)):
            result = ended.job.encode()
        outcome = {"state": state, "child": ref.id}
        mailbox.deliver_outcome(self._store, self._run.job_id, wait, outcome, result or b"")

    def _result(self, wait: Wait, signal: Signal, id: str) -> Any:
        try:
            if wait.kind == "job":
                result = _job_result(self._waits.box.result(signal))
            else:
                result = WorkflowReader(self._store, id, ask=self._ask).previous()
        except ConfigError as error:
            raise Fail(f"{wait.name!r} has succeeded, but has no result to give. {error}") from None
        except ValidationError as error:
            raise Fail(
                f"The result of {wait.name!r} does not fit its type ({signalling.misfit(error)}). "
                "If its class has changed, let it read the old result."
            ) from None
        return self._run.journal().receive(result)

    def _error(self, outcome: Request) -> ChildFailed:
        if not (failure := outcome.get("failure")):
            return ChildFailed("Cancelled", f"{outcome['child']} was cancelled.")
        error, show = failure["error"], self._waits.box.show
        traceback = self._ask(lambda: note_queries.read_traceback(self._store, outcome["culprit"]))
        return ChildFailed(error["type"], show(error["message"]), traceback, failure["reason"])

    def _retry(self, wait: Wait, signal: Signal) -> ChildFailed | None:
        """Returns the failure that stands, if one does. A repeat changes nothing.

        A job whose outcome is unknown runs again only if the parent had failed for that reason,
        because only then has an operator been told of the risk.
        """
        outcome = cast(Request, signal.outcome)
        errors = {outcome["child"]: self._error(outcome)}
        if wait.kind == "workflow":
            members = WorkflowReader(self._store, outcome["child"]).failures()
            errors = {job.id: _error_of(job) for job in members}
        for error in errors.values():
            if error.reason == Reason.OUTCOME_UNKNOWN and wait.failed_as != error.reason:
                return error
        ids = list(errors)
        for start in range(0, len(ids), operating.BATCH):
            some = ids[start : start + operating.BATCH]
            _, blocked = operating.revive(self._store, some, outcome["at"] / 1000, named=True)
            if blocked:
                return self._error(outcome)
        return None


def _error_of(job: JobRecord) -> ChildFailed:
    error = cast(ErrorInfo, job.error)
    return ChildFailed(error.type, error.message, reason=job.reason or Reason.ERROR)


def _job_result(sent: bytes) -> Any:
    """A job that started before anyone waited for it has sent only the name of its class."""
    if b"\n" in sent:
        return load_result(sent)
    if definition := registry.get(sent.decode()):
        cls = definition.job_class
        if return_type(cls.handle_many if definition.gather else cls.handle) is NoneType:
            return None
    raise ConfigError(
        f"{sent.decode()} had started before run() came to wait for it. Give it an option such as "
        'keep_result = "1h", or declare with `-> None` that it returns nothing.'
    )
