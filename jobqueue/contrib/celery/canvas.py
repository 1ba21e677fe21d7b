"""Signatures, and the chains, groups and chords that are made of them.

Only the first tasks are queued. Each carries what follows it as a stack, `request.chain`, whose
top is last. An entry is a signature, or a join: the place where a group's members wait for each
other. continuing.py works the stack off.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, Self

from jobqueue import ConfigError, Unavailable
from jobqueue.contrib.celery import backend
from jobqueue.contrib.celery._state import get_current_app, tasks
from jobqueue.contrib.celery.result import AsyncResult, GroupResult
from jobqueue.contrib.celery.sending import as_list, is_unique, might_be_dropped, send
from jobqueue.contrib.celery.utils import uuid

ACCUMULATE = "celery.accumulate"
"""The task that returns its argument."""


def _entry(key: str) -> Any:
    return property(lambda self: self[key], lambda self, value: self.update({key: value}))


class Signature(dict[str, Any]):
    task = name = _entry("task")
    args, kwargs, options = _entry("args"), _entry("kwargs"), _entry("options")
    immutable, subtask_type = _entry("immutable"), _entry("subtask_type")

    def __init__(
        self,
        task: Any = None,
        args: Any = None,
        kwargs: Any = None,
        options: Any = None,
        immutable: bool = False,
        app: Any = None,
        **more: Any,
    ) -> None:
        super().__init__(task=getattr(task, "name", task), args=tuple(args or ()))
        self.update(kwargs=dict(kwargs or {}), options=dict(options or {}, **more))
        self.update(subtask_type=None, immutable=immutable)
        if isinstance(task, dict):
            self.update(signature(task))

    @staticmethod
    def from_dict(data: dict[str, Any], app: Any = None) -> "Signature":
        """A copy, which shares only the arguments' values."""
        kind, kwargs = data.get("subtask_type"), data.get("kwargs") or {}
        made: Signature
        if kind == "chord":
            made = chord(kwargs["header"], kwargs.get("body"))
        elif kind in ("chain", "group"):
            made = (chain if kind == "chain" else group)(kwargs["tasks"])
        else:
            made = Signature(data["task"], None, kwargs)
        made.update(args=tuple(data.get("args") or ()), options=dict(data.get("options") or {}))
        return made.set(immutable=data.get("immutable") or None)

    @property
    def type(self) -> Any:
        return tasks[self.task]

    @property
    def id(self) -> str | None:
        return self.options.get("task_id")  # type: ignore[no-any-return]

    def clone(self, args: Any = None, kwargs: Any = None, **options: Any) -> Any:
        """Further arguments go in front of its own, unless it is immutable."""
        copy = Signature.from_dict(self).set(**options)
        if not self.immutable:
            copy.args = (*(args or ()), *self.args)
            copy._add_keywords(kwargs or {})
        return copy

    def set(self, immutable: bool | None = None, **options: Any) -> Self:
        if immutable is not None:
            self.immutable = immutable
        self.options.update(options)
        return self

    def link(self, callback: Any) -> Any:
        self.options["link"] = [*as_list(self.options.get("link")), callback]
        return callback

    def link_error(self, errback: Any) -> Any:
        self.options["link_error"] = [*as_list(self.options.get("link_error")), errback]
        return errback

    def on_error(self, errback: Any) -> Self:
        self.link_error(errback)
        return self

    def freeze(self, _id: str | None = None) -> Any:
        """Fixes the ids of its tasks, and returns the result that it will have."""
        self.options["task_id"] = self.id or _id or uuid()
        return AsyncResult(self.options["task_id"])

    def delay(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.apply_async(args, kwargs)

    def apply_async(self, args: Any = None, kwargs: Any = None, **options: Any) -> Any:
        call = self.clone(args, kwargs, **options)
        if self.subtask_type and get_current_app().conf["task_always_eager"]:
            return call._apply()
        return call.start([], None)

    def apply(self, args: Any = None, kwargs: Any = None, **options: Any) -> Any:
        return self.clone(args, kwargs, **options)._apply()

    def start(self, rest: list[Any], once: str | None) -> Any:
        """Queues it, with `rest` to follow. A repeat under the name `once` queues nothing."""
        options = dict(self.options)
        if rest:
            options["chain"] = rest
        if once:
            options["once"] = once
        if self.task in tasks:
            return self.type.apply_async(self.args, self.kwargs, **options)
        return send_checked(self.task, self.args, self.kwargs, options)

    def leaves(self) -> list["Signature"]:
        """The signatures of its tasks."""
        return [self]

    def awaited(self, is_followed: bool) -> Iterator["Signature"]:
        """The calls in it, or among its callbacks, that another task waits for."""
        if is_followed or self.options.get("link"):
            yield self
        yield from _awaited_callbacks(self.options)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call = self.clone(args, kwargs)
        return call.apply_async() if self.subtask_type else self.type(*call.args, **call.kwargs)

    def __or__(self, other: Any) -> Any:
        return chain(self, other)

    __ior__ = __or__

    def _add_keywords(self, kwargs: dict[str, Any]) -> None:
        self.kwargs.update(kwargs)

    def _apply(self) -> Any:
        return self.type.apply(self.args, self.kwargs, **self.options)


class _Composite(Signature):
    """Its own arguments and options are handed down to its parts when it starts."""

    tasks = property(lambda self: self.kwargs["tasks"])

    def __init__(self, *parts: Any, app: Any = None, **options: Any) -> None:
        kind = type(self).__name__
        given = parts[0] if len(parts) == 1 and not isinstance(parts[0], dict) else parts
        flat: list[Signature] = []
        for part in map(Signature.from_dict, given):
            is_alike = part.subtask_type == kind and isinstance(part, _Composite)
            flat += part.parts() if is_alike else [part]  # type: ignore[attr-defined]
        super().__init__(f"celery.{kind}", None, {"tasks": flat}, options)
        self.subtask_type = kind

    def leaves(self) -> list[Signature]:
        return [leaf for part in self.tasks for leaf in part.leaves()]

    def parts(self) -> list[Signature]:
        raise NotImplementedError


class chain(_Composite):
    def freeze(self, _id: str | None = None) -> Any:
        result = None
        for part in self.tasks:
            earlier = result
            result = first = part.freeze((self.id or _id) if part is self.tasks[-1] else None)
            while first.parent is not None:
                first = first.parent
            first.parent = earlier
        return result

    def awaited(self, is_followed: bool) -> Iterator[Signature]:
        parts = self.parts()
        for part in parts:
            yield from part.awaited(is_followed or part is not parts[-1])

    def start(self, rest: list[Any], once: str | None) -> Any:
        refuse_droppable(self.awaited(bool(rest)))
        result = self.freeze()
        if parts := self.parts():
            parts[0].start([*rest, *reversed(parts[1:])], once)
        if get_current_app().conf.has_backend:
            with suppress(Unavailable):  # The tasks are safe without the notes.
                _note_order(result)
        return result

    def _add_keywords(self, kwargs: dict[str, Any]) -> None:
        self.tasks[:1] = [part.clone(None, kwargs) for part in self.tasks[:1]]

    def parts(self) -> list[Signature]:
        """The first gets the arguments and the timing, and the last the id and the callbacks."""
        options = dict(self.options)
        errbacks, callbacks = as_list(options.pop("link_error", ())), options.pop("link", ())
        timing = {key: options.pop(key) for key in ("countdown", "eta") if key in options}
        options.pop("task_id", None)
        parts = [part.clone(**options | part.options) for part in self.tasks]
        parts[:1] = [part.clone(self.args, **timing) for part in parts[:1]]
        for part in parts:
            # A group's failure reaches the errbacks once, through the task that waits for it.
            if part is parts[-1] or not isinstance(part, group):
                for errback in errbacks:
                    part.link_error(errback)
        for callback in as_list(callbacks) if parts else ():
            parts[-1].link(callback)
        return parts

    def _apply(self) -> Any:
        result = None
        for part in self.parts():
            earlier, result = result, part.apply(() if result is None else (result.get(),))
            result.parent = earlier
        return result


class group(_Composite):
    def freeze(self, _id: str | None = None) -> Any:
        return GroupResult(super().freeze(_id).id, [part.freeze() for part in self.tasks])

    def awaited(self, is_followed: bool) -> Iterator[Signature]:
        for part in self.parts():
            yield from part.awaited(is_followed)

    def start(self, rest: list[Any], once: str | None) -> Any:
        refuse_droppable(self.awaited(bool(rest)))
        result, parts, join = self.freeze(), self.parts(), once or uuid()
        for index, part in enumerate(parts):
            entry = {"join": join, "index": index, "size": len(parts)}
            part.set(group_id=self.id, group_index=index)
            part.start([*rest, entry] if rest else [], once and f"{once}/{index}")
        if rest and not parts:
            # Nobody would arrive at the join, so one task passes on the empty list.
            Signature(ACCUMULATE, ([],)).start(rest, once)
        return result

    def link(self, callback: Any) -> Any:
        """As in Celery, the callback gets no result."""
        return super().link(Signature.from_dict(callback).set(immutable=True))

    def __or__(self, other: Any) -> Any:
        return chord(self, other)

    def _add_keywords(self, kwargs: dict[str, Any]) -> None:
        self.tasks[:] = [part.clone(None, kwargs) for part in self.tasks] if kwargs else self.tasks

    def parts(self) -> list[Signature]:
        options = {key: value for key, value in self.options.items() if key != "task_id"}
        if "idempotency_key" in options:
            raise ConfigError("A group takes no idempotency_key. Give each member its own.")
        errbacks, callbacks = as_list(options.pop("link_error", ())), options.pop("link", ())
        parts = [part.clone(self.args, **options) for part in self.tasks]
        for part in parts:
            for callback in as_list(callbacks):
                part.link(callback)
            for errback in errbacks:
                part.link_error(errback)
        return parts

    def _apply(self) -> Any:
        return GroupResult(self.id or uuid(), [part.apply() for part in self.parts()])


class chord(chain):
    """A chain of a group and the task that gets its results."""

    body = property(lambda self: self.kwargs["body"])

    def __init__(self, header: Any, body: Any = None, app: Any = None, **options: Any) -> None:
        is_group = isinstance(header, dict) and header.get("subtask_type") == "group"
        header = Signature.from_dict(header) if is_group else group(header)
        parts = {"header": header, "body": body and Signature.from_dict(body)}
        Signature.__init__(self, "celery.chord", None, parts, options)
        self.subtask_type = "chord"

    @property
    def tasks(self) -> list[Signature]:
        return [part for part in self.kwargs.values() if part is not None]

    def __call__(self, body: Any = None, **options: Any) -> Any:
        return chord(self.kwargs["header"], body or self.body, **self.options).apply_async(
            **options
        )

    def _add_keywords(self, kwargs: dict[str, Any]) -> None:
        self.kwargs["header"]._add_keywords(kwargs)


def send_checked(name: str, args: Any, kwargs: Any, options: dict[str, Any]) -> AsyncResult:
    """Sends one call, unless its callbacks would be refused when their turn came."""
    if "link" in options or "link_error" in options:
        refuse_droppable(_awaited_callbacks(options))
    return send(name, args, kwargs, options)


def refuse_droppable(awaited: Iterable[Signature]) -> None:
    """Before anything is queued, since a refusal at a link's turn would fail the one before it."""
    names = set()
    for call in awaited:
        if call.options.get("idempotency_key") is not None:
            raise might_be_dropped(call.task, "idempotency_key")
        names.add(call.task)
    for name in filter(is_unique, names):
        raise might_be_dropped(name, "unique")


def _awaited_callbacks(options: dict[str, Any]) -> Iterator[Signature]:
    for callback in as_list(options.get("link")) + as_list(options.get("link_error")):
        yield from Signature.from_dict(callback).awaited(False)


def _note_order(result: Any) -> None:
    """So that a task without a job yet can learn that an earlier one has been cancelled."""
    while result is not None and (earlier := result.parent) is not None:
        for id in _task_ids(result):
            backend.note_awaited(id, [earlier.id])
        if isinstance(earlier, GroupResult):
            backend.note_awaited(earlier.id, _task_ids(earlier))
        result = earlier


def _task_ids(result: Any) -> list[str]:
    if isinstance(result, GroupResult):
        return [id for member in result for id in _task_ids(member)]
    return [result.id]


def signature(task: Any, *args: Any, **options: Any) -> Any:
    if isinstance(task, Signature) or task is None:
        return task
    return (
        Signature.from_dict(task) if isinstance(task, dict) else Signature(task, *args, **options)
    )


subtask = maybe_signature = signature
