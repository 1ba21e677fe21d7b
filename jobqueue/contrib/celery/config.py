"""An app's settings: where they are read, which are honoured, and what is said of the others."""

import os
import re
from collections.abc import Iterator, Mapping
from copy import deepcopy
from fnmatch import fnmatchcase
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

import jobqueue
from jobqueue import ConfigError
from jobqueue.contrib.celery._state import apps

TASK_DEFAULTS = {
    "acks_late": False,
    "acks_on_failure_or_timeout": True,
    "ignore_result": False,
    "serializer": "json",
    "soft_time_limit": None,
    "store_eager_result": False,
    "store_errors_even_if_ignored": False,
    "time_limit": None,
    "track_started": False,
}
"""A task's options that default to the setting `task_NAME`."""

_HONOURED: dict[str, Any] = {
    **{f"task_{option}": value for option, value in TASK_DEFAULTS.items()},
    **dict.fromkeys(("broker_url", "result_backend", "timezone", "task_routes")),
    **dict.fromkeys(("task_default_priority", "task_default_rate_limit", "task_annotations")),
    "beat_schedule": {},
    "broker_transport_options": {},
    "imports": (),
    "include": (),
    "result_expires": 24 * 3600,
    "result_serializer": "json",
    "task_always_eager": False,
    "task_default_queue": "celery",
    "task_eager_propagates": False,
}
_JSON_ONLY = 'Nothing is ever pickled. Use "json", and pass plain data or ids.'
_REFUSED = {
    "task_serializer": ("(?!json$)", _JSON_ONLY),
    "result_serializer": ("(?!json$)", _JSON_ONLY),
    "task_acks_on_failure_or_timeout": ("False", "Remove it: a failed task is kept for a retry."),
    "task_inherit_parent_priority": ("True", "Pass priority= to each call."),
    "task_allow_error_cb_on_chord_header": ("True", "Call link_error() on the members too."),
    "result_backend": (r"django-db|db\+", "No table is filled. Give the URL of your Redis."),
    "beat_scheduler": (".*Database", "Move its entries to jobqueue.Client().set_schedule()."),
    "broker_use_ssl": ("(?!False|None)", "Remove it, and set JOBQUEUE_URL to a rediss:// URL."),
}
"""By setting: a pattern of the values that cannot be honoured, and the remedy."""
_FLAGS = {
    "worker_concurrency": "--processes",
    "worker_max_memory_per_child": "--memory",
    "worker_max_tasks_per_child": "--max-jobs",
    "worker_pool": "--concurrency",
    "task_queues": "--queue",
}
_CELERYS_OWN = (
    "accept_",
    "beat_",
    "broker_",
    "enable_utc",
    "redis_",
    "result_",
    "task_",
    "worker_",
)
_OLD_PREFIXES = {"CELERYBEAT_": "beat_", "CELERYD_": "worker_", "BROKER_": "broker_"}
_OLD_NAMES = {
    "CELERYD_TASK_TIME_LIMIT": "task_time_limit",
    "CELERYD_TASK_SOFT_TIME_LIMIT": "task_soft_time_limit",
    "CELERY_TASK_RESULT_EXPIRES": "result_expires",
    "CELERY_EAGER_PROPAGATES_EXCEPTIONS": "task_eager_propagates",
    "CELERY_QUEUES": "task_queues",
}


def imported(value: Any) -> Any:
    return resolve_name(value) if isinstance(value, str) else value


def check_setting(key: str, value: Any, where: str) -> None:
    if key in _REFUSED and re.match(_REFUSED[key][0], str(value)):
        raise ConfigError(f"{where} is {value!r:.80}, which cannot be honoured. {_REFUSED[key][1]}")


def _key_of(name: str) -> str:
    """A setting's name today, from that or from the one in capitals that it had before."""
    if name in _OLD_NAMES:
        return _OLD_NAMES[name]
    for old, new in _OLD_PREFIXES.items():
        if name.startswith(old):
            return new + name.removeprefix(old).lower()
    key = name.removeprefix("CELERY_").lower() if name.startswith("CELERY_") else name
    return f"task_{key}" if f"task_{key}" in _HONOURED else key


