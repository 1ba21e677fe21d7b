"""Scripts sent from an event loop."""

import asyncio
import threading
from unittest import mock

import pytest
import uvloop

from jobqueue.engine.connection import link as link_module
from tests.engine.test_link import COUNT, ECHO, link_to
from tests.support.proxy import Proxy
from tests.support.servers import RedisServer
from tests.support.topologies import await_replication


@pytest.fixture(autouse=True)
def no_hurry(monkeypatch):
    monkeypatch.setattr(link_module, "_SHORTCUT_LASTS", 600)


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_only_the_first_call_and_trouble_need_a_thread(server, run):
    with Proxy(server.port) as proxy:
        link, large = link_to(proxy.url), b"x" * 200_000
        assert run(link.arun(COUNT, [b"n"], [])) == 1
        assert run(link.arun(ECHO, [], [b"not loaded yet"])) == b"not loaded yet"

        def calls_on_a_thread():
            with mock.patch.object(link, "run", wraps=link.run) as on_a_thread:
                assert run(link.arun(ECHO, [], [large])) == large
            return on_a_thread.call_count

        assert calls_on_a_thread() == 0
        assert link.call("GET", "n") == b"1"
        proxy.drop_next_reply()
        assert calls_on_a_thread() == 1
        proxy.go_silent()
        threading.Timer(0.2, proxy.restore).start()
        assert calls_on_a_thread() == 1


def test_the_reply_to_a_cancelled_call_is_not_taken_for_the_next(server):
    with Proxy(server.port, delay=0.05) as proxy:
        link = link_to(proxy.url)

        async def main():
            await link.arun(ECHO, [], [b"first"])
            cancelled = asyncio.create_task(link.arun(ECHO, [], [b"second"]))
            await asyncio.sleep(0)
            cancelled.cancel()
            await asyncio.wait([cancelled])
            return await link.arun(ECHO, [], [b"third"])

        assert asyncio.run(main()) == b"third"


def test_each_call_lets_other_tasks_run(server):
    async def main():
        link, turns = link_to(server.url), []
        for n in range(200):
            asyncio.get_running_loop().call_soon(turns.append, n)
            await link.arun(ECHO, [], [b""])
            assert turns[-1] == n

    asyncio.run(main())


def test_each_call_waits_for_the_replicas(server, tmp_path):
    server.command("CONFIG", "SET", "repl-diskless-sync-delay", 0)
    with RedisServer(tmp_path, "--replicaof", "127.0.0.1", server.port):
        await_replication(server, 1)
        link = link_to(server.url)
        server.command("CONFIG", "RESETSTAT")
        for _ in range(5):
            asyncio.run(link.arun(COUNT, [b"n"], []))
        assert server.info("commandstats")["cmdstat_wait"]["calls"] >= 5
