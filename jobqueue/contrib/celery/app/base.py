"""The app: it makes tasks, and completes itself once a worker or a command has imported it."""

import inspect
import logging
import os
import socket
import sys
from collections.abc import Callable
from hashlib import sha256
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import jobqueue
from jobqueue import ConfigError
from jobqueue.contrib.celery import beat, signals
from jobqueue.contrib.celery._state import apps, building, current_task, get_current_app, tasks
from jobqueue.contrib.celery.app.control import Control
from jobqueue.contrib.celery.app.task import Task
from jobqueue.contrib.celery.canvas import ACCUMULATE, send_checked, signature
from jobqueue.contrib.celery.config import Config, imported
from jobqueue.contrib.celery.job_classes import OUR_OPTIONS, check_options
from jobqueue.contrib.celery.result import AsyncResult, GroupResult

_ARGUMENTS = {"broker": "broker_url", "backend": "result_backend"}


class Celery:
    AsyncResult, GroupResult = AsyncResult, GroupResult
    signature = staticmethod(signature)
    tasks, current_task = tasks, current_task

    def __init__(
        self,
        main: str | None = None,
        *,
        task_cls: Any = None,
        config_source: Any = None,
        namespace: str | None = None,
        set_as_current: bool = True,
        **settings: Any,
    ) -> None:
        self.main, self.conf, self.control = main, Config(), Control()
        self._task_class = task_cls or getattr(self, "task_cls", Task)
        self._searches: list[tuple[Any, str | None]] = []
        self._is_checked = self._is_finalized = False
        self.on_after_configure = signals.Signal("on_after_configure")
        self.on_after_finalize = signals.Signal("on_after_finalize")
        for name in settings.keys() & {"loader", "amqp", "events", "log", "control"}:
            raise ConfigError(f"Celery() cannot be given its own {name}. Remove the argument.")
        given = {_ARGUMENTS.get(name, name): value for name, value in settings.items()}
        self.conf.update({name: value for name, value in given.items() if value is not None})
        if config_source is not None:
            self.config_from_object(config_source, namespace=namespace)
        apps.insert(len(apps) if set_as_current else 0, self)

    def set_current(self) -> None:
        apps.append(self)

    set_default = set_current

    @property
    def Task(self) -> Any:
        return imported(self._task_class)

    @Task.setter
    def Task(self, base: Any) -> None:
        self._task_class = base

    @property
    def zone(self) -> str:
        """The time zone of its crontabs."""
        django = import_module("django.conf").settings if _uses_django() else None
        return str(self.conf.timezone or getattr(django, "TIME_ZONE", None) or "UTC")

    def config_from_object(self, obj: Any, namespace: str | None = None, **_: Any) -> None:
        self.conf.read_from(obj, namespace)

    def config_from_envvar(self, variable_name: str, **_: Any) -> None:
        self.config_from_object(os.environ[variable_name])

    def autodiscover_tasks(
        self, packages: Any = None, related_name: str | None = "tasks", force: bool = False
    ) -> None:
        self._searches.append((packages, related_name))
        if force:
            _discover(packages, related_name)

    def task(self, function: Any = None, /, **options: Any) -> Any:
        return _declare(self, function, options)

    def register_task(self, task: Any) -> Any:
        task = task() if isinstance(task, type) else task
        task.name = task.name or f"{type(task).__module__}.{type(task).__name__}"
        task.bind(self)
        tasks[task.name] = task
        return task

    def send_task(self, name: str, args: Any = None, kwargs: Any = None, **options: Any) -> Any:
        return send_checked(name, args or (), kwargs or {}, options)

    def add_periodic_task(
        self,
        schedule: Any,
        sig: Any,
        args: Any = (),
        kwargs: Any = None,
        name: str = "",
        **options: Any,
    ) -> str:
        call = sig.clone(args, kwargs, **options)
        # A digest of the arguments, since names are neither masked nor encrypted.
        digest = sha256(repr([call.args, call.kwargs]).encode()).hexdigest()[:8]
        name = name or f"{call.task} {digest}"
        self.conf.beat_schedule[name] = {**call, "schedule": schedule}
        return name

    def check(self) -> None:
        """Refuses settings that cannot be honoured. It runs at the first call or at loading."""
        if not self._is_checked:
            self.conf.check()
            self._is_checked = True
            self.on_after_configure.send(self, source=self.conf)

    def finalize(self) -> None:
        """Imports its tasks, and declares them and its schedules to jobqueue."""
        if _uses_django():
            _set_up_django()
        self.check()
        for names in (self.conf.imports, self.conf.include):
            for name in [names] if isinstance(names, str) else names:
                import_module(name)
        for search in self._searches:
            _discover(*search)
        if not self._is_finalized:
            self._is_finalized = True
            self.on_after_finalize.send(self)
        for task in list(tasks.values()):
            task.job_class  # noqa: B018  Making the class registers it.
        beat.declare(self)
        if "celery" in sys.modules:
            jobqueue.remark("celery", "Something imports Celery itself. Its tasks do not run here.")


