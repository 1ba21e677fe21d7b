"""The results of a run as Markdown."""

from collections.abc import Iterable, Iterator

from bench.lines import LINES
from bench.measures import METRICS, Figures
from bench.queues import QUEUES
from bench.run import Results
from bench.targets import Target

OUTCOMES = {True: "met", False: "**missed**", None: ""}


def report(results: Results) -> str:
    sections = [
        "# Benchmark",
        f"{results.machine}. Figures are medians over the rounds, or the worst for extremes. "
        f"The run took {results.seconds:.0f} s. Only ratios within one run compare. "
        "The best peer is the best crash-safe Python queue on that line.",
        *(f"## Failed trial\n\n```\n{failure}\n```" for failure in results.failures),
        *(part for name in LINES for part in _line(name, results)),
        "## Targets",
        table(
            ["Line", "Measure", "Ours", "Against", "Ratio", "Target", "Result"], _targets(results)
        ),
    ]
    return "\n\n".join(sections)


def number(value: float) -> str:
    """Three significant digits, which is more than a second run would repeat."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{round(rounded, 3):g}"


def title(entrant: str) -> str:
    return QUEUES[entrant].title if entrant in QUEUES else entrant


def _line(name: str, results: Results) -> Iterator[str]:
    figures = results.figures(name)
    if not figures:
        return
    line = LINES[name]
    yield f"## {line.title} (`{name}`)"
    yield table(
        ["Queue", *(METRICS[metric].title for metric in line.metrics), "Rounds"],
        (
            [
                title(entrant),
                *(number(figures[entrant][metric]) for metric in line.metrics),
                str(len(results.samples[name][entrant])),
            ]
            for entrant in sorted(figures, key=lambda label: not label.startswith("jobqueue"))
        ),
    )


def _targets(results: Results) -> Iterator[list[str]]:
    for name, line in LINES.items():
        if figures := results.figures(name):
            yield from ([f"`{name}`", *_target(target, figures)] for target in line.targets)


def _target(target: Target, figures: dict[str, Figures]) -> list[str]:
    _, comma, variant = target.entrant.partition(", ")
    measure = METRICS[target.metric].title + comma + variant
    times = "x" if target.against else ""
    rule = f"{target.rule} {target.bound:.3g}{times}" if target.rule else "none"
    verdict = target.judge(figures)
    if verdict is None:
        return [measure, "", title(target.against or ""), "", rule, "not measured"]
    against = ratio = ""
    if verdict.reference:
        other, value = verdict.reference
        against, ratio = f"{title(other)}: {number(value)}", f"{number(verdict.compared)}x"
    return [measure, number(verdict.ours), against, ratio, rule, OUTCOMES[verdict.met]]


def table(header: list[str], rows: Iterable[list[str]], align: str = "--:") -> str:
    rule = ["---", *[align] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])
