"""What joins jobqueue to Django in every process: settings, hooks and discovery."""

from collections.abc import Mapping
from importlib import import_module
from inspect import signature
from typing import Any

from django.apps import AppConfig, apps
from django.conf import settings as django_settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string, module_has_submodule

from jobqueue import settings
from jobqueue.contrib.django import outbox, transactions
from jobqueue.contrib.django.connections import fresh_connections, returning_connections
from jobqueue.jobs import events
from jobqueue.model.checks import check_switch
from jobqueue.model.errors import ConfigError

_PACKAGE = "jobqueue.contrib.django"
_KEYS = (*map(str.upper, signature(settings.configure).parameters), "ON_COMMIT", "OUTBOX")


class JobqueueConfig(AppConfig):
    name = _PACKAGE
    label = "jobqueue"

    def ready(self) -> None:
        try:
            _configure(getattr(django_settings, "JOBQUEUE", {}))
        except ConfigError as error:
            raise ImproperlyConfigured(f"In settings.JOBQUEUE, {error}") from None
        # Django calls this again whenever a test overrides INSTALLED_APPS.
        if fresh_connections not in events.wrappers:
            events.wrappers.append(fresh_connections)
            events.listener_wrappers.append(returning_connections)
        modules = [import_module(name) for name in discover()]
        if _runs_tasks():
            from jobqueue.contrib.django.backend import adopt_tasks

            adopt_tasks(modules)


def discover() -> list[str]:
    """Each app's `jobs` module, and its `tasks` module if jobqueue is a backend for those."""
    return [
        f"{app.name}.{name}"
        for app in apps.get_app_configs()
        for name in (("jobs", "tasks") if _runs_tasks() else ("jobs",))
        if module_has_submodule(app.module, name)
    ]


def _runs_tasks() -> bool:
    backends = getattr(django_settings, "TASKS", {}).values()
    classes = [import_string(backend["BACKEND"]) for backend in backends]
    return any(base.__module__ == f"{_PACKAGE}.backend" for cls in classes for base in cls.__mro__)


def _configure(given: object) -> None:
    if not isinstance(given, Mapping):
        raise ConfigError(f'there is a {type(given).__name__}. Use a dict: {{"URL": "redis://"}}.')
    options: dict[str, Any] = {str(key).strip().lower(): value for key, value in given.items()}
    for key in options:
        if key.upper() not in _KEYS:
            raise ConfigError(f"there is no setting {key.upper()!r}. Use {', '.join(_KEYS)}.")
    on_commit = check_switch(options.pop("on_commit", True), "ON_COMMIT")
    has_outbox = check_switch(options.pop("outbox", True), "OUTBOX")
    settings.configure(**options)
    # A worker's children know only the app modules, so the first of them must set Django up.
    settings.configure(app=[f"{_PACKAGE}.app", *settings.current().app])
    transactions.install(holds_dispatches=on_commit)
    outbox.install(is_on=on_commit and has_outbox)
