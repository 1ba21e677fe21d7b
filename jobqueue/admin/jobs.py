"""Finding jobs and acting on them: many by their filters, or one by its id."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Unpack

from jobqueue.admin import consequences
from jobqueue.admin.filters import Filters, unpacked
from jobqueue.admin.fleet import FleetActions
from jobqueue.admin.search import Progress
from jobqueue.admin.selection import WHY_NOT_RETRIED, Retried, Selection
from jobqueue.dispatch import cancelling
from jobqueue.dispatch.editing import edited
from jobqueue.durable import mailbox, timeline
from jobqueue.engine.queries import fleet_queries, job_queries
from jobqueue.engine.transitions import operating
from jobqueue.history import history_queries, statistics
from jobqueue.model.durations import Rate
from jobqueue.model.errors import NotFound, WrongState
from jobqueue.model.findings import Page
from jobqueue.model.names import to_id
from jobqueue.model.overview import Cause, Status
from jobqueue.model.records import JobRecord, Line, Stage, State, WorkflowRecord
from jobqueue.watching.watch import kept_lines
from jobqueue.workflows import workflow_queries


class SelectionActions(FleetActions):
    def select(self, **filters: Unpack[Filters]) -> Selection:
        """The jobs in any state that match all of the filters."""
        return Selection(self.store, unpacked(filters))

    def jobs(
        self,
        *,
        limit: int | None = None,
        progress: Progress | None = None,
        **filters: Unpack[Filters],
    ) -> Iterator[JobRecord]:
        """The matching jobs in any state, found as you iterate. History comes last."""
        return self.select(**filters).jobs(limit, progress)

    def count_jobs(self, *, progress: Progress | None = None, **filters: Unpack[Filters]) -> int:
        return self.select(**filters).count(progress)

    def search(self, cursor: str | None = None, most: int = 50, **filters: Unpack[Filters]) -> Page:
        """One bounded step of `jobs`. Pass the page's cursor, and the same filters, to go on."""
        return self.select(**filters).page(cursor, most)

    def failed(
        self, *, limit: int | None = None, detail: bool = True, **filters: Unpack[Filters]
    ) -> Iterator[JobRecord]:
        """Failed jobs, newest first. Without `detail` they may lack payloads and tracebacks."""
        return self.select(**filters).failed().jobs(limit, detail=detail)

    def count_failed(self, **filters: Unpack[Filters]) -> int:
        return self.select(**filters).failed().count()

    def causes(self, *, limit: int | None = None, **filters: Unpack[Filters]) -> list[Cause]:
        """Failed jobs grouped by cause, the most common first."""
        return self.select(**filters).causes(limit)

    def retry_all(
        self,
        *,
        rate: str | Rate | None = "100/s",
        progress: Progress | None = None,
        **filters: Unpack[Filters],
    ) -> Retried:
        """Retry the matching jobs, oldest first, spread at `rate`. None queues them at once."""
        return self.select(**filters).retry(rate, progress)

    def flush(self, *, progress: Progress | None = None, **filters: Unpack[Filters]) -> int:
        """Delete the matching failed jobs, and return how many there were."""
        return self.select(**filters).delete(progress)

    def cancel_all(self, *, progress: Progress | None = None, **filters: Unpack[Filters]) -> int:
        """Delete the matching ready, delayed and waiting jobs, and return how many there were."""
        return self.select(**filters).cancel(progress).count


