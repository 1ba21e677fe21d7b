"""Compares what the producers were told with what the jobs did."""

from collections import Counter, defaultdict
from itertools import pairwise

PARTS = defaultdict(lambda: {"only"}, unique=set(), debounced=set())
PARTS |= dict.fromkeys(["retrying", "ordered"], frozenset({"step", "only"}))
PARTS |= dict.fromkeys(["chain", "batch"], frozenset({"first", "step", "only", "last"}))
"""What runs for an order of each kind. Keyed jobs may stand for each other, and count apart."""


def audit(project, killed_worker, migrated_at):
    """By name, the cases of each thing that must not happen."""
    accepted, raised = project.records("accepted"), project.records("raised")
    runs = defaultdict(list)
    for run in project.records("ran"):
        runs[run.order, run.part].append(run)
    has_run = {order for order, _ in runs}
    ticks = project.records("tick")
    return {
        "Jobs lost": [
            (each.kind, each.order, part)
            for each in accepted
            for part in PARTS[each.kind]
            if (each.order, part) not in runs
        ],
        "Repeats that the killed worker does not explain": [
            key for key, its in runs.items() if sum(r.worker != killed_worker for r in its) > 1
        ],
        "Refused dispatches that ran": [
            each for each in raised if each.error != "Unavailable" and each.order in has_run
        ],
        "Transactions that raised": [each for each in raised if each.account.startswith("web")],
        "Jobs run early": [
            each
            for each in accepted
            if each.kind == "delayed"
            if any(run.time < each.order / 1e6 + 15 for run in runs.get((each.order, "only"), ()))
        ],
        "Jobs run out of order": list(_out_of_order(accepted, runs)),
        "Keys whose last dispatch had no run": list(
            _stale_keys(accepted, project.records("keyed"))
        ),
        "Ticks fired twice": [
            tick
            for tick, count in Counter(
                (each.schedule, each.at) for each in ticks if each.worker != killed_worker
            ).items()
            if count > 1
        ],
        "Schedules that stopped": list(
            {"in code", "stored"} - {each.schedule for each in ticks if each.at > migrated_at}
        ),
    }


def _out_of_order(accepted, runs):
    by_account = defaultdict(list)
    for each in accepted:
        if each.kind == "ordered" and (each.order, "only") in runs:
            by_account[each.account].append(runs[each.order, "only"][0])
    for its in by_account.values():
        yield from (later for earlier, later in pairwise(its) if later.time < earlier.time)


def _stale_keys(accepted, keyed_runs):
    last_run = {run.key: run for run in keyed_runs}
    last = {
        f"{each.kind.title()} {each.account}": each for each in accepted if not PARTS[each.kind]
    }
    for key, dispatch in last.items():
        run = last_run.get(key)
        # A unique job absorbs dispatches until its end has been reported, which takes a moment.
        has_run = run and run.time > dispatch.order / 1e6 - 1
        if not has_run or (dispatch.kind == "debounced" and run.order != dispatch.order):
            yield key
