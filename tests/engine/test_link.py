"""The link against one real server. Failovers are in test_topology.py."""

import ctypes
import os
import random
import re
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from redis.connection import URL_QUERY_ARGUMENT_PARSERS

from jobqueue.engine.connection.in_memory import in_memory_link
from jobqueue.engine.connection.link import MAX_CONNECTIONS, Link, NotSent, Rejected
from jobqueue.engine.connection.url import parse_url
from jobqueue.model.errors import ConfigError, JobQueueError, JobTimeout, Unavailable
from tests.support.proxy import Proxy
from tests.support.scripts import script_of
from tests.support.servers import HOST, RedisServer, make_certificates
from tests.support.waiting import wait_until

ECHO = script_of("return ARGV[1]")
COUNT = script_of("return redis.call('INCR', KEYS[1])")
REFUSE = script_of("return redis.error_reply('JQ TAKEN that name is in use')")


def link_to(url):
    return Link(parse_url(url), "{test}")


def count(link, **options):
    return link.run(COUNT, [b"n"], [], **options)


def refusals(server, code):
    found = re.search(rf"errorstat_{code}:count=(\d+)", str(server.command("INFO", "errorstats")))
    return int(found[1]) if found else 0


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server


@pytest.fixture
def proxy(server):
    with Proxy(server.port) as proxy:
        yield proxy


def test_replies_are_raw_and_a_flushed_script_runs_once(server):
    link = link_to(server.url)
    assert count(link) == 1
    server.command("SCRIPT", "FLUSH")
    assert count(link) == 2
    link.call("HSET", "h", "é", 1)
    assert link.call("HGETALL", "h") == ["é".encode(), b"1"]


def test_a_refusal_by_our_script_carries_its_code_and_keeps_the_connection(proxy):
    link = link_to(proxy.url)
    with pytest.raises(Rejected) as raised:
        link.run(REFUSE, [], [])
    assert (raised.value.code, str(raised.value)) == ("TAKEN", "that name is in use")
    assert count(link) == proxy.accepted == 1


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("return redis.call('LPUSH', KEYS[1], 1)", "WRONGTYPE"),
        ("return redis.call('NO-SUCH-COMMAND')", "Unknown (Redis )?command"),
        ("return {} + 1", "arithmetic"),
        ("return redis.error_reply('ERR core/jobs.lua:12: a nil value')", "core/jobs.lua:12"),
    ],
)
def test_a_fault_of_our_script_is_no_outage_and_is_not_sent_again(server, source, said):
    with pytest.raises(JobQueueError, match=said) as raised:
        link_to(server.url).run(script_of(f"redis.call('INCR', KEYS[1]) {source}"), [b"n"], [])
    assert type(raised.value) is JobQueueError
    assert server.command("GET", "n") == b"1"


def test_a_link_in_memory_behaves_as_a_real_one():
    link = in_memory_link()
    assert count(link, durable=True) == 1
    with pytest.raises(Rejected, match=r"^that name is in use$"):
        link.run(REFUSE, [], [])


def test_sixteen_mebibytes_travel_both_ways(server):
    blob = random.Random(1).randbytes(16 << 20)
    assert link_to(server.url).run(ECHO, [], [blob]) == blob


@pytest.mark.parametrize("size", [10, 100 << 10, 2 << 20])
def test_commands_before_a_script_are_resent_with_it(proxy, size):
    link, blob = link_to(proxy.url), random.Random(1).randbytes(size)
    read = script_of("return redis.call('GET', KEYS[1])")
    assert link.run(read, [b"a"], [], before=[("SET", b"a", blob, "NX", "PX", 60_000)]) == blob
    proxy.drop_next_reply(read.sha.encode())
    assert link.run(read, [b"n"], [], before=[("INCR", "n")]) == b"2"
    assert link.pipeline([("GET", "a"), ("GET", "none"), ("GET", "a")]) == [blob, None, blob]


