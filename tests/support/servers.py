"""A real Redis server on loopback. It never outlives the process that started it."""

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
from redis.retry import Retry

from jobqueue.engine.connection.dialer import resp2_options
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


class Running:
    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *exc_info):
        self.kill()


class RedisServer(Running):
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
        defaults = {"retry": Retry(NoBackoff(), 0), "ssl_check_hostname": False, **resp2_options()}
        options = {**defaults, **self.tls_options, **options}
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


def make_certificates(directory, name=HOST):
    """URL options for a new authority and a certificate for `name`, shared within `directory`."""
    import trustme

    authority_file, certificate_file = Path(directory) / "ca.pem", Path(directory) / "cert.pem"
    if not authority_file.exists():
        authority = trustme.CA()
        authority.cert_pem.write_to_path(authority_file)
        authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(certificate_file)
    return {"ssl_ca_certs": str(authority_file), "ssl_certfile": str(certificate_file)}
