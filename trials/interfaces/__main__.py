"""Times the calls and commands that users have, on small and large inputs. It has no target."""

import statistics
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
from jobqueue.model.encryption import new_key
from tests.support.databases import PostgresServer
from tests.support.project import Project
from tests.support.servers import RedisServer
from trials import dashboard_load
from trials.interfaces import app

LINE_COUNTS = (1, 1000)
JOB_COUNTS = (200, 200_000)
CALLS = 500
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


def median_seconds(call):
    times = []
    for _ in range(CALLS):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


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
    sealing = jobqueue.Client(project.environment["JOBQUEUE_URL"], encryption_keys=new_key())

    def order(kind=app.Order):
        return kind(number=next(numbers), lines=lines)

    worker = project.worker("--log-level", "warning", app=app.__name__)
    checkpoint = app.Import(rows=CALLS, lines=lines).dispatch().result(timeout=60)
    worker.stop()
    refs = iter([order().dispatch() for _ in range(2 * CALLS)])
    calls = {
        "A class's `dispatch`": lambda: order().dispatch(),
        "A function's": lambda: app.annotated.dispatch(1, lines),
        "A function's, with no annotations": lambda: app.bare.dispatch(1, lines),
        "`client.send`, by name": lambda: client.send("Order", {"number": 1, "lines": lines}),
        "With `delay`": lambda: order().dispatch(delay="1h"),
        "With `unique`": lambda: order(app.UniqueOrder).dispatch(),
        "With encryption": lambda: sealing.dispatch(order()),
        "In Django's `atomic`, with its commit": transaction.atomic(lambda: order().dispatch()),
        "A chain of three": lambda: jobqueue.chain(order(), order(), order()).dispatch(),
        "`ref.status()`": lambda: next(refs).status(),
        "`ref.cancel()`": lambda: next(refs).cancel(),
    }
    seconds = {name: median_seconds(call) for name, call in calls.items()}
    return seconds | {"`checkpoint`, with that much as its value": checkpoint}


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


def print_table(heading, measure, sizes, cell):
    columns = []
    for size in sizes:
        with new_project() as project:
            columns.append(measure(project, size))
    print(f"{heading}\n|---|--:|--:|")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(cell(column[name]) for column in columns)} |")
    print()


def main():
    with PostgresServer() as postgres:
        set_up_django(postgres)
        heading = "| Call | {:,} order line, µs | {:,} lines, µs |".format(*LINE_COUNTS)
        print_table(heading, time_calls, LINE_COUNTS, lambda seconds: f"{seconds * 1e6:,.0f}")
        heading = "| Command | {:,} jobs, s | {:,} jobs, s |".format(*JOB_COUNTS)
        print_table(heading, time_commands, JOB_COUNTS, lambda seconds: f"{seconds:.2f}")


main()
