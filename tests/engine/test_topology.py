"""The link under Sentinel and Cluster, with failovers under load."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from jobqueue.engine.connection.link import Link
from jobqueue.engine.connection.url import parse_url
from jobqueue.model.errors import ConfigError, Unavailable
from tests.support.scripts import script_of
from tests.support.servers import HOST, RedisServer
from tests.support.topologies import Cluster, SentinelGroup, StaleSentinel
from tests.support.waiting import wait_until

TAG = "{test}"
# Like our own scripts it declares many keys, most of which do not exist, and always writes.
KEYS = [f"{TAG}:{n}".encode() for n in range(20)]
ADD = script_of("redis.call('INCR', KEYS[2]) return redis.call('SADD', KEYS[1], ARGV[1])")


def link_to(url, key=TAG):
    return Link(parse_url(url), key)


def stored(server):
    return set(map(int, server.command("SMEMBERS", KEYS[0])))


def calls(server, command):
    return server.info("commandstats").get(f"cmdstat_{command}", {"calls": 0})["calls"]


@contextmanager
def durable_load(link):
    """Write from three threads before, during and after the block; yield what was accepted."""
    accepted, numbers, stop = set(), itertools.count(), threading.Event()

    def write():
        while not stop.wait(0.005):
            number = next(numbers)
            with suppress(Unavailable):
                link.run(ADD, KEYS, [number], durable=True)
                accepted.add(number)

    def progress():
        goal = len(accepted) + 20
        wait_until(lambda: len(accepted) >= goal, what="writes to be accepted")

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write) for _ in range(3)]
        try:
            progress()
            yield accepted
            progress()
        finally:
            stop.set()
            for writer in writers:
                writer.result()


def test_a_manual_sentinel_failover_loses_no_accepted_write_and_readers_follow(tmp_path):
    with SentinelGroup(tmp_path, replicas=2, acl=True, sentinel_password="s@nt/nel") as group:
        reader = link_to(group.url)
        reader.call("PING")
        with durable_load(link_to(group.url)) as accepted:
            new = group.failover()
        assert accepted <= stored(new)
        new.command("SET", "only-here", 1)
        wait_until(lambda: reader.call("GET", "only-here"), 3, "the reader to follow")


def test_a_frozen_primary_is_left_for_its_successor_with_every_accepted_write(tmp_path):
    with SentinelGroup(tmp_path, replicas=2, sentinels=1) as group:
        with durable_load(link_to(group.url)) as accepted:
            old = group.primary()
            old.freeze()
            new = group.await_successor(old)
        assert accepted <= stored(new)


@pytest.mark.parametrize("after_a_stall", [False, True])
def test_writes_are_refused_while_a_replica_claims_to_be_the_primary(tmp_path, after_a_stall):
    with SentinelGroup(tmp_path, replicas=2, sentinels=1) as group:
        promoted, other = group.replicas()
        link = link_to(group.url)
        link.call("PING")
        # From here on the Sentinel neither notices a stall nor undoes the promotion.
        sentinel = group.sentinels[0]
        sentinel.command("SENTINEL", "SET", group.service, "down-after-milliseconds", 60_000)
        sentinel.command("SENTINEL", "DEBUG", "publish-period", 60_000)
        if after_a_stall:
            other.freeze()
            link.run(ADD, KEYS, [1], durable=True)
            other.thaw()
            time.sleep(
                0.6
            )  # Outlasts the time for which a stalled replica is left out, with no write to end it.
        promoted.command("REPLICAOF", "NO", "ONE")
        with pytest.raises(Unavailable, match=r"failover|did not confirm"):
            link.run(ADD, KEYS, [2], durable=True, patience=1)


def test_writes_go_on_without_waiting_for_a_dead_replica(tmp_path):
    with SentinelGroup(tmp_path, sentinels=1, tls=True) as group:
        link = link_to(group.url)
        link.run(ADD, KEYS, [0], durable=True)
        assert calls(group.primary(), "wait") > 0
        group.primary().command("CONFIG", "RESETSTAT")
        group.replicas()[0].kill()
        for number in range(50):
            link.run(ADD, KEYS, [number], durable=True)
        assert calls(group.primary(), "wait") < 10


def test_sentinels_may_be_mistyped_frozen_or_all_gone(tmp_path):
    with SentinelGroup(tmp_path, replicas=0) as group:
        with pytest.raises(ConfigError, match=r"Use redis\+sentinel://"):
            link_to(group.sentinels[0].url).call("PING")
        with pytest.raises(ConfigError, match="no service 'typo'"):
            link_to(group.url.replace("/jobs/", "/typo/")).call("PING")

        group.sentinels[0].freeze()
        group.sentinels[1].kill()
        link = link_to(group.url)
        assert link.call("PING") == b"PONG"

        group.sentinels[2].freeze()
        began = time.monotonic()
        with pytest.raises(Unavailable, match="could name the primary"):
            link_to(group.url).call("PING")
        assert time.monotonic() - began < 5
        assert link.call("PING") == b"PONG"


@pytest.mark.parametrize("named", ["dead", "frozen", "replica"])
def test_a_sentinel_that_names_the_wrong_primary_is_passed_over(tmp_path, named):
    with (
        SentinelGroup(tmp_path, sentinels=1) as group,
        RedisServer(tmp_path, "--replicaof", HOST, group.primary().port) as former,
        StaleSentinel(tmp_path, former) as stale,
        ThreadPoolExecutor(8) as pool,
    ):
        if named == "dead":
            former.kill()
        elif named == "frozen":
            former.freeze()
        link = link_to(group.url.replace("//", f"//{HOST}:{stale.port},"))
        roles = pool.map(lambda _: link.call("ROLE")[0], range(8))
        assert set(roles) == {b"master"}
        link.run(ADD, KEYS, [1], durable=True)
        assert stored(group.primary()) == {1}
        assert stale.primary_port() == former.port


def test_namespaces_spread_over_a_cluster_and_follow_a_migrating_slot(tmp_path):
    with Cluster(tmp_path, acl=True, tls=True) as cluster:
        with pytest.raises(ConfigError, match=r"Use rediss\+cluster://"):
            link_to(cluster.nodes[0].url).call("PING")

        tags = ["{a}", "{b}", "{c}"]
        assert len({cluster.node_for(tag) for tag in tags}) == 3
        for tag in tags:
            link_to(cluster.url, tag).call("SET", tag, tag)
            assert cluster.node_for(tag).command("GET", tag) == tag.encode()

        source = cluster.node_for(TAG)

        def await_a_refused_write():
            source.command("CONFIG", "RESETSTAT")
            refusals = {"errorstat_ASK", "errorstat_TRYAGAIN"}
            wait_until(lambda: refusals & source.info("errorstats").keys())

        with durable_load(link_to(cluster.url)) as accepted:
            target = cluster.migrate(TAG, midway=await_a_refused_write)
        assert stored(target) == accepted


def test_cluster_failovers_lose_no_accepted_write(tmp_path):
    with Cluster(tmp_path, replicas=1) as cluster:
        link = link_to(cluster.url)
        for fail_over in (cluster.failover, cluster.kill_primary):
            with durable_load(link) as accepted:
                new = fail_over(TAG)
            assert accepted <= stored(new)
            link.run(script_of("return redis.call('DEL', KEYS[1])"), KEYS, [], durable=True)
