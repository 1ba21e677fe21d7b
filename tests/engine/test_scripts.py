"""What holds for every script: its errors, the stored format, and the one key that it declares."""

import re
from importlib.resources import files

import pytest

from jobqueue import Client, IncompatibleFormat, Job, JobQueueError, Unavailable
from jobqueue.engine import scripts
from jobqueue.engine.transitions import leases
from jobqueue.engine.transitions.holder import Holder
from jobqueue.engine.transitions.messages import Report
from jobqueue.model.names import new_id
from tests.support.topologies import Cluster

SCRIPTS = [path.stem for path in files("jobqueue").glob("*/lua/scripts/*.lua")]


class Once(Job):
    tries = 1
    backoff = 0

    def handle(self):
        raise OSError


def test_an_error_in_a_script_names_its_file_and_line(project, server):
    server.command("SET", "{jobqueue}:queue_names", "not a set")
    with pytest.raises(JobQueueError) as raised:
        Once().dispatch()
    file, line = re.search(r"(\w+/lua/[\w/]+\.lua):(\d+)", str(raised.value)).groups()
    source = (files("jobqueue") / file).read_text().splitlines()
    assert "keys.queue_names" in source[int(line) - 1]


def test_every_script_refuses_a_format_that_changed_while_it_was_connected(project, server):
    store = project.client.store
    store.connect()
    server.command("HSET", "{jobqueue}:meta", "format", 99)
    # This one changes the format, so it refuses by its answer.
    assert store.run("swap_format", {"expected": "1", "new": "2"}) == 0
    for name in set(SCRIPTS) - {"swap_format"}:
        with pytest.raises(IncompatibleFormat, match="format '99'"):
            store.once(name, {"holder": "h", "sender": "s"})
    assert server.command("DBSIZE") == 1


def test_one_holder_keeps_watch_for_a_timer_and_passes_that_on_when_it_ends(project):
    store = project.client.store
    holders = [Holder(store, new_id(), 15) for _ in range(50)]
    for holder in holders:
        holder.exchange(Report(), 1)
    Once().dispatch(delay=100)
    first, *others = (holder.exchange(Report(), 1).next_due for holder in holders)
    assert min(others) >= first + 1
    leases.recover(store, leases.Death(holders[0].id, "it stopped"))
    assert holders[1].wait_for_wakeup(1)
    assert holders[1].exchange(Report(), 1).next_due == first


def test_a_holder_that_ends_passes_on_a_wake_up_that_it_has_taken(project):
    store = project.client.store
    leaving, idle = (Holder(store, new_id(), 15) for _ in range(2))
    Once().dispatch()
    assert leaving.wait_for_wakeup(1)
    leases.recover(store, leases.Death(leaving.id, "it stopped"))
    assert idle.wait_for_wakeup(1)


def test_no_script_runs_while_the_namespaces_keys_are_split_between_two_nodes(tmp_path):
    with Cluster(tmp_path) as cluster, Client(cluster.url) as client:
        client.dispatch(Once())
        script, prefix, refusals = scripts.load("overview"), client.store.keys.prefix, []

        def try_a_script():
            with pytest.raises(Unavailable, match="migrating") as raised:
                client.store.link.run(script, [prefix], [b"{}"], patience=0.05)
            refusals.append(raised)

        cluster.migrate("{jobqueue}", midway=try_a_script)
        assert len(refusals) >= 4 and client.status().queues["default"].ready == 1
