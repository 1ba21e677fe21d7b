"""Scripts sent from an event loop."""

import asyncio
import threading
from unittest import mock

import pytest
import uvloop

from jobqueue.engine.connection import shortcut
from jobqueue.engine.connection.link import MAX_CONNECTIONS
from tests.engine.test_link import COUNT, ECHO, link_to
from tests.support.hosted import Hosted
from tests.support.proxy import Proxy
from tests.support.servers import RedisServer
from tests.support.topologies import await_replication
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def no_hurry(monkeypatch):
    monkeypatch.setattr(shortcut, "_LASTS", 600)


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_only_the_first_call_and_trouble_need_a_thread(server, run):
    async def calls_on_a_thread():
        with mock.patch.object(link, "run", wraps=link.run) as on_a_thread:
            assert await link.arun(ECHO, [], [large], before=[("SET", "a", large)]) == large
        return on_a_thread.call_count

    async def main():
        assert await link.arun(COUNT, [b"n"], []) == 1
        assert await link.arun(ECHO, [], [b"not loaded yet"]) == b"not loaded yet"
        assert await calls_on_a_thread() == 0
        assert server.client(db=2).mget("n", "a") == [b"1", large]
        proxy.drop_next_reply()
        assert await calls_on_a_thread() == 1
        assert await calls_on_a_thread() == 0
        proxy.go_silent()
        threading.Timer(0.2, proxy.restore).start()
        assert await calls_on_a_thread() == 1

    with Proxy(server.port) as proxy:
        link, large = link_to(proxy.url.replace("/0", "/2")), b"x" * 200_000
        run(main())


@pytest.mark.filterwarnings("error:unclosed.*(Connection|transport|Stream|raddr):ResourceWarning")
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("closes_the_link", [False, True])
@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_a_loop_has_few_connections_and_they_end_with_it(server, run, closes_the_link):
    async def main():
        await link.arun(ECHO, [], [b""])
        words = [b"%d" % n for n in range(50)]
        assert await asyncio.gather(*(link.arun(ECHO, [], [word]) for word in words)) == words
        assert proxy.open_connections <= 2 * MAX_CONNECTIONS
        if closes_the_link:
            link.close()

    with Proxy(server.port) as proxy:
        link = link_to(proxy.url)
        for _ in range(2):
            run(main())
            link.close()
            wait_until(lambda: proxy.open_connections == 0)


def test_a_loop_follows_a_name_that_a_thread_has_followed(server, tmp_path):
    async def main():
        for _ in range(2):
            await link.arun(COUNT, [b"n"], [])
        name.target = successor.port
        server.command("CLIENT", "KILL", "ID", link.call("CLIENT", "ID"))
        link.run(COUNT, [b"n"], [], durable=True)
        assert [await link.arun(COUNT, [b"n"], []) for _ in range(2)] == [2, 3]

    with RedisServer(tmp_path) as successor, Hosted(server.port) as name:
        link = link_to(name.url)
        asyncio.run(main())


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

        async def main():
            for _ in range(5):
                await link.arun(COUNT, [b"n"], [])

        asyncio.run(main())
        assert server.info("commandstats")["cmdstat_wait"]["calls"] >= 5
