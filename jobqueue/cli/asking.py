"""The questions that come before a deletion. Only a terminal gets them, and not with --yes."""

import sys
from collections.abc import Collection
from contextlib import suppress

import click

from jobqueue.admin.selection import Selection
from jobqueue.cli import output
from jobqueue.cli.common import location
from jobqueue.cli.listings import list_causes, list_jobs, sum_up
from jobqueue.cli.output import say
from jobqueue.client import Client
from jobqueue.model.errors import NotFound
from jobqueue.model.names import to_id
from jobqueue.model.records import State, WorkflowRecord
from jobqueue.model.text import printable
from jobqueue.model.wording import counted

_EXAMPLES = 5

yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask.")


def should_ask(yes: bool) -> bool:
    return sys.stdin.isatty() and not yes


def confirm(question: str) -> None:
    """Exits with 1 unless the answer is yes."""
    click.confirm(printable(question), abort=True, err=True)


def ask_about_others(
    client: Client, verb: str, id: str, states: Collection[State], yes: bool
) -> list[str]:
    """Returns what else goes with `id`. `states` are those in which the action takes a job."""
    others: list[str] = []
    # The action itself has the better words for an id that it cannot take.
    with suppress(NotFound):
        record = client.show(id)
        if isinstance(record, WorkflowRecord) or record.state in states:
            others = client.consequences(record)
    if others and should_ask(yes):
        confirm(" ".join([*others, f"{verb} {to_id(id)}?"]))
    return others


def ask_about_many(
    client: Client, chosen: Selection, verb: str, noun: str, *, dry_run: bool, yes: bool
) -> bool:
    """Asks as in "Delete 3 jobs?", and returns whether to go ahead. A dry run only tells."""
    if not (dry_run or should_ask(yes)):
        return True
    with output.progress("Searching") as advance:
        total = chosen.count(advance)
    if not total:
        client.store.require_all()
        sum_up(client, chosen, 0, noun)
        return False
    if chosen.filters["state"] == [State.FAILED]:
        list_causes(chosen, _EXAMPLES)
    else:
        list_jobs(client, chosen, _EXAMPLES)
    for sentence in [*chosen.consequences(), *chosen.unseen()]:
        say(sentence)
    if dry_run:
        say(f"Would {verb.lower()} {counted(total, noun)} at {location(client)}.")
    else:
        confirm(f"{verb} {counted(total, noun)} at {location(client)}?")
    return not dry_run
