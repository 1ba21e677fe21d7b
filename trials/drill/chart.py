"""The drill's charts, as SVG in colours that read on light and dark pages."""

import math
from collections import Counter
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from trials.drill import quota
from trials.drill.gateway import COLLAPSE
from trials.drill.runs import Outcome

INK, OURS, OTHERS, DOWN = "#768390", "#2f81f7", "#8b949e", "#f8514922"
REFUSED = "#f8514988"
TITLES = {
    "immediate": "Immediate retry",
    "exponential": "Exponential backoff",
    "jitter": "Exponential with jitter",
    "breaker": "CircuitBreaker",
    "backoff": "Retries with backoff",
    "limits": "RateLimit with cost, and Throttled",
}
STYLE = {"font.size": 9, "text.color": INK, "svg.hashsalt": "drill", "svg.fonttype": "none"}


def draw(outcomes: dict[str, Outcome], path: Path) -> None:
    end = math.ceil(max(outcome.seconds for outcome in outcomes.values()))
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(8.5, 0.6 + 0.95 * len(outcomes)), layout="constrained")
        rows = figure.subplots(len(outcomes), sharex=True, sharey=True, squeeze=False)[:, 0]
        for axes, (policy, outcome) in zip(rows, outcomes.items(), strict=True):
            _panel(axes, policy, outcome, end)
        rows[0].set_ylim(bottom=0)
        rows[-1].set_xlabel("Seconds. The gateway is down where the chart is red.", color=INK)
        figure.supylabel("Calls a second", fontsize=9)
        _save(figure, path)


def draw_quota(outcomes: dict[str, quota.Outcome], path: Path) -> None:
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(8.5, 3.8), layout="constrained")
        rows = figure.subplots(len(outcomes), sharex=True, sharey=True, squeeze=False)[:, 0]
        for axes, (policy, outcome) in zip(rows, outcomes.items(), strict=True):
            _quota_panel(axes, policy, outcome)
        legend = "Seconds. Refused calls are red, and the line is the quota."
        rows[-1].set_xlabel(legend, color=INK)
        figure.supylabel("Thousands of tokens a second", fontsize=9)
        _save(figure, path)


def _quota_panel(axes: Axes, policy: str, outcome: quota.Outcome) -> None:
    seconds = range(quota.WATCHED_FOR)
    accepted, asked = [0.0] * len(seconds), [0.0] * len(seconds)
    for at, tokens, is_accepted in outcome.calls:
        if at < quota.WATCHED_FOR:
            accepted[int(at)] += tokens * is_accepted / 1000
            asked[int(at)] += tokens / 1000
    axes.stairs(asked, fill=True, color=REFUSED)
    axes.stairs(accepted, fill=True, color=OURS if policy == "limits" else OTHERS)
    whole = sum(quota.QUOTAS.values()) / 1000
    axes.stairs([whole * quota.share_at(second) for second in seconds], baseline=None, color=INK)
    verdict = f"{outcome.used:.0%} of the quota used, {outcome.refused:.1%} of calls refused"
    _label(axes, policy, verdict, len(seconds))


def _save(figure: Figure, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, format="svg", transparent=True, metadata={"Date": None})


def _panel(axes: Axes, policy: str, outcome: Outcome, end: int) -> None:
    colour, calls = OURS if policy == "breaker" else OTHERS, Counter(map(int, outcome.calls))
    axes.axvspan(0, outcome.outage, color=DOWN, linewidth=0)
    for at in outcome.collapses:
        axes.axvspan(at, at + COLLAPSE, color=DOWN, linewidth=0)
    axes.stairs([calls[second] for second in range(end)], fill=True, color=colour)
    verdict = f"{outcome.failed:,} failed, {outcome.calls_in_outage:,} calls during the outage"
    _label(axes, policy, verdict, end)


def _label(axes: Axes, policy: str, verdict: str, end: int) -> None:
    axes.set_title(TITLES[policy], loc="left", fontsize=10, fontweight="bold")
    axes.set_title(verdict, loc="right", fontsize=9)
    axes.set_xlim(0, end)
    axes.tick_params(length=0, labelcolor=INK)
    axes.spines[["top", "left", "right"]].set_visible(False)
    axes.spines["bottom"].set_color(INK)
