"""What the fleet has done lately: its log, its statistics, and the inside of workflows."""

from datetime import datetime

from jobqueue.admin.filters import to_state
from jobqueue.admin.fleet import FleetActions
from jobqueue.engine import fanout
from jobqueue.engine.queries import fleet_queries
from jobqueue.engine.transitions.backlogs import Backlog as Backlog
from jobqueue.history import history_queries, statistics
from jobqueue.history.statistics import ClassStats, Counts
from jobqueue.model.errors import ConfigError
from jobqueue.model.findings import Member
from jobqueue.model.names import to_id
from jobqueue.model.overview import LogEntry
from jobqueue.model.records import State, WorkflowRecord
from jobqueue.outbox import access
from jobqueue.workflows import workflow_queries


class InsightActions(FleetActions):
    def log(self, most: int, after: str | None = None) -> list[LogEntry]:
        """Retries, failures and operators' actions, newest first, back to the cursor `after`."""
        return fleet_queries.log(self.store, most, after)

    def history_counts(self) -> dict[State, int]:
        return history_queries.counts(self.store)

    def throughput(self) -> dict[datetime, Counts]:
        """How tries ended in the last hour, in steps of ten seconds. Quiet steps are absent."""
        steps = statistics.recent(self.store, "step", self.store.now())
        return {start: records["all"] for start, records in steps.items() if records}

    def class_totals(self) -> dict[str, dict[str, Counts]]:
        """The running totals behind the metrics, by queue and class."""
        return statistics.totals(self.store)

    def outbox_backlogs(self) -> list[Backlog]:
        """What waits in each SQL outbox, by its relay or by the imported app's table."""
        return access.waiting_rows(self.store)

    def stats(self) -> list[ClassStats]:
        """Each class over the last 24 hours, the one with most runs first."""
        by_class = fanout.added(statistics.recent(self.store, "hour", self.store.now()).values())
        found = (ClassStats.of(job, counts) for job, counts in by_class.items())
        return sorted(found, key=lambda stats: (-stats.runs, stats.job))

    def stats_by_hour(self, job: str | None = None) -> dict[datetime, ClassStats]:
        """For the class of that full name, or for all together. The oldest hour comes first."""
        by_hour = {}
        for hour, by_class in statistics.recent(self.store, "hour", self.store.now()).items():
            counts = by_class.get(job, {}) if job else fanout.added(by_class.values())
            by_hour[hour] = ClassStats.of(job or "", counts)
        return by_hour

    def workflows(
        self, state: State | str | None = None, offset: int = 0, limit: int = 50
    ) -> list[WorkflowRecord]:
        """Those that are part of no other, the newest first."""
        wanted = None if state is None else to_state(state)
        return workflow_queries.newest(self.store, wanted, offset + limit)[offset : offset + limit]

    def members(
        self, id: str, offset: int = 0, limit: int = 50, state: State | str | None = None
    ) -> list[Member]:
        """A workflow's direct members in order: all, or only the failed or the cancelled ones."""
        wanted = None if state is None else to_state(state)
        if wanted not in (None, State.FAILED, State.CANCELLED):
            raise ConfigError(f"state is {state!r:.80}. Use failed or cancelled, or leave it out.")
        found = workflow_queries.members(self.store, to_id(id), offset, limit, wanted)
        if found is None:
            raise workflow_queries.no_such_workflow(id)
        return found
