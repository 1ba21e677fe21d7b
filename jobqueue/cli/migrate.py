"""`jobqueue migrate`."""

import click

from jobqueue.cli import output
from jobqueue.cli.common import connect, location
from jobqueue.cli.output import say
from jobqueue.migrate import migration
from jobqueue.model.errors import WrongState
from jobqueue.model.wording import counted


@click.command(short_help="Upgrade what an earlier release has stored.")
@click.option("--dry-run", is_flag=True, help="Say what would be migrated, and change nothing.")
def migrate(dry_run: bool) -> None:
    """Take what an earlier release has stored to this one's format.

    Stop the old workers first. There is no way back, and old producers are refused from then on.
    If it is interrupted, run it again.
    """
    client = connect(to_change=not dry_run)
    found = migration.survey(client.store)
    if found is None:
        client.now()  # It raises at the format of a later release.
        say(f"Nothing at {location(client)} needs migrating.")
        return
    what = f"{counted(found.jobs, 'job')} and {counted(found.workflows, 'workflow')}"
    if found.partitions > 1:
        what += f" in {found.partitions} partitions"
    if dry_run:
        verb = "finish migrating" if found.has_begun else "migrate"
        say(f"Would {verb} {what} at {location(client)}. Nothing was changed.")
    if found.obstacle:
        raise WrongState(found.obstacle)
    if dry_run:
        return
    with output.progress("Migrating jobs", found.jobs) as advance:
        migration.migrate(client.store, advance)
    say(f"Migrated {what} at {location(client)}. Start the new workers.")
