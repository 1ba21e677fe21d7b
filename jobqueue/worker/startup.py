"""A child's side of its start: it imports the app, and tells its parent what it has found."""

import errno
import os
import re
import socket
import sys
import traceback
from typing import TypeVar

import jobqueue
from jobqueue import settings
from jobqueue.engine.connection.url import Login
from jobqueue.engine.store import Store
from jobqueue.jobs.app import load_app
from jobqueue.jobs.definition import registry
from jobqueue.migrate import migration
from jobqueue.model.errors import ConfigError, JobQueueError, Unavailable
from jobqueue.model.failure import ErrorInfo
from jobqueue.model.log import log
from jobqueue.model.text import mask_urls, printable
from jobqueue.partitions.changed_keys import ChangedKeys
from jobqueue.partitions.namespace import Namespace
from jobqueue.schedules.declaring import declarations
from jobqueue.worker.ending import end_process
from jobqueue.worker.key_check import KeyCheck
from jobqueue.worker.protocol.launch import (
    CHANNEL_DESCRIPTOR,
    PROTOCOL,
    Channel,
    Failed,
    Go,
    Launch,
    Loaded,
    NewLogin,
)
from jobqueue.worker.protocol.shared_status import SharedStatus
from jobqueue.worker.threads import Chore

_Message = TypeVar("_Message", Launch, Go)
_SHARE_LOGIN_EVERY = 0.5
_IMPORTER = re.compile(r"\bimportlib\b|jobqueue/(worker/startup|jobs/app)\.py$")
_ONE_PORT = (
    "Every worker process imports the app, and only one can hold a port. Open it with "
    "SO_REUSEPORT, or run one process and release with `jobqueue restart`."
)


class Startup:
    def __init__(self) -> None:
        if sys.argv[1:] != [PROTOCOL]:
            sys.exit("jobqueue has been upgraded under a running worker. Restart the worker.")
        os.set_inheritable(CHANNEL_DESCRIPTOR, False)
        self._shared_login: Login | None = None
        self._channel = Channel(socket.socket(fileno=CHANNEL_DESCRIPTOR))
        self.launch = self._await(Launch)

    def load(self, status: SharedStatus) -> tuple[Namespace, KeyCheck, Go]:
        """Returns once the parent says go. If the app cannot be used, the process ends."""
        sys.path[:0] = [folder for folder in self.launch.path if folder not in sys.path]
        try:
            settings.override(**self.launch.settings)
            _load_jobs()
            current = settings.current()
            # Its own connections, so that jobs that dispatch cannot crowd out the worker's calls.
            store = Namespace(
                current.url, current.namespace, settings.credentials(), current.encryption_keys
            )
            reached_redis = not self.launch.must_connect or _connect(store)
            key_check = KeyCheck(store, status)
            if reached_redis:
                _check_keys_if_possible(key_check)
        except BaseException as error:
            self._channel.send(_describe(error))
            end_process(1)
        definitions = set(registry.values())
        has_credentials = settings.credentials() is not None
        self._channel.send(
            Loaded(
                url=current.url,
                namespace=current.namespace,
                reached_redis=reached_redis,
                jobs=len(definitions),
                queues=sorted({definition.queue for definition in definitions}),
                schedules=[declared.listed_as(store) for declared in declarations.values()],
                has_credentials=has_credentials,
                is_thread_safe=is_thread_safe(),
            )
        )
        if has_credentials:
            Chore(lambda: self._share_login(store), "jobqueue-credentials").start()
        return store, key_check, self._await(Go)

    def _share_login(self, store: Store) -> float:
        """The parent has no way to call the app's `credentials` function itself."""
        login = store.link.rotating_login()
        if login and login != self._shared_login:
            self._channel.send(NewLogin(login.username, login.password))
            self._shared_login = login
        return _SHARE_LOGIN_EVERY

    def _await(self, kind: type[_Message]) -> _Message:
        message = self._channel.receive(wait=True)
        if not isinstance(message, kind):
            os._exit(1)  # The parent has died.
        return message


def is_thread_safe() -> bool:
    return all(definition.option("thread_safe") for definition in registry.values())


def _describe(error: BaseException) -> Failed:
    if isinstance(error, JobQueueError):
        return Failed(
            printable(mask_urls(str(error))), is_misconfigured=isinstance(error, ConfigError)
        )
    cause = str(ErrorInfo.capture(error)).partition("\n")[0].rstrip(".")
    message = f"The app does not import ({cause})."
    if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
        message += f" {_ONE_PORT}"
        error.add_note(_ONE_PORT)
    trace = traceback.TracebackException.from_exception(error)
    # The frames of the import machinery would hide the app's own.
    trace.stack[:] = [frame for frame in trace.stack if not _IMPORTER.search(frame.filename)]
    lines = printable("".join(trace.format()), multiline=True)
    return Failed(printable(mask_urls(message)), mask_urls(lines))


def _load_jobs() -> None:
    if not (app := settings.peek().app):
        raise ConfigError(
            "Name the modules that define your jobs: `jobqueue work shop.jobs`, "
            "JOBQUEUE_APP, or app under [tool.jobqueue] in pyproject.toml."
        )
    # A deploy may replace our own files before a job first uses one of these names.
    for name in jobqueue.__all__:
        if name != "Client":  # It is large, and few jobs need it.
            getattr(jobqueue, name)
    try:
        load_app(app)
    finally:
        # The patch may be the very reason why the import has failed.
        _refuse_green_threads()
    settings.refresh()
    if not registry:
        raise ConfigError(f"{', '.join(app)} defines no Job with a handle(). Check the name.")


def _refuse_green_threads() -> None:
    """Slots, timeouts and the shared connections all need threads of the operating system."""
    gevent, eventlet = sys.modules.get("gevent.monkey"), sys.modules.get("eventlet.patcher")
    if gevent and gevent.is_anything_patched():
        patch = "gevent's monkey patch"
    elif eventlet and eventlet.already_patched:
        patch = "eventlet's monkey patch"
    else:
        return
    raise ConfigError(
        f"The app applies {patch} on import, and a worker needs real threads. Apply it only where "
        "the web server starts, as in wsgi.py, and raise --concurrency for jobs that wait."
    )


def _connect(store: Namespace) -> bool:
    """A wrong password or format raises. An absent Redis can be waited for."""
    try:
        _migrate_if_needed(store)
        store.connect()
    except Unavailable:
        return False
    return True


def _migrate_if_needed(store: Store) -> None:
    if found := migration.survey(store):
        if not found.obstacle:
            log.info("migrating what an earlier release has stored", jobs=found.jobs)
        migration.migrate(store)


def _check_keys_if_possible(key_check: KeyCheck) -> None:
    """Whatever keeps the check from being made is for the process's own loop to report."""
    try:
        key_check.make()
    except ChangedKeys:
        raise
    except JobQueueError:
        pass
