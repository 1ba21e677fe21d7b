"""Real PostgreSQL and MariaDB servers on loopback. None outlives the process that started it."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from itertools import count
from pathlib import Path

import sqlalchemy as sa

from tests.support.servers import HOST, Running, reserve_port
from tests.support.waiting import wait_until

# Stops the server once its standard input closes, which the owner's death does too.
_WATCHDOG = 'read -r _ || kill -"$1" "$0"'


def _find_program(name, *folders):
    """Debian keeps servers off the PATH."""
    if found := shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, folders)])):
        return found
    reason = f"{name} is not installed; install it to run this"
    if "pytest" in sys.modules:
        sys.modules["pytest"].skip(reason)
    raise SystemExit(reason)


class _DatabaseServer(Running):
    """A subclass has `commands`, which make the data folder and serve it, and `url`."""

    stop_signal = signal.SIGKILL

    def __init__(self):
        self._reservation = reserve_port()
        self.port = self._reservation.getsockname()[1]
        self._numbers = count()
        self._processes = []
        # The servers refuse to run as root, and another user cannot enter pytest's folders.
        self._user = "nobody" if os.getuid() == 0 else None
        self._folder = tempfile.mkdtemp(prefix="jobqueue-database-")
        if self._user:
            shutil.chown(self._folder, self._user)

    def start(self):
        prepare, serve = self.commands()
        options = {"user": self._user, "cwd": self._folder, "stdout": subprocess.DEVNULL}
        subprocess.run(prepare, check=True, **options)
        options |= {"stderr": subprocess.DEVNULL, "start_new_session": True}
        server = subprocess.Popen(serve, **options)
        watchdog = ["sh", "-c", _WATCHDOG, str(server.pid), str(self.stop_signal.value)]
        self._processes = [subprocess.Popen(watchdog, stdin=subprocess.PIPE, **options), server]
        wait_until(self._answers, 60, f"the database on port {self.port}")

    def kill(self):
        if self._processes:
            watchdog, server = self._processes
            watchdog.kill()
            watchdog.communicate()
            server.send_signal(self.stop_signal)
            server.wait()
        shutil.rmtree(self._folder)

    def new_database(self):
        """The URL of an empty database, as SQLAlchemy reads it."""
        name = f"shop{next(self._numbers)}"
        self._execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def _execute(self, sql):
        engine = sa.create_engine(self.url(), poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")
        with engine.connect() as connection:
            connection.exec_driver_sql(sql)

    def _answers(self):
        try:
            self._execute("SELECT 1")
        except sa.exc.OperationalError:
            return False
        return True


class PostgresServer(_DatabaseServer):
    stop_signal = signal.SIGQUIT  # Unlike SIGKILL, this frees its shared memory.

    def commands(self):
        initdb = _find_program("initdb", *Path("/usr/lib/postgresql").glob("*/bin"))
        flags = ["--username=app", "--auth=trust", "--no-sync", "--no-locale", "--encoding=UTF8"]
        settings = ["-D", "data", "-h", HOST, "-p", str(self.port), "-k", "", "-c", "fsync=off"]
        return [initdb, *flags, "data"], [Path(initdb).with_name("postgres"), *settings]

    def url(self, database="postgres"):
        return f"postgresql+psycopg://app@{HOST}:{self.port}/{database}"


class MariaDBServer(_DatabaseServer):
    MAX_ALLOWED_PACKET = 2**20

    def commands(self):
        """With no grant tables, an empty folder is all that it needs."""
        settings = {
            "datadir": f"{self._folder}/data",
            "socket": f"{self._folder}/socket",
            "bind-address": HOST,
            "port": self.port,
            "character-set-server": "utf8mb4",
            "max-allowed-packet": self.MAX_ALLOWED_PACKET,
            "innodb-log-file-size": "8M",
            "innodb-flush-log-at-trx-commit": 0,
        }
        flags = [f"--{name}={value}" for name, value in settings.items()]
        server = _find_program("mariadbd", "/usr/sbin")
        return ["mkdir", "data"], [server, "--no-defaults", "--skip-grant-tables", *flags]

    def url(self, database=""):
        return f"mysql+pymysql://app@{HOST}:{self.port}/{database}"


SERVERS = {"postgresql": PostgresServer, "mariadb": MariaDBServer}
_ASYNC_DRIVERS = {"postgresql": "asyncpg", "mysql": "aiomysql", "sqlite": "aiosqlite"}


def async_url(url):
    backend = url.get_backend_name()
    return url.set(drivername=f"{backend}+{_ASYNC_DRIVERS[backend]}")


def django_database(url):
    """An entry for Django's DATABASES. MySQL's needs `pymysql.install_as_MySQLdb()`."""
    if not url.host:
        options = {"timeout": 60}
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": url.database, "OPTIONS": options}
    address = {"HOST": url.host, "PORT": url.port, "USER": url.username, "NAME": url.database}
    return {"ENGINE": f"django.db.backends.{url.get_backend_name()}", **address}
