"""Real Redis servers under Sentinel, or as a Cluster. Each group is a context manager."""

from contextlib import suppress

import redis
from redis.crc import key_slot

from tests.support.servers import HOST, RedisServer, Running, reserve_port
from tests.support.waiting import wait_until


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


class StaleSentinel(_Sentinel):
    """A Sentinel that goes on naming `server` as the primary, whatever becomes of it."""

    def __init__(self, directory, server):
        lines = [
            f"sentinel monitor {SentinelGroup.service} {HOST} {server.port} 9",
            # So it and the other Sentinels never hear of each other.
            f"sentinel rename-command {SentinelGroup.service} SUBSCRIBE PING",
            f"sentinel rename-command {SentinelGroup.service} PUBLISH PING",
        ]
        super().__init__(directory, lines, "", False)


def await_replication(primary, replicas):
    """Wait until that many replicas confirm a write, which they do only once fully attached.

    It takes two writes: the first may reach a replica in its snapshot, before its stream flows.
    """
    with primary.client(single_connection_client=True) as client:

        def confirmed():
            client.publish("warm-up", "")
            return client.wait(replicas, 100) >= replicas

        for _ in range(2):
            wait_until(confirmed, what="replicas to catch up")


class SentinelGroup(Running):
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
        await_replication(self.servers[0], len(self.servers) - 1)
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
    def __init__(self, directory, *config, **options):
        self._bus_reservation = reserve_port()
        self.bus_port = self._bus_reservation.getsockname()[1]
        super().__init__(
            directory,
            *("--cluster-enabled", "yes", "--cluster-port", self.bus_port),
            *("--cluster-node-timeout", 1000, "--cluster-replica-validity-factor", 0),
            *("--cluster-allow-replica-migration", "no", "--repl-ping-replica-period", 1),
            *config,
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


class Cluster(Running):
    """Three primaries, with `replicas` replicas each. It needs Redis 7, for --cluster-port."""

    _RANGES = ((0, 5460), (5461, 10922), (10923, 16383))

    def __init__(self, directory, replicas=0, config=(), **options):
        self.nodes = [_Node(directory, *config, **options) for _ in range(3 * (1 + replicas))]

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
            await_replication(node, group - 1)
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
        await_replication(self.node_for(key), 1)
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
        source = next(node for node in self.nodes if node.running)
        return [by_port[port] for port in source.owners(_slot(key))]

    def _await_owner(self, key, owner):
        self._await_everywhere(lambda node: node.owners(_slot(key))[:1] == [owner.port])

    def _await_everywhere(self, holds):
        wait_until(
            lambda: all(holds(node) for node in self.nodes if node.running),
            what="the cluster's nodes to agree",
        )


def _slot(key):
    return key_slot(key.encode() if isinstance(key, str) else key)