def test_a_pipeline_takes_one_read_of_the_server_and_raises_its_first_error(server):
    link = link_to(server.url)
    stats = [link.call("INFO", "stats"), *link.pipeline([("INFO", "stats")] * 3)]
    reads = [int(each.split(b"total_reads_processed:")[1].split()[0]) for each in stats]
    assert reads[0] < reads[1] == reads[3]
    with pytest.raises(JobQueueError, match="WRONGTYPE"):
        link.pipeline([("SET", "a", 1), ("LPUSH", "a", 1), ("GET", "a")])
    assert link.pipeline([("ECHO", "next")]) == [b"next"]
    assert link.pipeline([]) == []


def test_a_refused_command_does_not_hide_that_the_script_behind_it_has_run(server):
    link = link_to(server.url).fail_fast()
    link.run(ECHO, [], [1])
    server.command("CONFIG", "SET", "min-replicas-to-write", 1)
    with pytest.raises(Unavailable, match="too few replicas") as raised:
        link.run(ECHO, [], [1], before=[("SET", "a", 1)], patience=0)
    assert not isinstance(raised.value, NotSent)


def test_redis_py_is_imported_only_by_the_first_connection(server):
    code = f"""
import sys, jobqueue
client = jobqueue.Client({server.url!r})
assert "redis" not in sys.modules
client.store.link.call("PING")
assert "redis" in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_unix_socket_and_a_database_number_are_honoured(tmp_path_factory):
    directory = tmp_path_factory.mktemp("unix")
    with RedisServer(directory, "--unixsocket", directory / "s") as server:
        count(link_to(f"unix://{directory}/s?db=3"))
        assert server.client(db=3).get("n") == b"1"


def test_a_lost_reply_is_answered_by_sending_again(proxy):
    proxy.drop_next_reply(COUNT.sha.encode())
    assert count(link_to(proxy.url)) == 2
    assert proxy.dropped == 1


def test_a_fail_fast_link_says_not_sent_only_of_what_cannot_have_run(server, proxy):
    link = link_to(proxy.url).fail_fast()
    proxy.drop_next_reply(COUNT.sha.encode())
    assert count(link) == 2

    proxy.drop_next_reply(COUNT.sha.encode())
    with pytest.raises(Unavailable) as raised:
        count(link, patience=0)
    assert not isinstance(raised.value, NotSent)

    direct = link_to(server.url).fail_fast()
    assert count(direct) == 4
    server.kill()
    with pytest.raises(NotSent, match="refused"):
        count(direct)


def test_fail_fast_siblings_avoid_a_server_that_one_has_found_silent(server):
    link = link_to(server.url)
    sibling = link.sibling("{other}").fail_fast()
    assert [count(link), count(sibling)] == [1, 2]
    server.freeze()
    with pytest.raises(Unavailable):
        link.call("PING", patience=0)
    with pytest.raises(NotSent):
        count(sibling)
    server.thaw()
    assert [count(link), count(sibling)] == [3, 4]


def test_a_silent_socket_is_replaced(server, proxy):
    link = link_to(proxy.url)
    count(link)
    proxy.go_silent()
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(count, link)
        wait_until(lambda: proxy.swallowed)
        proxy.restore()
        assert reply.result() == 2


def test_a_restart_goes_unnoticed(server):
    link = link_to(server.url.replace("/0", "/5"))
    count(link)
    server.restart()
    assert count(link) == 1
    assert server.client(db=5).get("n") == b"1"


def test_a_blocking_command_outlasts_the_read_timeout(proxy):
    assert link_to(proxy.url).call("BLPOP", "none", 0.8, blocks=0.8, patience=0) is None
    assert proxy.accepted == 1


def test_a_frozen_server_is_unavailable_within_five_seconds_for_every_thread(server):
    link = link_to(server.url)
    count(link)
    server.freeze()

    def seconds_until_unavailable(_):
        began = time.monotonic()
        with pytest.raises(Unavailable):
            count(link)
        return time.monotonic() - began

    with ThreadPoolExecutor(40) as pool:
        assert max(pool.map(seconds_until_unavailable, range(40))) < 5
    server.thaw()
    assert link.call("PING") == b"PONG"


def test_a_refused_connection_fails_early_and_hides_the_password(tmp_path):
    never_started = RedisServer(tmp_path, password="hunter2")
    began = time.monotonic()
    with pytest.raises(Unavailable, match=r":\*\*\*@127.0.0.1.*refused.*is running") as raised:
        count(link_to(never_started.url))
    assert time.monotonic() - began < 2.5
    assert "hunter2" not in str(raised.value)


def test_resending_pauses_between_attempts(proxy):
    proxy.cut()
    with pytest.raises(Unavailable):
        count(link_to(proxy.url), patience=0.5)
    assert 2 <= proxy.accepted <= 10


@pytest.mark.parametrize("code", ["READONLY", "NOREPLICAS", "MASTERDOWN"])
def test_a_passing_refusal_is_waited_out(server, tmp_path, code):
    absent = RedisServer(tmp_path)
    if code == "NOREPLICAS":
        server.command("CONFIG", "SET", "min-replicas-to-write", 1)
    else:
        stale = "no" if code == "MASTERDOWN" else "yes"
        server.command("CONFIG", "SET", "replica-serve-stale-data", stale)
        server.command("REPLICAOF", "127.0.0.1", absent.port)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(count, link_to(server.url))
        wait_until(lambda: refusals(server, code))
        server.command("REPLICAOF", "NO", "ONE")
        server.command("CONFIG", "SET", "min-replicas-to-write", 0)
        assert reply.result() == 1


def test_full_memory_is_reported_without_resending(server):
    server.command("CONFIG", "SET", "maxmemory", 1)
    with pytest.raises(Unavailable, match="memory is full"):
        count(link_to(server.url))
    assert refusals(server, "OOM") == 1


def test_a_user_without_admin_commands_works_over_tls(tmp_path):
    with RedisServer(tmp_path, tls=True, acl=True, password="p@ss/word") as server:
        link = link_to(server.url)
        assert [count(link, durable=True) for _ in range(2)] == [1, 2]
        # It asks once for the replicas, and can do without the answer.
        with server.client() as client:
            assert [(each["object"], each["count"]) for each in client.acl_log()] == [("info", 1)]
        with pytest.raises(ConfigError, match="permission"):
            link.call("KEYS", "*")
        server.command("ACL", "SETUSER", "app", "-incr")
        with pytest.raises(ConfigError, match="permission"):
            count(link)


def test_a_bad_certificate_is_a_config_error(tmp_path, tmp_path_factory):
    stranger = make_certificates(tmp_path_factory.mktemp("stranger"))
    with RedisServer(tmp_path, tls=True) as server:
        ours = server.tls_options["ssl_ca_certs"]
        for url, said in [
            (server.url.replace(ours, stranger["ssl_ca_certs"]), "TLS with .* failed"),
            (server.url.replace("127.0.0.1", "localhost"), "mismatch"),
            (server.url.replace(ours, f"{ours}.gone"), "not a file"),
            (server.url.replace(ours, __file__), "ssl_ options"),
            (server.url.replace(server.tls_options["ssl_certfile"], ours), "ssl_ options"),
            (f"{server.url}&ssl_min_version=new", "ssl_min_version"),
            (f"{server.url}&ssl_ciphers=none", "cipher"),
        ]:
            with pytest.raises(ConfigError, match=said):
                count(link_to(url))


def test_verify_flags_are_applied_or_refused_but_never_dropped(tmp_path):
    with RedisServer(tmp_path, tls=True) as server:
        lenient = link_to(f"{server.url}&ssl_exclude_verify_flags=VERIFY_X509_STRICT")
        strict = link_to(f"{server.url}&ssl_include_verify_flags=VERIFY_CRL_CHECK_LEAF")
        if "ssl_exclude_verify_flags" in URL_QUERY_ARGUMENT_PARSERS:
            assert count(lenient) == 1
        with pytest.raises(ConfigError, match=r"certificate CRL|Upgrade the package redis"):
            count(strict)


@pytest.mark.parametrize(
    ("alert", "error", "tries"),
    [(80, Unavailable, "several"), (20, Unavailable, "several"), (48, ConfigError, "one")],
    ids=["internal error", "bad record", "unknown authority"],
)
def test_a_tls_alert_is_an_outage_unless_it_is_about_the_settings(alert, error, tries):
    greetings = []

    def send_alerts():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as client:
                    greetings.append(client.recv(65536))
                    client.sendall(b"\x15\x03\x03\x00\x02\x02" + bytes([alert]))

    with socket.create_server((HOST, 0)) as listener:
        threading.Thread(target=send_alerts, daemon=True).start()
        with pytest.raises(error, match="ALERT"):
            count(link_to(f"rediss://{HOST}:{listener.getsockname()[1]}"), patience=1)
        listener.shutdown(socket.SHUT_RDWR)
    assert ("one" if len(greetings) == 1 else "several") == tries


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("redis://:hunter3@127.0.0.1:{}", "wrong password"),
        ("redis://127.0.0.1:{}", "needs a password"),
        ("redis://hunter2@127.0.0.1:{}", "lone word before the @ is a username"),
        ("redis://:hunter2@127.0.0.1:{}/99", "no database 99"),
        ("redis+cluster://:hunter2@127.0.0.1:{}", "Use redis://127"),
    ],
)
def test_a_url_that_does_not_fit_the_server_is_a_config_error(tmp_path, url, said):
    with RedisServer(tmp_path, password="hunter2") as server:
        with pytest.raises(ConfigError, match=said) as raised:
            count(link_to(url.format(server.port)))
        assert "hunter" not in str(raised.value)


def test_many_threads_share_few_connections_and_get_their_own_replies(proxy):
    link = link_to(proxy.url)
    proxy.delay = 0.002
    with ThreadPoolExecutor(64) as pool:
        replies = list(pool.map(lambda n: int(link.run(ECHO, [], [n])), range(640)))
    assert replies == list(range(640))
    assert proxy.accepted <= MAX_CONNECTIONS
    link.close()
    wait_until(lambda: proxy.open_connections == 0)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_uses_connections_of_its_own(server):
    link = link_to(server.url)
    ours = link.call("CLIENT", "ID")
    if (child := os.fork()) == 0:
        try:
            os._exit(link.call("CLIENT", "ID") == ours)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert link.call("CLIENT", "ID") == ours


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_interrupted_calls_neither_mix_up_replies_nor_shrink_the_pool(server):
    link = link_to(server.url)
    rng = random.Random(1)
    wrong = []

    def hammer(started, stop):
        with suppress(JobTimeout):
            started.append(True)
            while not stop:
                word = rng.randbytes(8)
                if link.run(ECHO, [], [word]) != word:
                    wrong.append(word)

    for _ in range(100):
        started, stop = [], []
        thread = threading.Thread(target=hammer, args=(started, stop))
        thread.start()
        wait_until(started.copy)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(thread.ident), ctypes.py_object(JobTimeout)
        )
        stop.append(True)
        thread.join()
    assert not wrong
    with ThreadPoolExecutor(MAX_CONNECTIONS) as pool:
        for _ in range(MAX_CONNECTIONS):
            pool.submit(link.call, "BLPOP", "go", 20, blocks=20)
        wait_until(lambda: server.info("clients")["blocked_clients"] == MAX_CONNECTIONS, 10)
        server.command("LPUSH", "go", *range(MAX_CONNECTIONS))
