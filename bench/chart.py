"""The headline figures as one SVG, in colours that read on light and dark pages alike."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from bench.measures import METRICS, Figures
from bench.report import number, title
from bench.run import Results

INK, OURS, OTHERS = "#768390", "#2f81f7", "#8b949e88"
PANELS = [
    ("steady", "redis_us", "Redis µs a steady job (less is better)"),
    ("steady", "worker_us", "Worker µs a steady job (less is better)"),
    ("noop", "rate", "No-op jobs a second"),
    ("payload", "rate", "100 KiB jobs a second"),
    ("dispatch", "rate", "Single dispatches a second"),
    ("bulk", "rate", "Bulk dispatches a second"),
    ("pickup", "p50_ms", "Median pickup, ms (less is better)"),
    ("steps", "rate", "Jobs of five steps a second"),
]


def draw(results: Results, path: Path) -> None:
    panels = [panel for panel in PANELS if panel[0] in results.samples]
    rows = max(1, (len(panels) + 1) // 2)
    with matplotlib.rc_context({"font.size": 9, "text.color": INK, "svg.hashsalt": "bench"}):
        figure = Figure(figsize=(8.5, 2.4 * rows), layout=ConstrainedLayoutEngine(hspace=0.06))
        for place, (line, metric, heading) in enumerate(panels, 1):
            _bars(figure.add_subplot(rows, 2, place), results.figures(line), metric, heading)
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, format="svg", transparent=True, metadata={"Date": None})


def _bars(axes: Axes, figures: dict[str, Figures], metric: str, heading: str) -> None:
    values = {name: found[metric] for name, found in figures.items()}
    # Bars are drawn from the bottom up, and the best belongs on top.
    names = sorted(values, key=values.__getitem__, reverse=not METRICS[metric].higher_is_better)
    bars = axes.barh(
        [title(name) for name in names],
        [values[name] for name in names],
        color=[OURS if name == "jobqueue" else OTHERS for name in names],
        height=0.7,
    )
    axes.bar_label(bars, [number(values[name]) for name in names], padding=3)
    axes.set_title(heading, loc="left", fontsize=10, fontweight="bold")
    axes.margins(x=0.22, y=0.02)
    axes.set_xticks([])
    axes.tick_params(length=0, labelcolor=INK)
    axes.spines[:].set_visible(False)
