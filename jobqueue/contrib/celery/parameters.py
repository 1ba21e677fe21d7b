"""What a task's parameters add to its payload: names for secrets, and fields for keys.

A caller may not have imported the task. So where its parameters matter, its class lists them in
the default of `request`, which workers publish and no call uses.
"""

import json
from inspect import Parameter, Signature
from typing import Annotated, Any

from pydantic import WithJsonSchema

import jobqueue
from jobqueue.contrib.celery._state import tasks
from jobqueue.contrib.celery.serialization import NAMED_SCHEMA, named, restored

_ENTRY = "parameters"
_COPIES = "copies"
_ERROR_CALLBACKS = ("errbacks", "link_error")
_ARGUMENTS_OF_AN_ERROR = 3
"""The request, the exception and the traceback."""


def to_publish(parameters: Signature, *, with_defaults: bool) -> dict[str, Any]:
    listed: list[list[Any]] = []
    for name, parameter in parameters.parameters.items():
        listed.append([name, int(parameter.kind)])
        if with_defaults and parameter.default is not parameter.empty:
            default = _as_json(parameter.default)
            listed[-1].append(None if _has_secret_name({name: default}) else default)
    return {_ENTRY: listed}


def _has_secret_name(data: Any) -> bool:
    """A list of two counts as a name and its value, as headers often come."""
    if isinstance(data, dict):
        return any(_has_secret_name([name, value]) for name, value in data.items())
    if not isinstance(data, list):
        return False
    return (len(data) == 2 and jobqueue.is_secret_name(data[0])) or any(map(_has_secret_name, data))


def type_of_args(secrets: dict[int, str]) -> Any:
    """Its schema marks the secrets for a process without the app, which cannot name them."""
    secret = {"anyOf": [NAMED_SCHEMA, {"x-secret": {}}]}
    first = [secret if position in secrets else {} for position in range(max(secrets) + 1)]
    schema = {"type": "array", "prefixItems": first, "items": {}}
    return Annotated[list[Any], WithJsonSchema(schema)]


def blank_job(name: str) -> jobqueue.Job:
    """A job without arguments, through which to see what workers have published of a task."""
    client = jobqueue.Client()
    try:
        return client.build(name, {})
    except jobqueue.PayloadError as error:  # It has fields for its keys, and they are required.
        return client.build(name, dict.fromkeys(error.fields))


def published(name: str) -> tuple[Signature, list[str]]:
    """A task's parameters if they matter, and the fields that hold its arguments."""
    blank = blank_job(name)
    parameters = [
        Parameter(name, kind, default=default[0] if default else Parameter.empty)
        for name, kind, *default in getattr(blank, "request", {}).get(_ENTRY, ())
    ]
    return Signature(parameters), list(vars(blank).keys() - {"args", "kwargs", "request"})


def completed(
    parameters: Signature, fields: list[str], secrets: dict[int, str], payload: Any
) -> Any:
    """With the names and the fields. It also sees what operators dispatch or edit."""
    if not isinstance(payload, dict) or not isinstance(payload.get("request", {}), dict):
        return payload  # Pydantic will refuse it.
    if secrets and isinstance(payload.get("args"), list):
        payload = {**payload, "args": list(payload["args"])}
        _name_secrets(secrets, payload["args"])
    return _with_copies(parameters, fields, payload)


def _with_copies(parameters: Signature, fields: list[str], payload: dict[str, Any]) -> Any:
    """Each argument is also a field, so that a key such as "order:{order_id}" can name it.

    The request lists these copies, each with the default that it holds, if any. That tells an
    operator's edit, which must reach the task, from a deploy that has changed the task.
    """
    request = payload.get("request", {})
    if copies := request.get(_COPIES, {}):
        gone = copies.keys() - fields
        payload = {name: value for name, value in payload.items() if name not in gone}
    if not fields:
        return payload
    args, kwargs = restored([payload.get("args", []), payload.get("kwargs", {})])
    call = parameters.bind_partial(*args, **kwargs)
    given = _as_json(call.arguments)
    for name in payload.keys() & fields:
        both = payload[name], given.get(name, copies.get(name))
        if len({json.dumps(each, sort_keys=True) for each in both}) > 1:
            raise ValueError(
                f"{name} is a copy of an argument, for the task's keys. "
                "Give it the same value here as in args or kwargs"
            )
    call.apply_defaults()
    plain = _as_json(call.arguments)
    defaults = {name: None if name in given else plain.get(name) for name in fields}
    values = {name: plain.get(name) for name in fields}
    return {**payload, **values, "request": {**request, _COPIES: defaults}}


def secrets_among(parameters: Signature) -> dict[int, str]:
    """The names that get their arguments masked, by position."""
    names = enumerate(parameters.parameters)
    return {position: name for position, name in names if jobqueue.is_secret_name(name)}


def _name_secrets(secrets: dict[int, str], args: list[Any], first: int = 0) -> None:
    """`first` is the position of the parameter that the first of `args` goes to."""
    for position, parameter in secrets.items():
        if 0 <= (index := position - first) < len(args):
            args[index] = named(parameter, args[index])


def name_secrets_in_signatures(data: Any, is_errback: bool = False) -> None:
    """Unless it is immutable, a signature that follows a task gets one argument before its own.

    An error callback may get three instead. Only its worker can tell, so both cases are covered.
    """
    if isinstance(data, list):
        for part in data:
            name_secrets_in_signatures(part, is_errback)
    elif isinstance(data, dict):
        for key, part in data.items():
            name_secrets_in_signatures(part, key in _ERROR_CALLBACKS)
        if data.keys() >= {"task", "args", "immutable"} and data["args"]:
            secrets = _secrets_of(str(data["task"]))
            _name_secrets(secrets, data["args"], 0 if data["immutable"] else 1)
            if is_errback and not data["immutable"]:
                _name_secrets(secrets, data["args"], _ARGUMENTS_OF_AN_ERROR)


def _secrets_of(name: str) -> Any:
    if task := tasks.get(name):
        return task.secret_parameters
    try:
        return secrets_among(published(name)[0])
    except (jobqueue.NotFound, jobqueue.PayloadError):
        return {}  # It is a chain or a group; or else no task, which its own call will report.


def _as_json(value: Any) -> Any:
    return json.loads(json.dumps(value, default=str))  # A default may be any object.
