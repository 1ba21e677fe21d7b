"""The thread that fires schedules."""

from jobqueue import settings
from jobqueue.engine.store import Store
from jobqueue.jobs.schedules import schedules
from jobqueue.model.errors import Unavailable
from jobqueue.model.log import log
from jobqueue.worker.protocol.options import WorkerOptions
from jobqueue.worker.protocol.shared_status import SharedStatus
from jobqueue.worker.scheduling.scheduler import Scheduler
from jobqueue.worker.threads import Chore

_STANDBY = 0.25
_AFTER_AN_ERROR = 5.0
_LONGEST_WAIT = 5.0


class SchedulerThread:
    """Runs in every child, and acts while the parent has picked that child for it.

    So a scheduled job's listeners and context sources run with the app, as at any dispatch.
    """

    def __init__(
        self, store: Store, holder: str, status: SharedStatus, options: WorkerOptions
    ) -> None:
        current = settings.current()
        app, worker = " ".join(sorted(current.app)), holder.rpartition(".")[0]
        declared = list(schedules.values())
        self._scheduler = Scheduler(store, current.max_payload, declared, app, worker)
        self._status, self._options = status, options
        self._chore = Chore(self._fire_if_chosen, "jobqueue-scheduler")

    def start(self) -> None:
        # For --stop-when-empty, a tick that came while no worker ran is work too.
        self._chore.start(await_first_step=_LONGEST_WAIT if self._options.stop_when_empty else 0)

    def stop(self) -> None:
        """Lets the listeners of a tick that has just fired finish."""
        self._chore.stop(await_last_step=_LONGEST_WAIT)

    def _fire_if_chosen(self) -> float:
        if not self._status.fires_schedules or self._status.stop_asked:
            return _STANDBY
        try:
            return self._scheduler.fire_due()
        except Unavailable as error:
            log.debug("could not fire the schedules", error=str(error))
            return _STANDBY
        except Exception:
            log.exception("could not fire the schedules")
            return _AFTER_AN_ERROR
