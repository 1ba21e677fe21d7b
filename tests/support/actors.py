"""The parties in the store's state machine: a link that loses replies, and a worker."""

from jobqueue.engine.transitions.holder import Holder, Report
from jobqueue.model.failure import ErrorInfo, Reason
from jobqueue.model.outcomes import Errored, Released, Skipped
from jobqueue.worker.loop.exchange import ExchangeLoop

_ERROR = ErrorInfo("OSError", "down", "Traceback")
DECISIONS = {
    "succeed": None,
    "skip": Skipped(),
    "fail": Errored(_ERROR, reason=Reason.ERROR),
    "retry": Errored(_ERROR, 3, wait=5, verdict="failure"),
    "retry now": Errored(_ERROR, 3, verdict="failure"),
    "exhaust": Errored(_ERROR, 3, reason=Reason.ERROR, verdict="failure"),
    "redrive": Errored(_ERROR, 3, reason=Reason.ERROR, redrive=100, verdict="failure"),
    "release": Released(5),
    "stop at a checkpoint": Released(0, keeps_place=True),
}
OVERRUNS = {
    "overrun": Errored(_ERROR, 3, verdict="failure", still_running=True),
    "last overrun": Errored(_ERROR, reason=Reason.TIMEOUT, verdict="failure", still_running=True),
}
OUTCOMES = ["keep", "hand back", *DECISIONS, *OVERRUNS]


class UnreliableLink:
    """Loses a share of the scripts' replies, so that they are sent twice."""

    def __init__(self, link, chance, loss):
        self.loss, self.lost_last = loss, False
        self._link, self._chance = link, chance

    def __getattr__(self, name):
        return getattr(self._link, name)

    def run(self, *arguments, **options):
        self.lost_last = self._chance.random() < self.loss
        if self.lost_last:
            self._link.run(*arguments, **options)
        return self._link.run(*arguments, **options)


class Worker:
    """The real exchange loop, with outcomes that the test picks in place of running the jobs."""

    def __init__(self, store, id, served=(), alone=False):
        self.holder = Holder(store, id, 15, served, alone)
        self.loop = ExchangeLoop()
        self.started = []
        self.overrunning = {}
        """By id, the runs that go on although their timeout has been reported."""


def forged_report(ids, outcome):
    """What a worker would say of these jobs if they were its own."""
    if outcome == "succeed":
        return Report(succeeded=ids)
    if outcome == "hand back":
        return Report(handed_back=ids)
    return Report(decided=[(id, DECISIONS[outcome]) for id in ids], stopped=ids)
