"""Releasing new code to running workers."""

from jobqueue.engine.queries import fleet_queries
from jobqueue.engine.queries.reading import server_now
from jobqueue.engine.store import Store
from jobqueue.engine.transitions import operating
from jobqueue.model import clock
from jobqueue.model.durations import Duration, format_duration, to_seconds
from jobqueue.model.errors import WrongState
from jobqueue.model.overview import WorkerStatus

_LOOK_EVERY = 0.2


class ReloadActions:
    store: Store

    def reload(self, *, wait: Duration | None = None) -> list[WorkerStatus]:
        """Ask every worker to start children with the new code, while the old ones finish.

        Returns the workers that were asked. With `wait`, it returns once they all run the new
        code, and raises `WrongState` if one cannot, or has not by then.
        """
        seconds = None if wait is None else to_seconds(wait, "wait")
        asked_at, asked = self.store.now(), self._serving_workers()
        operating.control(self.store, "reload", log="The workers were asked to reload")
        if seconds is not None:
            self._await_the_reload({worker.id for worker in asked}, asked_at, seconds)
        return asked

    def _serving_workers(self) -> list[WorkerStatus]:
        workers = fleet_queries.workers(self.store, server_now(self.store))
        return [worker for worker in workers if not worker.stopping]

    def _await_the_reload(self, ids: set[str], asked_at: float, seconds: float) -> None:
        """A worker that has left, or has moved to another Redis, runs no old code here."""
        deadline = clock.monotonic() + seconds
        while True:
            problems, is_pending = [], False
            for worker in self._serving_workers():
                if worker.id not in ids:
                    continue
                latest = worker.details["reload"]
                if latest["asked_at"] < asked_at or "error" not in latest:
                    is_pending = True
                    problem = f"It has not started the new code within {format_duration(seconds)}."
                else:
                    problem = latest["error"]
                if problem:
                    problems.append(f"Worker {worker.pid} on {worker.host}: {problem}")
            if not is_pending or clock.monotonic() >= deadline:
                break
            clock.sleep(_LOOK_EVERY)
        if problems:
            raise WrongState(f"The old code still runs. {' '.join(dict.fromkeys(problems))}")
