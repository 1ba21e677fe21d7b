"""The link against servers that behave as the hosted services' documents say they do."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from redis import UsernamePasswordCredentialProvider

from jobqueue import Client
from jobqueue.engine.connection import credentials
from jobqueue.engine.connection.link import Link
from jobqueue.engine.connection.url import parse_url
from jobqueue.model import clock
from jobqueue.model.errors import ConfigError, Unavailable
from tests.support.hosted import Hosted, Tokens
from tests.support.scripts import script_of
from tests.support.servers import HOST, RedisServer, make_certificates
from tests.support.topologies import Cluster, await_replication
from tests.support.waiting import wait_until

COUNT = script_of("return redis.call('INCR', KEYS[1])")


def link_to(url, **options):
    return Link(parse_url(url), "{n}", **options)


def write(link, **options):
    return link.run(COUNT, [b"{n}"], [], durable=True, **options)


def waits(server):
    return server.info("commandstats").get("cmdstat_wait", {"calls": 0})["calls"]


@pytest.mark.parametrize(
    ("refused", "error"),
    [
        (b"EVALSHA", "ERR max requests limit exceeded. Limit: 500000, Usage: 500000"),
        (b"EVALSHA", "ERR Error running script: @user_script:3: ERR DB capacity quota exceeded"),
        (b"EVALSHA", "ERR core/ready.lua:12: READONLY You can't write against a replica."),
        (b"EVALSHA", "THROTTLED something that no document mentions"),
        (b"AUTH", "ERR max concurrent connections exceeded"),
        (b"HELLO", "ERR max daily request limit exceeded"),
    ],
)
def test_a_refusal_that_is_not_our_scripts_is_an_outage(server, refused, error):
    def refuse(command, session):
        return error if command[0] == refused else log_in(command, session)

    log_in = Tokens("secret")
    with Hosted(server.port, refuse) as service, ThreadPoolExecutor() as pool:
        link = link_to(service.url.replace("//", "//:secret@"))
        with pytest.raises(Unavailable):
            write(link, patience=0)
        reply = pool.submit(write, link)
        wait_until(lambda: service.refused.total() > 2)
        service.answer = log_in
        assert reply.result() == 1


@pytest.mark.parametrize("version", [b"6.0.14", None])
def test_a_server_too_old_to_run_jobs_is_refused_before_it_takes_any(server, version):
    def without_hello(command, session):
        return "ERR unknown command `HELLO`" if command[0] == b"HELLO" and not version else None

    info = server.info("server")
    real = info.get("valkey_version", info["redis_version"]).encode()

    def older(reply):
        reply = reply.replace(b"$6\r\nvalkey", b"$5\r\nredis")
        return reply.replace(b"$%d\r\n%s" % (len(real), real), b"$6\r\n6.0.14")

    with (
        Hosted(server.port, without_hello, older) as service,
        pytest.raises(ConfigError, match=r"6\.0.*Use Redis 6\.2"),
    ):
        write(link_to(service.url))
    assert server.command("DBSIZE") == 0


@pytest.fixture
def replicated(tmp_path):
    """A primary with a user who may not call INFO, and its replica."""
    with (
        RedisServer(tmp_path, acl=True) as primary,
        RedisServer(tmp_path, "--replicaof", HOST, primary.port, acl=True) as replica,
    ):
        await_replication(primary, 1)
        yield primary, replica


@pytest.mark.parametrize("user", ["default", "app"])
def test_a_plain_url_waits_for_the_replica_unless_it_says_not_to(replicated, user):
    primary, replica = replicated
    url = primary.url.replace("//app:", f"//{user}:")
    link, careless = link_to(url), link_to(f"{url}?replicas=0")
    write(link)
    before = waits(primary)
    for _ in range(20):
        assert write(link) == int(replica.command("GET", "{n}"))
        write(careless)
    assert waits(primary) - before == 20

    replica.freeze()
    with pytest.raises(Unavailable, match="fewer than 1 replicas"):
        write(link_to(f"{url}?replicas=1"), patience=0)
    before = waits(primary)
    for _ in range(50):
        write(link)
    assert waits(primary) - before < 20


def test_a_write_follows_a_name_that_has_moved_to_the_promoted_replica(replicated):
    primary, replica = replicated
    with Hosted(primary.port) as name:
        link = link_to(name.url.replace("//", "//:secret@"))
        write(link)
        replica.command("REPLICAOF", "NO", "ONE")
        name.target = replica.port
        write(link)
    assert replica.command("GET", "{n}") == b"2"


def test_a_cluster_without_wait_and_with_only_names_in_its_certificate(tmp_path):
    make_certificates(tmp_path, "localhost")
    config = ("--user", "app", "on", ">secret", "~*", "+@all", "-wait")
    with Cluster(tmp_path, replicas=1, config=config, tls=True) as cluster:
        url = cluster.url.replace("//", "//app:secret@")
        link = link_to(url.replace(HOST, "localhost"))
        assert [write(link), write(link)] == [1, 2]
        with pytest.raises(ConfigError, match=r"mismatch.*ssl_check_hostname=false"):
            write(link_to(url))
        assert write(link_to(f"{url}&ssl_check_hostname=false")) == 3


def test_a_server_without_wait_is_asked_only_once_and_the_risk_is_logged(replicated, caplog):
    def without_wait(command, session):
        return "ERR unknown command 'wait'" if command[0] == b"WAIT" else None

    with Hosted(replicated[0].port, without_wait) as service:
        link = link_to(service.url.replace("//", "//:secret@"))
        assert [write(link), write(link)] == [1, 2]
        assert service.refused == {"WAIT": 1}
    assert caplog.text.count("A failover can lose") == 1


def test_an_unknown_authority_names_the_option_that_helps(tmp_path):
    with RedisServer(tmp_path, "--tls-auth-clients", "no", tls=True) as server:
        url = server.url.partition("?")[0]
        with pytest.raises(ConfigError, match=r"self-signed.*\?ssl_cert_reqs=none"):
            write(link_to(url))
        assert write(link_to(f"{url}?ssl_cert_reqs=none")) == 1


def test_a_new_token_reaches_an_open_connection_before_the_old_one_ends(server, monkeypatch):
    monkeypatch.setattr(credentials, "_REFRESH", 0)
    tokens, issued = Tokens("first", "second"), ["first"]
    with Hosted(server.port, tokens) as service:
        link = link_to(service.url, credentials=lambda: ("app", issued[-1]))
        write(link)
        issued.append("second")
        write(link)
        tokens.valid.remove("first")
        issued.clear()  # The function now raises, and the last token still serves.
        assert write(link) == 3
        assert (service.accepted, service.refused) == (1, {})


def test_credentials_are_fetched_seldom_and_again_when_they_are_refused(server):
    tokens, fetched = Tokens("first"), []

    def fetch():
        fetched.extend(tokens.valid)
        return "app", fetched[-1]

    with Hosted(server.port, tokens) as service:
        link = link_to(service.url, credentials=fetch)
        assert [write(link), write(link)] == [1, 2]
        tokens.valid = {"second"}
        assert write(link) == 3
        assert fetched == ["first", "second"]

        for function, error, said in [
            (lambda: ("app", "hunter2"), Unavailable, "refuses the login"),
            (lambda: 1 / 0, Unavailable, "raised ZeroDivisionError"),
            (lambda: "hunter2", ConfigError, "a user name and a password"),
        ]:
            with pytest.raises(error, match=said) as raised:
                write(link_to(service.url, credentials=function), patience=0)
            assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("user", ["app", None])
def test_a_credential_provider_of_redis_py_serves_as_the_function(server, user):
    provider = UsernamePasswordCredentialProvider(user, "token")
    with Hosted(server.port, Tokens("token")) as service:
        assert write(Client(service.url, credentials=provider).store.link) == 1


_PATCHED_AFTER_IMPORT = """
import sys
from jobqueue.engine.connection.link import Link
from jobqueue.engine.connection.url import parse_url

link = Link(parse_url(sys.argv[1]), "")

from gevent import monkey
monkey.patch_all()
import gevent

calls = [gevent.spawn(link.call, "BLPOP", "go", 20, blocks=20) for _ in range(20)]
gevent.sleep(0.1)
print("still running", flush=True)
print(sum(bool(call.get()) for call in calls))
"""


def test_greenlets_that_wait_for_a_connection_do_not_freeze_their_process(server):
    command = [sys.executable, "-c", _PATCHED_AFTER_IMPORT, server.url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "still running\n"
        server.command("LPUSH", "go", *range(20))
        assert process.stdout.read() == "20\n"


def test_the_clock_sleeps_by_whatever_has_replaced_time_sleep_since_our_import(monkeypatch):
    slept = []
    monkeypatch.setattr("time.sleep", slept.append)
    clock.sleep(0.0123)
    assert 0.0123 in slept
