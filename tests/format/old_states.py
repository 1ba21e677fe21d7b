"""A script that an earlier release runs, with its own modules. It leaves jobs in every state.

`record.fill` makes the states of the stored fixture. The others are made here. No worker serves
the queues whose names begin with "idle", so their jobs stay where they are put.
"""

import json
import os
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

import app
from pydantic_core import to_json

from jobqueue import Client, State, batch, chain
from jobqueue.testing.drainer import Drainer
from tests.format.record import fill, reach
from tests.support.project import Project
from tests.support.waiting import wait_until

IS_FIRST_RELEASE = find_spec("jobqueue.store.holder") is not None
if IS_FIRST_RELEASE:
    from jobqueue.store import leases
    from jobqueue.store.holder import Holder, Report
else:
    from jobqueue.store.transitions import leases
    from jobqueue.store.transitions.holder import Holder, Note, Report

SUCCEEDED = State.FINISHED if IS_FIRST_RELEASE else State.SUCCEEDED


class OldProject(Project):
    def worker(self, *flags, **_):
        return super().worker(*flags, "--queue", "default,mail")


def dispatch_debounced(job):
    """The one that is to be running is sent a debounce period ago, which saves waiting for it."""
    client = Client(os.environ["JOBQUEUE_URL"])
    if job.label.startswith("running"):
        client.store.skew -= 60
    return client.dispatch(job)


def stored(store, name):
    fields = store.call("HGETALL", store.keys[name])
    return {id.decode(): value for id, value in zip(fields[::2], fields[1::2], strict=True)}


def park(project, queue, jobs):
    """Parks the jobs at their guards. Returns a function that waits until one may go."""
    store = project.client.store
    refs = [job.dispatch(queue=queue) for job in jobs]
    Drainer(store).drain(queue=queue, within=0)
    assert {ref.status() for ref in refs} == {State.WAITING}
    if IS_FIRST_RELEASE:
        return lambda: wait_until(lambda: b"tickets" in stored(store, "states")[refs[0].id])
    return lambda: wait_until(lambda: store.call("EXISTS", store.keys[f"offers:{queue}"]))


def crash(store, queue, job, blame):
    """A holder claims the job and dies."""
    id = job.dispatch(queue=queue).id
    holder = Holder(store, f"holder-{queue}", 60, [queue])
    holder.exchange(Report(), 1)
    if not job.idempotent and IS_FIRST_RELEASE:
        holder.note_unrepeatable(id.encode())
    elif not job.idempotent:
        holder.exchange(Report(notes=[Note(id.encode(), "unrepeatable")]), 0)
    leases.recover(store, leases.Death(holder.id, "it was killed", {id: blame}))


def fill_guards(project):
    client = project.client
    reach(SUCCEEDED, app.Forced(label="succeeded before a breaker was forced"))
    client.open_breaker("forced")
    reach(State.WAITING, app.Forced(label="waiting at a forced breaker"))
    reach(State.WAITING, app.Budgeted(label="retrying, and waiting at a budget"))
    reach(SUCCEEDED, app.PerTenant(label="succeeded for a tenant", tenant=7))
    reach(State.WAITING, app.PerTenant(label="waiting at a tenant's guard", tenant=7))

    app.Ticketed(label="succeeded at the gate").dispatch()
    project.await_records("at the gate")
    await_ticket = park(project, "idle", [app.Ticketed(label=f"ticket {n}") for n in range(3)])
    project.open_gate("tickets")
    await_ticket()

    reach(SUCCEEDED, app.Ramped(label="succeeded before a ramp"))
    client.open_breaker("ramped")
    await_ticket = park(project, "idle-ramp", [app.Ramped(label=f"ramp {n}") for n in range(8)])
    client.reset_breaker("ramped")
    await_ticket()


def fill_the_rest(project):
    store = project.client.store
    crash(store, "idle-suspect", app.Plain(label="waiting to run alone"), "suspect")
    crash(store, "idle-hook", app.Unrepeatable(label="failed, with its hook job ready"), "crash")
    chain(app.Plain(label="first, later"), app.Plain(label="second, later")).dispatch(delay="1m")
    stalled = batch([chain(app.Once(label="failed in a nested chain"))]).dispatch()
    wait_until(lambda: stalled.progress().failed)
    if not IS_FIRST_RELEASE:
        app.Urgent(label="cancelled in a line").dispatch(queue="mail").cancel()
    members = [app.Plain(label="succeeded in a batch"), app.Plain(label="running in a batch")]
    ref = batch(members, always=app.Plain(label="always")).dispatch()
    project.await_records("began", label="running in a batch")
    wait_until(lambda: ref.progress().succeeded == 1)


def describe(client):
    store, status = client.store, client.status()
    return {
        "records": [client.show(id) for id in stored(store, "jobs") | stored(store, "flows")],
        "queues": {name: asdict(queue) for name, queue in status.queues.items()},
        "guards": status.guards,
        "causes": client.causes(),
        "schedules": client.schedules(),
    }


app.Debounced.dispatch = dispatch_debounced
with OldProject(Path.cwd(), os.environ["JOBQUEUE_URL"]) as project:
    fill(project)
    fill_guards(project)
    fill_the_rest(project)
print(json.dumps(json.loads(to_json(describe(project.client)))))
