"""Writes a run's figures into docs/performance.md: its chart, and the tables between its markers.

A table stands between `<!-- bench: NAME -->` and `<!-- end -->`.
One whose lines were not run stays as it is.
"""

import re
from collections.abc import Iterator

from bench import chart
from bench.lines import LINES
from bench.measures import METRICS
from bench.queues import QUEUES, ROOT
from bench.report import number, table
from bench.run import Results

PAGE, CHART = ROOT / "docs" / "performance.md", ROOT / "docs" / "images" / "bench.svg"
MARKED = re.compile(r"(?<=<!-- bench: )([\w-]+) -->\n.*?(?=<!-- end -->)", re.DOTALL)

# Each has a row for each queue. A column is a heading, a line and one of its metrics.
COMPARISONS = {
    "real-work": [
        ("Steady: Redis, µs", "steady", "redis_us"),
        ("Steady: worker, µs", "steady", "worker_us"),
        ("Backlog: Redis, µs", "backlog", "redis_us"),
        ("Backlog: worker, µs", "backlog", "worker_us"),
    ],
    "draining": [
        ("No-op jobs/s", "noop", "rate"),
        ("Async no-op jobs/s", "noop-async", "rate"),
        ("100 KiB jobs/s", "payload", "rate"),
        ("Bytes for a small job", "bytes", "bytes"),
    ],
    "dispatching": [
        ("One at a time, jobs/s", "dispatch", "rate"),
        ("From one task", "adispatch", "rate"),
        ("From 100 tasks", "adispatch-100", "rate"),
        ("In bulk", "bulk", "rate"),
        ("100 KiB, µs each", "payload-dispatch", "job_us"),
    ],
    "latency": [
        ("Pickup p50, ms", "pickup", "p50_ms"),
        ("Pickup p99, ms", "pickup", "p99_ms"),
        ("To the result, p50, ms", "result", "p50_ms"),
    ],
    "durable": [
        ("Five steps, jobs/s", "steps", "rate"),
        ("A sleep", "sleep", "rate"),
        ("A signal", "signal", "rate"),
        ("Ten children", "children", "rate"),
    ],
}
# Each has a row for each of our own entrants in these lines.
COSTS = {
    "sizing": ["steady", "partitions", "fleet", "backlog"],
    "features": ["noop", "noop-async", "installed", "gathered", "features", "payload"],
}


def write(results: Results) -> None:
    put(dict(_parts(results)))
    if all(line in results.samples for line, _, _ in chart.PANELS):
        chart.draw(results, CHART)


def put(parts: dict[str, str]) -> None:
    def replacement(found: re.Match[str]) -> str:
        return f"{found[1]} -->\n{parts[found[1]]}\n" if found[1] in parts else found[0]

    PAGE.write_text(MARKED.sub(replacement, PAGE.read_text()))


def _parts(results: Results) -> Iterator[tuple[str, str]]:
    for name, columns in COMPARISONS.items():
        if all(line in results.samples for _, line, _ in columns):
            yield name, _comparison(columns, results)
    for name, lines in COSTS.items():
        if all(line in results.samples for line in lines):
            yield name, _costs(lines, results)
    if memory := results.figures("memory").get("jobqueue"):
        rss, pss = number(memory["rss"]), number(memory["pss"])
        yield (
            "memory",
            f"Over a million jobs, a worker peaked at {rss} MiB RSS ({pss} MiB PSS).",
        )
    versions = (
        [title, ", ".join(f"{name} {version}" for name, version in packages.items())]
        for title, packages in results.versions.items()
    )
    yield "machine", f"{results.machine}.\n\n{table(['Queue', 'Versions'], versions, '---')}"


def _comparison(columns: list[tuple[str, str, str]], results: Results) -> str:
    """The best figure of each column is bold."""
    cells: dict[str, list[str]] = {name: [] for name in QUEUES}
    for _, line, metric in columns:
        values = {name: found[metric] for name, found in results.figures(line).items()}
        best = (max if METRICS[metric].higher_is_better else min)(values.values())
        for name, row in cells.items():
            text = number(values[name]) if name in values else ""
            row.append(f"**{text}**" if values.get(name) == best else text)
    rows = ([QUEUES[name].title, *row] for name, row in cells.items() if any(row))
    return table(["Queue", *(heading for heading, _, _ in columns)], rows)


def _costs(lines: list[str], results: Results) -> str:
    rows = {}
    for line in lines:
        for label, figures in results.figures(line).items():
            entrant = LINES[line].entrants[label]
            if entrant.queue == "jobqueue" and entrant not in rows:
                variant = label.partition(", ")[2]
                redis_us = figures["redis_us"] + figures.get("fill_redis_us", 0)
                rows[entrant] = [
                    f"With {variant}" if variant else LINES[line].title,
                    *map(number, (figures["rate"], redis_us, 1e6 / redis_us)),
                ]
    return table(["Jobs", "Jobs/s", "Redis µs a job", "Jobs/s that fill a core"], rows.values())
