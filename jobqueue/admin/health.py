"""What probes and autoscalers ask. No answer costs more as jobs pile up."""

from jobqueue import settings
from jobqueue.admin import stalls
from jobqueue.admin.fleet import FleetActions
from jobqueue.admin.liveness import NOT_WORKING
from jobqueue.engine.queries import due_queries, fleet_queries
from jobqueue.model.durations import Duration, format_duration, to_seconds
from jobqueue.model.errors import NotFound
from jobqueue.model.overview import Stall, WorkerStatus

HEARTBEAT_WITHIN = "10s"
"""Four heartbeats, with the default lease."""


class HealthActions(FleetActions):
    def ping(self) -> None:
        """Raises `Unavailable` unless Redis answers."""
        self.store.every()[0].call("PING")

    def health(
        self, *, host: str | None = None, within: Duration = HEARTBEAT_WITHIN
    ) -> list[WorkerStatus]:
        """The workers, on `host` or anywhere, that have lately reached Redis and taken work.

        A worker that waits for jobs counts. None is a `NotFound`.
        """
        seconds, now = to_seconds(within, "within"), self.now()
        workers = [
            worker
            for worker in fleet_queries.workers(self.store, now)
            if host in (None, worker.host) and (now - worker.seen_at).total_seconds() <= seconds
        ]
        if not workers:
            raise NotFound(
                f"No worker{f' on {host}' if host else ''} has reached {self.store.link.label} "
                f"in the last {format_duration(seconds)}. Start one, or read its log."
            )
        if working := [worker for worker in workers if _is_working(worker, seconds)]:
            return working
        raise NotFound(f"The worker {workers[0].pid} on {workers[0].host} {NOT_WORKING}")

    def stalls(self) -> list[Stall]:
        """What has been held up for the setting `stall_after`, the longest first."""
        return stalls.find(self.store, settings.current().stall_after)

    def due_work(self) -> dict[tuple[str, str], int]:
        """What a worker would start now, by kind and queue. It is counted even while none runs.

        The kinds are `ready`, `delayed`, `guard`, `workflow` and `schedule`. Work that belongs to
        no one queue has "" for its queue. Paused queues count nothing.
        """
        return due_queries.due_work(self.store)


def _is_working(worker: WorkerStatus, within: float) -> bool:
    not_working_for = worker.details.get("not_working_for")
    return not_working_for is not None and not_working_for <= within
