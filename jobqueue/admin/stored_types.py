"""Whether today's code reads the steps, signals and children's results that jobs have stored.

A step's or a signal's type is given in the call, inside `handle`. So this reads the calls in the
source of the job's class or function, and passes over those whose type it cannot work out there.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

from pydantic import ValidationError

from jobqueue.dispatch import signalling
from jobqueue.dispatch.results import WorkflowReader, load_result
from jobqueue.durable import mailbox
from jobqueue.engine.store import Store
from jobqueue.jobs.job import Job
from jobqueue.model.body import Body, UnreadableBody
from jobqueue.model.errors import ConfigError, NotFound, Undecryptable
from jobqueue.payload.codec import ValueCodec, cached_by_annotation, return_type

_KINDS = {"step": "step", "astep": "step", "wait_for": "signal", "await_for": "signal"}
_step_codec = cached_by_annotation(partial(ValueCodec, "A step"))


class _Call(NamedTuple):
    kind: str
    names: re.Pattern[str]
    source: str
    """The name as it is written."""
    returns: Any


def first_misfit(store: Store, id: str, job: Job) -> str | None:
    """The first stored value that no longer fits, in words."""
    try:
        for what, load in _stored_values(store, id, type(job)):
            try:
                load()
            except ValidationError as error:
                return f"{what} of {job.__definition__.name} ({signalling.misfit(error)})"
            except (ConfigError, NotFound):
                pass  # A workflow that keeps no results.
    except (Undecryptable, UnreadableBody) as error:
        return f"what {job.__definition__.name} has stored ({str(error).rstrip('.')})"
    return None


def _stored_values(
    store: Store, id: str, job_class: type[Job]
) -> Iterator[tuple[str, Callable[[], object]]]:
    box = mailbox.read(store, id)
    for name, result in box.step_results().items():
        for call in _calls_named(job_class, "step", name):
            yield f"the step {call.source}", partial(_step_codec(call.returns).load, result)
    for signal in box.signals:
        if not signal.outcome:
            body = box.body(signal.number)
            for call in _calls_named(job_class, "signal", Body.read(body).context["name"]):
                load = partial(signalling.load, body.split(b"\n", 2)[2], call.returns)
                yield f"the signal {call.source}", load
        elif signal.outcome["state"] == "succeeded" and b"\n" in (kept := box.result(signal)):
            yield "a child's result", partial(load_result, kept)
    for wait in box.waits:
        if wait.kind == "workflow" and wait.child:
            yield "a child's result", partial(list, WorkflowReader(store, wait.child).results())


def _calls_named(job_class: type[Job], kind: str, name: str) -> list[_Call]:
    """The one call that has this name. Of several, none is sure to be the right one."""
    calls = [c for c in _calls_in(job_class) if c.kind == kind and c.names.fullmatch(name)]
    return calls if len(calls) == 1 else []


@cache
def _calls_in(job_class: type[Job]) -> list[_Call]:
    functions = [getattr(job_class, "__function__", None)]
    functions += [value for _, value in inspect.getmembers_static(job_class, inspect.isfunction)]
    calls = []
    for function in map(inspect.unwrap, filter(None, functions)):
        with suppress(OSError, TypeError, SyntaxError):  # It has no source to read.
            tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
            scope = function.__globals__ | {"self": job_class}
            for node in ast.walk(tree):
                with suppress(Exception):  # It is no such call, or its type has a local name.
                    calls.append(_read_call(node, scope))
    return calls


def _read_call(node: Any, scope: dict[str, Any]) -> _Call:
    def evaluate(expression: ast.expr) -> Any:
        if any(isinstance(part, ast.Call) for part in ast.walk(expression)):
            raise ValueError("The doctor changes nothing, so it makes none of the app's calls.")
        return eval(ast.unparse(expression), scope)

    kind, name = _KINDS[node.func.attr], node.args[0]
    parts = name.values if isinstance(name, ast.JoinedStr) else [ast.Constant(evaluate(name))]
    names = "".join(re.escape(str(p.value)) if isinstance(p, ast.Constant) else ".*" for p in parts)
    given = [each.value for each in node.keywords if each.arg == "returns"] + node.args[2:]
    if given or kind == "signal":
        returns = evaluate(given[0])
    else:
        returns = return_type(evaluate(node.args[1]))
    return _Call(
        kind,
        re.compile(names, re.IGNORECASE if kind == "signal" else 0),
        ast.unparse(name),
        returns,
    )
