"""`jobqueue pause`, `resume`, `clear`, `cancel`, `reload`, `restart` and `breaker`."""

from typing import Unpack

import click

from jobqueue.admin.filters import PENDING, UNFINISHED, Filters
from jobqueue.cli import output
from jobqueue.cli.asking import ask_about_many, ask_about_others, confirm, should_ask, yes_option
from jobqueue.cli.common import DURATION, connect, for_each, location, split_targets
from jobqueue.cli.filters import any_given, filter_options, state_option
from jobqueue.cli.listings import sum_up
from jobqueue.cli.output import say
from jobqueue.client import Client
from jobqueue.model.names import to_id
from jobqueue.model.wording import counted


@click.command()
@click.argument("queues", nargs=-1, required=True, metavar="QUEUE...")
@click.option("--create", is_flag=True, help="Also if it has had no job yet, so it starts paused.")
def pause(queues: tuple[str, ...], create: bool) -> None:
    """Stop workers from taking a queue's jobs."""
    client = connect(to_change=True)

    def act(queue: str) -> str:
        client.pause(queue, create=create)
        return f"Paused {queue}. Running jobs finish, and new ones wait."

    for_each(queues, act)


@click.command()
@click.argument("queues", nargs=-1, required=True, metavar="QUEUE...")
def resume(queues: tuple[str, ...]) -> None:
    """Let workers take a paused queue's jobs again."""
    client = connect(to_change=True)

    def act(queue: str) -> str:
        client.resume(queue)
        return f"Resumed {queue}."

    for_each(queues, act)


@click.command()
@click.argument("queues", nargs=-1, required=True, metavar="QUEUE...")
@click.option("--remove", is_flag=True, help="Also drop the queue's name and counters.")
@yes_option
def clear(queues: tuple[str, ...], remove: bool, yes: bool) -> None:
    """Delete a queue's ready, delayed and waiting jobs.

    Failed jobs stay, and running ones may finish but do not start again. On a terminal it asks
    first, and keeps the jobs that arrive meanwhile; from a script it does not ask.
    """
    client = connect(to_change=True)

    def act(queue: str) -> str:
        chosen = client.select_queue(queue).pinned()
        total = chosen.count()
        if total and should_ask(yes):
            for sentence in chosen.consequences():
                say(sentence)
            confirm(f"Clear {queue} at {location(client)}? It has {counted(total, 'job')} to run.")
        with output.progress("Deleting", total) as advance:
            done = chosen.cancel(advance)
        told = f"Deleted {counted(done.count, 'job')} from {queue}.{done.about_running}"
        if not remove:
            return told
        say(told)
        client.remove_queue(queue)
        return f"Removed the queue {queue}."

    for_each(queues, act)


@click.command()
@click.argument("targets", nargs=-1, required=True, metavar="ID... | all")
@click.option("--running", is_flag=True, help="Also stop jobs that have started.")
@state_option
@filter_options
@click.option("--dry-run", is_flag=True, help="Count what `all` would take, and change nothing.")
@yes_option
def cancel(
    targets: tuple[str, ...], running: bool, dry_run: bool, yes: bool, **filters: Unpack[Filters]
) -> None:
    """Delete ready, delayed or waiting jobs; stop workflows.

    `cancel all` takes every such job that the filters match. On a terminal it asks first, as it
    does if other jobs of a workflow go with one.
    """
    if "all" in split_targets(targets):
        if running or len(split_targets(targets)) > 1:
            raise click.UsageError("`cancel all` takes filters, and neither ids nor --running.")
        _cancel_all(connect(to_change=not dry_run), filters, dry_run, yes)
        return
    if dry_run or any_given(filters):
        raise click.UsageError("Filters and --dry-run go with `cancel all`, not with ids.")
    client = connect(to_change=True)

    def act(id: str) -> str:
        states = UNFINISHED if running else PENDING
        others = ask_about_others(client, "Cancel", id, states, yes)
        client.cancel(id, running=running)
        return " ".join([f"Cancelled {to_id(id)}.", *others])

    for_each(targets, act)


def _cancel_all(client: Client, filters: Filters, dry_run: bool, yes: bool) -> None:
    chosen = client.select(**filters).pending().pinned()
    if ask_about_many(client, chosen, "Cancel", "job", dry_run=dry_run, yes=yes):
        with output.progress("Cancelling") as advance:
            done = chosen.cancel(advance)
        if found := done.count + done.running:
            say(str(done))
        sum_up(client, chosen, found, "ready, delayed or waiting job")


@click.command()
@click.option(
    "--wait",
    type=DURATION,
    is_flag=False,
    flag_value="2m",
    help="Wait until every worker runs the new code, or else exit with 1.  [alone: 2m]",
)
def reload(wait: float | None) -> None:
    """Have every worker take up new code, with no pause.

    Each starts new processes at once, while the old ones finish their jobs. If the new code does
    not import, the old ones go on.
    """
    client = connect(to_change=True)
    workers = client.reload(wait=wait)
    if not workers:
        say(f"No worker is running at {location(client)}.")
    elif wait is not None:
        say(f"Reloaded {counted(len(workers), 'worker')}.")
    else:
        say(f"Asked {counted(len(workers), 'worker')} to reload.")


@click.command()
def restart() -> None:
    """Ask every worker to finish its jobs and exit.

    Supervisor, systemd or Docker then starts them again, with the new code.
    """
    client = connect(to_change=True)
    workers = client.status().workers
    client.restart()
    if workers:
        say(f"Asked {counted(len(workers), 'worker')} to exit once the running jobs have finished.")
    else:
        say(f"No worker is running at {location(client)}.")


@click.command()
@click.argument("action", type=click.Choice(["open", "reset"], case_sensitive=False))
@click.argument("name")
def breaker(action: str, name: str) -> None:
    """Open or reset a circuit breaker.

    An opened breaker parks its jobs and sends no probes. A reset lets them go, gradually.
    """
    client = connect(to_change=True)
    if action == "open":
        client.open_breaker(name)
        say(f"Opened the breaker {name.strip()}. Its jobs wait until it is reset.")
    else:
        client.reset_breaker(name)
        say(f"Reset the breaker {name.strip()}. Waiting jobs come back gradually.")
