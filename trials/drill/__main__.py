"""Runs the drill, prints its figures, and exits 1 if a guard misses a target."""

import argparse
import sys
from pathlib import Path

from trials.drill import app, chart, quota, runs
from trials.drill.runs import JOBS, PARKED, Load, Outcome

MOST_CALLS_IN_OUTAGE = 100
LONGEST_UNRELATED_WAIT = 1
NEAR_IDLE = Load(commands=50, cpu=0.01)
"""What parked jobs may add to the load of idle workers."""

HEADER = """\
| Policy | Calls during the outage | Peak calls/s after it | Collapses | Failed jobs \
| Time to finish | Longest wait of an unrelated job |
|---|--:|--:|--:|--:|--:|--:|"""


def main() -> int:
    options = _parser().parse_args()
    policies = [name for name in app.POLICIES if options.only in (None, name)]
    outcomes, missed = {}, []
    if policies:
        print(HEADER, flush=True)
    for policy in policies:
        outcomes[policy] = runs.through_outage(policy, options.outage)
        print(_row(policy, outcomes[policy]), flush=True)
    if options.chart and outcomes:
        chart.draw(outcomes, options.chart)
    if "breaker" in outcomes:
        missed += _missed(outcomes["breaker"])
    if options.only in (None, "parked"):
        missed += _measure_parked()
    if options.only in (None, "quota"):
        missed += _measure_quota(options.quota_chart)
    for target in missed:
        print(f"Missed: {target}.", file=sys.stderr)
    return 1 if missed else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m trials.drill", description=__doc__)
    parser.add_argument(
        "--only",
        type=str.lower,
        choices=[*app.POLICIES, "parked", "quota"],
        help="run one policy, or only the load with jobs parked, or only the metered provider",
    )
    parser.add_argument("--chart", type=Path, metavar="PATH", help="draw calls a second as SVG")
    parser.add_argument("--quota-chart", type=Path, metavar="PATH", help="the same for tokens")
    parser.add_argument("--outage", type=float, default=30, metavar="SECONDS", help="default: 30")
    return parser


def _row(policy: str, outcome: Outcome) -> str:
    return (
        f"| {chart.TITLES[policy]} | {outcome.calls_in_outage:,} | {outcome.peak_after:,} "
        f"| {len(outcome.collapses)} | {outcome.failed:,} | {outcome.seconds:.0f} s "
        f"| {outcome.unrelated_wait:.2f} s |"
    )


def _missed(outcome: Outcome) -> list[str]:
    targets = {
        "no failed job": outcome.failed == 0,
        "every order is paid": outcome.paid == JOBS,
        "no collapse": not outcome.collapses,
        f"at most {MOST_CALLS_IN_OUTAGE} calls during the outage": (
            outcome.calls_in_outage <= MOST_CALLS_IN_OUTAGE
        ),
        f"unrelated jobs start within {LONGEST_UNRELATED_WAIT} s": (
            outcome.unrelated_wait <= LONGEST_UNRELATED_WAIT
        ),
    }
    return [target for target, met in targets.items() if not met]


def _measure_parked() -> list[str]:
    idle, parked, seconds = runs.with_jobs_parked()
    print("\n| Redis | Commands/s | Share of one core |\n|---|--:|--:|")
    for name, load in (
        ("Idle workers", idle),
        (f"{PARKED:,} jobs parked, in {seconds:.0f} s", parked),
    ):
        print(f"| {name} | {load.commands:.0f} | {load.cpu:.2%} |")
    is_near_idle = (
        parked.commands <= idle.commands + NEAR_IDLE.commands
        and parked.cpu <= idle.cpu + NEAR_IDLE.cpu
    )
    return [] if is_near_idle else ["Redis stays near idle with jobs parked"]


def _measure_quota(path: Path | None) -> list[str]:
    print("\n| Policy | Jobs | Quota used | Calls | Refused | Failed | Unfinished |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    outcomes = {policy: quota.through_halving(policy) for policy in app.QUOTA_POLICIES}
    for policy, each in outcomes.items():
        print(
            f"| {chart.TITLES[policy]} | {each.jobs:,} | {each.used:.1%} | {len(each.calls):,} "
            f"| {each.refused:.1%} | {each.failed:,} | {each.unfinished:,} |"
        )
    if path:
        chart.draw_quota(outcomes, path)
    ours = outcomes["limits"]
    targets = {
        "at least 90% of the quota is used": ours.used >= 0.9,
        "at most 2% of the calls are refused": ours.refused <= 0.02,
        "every metered job succeeds": not (ours.failed or ours.unfinished),
    }
    return [target for target, met in targets.items() if not met]


if __name__ == "__main__":
    sys.exit(main())
