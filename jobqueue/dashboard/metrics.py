"""Prometheus metrics. They come from Redis, so any one dashboard reports the whole fleet."""

from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from starlette.responses import Response

from jobqueue.client import Client
from jobqueue.dashboard.visit import Visit
from jobqueue.history.statistics import COARSE_BOUNDS, coarse_histogram
from jobqueue.model.overview import COUNTED_STATES

_BUCKET_NAMES = (*map(str, COARSE_BOUNDS), "+Inf")
_BREAKER_STATES = ("closed", "open", "recovering")
_MOST_SCHEDULES = 500
"""Stored schedules have no bound, so beyond this only those in code get series."""


def metrics(visit: Visit) -> Response:
    return Response(generate_latest(_Fleet(visit.client)), media_type="text/plain; version=0.0.4")


class _Fleet(Collector):
    def __init__(self, client: Client) -> None:
        self._client, self._status = client, client.status()

    def collect(self) -> Iterator[Metric]:
        yield from self._depths()
        yield self._due()
        yield self._stalled()
        counters = [self._outcomes(), *self._by_class()]
        # A sum that lacks a partition would fall, which Prometheus takes for a restart from zero.
        missing = {*self._status.missing_partitions, *self._client.store.missing}
        if not missing:
            yield from counters
            yield from self._schedules()
        yield from self._outbox()
        yield self._breakers()
        yield GaugeMetricFamily("jobqueue_workers", "Living workers.", len(self._status.workers))
        yield GaugeMetricFamily(
            "jobqueue_partitions_missing",
            "Partitions that cannot be reached. Gauges leave them out, and counters pause.",
            len(missing),
        )

    def _outbox(self) -> Iterator[Metric]:
        backlogs, now = self._client.outbox_backlogs(), self._status.now.timestamp()
        rows = sum(each.rows for each in backlogs)
        wait = max((each.wait(now) for each in backlogs), default=0)
        yield GaugeMetricFamily("jobqueue_outbox_rows", "Transactions not yet sent.", rows)
        yield GaugeMetricFamily(
            "jobqueue_outbox_oldest_wait_seconds", "How long the oldest has waited.", wait
        )

    def _depths(self) -> Iterator[Metric]:
        jobs = GaugeMetricFamily("jobqueue_jobs", "Jobs by state.", labels=["queue", "state"])
        wait = GaugeMetricFamily(
            "jobqueue_oldest_wait_seconds",
            "The longest that a job has been ready, overdue, at a guard or looping on Release.",
            labels=["queue"],
        )
        paused = GaugeMetricFamily("jobqueue_paused", "1 while paused.", labels=["queue"])
        blocked = GaugeMetricFamily(
            "jobqueue_blocked_keys",
            "Ordering keys behind a failure or a kept last try.",
            labels=["queue"],
        )
        for name, queue in self._status.queues.items():
            for state in COUNTED_STATES:
                jobs.add_metric([name, state], getattr(queue, state))
            wait.add_metric([name], queue.oldest_wait or 0)
            paused.add_metric([name], queue.paused)
            blocked.add_metric([name], queue.blocked_keys)
        yield from (jobs, wait, paused, blocked)

    def _due(self) -> Metric:
        due = GaugeMetricFamily(
            "jobqueue_due_work",
            "What a worker would start now, counted even while none runs.",
            labels=["kind", "queue"],
        )
        for labels, count in self._client.due_work().items():
            due.add_metric(labels, count)
        return due

    def _stalled(self) -> Metric:
        stalled = GaugeMetricFamily("jobqueue_stalled", "Held up for stall_after.", labels=["kind"])
        kinds = [stall.kind for stall in self._client.stalls()]
        for kind in ("queue", "key", "schedule"):
            stalled.add_metric([kind], kinds.count(kind))
        return stalled

    def _schedules(self) -> Iterator[Metric]:
        labels = ["schedule", "job_name"]
        succeeded = GaugeMetricFamily(
            "jobqueue_schedule_last_success_timestamp_seconds",
            "When its job succeeded.",
            labels=labels,
        )
        skipped = CounterMetricFamily(
            "jobqueue_schedule_skipped_ticks", "Ticks that queued no job.", labels=labels
        )
        are_many = self._client.count_schedules() > _MOST_SCHEDULES
        for each in self._client.schedules(only_in_code=are_many):
            skipped.add_metric([each.name, each.job], each.skipped)
            if each.succeeded_at:
                succeeded.add_metric([each.name, each.job], each.succeeded_at.timestamp())
        yield from (succeeded, skipped)

    def _outcomes(self) -> Metric:
        outcomes = CounterMetricFamily(
            "jobqueue_outcomes", "How tries have ended.", labels=["queue", "outcome"]
        )
        for name, queue in self._status.queues.items():
            for outcome, total in queue.totals.items():
                outcomes.add_metric([name, outcome], total)
        return outcomes

    def _by_class(self) -> Iterator[Metric]:
        """history/lua/statistics.lua bounds the number of classes."""
        labels = ["queue", "job_name"]
        outcomes = CounterMetricFamily(
            "jobqueue_job_outcomes", "How tries have ended, by class.", labels=[*labels, "outcome"]
        )
        runs = HistogramMetricFamily("jobqueue_run_seconds", "Time of a try.", labels=labels)
        waits = HistogramMetricFamily(
            "jobqueue_wait_seconds", "From when a try was ready to its start.", labels=labels
        )
        for queue, by_class in sorted(self._client.class_totals().items()):
            for job, counts in sorted(by_class.items()):
                for outcome in ("succeeded", "retried", "failed"):
                    outcomes.add_metric([queue, job, outcome], counts.get(outcome, 0))
                for kind, metric in (("run", runs), ("wait", waits)):
                    below = accumulate(coarse_histogram(counts, kind))
                    buckets = list(zip(_BUCKET_NAMES, below, strict=True))
                    metric.add_metric([queue, job], buckets, counts.get(kind, 0))
        yield from (outcomes, runs, waits)

    def _breakers(self) -> Metric:
        states = GaugeMetricFamily(
            "jobqueue_breaker_state", "1 for the present state.", labels=["name", "state"]
        )
        for guard in self._status.guards:
            if guard.kind != "breaker":
                continue
            # Tenants' breakers have no bound, so they get series only while they are in trouble.
            if guard.template and guard.state == "closed":
                continue
            for state in _BREAKER_STATES:
                states.add_metric([guard.name, state], guard.state == state)
        return states
