"""`jobqueue pause`, `resume`, `clear`, `cancel`, `restart` and `breaker`."""

import click

from jobqueue.cli import output
from jobqueue.cli.common import connect, connection_options, for_each, place, yes_option
from jobqueue.cli.output import say
from jobqueue.model.names import to_id, to_queue
from jobqueue.model.wording import counted


@click.command()
@click.argument("queues", nargs=-1, required=True, metavar="QUEUE...")
@connection_options
def pause(queues: tuple[str, ...]) -> None:
    """Stop workers from taking a queue's jobs."""
    client = connect(to_change=True)

    def act(queue: str) -> str:
        client.pause(queue)
        return f"Paused {queue}. Running jobs finish, and new ones wait."

    for_each(queues, act)


@click.command()
@click.argument("queues", nargs=-1, required=True, metavar="QUEUE...")
@connection_options
def resume(queues: tuple[str, ...]) -> None:
    """Let workers take a paused queue's jobs again."""
    client = connect(to_change=True)

    def act(queue: str) -> str:
        client.resume(queue)
        return f"Resumed {queue}."

    for_each(queues, act)


@click.command()
@click.argument("queue")
@click.option("--remove", is_flag=True, help="Also drop the queue's name and counters.")
@yes_option
@connection_options
def clear(queue: str, remove: bool, yes: bool) -> None:
    """Delete a queue's ready, delayed and waiting jobs.

    Running and failed jobs stay. On a terminal it asks first; from a script it does not.
    """
    queue, client = to_queue(queue), connect(to_change=True)
    total = client.count_pending(queue)
    if total and output.can_ask() and not yes:
        output.confirm(f"Clear {queue} at {place(client)}? It has {counted(total, 'job')} to run.")
    with output.progress("Deleting", total) as advance:
        deleted = client.clear(queue, progress=advance) if total or remove else 0
    say(f"Deleted {counted(deleted, 'job')} from {queue}.")
    if remove:
        client.remove_queue(queue)
        say(f"Removed the queue {queue}.")


@click.command()
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@connection_options
def cancel(ids: tuple[str, ...]) -> None:
    """Delete ready, delayed or waiting jobs; stop workflows."""
    client = connect(to_change=True)

    def act(id: str) -> str:
        client.cancel(id)
        return f"Cancelled {to_id(id)}."

    for_each(ids, act)


@click.command()
@connection_options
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
        say(f"No worker is running at {place(client)}.")


@click.command()
@click.argument("action", type=click.Choice(["open", "reset"], case_sensitive=False))
@click.argument("name")
@connection_options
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
