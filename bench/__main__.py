"""Measure jobqueue beside its peers and print a Markdown report. Needs Linux and redis-server,
and PostgreSQL with psql for the lines with Absurd and DBOS.

Peers are installed under ~/.cache/jobqueue-bench on first use; delete that folder to get their
latest versions. The exit code is 1 if a trial failed, as when a job was lost, repeated or never
acknowledged. A missed target is only reported.
"""

import argparse
import json
import signal
import sys
import time
from collections.abc import Callable, Collection
from dataclasses import asdict
from pathlib import Path

from bench import page, queues
from bench.lines import LINES
from bench.report import report
from bench.run import Results, run


def names_among(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = text.lower().replace("_", "-").replace(",", " ").split()
        if names == ["all"]:
            return list(known)
        if not names or not set(names) <= set(known):
            raise argparse.ArgumentTypeError(f"got {text!r}; choose from {', '.join(known)}")
        return list(dict.fromkeys(names))

    return parse


def parse_arguments() -> argparse.Namespace:
    present = queues.available()
    usual = [name for name, line in LINES.items() if not line.on_request]
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog="lines:\n"
        + "\n".join(
            f"  {name:17}{line.title}{'' if name in usual else ' (on request)'}"
            for name, line in LINES.items()
        ),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--only", type=names_among(LINES), default=usual, metavar="LINE,...", help="or all")
    add("--queues", type=names_among(present), default=present, help=",".join(present))
    add("--rounds", type=int, help="for every line and queue (default: 1 to 5; 1 for slower peers)")
    add("--seconds", type=float, default=1.2, help="rough length of a timed run (default: 1.2)")
    add("--minutes", type=float, default=9, help="after these, no line is repeated (default: 9)")
    add("--write-docs", action="store_true", help="put the figures into docs/performance.md")
    add("--figures", type=Path, metavar="PATH", help="use an earlier run's raw figures")
    arguments = parser.parse_args()
    if (arguments.rounds is not None and arguments.rounds < 1) or arguments.seconds < 0.1:
        parser.error("--rounds must be at least 1, and --seconds at least 0.1")
    return arguments


def measure(arguments: argparse.Namespace) -> Results:
    # Unwinding is what stops the workers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    results = run(
        arguments.only, arguments.queues, arguments.rounds, arguments.seconds, arguments.minutes
    )
    raw = queues.ROOT / "build" / "bench" / time.strftime("%Y%m%d-%H%M%S.json")
    raw.parent.mkdir(parents=True, exist_ok=True)
    raw.write_text(json.dumps(asdict(results), indent=1))
    print(f"Raw figures: {raw}", file=sys.stderr)
    return results


def main() -> int:
    arguments = parse_arguments()
    if arguments.figures:
        results = Results(**json.loads(arguments.figures.read_text()))
    else:
        results = measure(arguments)
    print(report(results))
    if arguments.write_docs:
        page.write(results)
    return 1 if results.failures else 0


sys.exit(main())