class _Declared:
    """A task until its first use, when it turns into an instance of its class.

    Its base class and its defaults come from settings, which may not be readable at its import.
    """

    def __init__(self, make_class: Callable[[], Any]) -> None:
        self._make_class = make_class

    def __getattr__(self, name: str) -> Any:
        with building:
            if type(self) is _Declared:
                task_class = self._make_class()
                self.__class__ = task_class
                task_class.__init__(self)
                task_class.bind(self, get_current_app())
        return getattr(self, name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__getattr__("__call__")(*args, **kwargs)


def shared_task(function: Any = None, /, **options: Any) -> Any:
    return _declare(None, function, options)


def _declare(app: Celery | None, function: Any, options: dict[str, Any]) -> Any:
    if function is None:
        return lambda function: _declare(app, function, options)
    is_script = function.__module__ == "__main__"
    module = (is_script and (app or get_current_app()).main) or function.__module__
    name = options.get("name") or f"{module}.{function.__name__}"
    if inspect.iscoroutinefunction(function):
        raise ConfigError(f"{name} is async, which Celery cannot run. Make it a @jobqueue.task.")
    body = {key: value for key, value in options.items() if key not in ("bind", "base", "shared")}
    check_options(name, body)
    for option in body.keys() - {*dir(Task), *OUR_OPTIONS}:
        jobqueue.remark("celery", f"The task option {option} has no effect.")
    run = function if options.get("bind") else staticmethod(function)
    body |= {"name": name, "run": run, "__wrapped__": run, "is_bound": bool(options.get("bind"))}
    body |= {key: getattr(function, key) for key in ("__module__", "__qualname__", "__doc__")}

    def make_class() -> type:
        base = imported(options.get("base")) or (app or get_current_app()).Task
        return type(function.__name__, (base,), body)

    task = tasks[name] = _Declared(make_class)
    vars(task).update(name=name, __name__=function.__name__, __doc__=function.__doc__)
    return task


def _uses_django() -> bool:
    return bool(os.environ.get("DJANGO_SETTINGS_MODULE") and find_spec("django"))


def _set_up_django() -> None:
    import django.apps
    from django.db import close_old_connections

    if not django.apps.apps.ready:
        django.setup()
    if not django.apps.apps.is_installed("jobqueue.contrib.django"):
        for signal in (signals.task_prerun, signals.task_postrun):
            signal.connect(
                lambda task, **_: task.request.is_eager or close_old_connections(),
                dispatch_uid=__name__,
            )


def _discover(packages: Any, related_name: str | None) -> None:
    if packages is None and _uses_django():
        packages = [each.name for each in import_module("django.apps").apps.get_app_configs()]
    for package in packages() if callable(packages) else packages or ():
        name = f"{package}.{related_name}" if related_name else package
        try:
            import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise  # The module exists, and one of its own imports is missing.


@jobqueue.on("app_loaded")
def _finalize() -> None:
    get_current_app().finalize()


@jobqueue.on("worker_started")
def _announce_start() -> None:
    host, conf = f"celery@{socket.gethostname()}", get_current_app().conf
    signals.celeryd_init.send(host, instance=None, conf=conf, options={})
    signals.worker_init.send(host)
    log = {"loglevel": None, "logfile": None, "format": None, "colorize": None}
    signals.setup_logging.send(None, **log)
    signals.after_setup_logger.send(None, logger=logging.getLogger(), **log)
    signals.after_setup_task_logger.send(None, logger=logging.getLogger("celery.task"), **log)
    signals.worker_process_init.send(None)
    signals.worker_ready.send(host)


@jobqueue.on("worker_stopping")
def _announce_stop() -> None:
    host = f"celery@{socket.gethostname()}"
    signals.worker_shutting_down.send(host, sig="SIGTERM", how="Warm", exitcode=0)
    signals.worker_process_shutdown.send(None, pid=os.getpid(), exitcode=0)
    signals.worker_shutdown.send(host)


Celery()
shared_task(lambda results: results, name=ACCUMULATE, base=Task, acks_late=True, thread_safe=True)