class Config:
    """`app.conf`. Its source is read late and at each use, since Django's settings come late."""

    def __init__(self) -> None:
        vars(self).update(_changes={}, _defaults=deepcopy(_HONOURED), _given={}, _prefix="")

    def read_from(self, source: Any, namespace: str | None) -> None:
        vars(self).pop("_source", None)
        vars(self).update(_given=source, _prefix=f"{namespace.upper()}_" if namespace else "")
        self.update()

    def update(self, values: Any = (), **more: Any) -> None:
        self._changes.update({_key_of(name): value for name, value in dict(values, **more).items()})
        jobqueue.configure_defaults(_connection)

    def __getitem__(self, name: str) -> Any:
        key = name if name in _HONOURED else _key_of(name)
        if key in self._changes:
            return self._changes[key]
        read, names = self._source
        value = read(names.get(key) or self._prefix + (key.upper() if self._prefix else key), self)
        return self._defaults[key] if value is self else value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or (value := self.get(name, self)) is self:
            raise AttributeError(f"There is no setting {name!r}.")
        return value

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    __setattr__ = __setitem__

    def __delattr__(self, name: str) -> None:
        self._changes.pop(_key_of(name), None)

    def get(self, name: str, default: Any = None) -> Any:
        try:
            return self[name]
        except KeyError:
            return default

    def check(self) -> None:
        """Refuses what cannot be honoured, and has `jobqueue doctor` list what has no effect."""
        for key in sorted({*self._changes, *self._source[1]}):
            if not key.startswith(_CELERYS_OWN):
                continue  # The app's own.
            check_setting(key, self[key], f"Celery's setting {key}")
            if key in _FLAGS:
                jobqueue.remark("celery", f"For {key}, give `jobqueue work` {_FLAGS[key]}.")
            elif key not in _HONOURED:
                jobqueue.remark("celery", f"The setting {key} has no effect.")
        _check_broker()
        for option in self.broker_transport_options.keys() - {"global_keyprefix"}:
            jobqueue.remark("celery", f"The transport option {option} has no effect.")

    @property
    def broker(self) -> str:
        return str(os.environ.get("CELERY_BROKER_URL") or self["broker_url"] or "")

    @property
    def has_backend(self) -> bool:
        return bool(os.environ.get("CELERY_RESULT_BACKEND") or self["result_backend"])

    def route(self, name: str, args: Any, kwargs: Any, options: Any, task: Any) -> dict[str, Any]:
        """The options that the first matching router gives."""
        routers = self["task_routes"] or ()
        for router in map(imported, routers if isinstance(routers, list | tuple) else [routers]):
            if callable(router):
                found = router(name, args, kwargs, options, task=task)
            else:
                found = next(_matches(dict(router), name), None)
            if found:
                return {"queue": found} if isinstance(found, str) else dict(found)
        return {}

    @cached_property
    def _source(self) -> tuple[Any, dict[str, str]]:
        """A function like `dict.get`, and the name that each setting has there."""
        source = imported(self._given)
        is_mapping = isinstance(source, Mapping)
        names = {_key_of(name): name for name in (source if is_mapping else dir(source))}
        if self._prefix:
            own = [name for name in names.values() if name.upper().startswith(self._prefix)]
            names |= {_key_of(name[len(self._prefix) :].lower()): name for name in own}
        return source.get if is_mapping else lambda *given: getattr(source, *given), names


def _connection() -> dict[str, str]:
    """A broker that is no Redis is passed on too, and so refused unless a URL is set."""
    for app in apps:
        if app.conf.broker:
            prefix = app.conf.broker_transport_options.get("global_keyprefix", "")
            namespace = re.sub(r"[^\w.:-]", "_", f"{prefix}jobqueue")
            return {"url": redis_url(app.conf.broker), "namespace": namespace}
    return {}


def _check_broker() -> None:
    if len({app.conf.broker for app in apps} - {""}) > 1:
        raise ConfigError(
            "Two Celery apps name different brokers, and a process has one. Reach the other with "
            'jobqueue.Client(url).send(name, {"args": [...], "kwargs": {...}}).'
        )
    try:
        jobqueue.Client()
    except ConfigError as error:
        raise ConfigError(f"{error} Set JOBQUEUE_URL, or broker_url is used.") from None


def redis_url(broker_url: str) -> str:
    """Celery spells a socket's URL in its own way."""
    return broker_url.replace("redis+socket:", "unix:").replace("virtual_host=", "db=")


def _matches(routes: dict[Any, Any], name: str) -> Iterator[Any]:
    if name in routes:
        yield routes[name]
    for pattern, route in routes.items():
        if fnmatchcase(name, pattern) if isinstance(pattern, str) else pattern.match(name):
            yield route