class JobActions(FleetActions):
    max_payload: int

    def show(self, id: str) -> JobRecord | WorkflowRecord:
        """A job in any state, or a workflow."""
        id = to_id(id)
        if job := job_queries.read_job(self.store, id, detail=True, with_position=True):
            return self._with_estimate(job)
        if workflow := workflow_queries.read_workflow(self.store, id):
            return workflow
        if ended := history_queries.read_job(self.store, id):
            return ended
        if job_queries.has_result(self.store, id):
            raise NotFound(f"The job {id} has succeeded, and only its result is kept.")
        raise NotFound(
            f"There is no job {id} at {self.store.link.label}. "
            + history_queries.reach(self.store).sentence
        )

    def checkpoint(self, id: str) -> str | None:
        """The last checkpoint of a job that is still stored, as JSON with its secrets masked."""
        return job_queries.read_checkpoint(self.store, to_id(id))

    def lines(self, id: str) -> list[Line]:
        """What the job has written with `attempt.log`, with the times."""
        return kept_lines(self.store, to_id(id))

    def shown_result(self, id: str) -> str | None:
        """A kept result, as JSON with its secrets masked."""
        return job_queries.shown_result(self.store, to_id(id))

    def timeline(self, id: str) -> list[Stage]:
        """The steps, waits, children and unread signals of a job, in order."""
        return timeline.read(self.store, to_id(id))

    def details(self, job: JobRecord) -> dict[str, Any]:
        """What the screens show of a job beside its record."""
        return {
            "why": self.explain(job),
            "checkpoint": self.checkpoint(job.id),
            "timeline": self.timeline(job.id),
            "result": self.shown_result(job.id),
            "lines": self.lines(job.id),
        }

    def explain(self, job: JobRecord, status: Status | None = None) -> str:
        """Why the job is, or is not, running. Pass `status` to explain many jobs."""
        status = status or self.status()
        queue = status.queues.get(job.queue)
        return job.explain(
            status.now,
            paused=bool(queue and queue.paused),
            served=any(worker.serves(job.queue) for worker in status.workers),
            abandoned=self.is_abandoned(job),
        )

    def is_abandoned(self, member: JobRecord | WorkflowRecord) -> bool:
        """Whether a workflow around it has been cancelled, so that it cannot be retried."""
        flow = (
            workflow_queries.read_workflow(self.store, member.workflow) if member.workflow else None
        )
        return flow is not None and (flow.state is State.CANCELLED or self.is_abandoned(flow))

    def consequences(self, record: JobRecord | WorkflowRecord) -> list[str]:
        """What else goes if it is deleted or cancelled, in sentences."""
        return consequences.of_deleting(self.store, record)

    def cancel(self, id: str, *, running: bool = False) -> None:
        """Delete a job that is ready, delayed or waiting, or stop a workflow.

        With `running`, jobs that have started are stopped too.
        """
        record = self.show(id)
        if isinstance(record, WorkflowRecord):
            if not cancelling.cancel_workflow(self.store, record.id, running):
                raise WrongState(f"The {record.kind} {record.id} has already {_ended(record)}.")
        elif record.ended_at:
            raise WrongState(f"The job {record.id} has already {_ended(record)}.")
        elif record.notice_of:
            raise WrongState(
                f"{record.id} announces the failure of {record.notice_of}, or runs an errand for "
                "it, and must run."
            )
        elif not cancelling.cancel_job(self.store, record, running):
            if record.state is State.FAILED:
                raise WrongState(f"The job {record.id} has failed. `jobqueue forget` deletes it.")
            if running:
                raise WrongState(f"The job {record.id} has just ended.")
            raise WrongState(
                f"The job {record.id} has started. `jobqueue cancel --running` stops it."
            )
        operating.control(self.store, "log", log=f"{record.id} was cancelled", job=record.id)

    def run(self, id: str) -> None:
        """Make a delayed job ready now, end a job's sleep, or send a last try that is kept."""
        if operating.run_now(self.store, id := to_id(id)) or mailbox.end_sleep(self.store, id):
            operating.control(self.store, "log", log=f"{id} was made ready by hand", job=id)
            return
        record = self.show(id)
        if isinstance(record, WorkflowRecord):
            raise WrongState(f"{id} is a {record.kind}. Only a delayed job can be run early.")
        remedy = "`jobqueue retry` runs it again." if record.failed_at else self.explain(record)
        raise WrongState(f"The job {id} is not delayed: it is {record.state}. {remedy}")

    def retry(self, id: str, *, set: Mapping[str, Any] | None = None) -> None:
        """Give a failed job a new round of tries, now.

        `set` gives fields new values first. If its class refuses those, the job stays as it is.
        """
        id, edit = to_id(id), None
        if set and (body := job_queries.read_body(self.store, id)):
            edit = operating.Edit(edited(self.store, body, set, self.max_payload), list(set))
            self._refuse_edit_above_failed_child(id)
        revived, blocked = operating.revive(self.store, [id], edit=edit, named=True)
        if blocked:
            raise WrongState(f"The job {id} stays failed: {WHY_NOT_RETRIED[blocked[id]]}.")
        if not revived:
            raise self._not_failed(id)

    def forget(self, id: str) -> None:
        """Delete a failed job."""
        if not operating.forget(self.store, [id := to_id(id)]):
            raise self._not_failed(id)
        operating.control(self.store, "log", log=f"The failed job {id} was deleted", job=id)

    def _refuse_edit_above_failed_child(self, id: str) -> None:
        """The parent's retry would retry that child, which the edit does not reach."""
        for wait in mailbox.read(self.store, id).waits:
            if not (wait.owns and wait.failed_as and wait.child):
                continue
            read = (
                workflow_queries.read_workflow if wait.kind == "workflow" else job_queries.read_job
            )
            if (child := read(self.store, wait.child)) and child.state is State.FAILED:
                raise WrongState(
                    f"The job {id} stays failed: its child {wait.child} would run again with the "
                    "old values. First retry that child or its failed members, with new values "
                    "if they need them."
                )

    def _with_estimate(self, job: JobRecord) -> JobRecord:
        """With jobs waiting, those that run show how many slots the queue gets."""
        queue = fleet_queries.overview(self.store).queues.get(job.queue) if job.place else None
        if not (job.place and queue and queue.running):
            return job
        stats = statistics.ClassStats.of("", statistics.queue_totals(self.store).get(job.queue, {}))
        if not stats.runs:
            return job
        seconds = job.place * stats.seconds / stats.runs / queue.running
        return replace(job, starts_in=round(seconds, 3))

    def _not_failed(self, id: str) -> Exception:
        if job := job_queries.read_job(self.store, id):
            return WrongState(f"The job {id} has not failed: it is {job.state}.")
        if (ended := history_queries.find(self.store, id)) and ended[0] is State.SUCCEEDED:
            return WrongState(f"The job {id} has not failed: it has succeeded.")
        return NotFound(
            f"There is no failed job {id} at {self.store.link.label}. "
            "`jobqueue failed` lists the ids."
        )


def _ended(record: JobRecord | WorkflowRecord) -> str:
    return "been cancelled" if record.state is State.CANCELLED else "ended"
