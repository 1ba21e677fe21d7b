"""Looking at queues, workers and guards, and steering them."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from jobqueue.admin.search import Progress
from jobqueue.admin.selection import Selection
from jobqueue.engine.queries import fleet_queries
from jobqueue.engine.queries.reading import server_now
from jobqueue.engine.store import Store
from jobqueue.engine.transitions import operating
from jobqueue.guards import status as guard_status
from jobqueue.history import statistics
from jobqueue.model.errors import NotFound, WrongState
from jobqueue.model.names import to_queue
from jobqueue.model.overview import COUNTED_STATES, QueueStatus, Status
from jobqueue.model.text import printable
from jobqueue.model.wording import counted, did_you_mean


class FleetActions:
    store: Store

    def now(self) -> datetime:
        """Redis's time, by which every stored time is told."""
        return server_now(self.store)

    def status(self) -> Status:
        overview, missing = fleet_queries.overview(self.store), list(self.store.missing)
        totals = statistics.queue_totals(self.store)
        return Status(
            connection=self.store.link.label,
            namespace=self.store.namespace,
            now=overview.now,
            failed=sum(queue.failed for queue in overview.queues.values()),
            queues={
                name: _with_run_times(queue, totals.get(name, {}))
                for name, queue in overview.queues.items()
            },
            workers=fleet_queries.workers(self.store, overview.now),
            guards=guard_status.guards(self.store, overview.now),
            missing_partitions=sorted({*missing, *self.store.missing}),
        )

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

    def select_queue(self, queue: str) -> Selection:
        """The jobs that `clear` deletes."""
        return Selection(self.store, {"queue": self._known_queue(queue)}).pending()

    def clear(self, queue: str, *, progress: Progress | None = None) -> int:
        """Delete the queue's ready, delayed and waiting jobs, and return how many there were."""
        return self.select_queue(queue).cancel(progress).count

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

    def turn_off_encryption(self) -> bool:
        """Take jobs from producers that have no key again. Returns whether it was on."""
        return operating.control(self.store, "allow_clear", log="Encryption was turned off")

    def open_breaker(self, name: str) -> None:
        """Park the breaker's jobs, with no probes, until it is reset."""
        self._switch_breaker("open", name, "opened by an operator")

    def reset_breaker(self, name: str) -> None:
        """Let the breaker's jobs go again, gradually."""
        self._switch_breaker("reset", name, "reset")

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


def _with_run_times(queue: QueueStatus, counts: statistics.Counts) -> QueueStatus:
    run_times = statistics.coarse_histogram(counts, "run")
    return replace(queue, run_times=run_times, run_seconds=counts.get("run", 0))


def _suggest(name: str, known: Iterable[str]) -> str:
    return did_you_mean(name, known) or "`jobqueue status` lists them."
