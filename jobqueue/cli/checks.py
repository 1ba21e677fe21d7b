"""`jobqueue health` and `doctor`."""

import socket
import sys

import click

from jobqueue import settings
from jobqueue.admin.health import HEARTBEAT_WITHIN
from jobqueue.admin.liveness import count_working
from jobqueue.admin.server import Finding
from jobqueue.cli import output
from jobqueue.cli.common import DURATION, connect, import_app, json_option, location
from jobqueue.cli.output import say
from jobqueue.client import Client
from jobqueue.migrate import advice, migration
from jobqueue.model.errors import IncompatibleFormat
from jobqueue.model.wording import counted


@click.command(short_help="Check that Redis is up and a worker takes jobs.")
@click.option(
    "--local", is_flag=True, help="Ask this host's worker, and not Redis. For a liveness probe."
)
@click.option("--any-host", is_flag=True, help="Accept a worker on any host.")
@click.option("--redis-only", is_flag=True, help="Do not look for a worker.")
@click.option(
    "--within",
    type=DURATION,
    default=HEARTBEAT_WITHIN,
    show_default=True,
    help="How lately the worker must have been working.",
)
def health(local: bool, any_host: bool, redis_only: bool, within: float) -> None:
    """Check that Redis is up, and that a worker on this host takes jobs."""
    if local:
        if any_host or redis_only:
            raise click.UsageError("--local asks no Redis. Leave out --any-host and --redis-only.")
        current = settings.current()
        working = count_working(current.url, current.namespace, within)
        say(f"Healthy: {counted(working, 'worker')} on this host.")
        return
    client = connect()
    if redis_only:
        client.ping()
        say(f"Healthy: Redis answers at {location(client)}.")
    else:
        workers = client.health(host=None if any_host else socket.gethostname(), within=within)
        say(f"Healthy: {counted(len(workers), 'worker')} at {location(client)}.")
        # A stall fails no probe, since restarting the worker would not end it.
        if stalls := client.stalls():
            more = f" {len(stalls) - 1:,} more are, too." if stalls[1:] else ""
            say(f"Stalled: {stalls[0]}{more}")


@click.command()
@click.option(
    "--upgrade",
    is_flag=True,
    help="Only name the steps of an upgrade from 0.2.0 that apply to the app. Needs no Redis.",
)
@json_option
def doctor(upgrade: bool, as_json: bool) -> None:
    """Check Redis's settings, queues and stored payloads.

    Exits with 1 on a problem, but not on a warning. Payloads are checked when the app is set, by
    flag, environment or pyproject.toml. If the data is of an earlier release, it names the upgrade
    steps instead.
    """
    problem = import_app()
    client = Client()
    try:
        findings = _upgrade_steps(problem) if upgrade else _examine(client, problem)
    except IncompatibleFormat:
        if not (old := migration.survey(client.store)):
            raise  # The data is of a later release.
        text = old.obstacle or (
            f"An earlier release has stored {counted(old.jobs, 'job')}. "
            "Take a snapshot, and run `jobqueue migrate`."
        )
        findings = [Finding("upgrade", "problem", text), *_upgrade_steps(problem)]
    if as_json:
        output.show_json_lines(findings)
    else:
        say(location(client))
        say()
        output.show_lines(
            output.fields(((f"{f.verdict:<11}{f.check}", f.text) for f in findings), indent=24)
        )
    if any(finding.verdict == "problem" for finding in findings):
        sys.exit(1)


def _examine(client: Client, import_problem: str | None) -> list[Finding]:
    has_app = bool(settings.current().app) and not import_problem
    with output.progress("Reading payloads") as advance:
        findings = client.doctor(payloads=has_app, progress=advance)
    if import_problem:
        findings.append(Finding("payloads", "problem", f"{import_problem} No payload was checked."))
    elif not has_app:
        remedy = "Name your job modules with --app to check stored payloads against them."
        findings.append(Finding("payloads", "unchecked", remedy))
    return findings


def _upgrade_steps(import_problem: str | None) -> list[Finding]:
    findings = [Finding("upgrade", "warning", text) for text in advice.steps_that_apply()]
    if import_problem:
        findings.append(Finding("upgrade", "problem", import_problem))
    elif not settings.current().app:
        remedy = "Name your job modules with --app to learn which steps apply to them."
        findings.append(Finding("upgrade", "unchecked", remedy))
    elif not findings:
        findings.append(Finding("upgrade", "ok", "No step was found to apply to the app's code."))
    unseen = "Scripts, alerts and manifests were not read. CHANGELOG.md has every step."
    return [*findings, Finding("upgrade", "unchecked", unseen)]
