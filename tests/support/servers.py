"""Real Redis servers on loopback: alone, under Sentinel, or as a Cluster.

Each is a context manager, and none outlives the process that started it.
"""

import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, urlencode

import redis
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.retry import Retry

from tests.support.waiting import wait_until

HOST = "127.0.0.1"
ACL_USER = "app"
ACL_RULES = ("~*", "&*", "+@all", "-@admin", "-@dangerous")

# Kills a server once its standard input closes, which the owner's death does too. Its own session
# keeps it clear of signals sent to the owner's process group.
_WATCHDOG = 'read -r _ || kill -9 "$0"'


def reserve_port():
    """Return a socket that keeps a free port from being handed to anyone else.

    It is bound but does not listen, so a server with SO_REUSEADDR can use the port, and restart
    on it, while connections are refused whenever that server is down.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((HOST, 0))
    if sys.platform != "linux":
        # Elsewhere only SO_REUSEPORT shares a port, and Redis does not set it.
        holder = _Released(holder)
    return holder


class _Released:
    def __init__(self, holder):
        self._name = holder.getsockname()
        holder.close()

    def getsockname(self):
        return self._name


def _require_redis():
    if shutil.which("redis-server"):
        return
    reason = "redis-server is not on PATH; install Redis to run this"
    if "pytest" in sys.modules:
        sys.modules["pytest"].skip(reason)
    raise SystemExit(reason)


class _Running:
    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *exc_info):
        self.kill()


class RedisServer(_Running):
    """One server. `config` is given as on its command line: "--maxmemory", "2mb".

    `aof` syncs every write to disk. `password` protects the default user or, with `acl`, a user
    without admin or dangerous commands. `tls` serves TLS only. `url` carries what is needed to
    get in; `client()` always has full rights.
    """

    def __init__(self, directory, *config, aof=False, password="", acl=False, tls=False):
        self._reservation = reserve_port()
        self.port = self._reservation.getsockname()[1]
        self.directory = Path(directory) / f"redis-{self.port}"
        self.directory.mkdir(parents=True, exist_ok=True)
        self.username = ACL_USER if acl else ""
        self.password = password or ("secret" if acl else "")
        self.tls_options = make_certificates(directory) if tls else {}
        self.process = None
        self._watchdog = None
        self._arguments = [*self._settings(aof), *map(str, config)]

    @property
    def url(self):
        return self.url_through("", [self], "/0")

    def url_through(self, kind, hosts, path, **options):
        """A URL that names `hosts` and has this server's login and certificates."""
        scheme = "rediss" if self.tls_options else "redis"
        login = f"{self.username}:{quote(self.password, safe='')}@" if self.password else ""
        addresses = ",".join(f"{HOST}:{host.port}" for host in hosts)
        query = urlencode({**self.tls_options, **options}, safe="/", quote_via=quote)
        return f"{scheme}{kind}://{login}{addresses}{path}?{query}".removesuffix("?")

    def client(self, **options):
        options = {"protocol": 2, "retry": Retry(NoBackoff(), 0), **self.tls_options, **options}
        return redis.Redis(
            HOST, self.port, password=self.password or None, ssl=bool(self.tls_options), **options
        )

    def command(self, *words):
        """The raw reply to one command."""
        with self.client() as client:
            client.response_callbacks.clear()
            return client.execute_command(*words)

    def info(self, section):
        with self.client() as client:
            return client.info(section)

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def start(self):
        """Start, unless running, and wait until the data is loaded."""
        _require_redis()
        if not self.running:
            self._dismiss_watchdog()
            with (self.directory / "log").open("ab") as log:
                self.process = subprocess.Popen(
                    ["redis-server", *self._arguments],
                    cwd=self.directory,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            self._watchdog = subprocess.Popen(
                ["sh", "-c", _WATCHDOG, str(self.process.pid)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        wait_until(self._answers, what=f"Redis on port {self.port}")
        return self

    def stop(self):
        """Shut down cleanly."""
        self._end(signal.SIGTERM)

    def kill(self):
        self._end(signal.SIGKILL)

    def restart(self):
        self.stop()
        self.start()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def _settings(self, aof):
        settings = ["--bind", HOST, "--save", "", "--repl-diskless-sync-delay", "0"]
        if self.tls_options:
            settings += ["--port", "0", "--tls-port", str(self.port), "--tls-replication", "yes"]
            settings += ["--tls-cluster", "yes"]
            settings += ["--tls-ca-cert-file", self.tls_options["ssl_ca_certs"]]
            settings += ["--tls-cert-file", self.tls_options["ssl_certfile"]]
            settings += ["--tls-key-file", self.tls_options["ssl_certfile"]]
        else:
            settings += ["--port", str(self.port)]
        if aof:
            settings += ["--appendonly", "yes", "--appendfsync", "always"]
        if self.password:
            settings += ["--requirepass", self.password, "--masterauth", self.password]
        if self.username:
            settings += ["--user", self.username, "on", f">{self.password}", *ACL_RULES]
        return settings

    def _answers(self):
        if not self.running:
            raise RuntimeError(f"Redis exited:\n{(self.directory / 'log').read_text()[-2000:]}")
        with suppress(redis.ConnectionError, redis.TimeoutError):
            return self.command("PING")
        return False

    def _end(self, how):
        if self.running:
            self.process.send_signal(how)
            self.thaw()
            self.process.wait()
        self._dismiss_watchdog()

    def _dismiss_watchdog(self):
        if self._watchdog:
            self._watchdog.kill()
            self._watchdog.communicate()
            self._watchdog = None


def make_certificates(directory):
    """URL options for a new authority and a loopback certificate, shared within `directory`."""
    import trustme

    authority_file, certificate_file = Path(directory) / "ca.pem", Path(directory) / "cert.pem"
    if not authority_file.exists():
        authority = trustme.CA()
        authority.cert_pem.write_to_path(authority_file)
        authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(certificate_file)
    return {"ssl_ca_certs": str(authority_file), "ssl_certfile": str(certificate_file)}


class _Sentinel(RedisServer):
    def __init__(self, directory, lines, password, tls):
        super().__init__(directory, password=password, tls=tls)
        (self.directory / "sentinel.conf").write_text("\n".join(lines) + "\n")
        self._arguments = ["sentinel.conf", "--sentinel", *self._arguments]

    def rows(self, subject):
        rows = self.command("SENTINEL", subject, SentinelGroup.service)
        return [dict(zip(row[::2], row[1::2], strict=True)) for row in rows]

    def primary_port(self):
        return int(self.command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", SentinelGroup.service)[1])


def _await_replication(primary, replicas):
    """Wait until that many replicas confirm a write, which they do only once fully attached.

    It takes two writes: the first may reach a replica in its snapshot, before its stream flows.
    """
    with primary.client(single_connection_client=True) as client:

        def confirmed():
            client.publish("warm-up", "")
            return client.wait(replicas, 100) >= replicas

        for _ in range(2):
            wait_until(confirmed, what="replicas to catch up")


class SentinelGroup(_Running):
    """A primary and its replicas (`servers`), watched by `sentinels`."""

    service = "jobs"

    def __init__(self, directory, replicas=1, sentinels=3, *, sentinel_password="", **options):
        first = RedisServer(directory, **options)
        self.servers = [first] + [
            RedisServer(directory, "--replicaof", HOST, first.port, **options)
            for _ in range(replicas)
        ]
        lines = [
            f"sentinel monitor {self.service} {HOST} {first.port} {sentinels // 2 + 1}",
            f"sentinel down-after-milliseconds {self.service} 1000",
            f"sentinel failover-timeout {self.service} 2000",
            f"sentinel parallel-syncs {self.service} 9",
        ]
        if first.password:
            lines.append(f"sentinel auth-pass {self.service} {first.password}")
        self.sentinels = [
            _Sentinel(directory, lines, sentinel_password, bool(first.tls_options))
            for _ in range(sentinels)
        ]

    @property
    def url(self):
        password = self.sentinels[0].password
        options = {"sentinel_password": password} if password else {}
        path = f"/{self.service}/0"
        return self.servers[0].url_through("+sentinel", self.sentinels, path, **options)

    def start(self):
        for server in self.servers:
            server.start()
        _await_replication(self.servers[0], len(self.servers) - 1)
        for sentinel in self.sentinels:
            sentinel.start()
            # Redis 7 lets tests shorten the Sentinels' periods; on 6.2 they only take longer.
            with suppress(redis.ResponseError):
                periods = ("info-period", 300, "ping-period", 100, "publish-period", 200)
                sentinel.command("SENTINEL", "DEBUG", *periods, "ask-period", 100)
        wait_until(self._acquainted, what="the Sentinels to know everyone")
        return self

    def kill(self):
        for server in (*self.sentinels, *self.servers):
            server.kill()

    stop = kill

    def primary(self):
        """The server that the first living Sentinel names."""
        port = self._living_sentinels()[0].primary_port()
        return next(server for server in self.servers if server.port == port)

    def replicas(self):
        primary = self.primary()
        return [server for server in self.servers if server is not primary]

    def failover(self):
        """Run SENTINEL FAILOVER and return the new primary.

        The last Sentinel leads it, so that a client of the first hears of it late.
        """
        old = self.primary()

        def accepted():
            with suppress(redis.ResponseError):  # No replica is ready yet.
                return self._living_sentinels()[-1].command("SENTINEL", "FAILOVER", self.service)

        wait_until(accepted, what="a Sentinel to start the failover")
        return self.await_successor(old)

    def kill_primary(self):
        """Kill the primary and return the one that the Sentinels elect."""
        old = self.primary()
        old.kill()
        return self.await_successor(old)

    def await_successor(self, old):
        wait_until(
            lambda: all(each.primary_port() != old.port for each in self._living_sentinels()),
            timeout=40,
            what="a new primary",
        )
        return self.primary()

    def _living_sentinels(self):
        return [sentinel for sentinel in self.sentinels if sentinel.running]

    def _acquainted(self):
        return all(
            len(sentinel.rows("SENTINELS")) == len(self.sentinels) - 1
            and [row[b"master-link-status"] for row in sentinel.rows("REPLICAS")]
            == [b"ok"] * (len(self.servers) - 1)
            for sentinel in self.sentinels
        )


class _Node(RedisServer):
    def __init__(self, directory, **options):
        self._bus_reservation = reserve_port()
        self.bus_port = self._bus_reservation.getsockname()[1]
        super().__init__(
            directory,
            *("--cluster-enabled", "yes", "--cluster-port", self.bus_port),
            *("--cluster-node-timeout", 1000, "--cluster-replica-validity-factor", 0),
            *("--cluster-allow-replica-migration", "no", "--repl-ping-replica-period", 1),
            **options,
        )

    @property
    def id(self):
        return self.command("CLUSTER", "MYID")

    def owners(self, slot):
        """The ports of a slot's primary and replicas, as this node sees them."""
        for first, last, *owners in self.command("CLUSTER", "SLOTS"):
            if first <= slot <= last:
                return [owner[1] for owner in owners]
        return []


class Cluster(_Running):
    """Three primaries, with `replicas` replicas each. It needs Redis 7, for --cluster-port."""

    _RANGES = ((0, 5460), (5461, 10922), (10923, 16383))

    def __init__(self, directory, replicas=0, **options):
        self.nodes = [_Node(directory, **options) for _ in range(3 * (1 + replicas))]

    @property
    def url(self):
        return self.nodes[0].url_through("+cluster", self.nodes[:3], "")

    def start(self):
        for epoch, node in enumerate(self.nodes, 1):
            node.start()
            node.command("CLUSTER", "SET-CONFIG-EPOCH", epoch)
        for node, slots in zip(self.nodes, self._RANGES, strict=False):
            node.command("CLUSTER", "ADDSLOTSRANGE", *slots)
        for index, node in enumerate(self.nodes):
            for other in self.nodes[:index]:
                node.command("CLUSTER", "MEET", HOST, other.port, other.bus_port)
        self._await_everywhere(lambda node: len(node.command("CLUSTER", "SLOTS")) == 3)
        for index, node in enumerate(self.nodes[3:]):
            node.command("CLUSTER", "REPLICATE", self.nodes[index % 3].id)
        group = len(self.nodes) // 3
        for node in self.nodes[:3]:
            _await_replication(node, group - 1)
        self._await_everywhere(
            lambda node: (
                b"cluster_state:ok" in node.command("CLUSTER", "INFO")
                and all(len(row) - 2 == group for row in node.command("CLUSTER", "SLOTS"))
            )
        )
        return self

    def kill(self):
        for node in self.nodes:
            node.kill()

    stop = kill

    def node_for(self, key):
        """The primary that owns `key`."""
        return self._owners(key)[0]

    def failover(self, key, *mode):
        """Promote a replica of `key`'s primary and return it. `mode` may be FORCE or TAKEOVER."""
        replica = wait_until(lambda: self._owners(key)[1:], what="a replica")[0]
        _await_replication(self.node_for(key), 1)
        replica.command("CLUSTER", "FAILOVER", *mode)
        self._await_owner(key, replica)
        return replica

    def kill_primary(self, key):
        """Kill `key`'s primary and return the replica that is elected."""
        old = self.node_for(key)
        old.kill()
        self._await_everywhere(lambda node: node.owners(_slot(key))[:1] not in ([], [old.port]))
        return self.node_for(key)

    def migrate(self, key, midway=lambda: None):
        """Move `key`'s slot to another primary, key by key, and return that primary.

        `midway` is called after each key has moved.
        """
        slot, source = _slot(key), self.node_for(key)
        primaries = [
            node
            for node in self.nodes
            if node.running and node.info("replication")["role"] == "master"
        ]
        target = next(node for node in primaries if node is not source)
        login = ("AUTH", target.password) if target.password else ()
        target.command("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        source.command("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
        while keys := source.command("CLUSTER", "GETKEYSINSLOT", slot, 1):
            source.command("MIGRATE", HOST, target.port, keys[0], 0, 5000, *login)
            midway()
        for node in dict.fromkeys([target, source, *primaries]):
            node.command("CLUSTER", "SETSLOT", slot, "NODE", target.id)
        self._await_owner(key, target)
        return target

    def _owners(self, key):
        by_port = {node.port: node for node in self.nodes}
        informant = next(node for node in self.nodes if node.running)
        return [by_port[port] for port in informant.owners(_slot(key))]

    def _await_owner(self, key, owner):
        self._await_everywhere(lambda node: node.owners(_slot(key))[:1] == [owner.port])

    def _await_everywhere(self, holds):
        wait_until(
            lambda: all(holds(node) for node in self.nodes if node.running),
            what="the cluster's nodes to agree",
        )


def _slot(key):
    return key_slot(key.encode() if isinstance(key, str) else key)
