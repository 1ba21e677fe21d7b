"""Looking at jobs, queues, workers and guards, and steering them."""

from collections.abc import Iterable, Iterator
from typing import Unpack

from jobqueue.admin.filters import Filters, Query, pinned
from jobqueue.admin.search import Progress, find, pages_of
from jobqueue.dispatch import cancelling
from jobqueue.engine.queries import fleet_queries, job_queries, listing
from jobqueue.engine.queries.standing import with_standing
from jobqueue.engine.store import Store
from jobqueue.engine.transitions import operating
from jobqueue.history import history_queries
from jobqueue.model import clock
from jobqueue.model.errors import ConfigError, NotFound, WrongState
from jobqueue.model.names import to_id, to_queue
from jobqueue.model.overview import COUNTED_STATES, QueueStatus, Status
from jobqueue.model.records import JobRecord, State, WorkflowRecord
from jobqueue.model.text import printable
from jobqueue.model.wording import counted, did_you_mean, were
from jobqueue.partitions import fanout

PENDING = (State.READY, State.DELAYED, State.WAITING)


class FleetActions:
    store: Store

    def status(self) -> Status:
        overview = fleet_queries.overview(self.store)
        return Status(
            connection=self.store.link.label,
            namespace=self.store.namespace,
            now=overview.now,
            failed=sum(queue.failed for queue in overview.queues.values()),
            queues=overview.queues,
            workers=fleet_queries.workers(self.store, overview.now),
            guards=fleet_queries.guards(self.store, overview.now),
            missing_partitions=fanout.missing(self.store),
        )

    def show(self, id: str) -> JobRecord | WorkflowRecord:
        """A job in any state, or a workflow."""
        id = to_id(id)
        if job := job_queries.read_job(self.store, id, detail=True):
            return with_standing(self.store, job)
        if workflow := job_queries.read_workflow(self.store, id):
            return workflow
        if ended := history_queries.read_job(self.store, id):
            return ended
        if job_queries.has_result(self.store, id):
            raise NotFound(f"The job {id} has succeeded, and only its result is kept.")
        raise NotFound(
            f"There is no job {id} at {self.store.link.label}. "
            "One that has ended is kept only as long as history has room, if its class allows it."
        )

    def checkpoint(self, id: str) -> str | None:
        """The last checkpoint of a job that is still stored, as JSON with its secrets masked."""
        return job_queries.read_checkpoint(self.store, to_id(id))

    def explain(self, job: JobRecord) -> str:
        """Why the job is, or is not, running."""
        overview = fleet_queries.overview(self.store)
        queue = overview.queues.get(job.queue)
        workers = fleet_queries.workers(self.store, overview.now)
        # A job is abandoned if any workflow around it has been cancelled.
        workflow = job.workflow and job_queries.read_workflow(self.store, job.workflow)
        while workflow and workflow.workflow and workflow.state is not State.CANCELLED:
            workflow = job_queries.read_workflow(self.store, workflow.workflow)
        return job.explain(
            overview.now,
            paused=bool(queue and queue.paused),
            served=any(worker.serves(job.queue) for worker in workers),
            abandoned=bool(workflow and workflow.state is State.CANCELLED),
        )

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
                f"{record.id} announces the failure of {record.notice_of}, and must run."
            )
        elif record.queue == job_queries.UNKNOWN:
            raise WrongState(
                f"The job {record.id} cannot be read here, so its queue is unknown. "
                "If no worker can read it either it will fail, and `jobqueue forget` deletes it."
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

    def cancel_all(self, *, progress: Progress | None = None, **filters: Unpack[Filters]) -> int:
        """Delete the matching ready, delayed and waiting jobs, and return how many there were."""
        return self.cancel_pages(pages_of(self.cancellable(**filters)), progress)

    def cancellable(
        self, *, progress: Progress | None = None, **filters: Unpack[Filters]
    ) -> list[str]:
        """The ids of the jobs that `cancel_all` would delete now."""
        query = Query(self.store, pinned(self.store, filters))
        query.states = [state for state in query.states if state in PENDING]
        if not query.states:
            raise ConfigError(
                "Only ready, delayed and waiting jobs are cancelled by filter. "
                "`jobqueue flush` deletes failed ones."
            )
        jobs = find(self.store, query, progress, detail=False)
        return [job.id for job in jobs if not job.notice_of]

    def cancel_pages(self, pages: Iterator[list[str]], progress: Progress | None = None) -> int:
        """Cancel ids given in pages of at most 200, except jobs that have started."""
        deleted = sum(self._cancel(ids, None, progress) for ids in pages)
        operating.conclude(self.store, deleted, "job", "cancelled")
        return deleted

    def run(self, id: str) -> None:
        """Make a delayed job ready now."""
        if operating.run_now(self.store, id := to_id(id)):
            operating.control(self.store, "log", log=f"{id} was made ready by hand", job=id)
            return
        record = self.show(id)
        if isinstance(record, WorkflowRecord):
            raise WrongState(f"{id} is a {record.kind}. Only a delayed job can be run early.")
        remedy = "`jobqueue retry` runs it again." if record.failed_at else self.explain(record)
        raise WrongState(f"The job {id} is not delayed: it is {record.state}. {remedy}")

    def pause(self, queue: str, *, create: bool = False) -> None:
        """Workers take no more jobs from the queue. Dispatching goes on.

        A queue that has had no job yet is taken for a typo, unless `create` is true.
        """
        try:
            queue = to_queue(queue) if create else self._known_queue(queue)
        except NotFound as error:
            remedy = "To pause it before its first job, add --create (in Python, create=True)."
            raise NotFound(f"{str(error).strip()} {remedy}") from None
        operating.control(self.store, "pause", queue, f"The queue {queue} was paused")

    def resume(self, queue: str) -> None:
        queue = self._known_queue(queue)
        operating.control(self.store, "resume", queue, f"The queue {queue} was resumed")

    def count_pending(self, queue: str) -> int:
        """How many of the queue's jobs are ready, delayed or waiting."""
        queue = self._known_queue(queue)
        return pending(fleet_queries.overview(self.store).queues[queue])

    def pending_ids(self, queue: str) -> list[str]:
        """The jobs that `clear` would delete now."""
        return self.cancellable(queue=self._known_queue(queue))

    def clear(
        self, queue: str, *, only: Iterable[str] | None = None, progress: Progress | None = None
    ) -> int:
        """Delete the queue's ready, delayed and waiting jobs, and return how many there were.

        With `only`, from `pending_ids`, jobs that have arrived since are kept.
        """
        queue, deleted = self._known_queue(queue), 0
        report = progress or (lambda _: None)
        # These go first: deleting a ready job can release one that waits behind it.
        for ids in pages_of(self._ids_not_ready(queue) if only is None else only):
            deleted += self._cancel(ids, queue, progress)
        until = self.store.now()
        clock.sleep(0.001)  # A job that arrives from here on has a later time.
        # Cancelled jobs leave their entries behind. These can go once no other job is among them.
        if only is None or not self.count_pending(queue):
            for batch in operating.clear_ready(self.store, queue, until):
                deleted += batch
                report(batch)
        operating.control(
            self.store, "log", log=f"The queue {queue} was cleared of {counted(deleted, 'job')}"
        )
        fanout.require_all(self.store, were(deleted, "job", "deleted"))
        return deleted

    def remove_queue(self, queue: str) -> None:
        """Drop an empty queue's name and counters. The next dispatch to it brings it back."""
        queue = self._known_queue(queue)
        counts = fleet_queries.overview(self.store).queues.get(queue)
        left = [
            counted(jobs, f"{state} job")
            for state in COUNTED_STATES
            if (jobs := getattr(counts, state, 0))
        ]
        if left:
            raise WrongState(
                f"The queue {queue} stays, as it still has {' and '.join(left)}. Clear it, flush "
                "its failed jobs, and let a worker finish running jobs and failure hooks."
            )
        if not operating.control(self.store, "remove", queue, f"The queue {queue} was removed"):
            raise WrongState(f"The queue {queue} still lists cancelled jobs. Clear it first.")

    def restart(self) -> None:
        """Ask every running worker to finish its jobs and exit, for Supervisor to start anew."""
        operating.control(self.store, "restart", log="The workers were asked to restart")

    def open_breaker(self, name: str) -> None:
        """Park the breaker's jobs, with no probes, until it is reset."""
        self._switch_breaker("open", name, "opened by an operator")

    def reset_breaker(self, name: str) -> None:
        """Let the breaker's jobs go again, gradually."""
        self._switch_breaker("reset", name, "reset")

    def _cancel(self, ids: list[str], queue: str | None, progress: Progress | None) -> int:
        jobs = job_queries.read_jobs(self.store, ids)
        jobs = (job for job in jobs if job.queue != job_queries.UNKNOWN)
        deleted = operating.cancel_jobs(self.store, [j for j in jobs if queue in (None, j.queue)])
        if progress:
            progress(deleted)
        return deleted

    def _ids_not_ready(self, queue: str) -> list[str]:
        """The queue's delayed and waiting jobs, among some of other queues."""
        ids = list(listing.all_ids(self.store, State.DELAYED, queue))
        if fleet_queries.overview(self.store).queues[queue].waiting:
            ids += listing.all_ids(self.store, State.WAITING)
        return ids

    def _switch_breaker(self, action: operating.Action, name: str, done: str) -> None:
        guards = self.status().guards
        known = [guard.name for guard in guards if guard.kind == "breaker"]
        alike = [other for other in known if other.casefold() == name.strip().casefold()]
        name = alike[0] if len(alike) == 1 else printable(name.strip())
        log = f"The breaker {name} was {done}"
        if not operating.control(self.store, action, f"breaker:{name}", log):
            raise NotFound(f"No job has used a breaker named {name!r}. {_suggest(name, known)}")

    def _known_queue(self, text: str) -> str:
        queue, known = to_queue(text), fleet_queries.overview(self.store).queues
        if queue not in known:
            raise NotFound(
                f"There is no queue {queue!r} at {self.store.link.label}. {_suggest(queue, known)}"
            )
        return queue


def pending(queue: QueueStatus) -> int:
    return queue.ready + queue.delayed + queue.waiting


def _ended(record: JobRecord | WorkflowRecord) -> str:
    return "been cancelled" if record.state is State.CANCELLED else "ended"


def _suggest(name: str, known: Iterable[str]) -> str:
    return did_you_mean(name, known) or "`jobqueue status` lists them."
