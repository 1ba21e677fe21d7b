"""Times the calls and commands that users have, on small and large inputs. It has no target.

With --write-docs, its tables also go into docs/performance.md.
"""

import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import django
import sqlalchemy as sa
from django.conf import settings
from django.core.management import call_command
from django.db import transaction

import jobqueue
from bench import page
from jobqueue.model.encryption import new_key
from tests.support.databases import PostgresServer
from tests.support.project import Project
from tests.support.servers import RedisServer
from trials import dashboard_load
from trials.interfaces import app

LINE_COUNTS = (1, 1000)
JOB_COUNTS = (200, 200_000)
CALLS = 200
COMMANDS = (
    "status",
    "doctor",
    "stats",
    "failed",
    "failed --by-cause",
    "jobs --payload order_id=-1",
    'dispatch Receipt {"order_id":1}',
    "retry all --queue mail",
    "cancel all --state ready --yes",
    "flush --yes",
)


def set_up_django(postgres):
    url = sa.make_url(postgres.new_database())
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": url.database}
    database |= {"HOST": url.host, "PORT": url.port, "USER": url.username}
    settings.configure(INSTALLED_APPS=["jobqueue.contrib.django"], DATABASES={"default": database})
    django.setup()
    call_command("migrate", verbosity=0)


def time_calls(project, line_count):
    """Seconds for one call of each kind."""
    lines = [{"product": number, "quantity": 2} for number in range(line_count)]
    client, numbers = project.client, count()
    url = project.environment["JOBQUEUE_URL"]
    sealing = jobqueue.Client(url, namespace="sealed", encryption_keys=new_key())

    def order(kind=app.Order):
        return kind(number=next(numbers), lines=lines)

    worker = project.worker("--log-level", "warning", app=app.__name__)
    inside = app.Import(rows=CALLS, lines=lines).dispatch().result(timeout=60)
    worker.stop()
    refs = iter([order().dispatch() for _ in range(3 * CALLS)])
    calls = {
        "A class's `dispatch`": lambda _: order().dispatch(),
        "A function's": lambda _: app.annotated.dispatch(1, lines),
        "A function's, with no annotations": lambda _: app.bare.dispatch(1, lines),
        "`client.send`, by name": lambda _: client.send("Order", {"number": 1, "lines": lines}),
        "With `delay`": lambda _: order().dispatch(delay="1h"),
        "With `unique`": lambda _: order(app.UniqueOrder).dispatch(),
        "With `idempotency_key`": lambda _: order().dispatch(idempotency_key=f"o:{next(numbers)}"),
        "With a `cost`": lambda _: order(app.CostlyOrder).dispatch(),
        "With `gather`": lambda _: order(app.GatheredOrder).dispatch(),
        "With encryption": lambda _: sealing.dispatch(order()),
        "In Django's `atomic`, with its commit": transaction.atomic(lambda _: order().dispatch()),
        "A chain of three": lambda _: jobqueue.chain(order(), order(), order()).dispatch(),
        "A batch of three": lambda _: jobqueue.batch([order(), order(), order()]).dispatch(),
        "`ref.signal()`, with that much as its value": lambda _: next(refs).signal("lines", lines),
        "`ref.status()`": lambda _: next(refs).status(),
        "`ref.cancel()`": lambda _: next(refs).cancel(),
    }
    seconds = {name: app.median_seconds(call, CALLS) for name, call in calls.items()}
    return seconds | inside


def time_commands(project, job_count):
    """Seconds for one run of each, with Python's start."""
    dashboard_load.fill(project, job_count, causes=10)
    seconds = {}
    for command in COMMANDS:
        began = time.perf_counter()
        ran = project.cli(*command.split())
        seconds[f"`{command}`"] = time.perf_counter() - began
        # The trial's Redis has no persistence, which `doctor` reports.
        assert ran.returncode == 0 or command == "doctor", ran.stderr
    return seconds


@contextmanager
def new_project():
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(Path(folder)) as server,
        Project(folder, server.url) as project,
    ):
        yield project
        project.workers.clear()  # Or their logs would be printed.


def table_of(heading, measure, sizes, cell):
    columns = []
    for size in sizes:
        with new_project() as project:
            columns.append(measure(project, size))
    rows = (
        f"| {name} | {' | '.join(cell(column[name]) for column in columns)} |"
        for name in columns[0]
    )
    return "\n".join([heading, "|---|--:|--:|", *rows])


def main():
    with PostgresServer() as postgres:
        set_up_django(postgres)
        heading = "| Call | {:,} order line, µs | {:,} lines, µs |".format(*LINE_COUNTS)
        calls = table_of(heading, time_calls, LINE_COUNTS, lambda seconds: f"{seconds * 1e6:,.0f}")
        print(calls, end="\n\n", flush=True)
        heading = "| Command | {:,} jobs, s | {:,} jobs, s |".format(*JOB_COUNTS)
        commands = table_of(heading, time_commands, JOB_COUNTS, lambda seconds: f"{seconds:.2f}")
        print(commands)
    if "--write-docs" in sys.argv:
        page.put({"calls": calls, "commands": commands})


main()
