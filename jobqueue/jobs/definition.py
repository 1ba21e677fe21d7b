"""A job class, checked and prepared: its stored name, its options and its codec."""

import inspect
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self

from pydantic import BaseModel
from pydantic_core import MISSING

from jobqueue.engine.store import milliseconds
from jobqueue.gathering.option import Gather, result_type
from jobqueue.guards.kinds import Guard, in_asking_order
from jobqueue.jobs import middleware
from jobqueue.jobs.middleware import Layer
from jobqueue.jobs.naming import NAME_EACH, check_name, default_name, import_under_way
from jobqueue.jobs.options import unreserved
from jobqueue.jobs.options.gathering import check_gather, check_pairings
from jobqueue.jobs.options.partitioning import Partitioning, SharedName
from jobqueue.jobs.options.turns import Turns, key_template
from jobqueue.model.backoff import to_backoff, to_steps
from jobqueue.model.checks import check_arguments, check_switch, is_generator
from jobqueue.model.durations import to_positive_seconds
from jobqueue.model.error_rules import ErrorRules
from jobqueue.model.errors import ConfigError
from jobqueue.model.names import to_queue
from jobqueue.model.outcomes import Policy
from jobqueue.payload.codec import Codec, ValueCodec, return_type
from jobqueue.payload.templates import Template, digest

_CONSTANT = (None, list, dict, set, frozenset, tuple)
"""Default factories that always give the same."""

registry: dict[str, "Definition"] = {}
"""By stored name and alias. A worker runs only what is here; a payload never causes an import."""


def all_guards() -> list[Guard]:
    return [guard for definition in list(registry.values()) for guard in definition.guards]


class DefinedJob(Protocol):
    """What dispatch/ needs of a `Job`. It cannot import that class, whose methods call it."""

    __definition__: ClassVar["Definition"]

    def model_copy(self) -> Self: ...


class Definition:
    def __init__(self, job_class: Any, base: type[BaseModel]) -> None:
        self.job_class = job_class
        self._base = base
        self.name = check_name(vars(job_class).get("job_name") or default_name(job_class))
        self.aliases = [check_name(a) for a in _listed(vars(job_class).get("job_aliases", ()))]
        self._made_by = import_under_way()
        self.has_lost_name = False
        """Whether a later class from the same factory has taken its place in the registry."""
        has_handle = job_class.handle is not vars(base)["handle"]
        self.gather: Gather | None = self.option("gather")
        check_gather(self.gather, job_class, has_handle)
        self.is_runnable = has_handle or self.gather is not None
        self.is_async = inspect.iscoroutinefunction(
            job_class.handle_many if self.gather else job_class.handle
        )
        self.has_failure_hook = job_class.failed is not vars(base)["failed"]
        self._check_methods()
        self.queue = self._queue()
        self.policy()
        self.guards = self._guards()
        self.costs = [guard.cost for guard in self.guards if guard.cost]
        self._own_middleware = self._middleware()
        self.retry_for = self._duration("retry_for")
        self.debounce = self._duration("debounce")
        self.keep_result = self._duration("keep_result")
        self._unique = self._unique_template()
        self.turns = Turns(self.option, job_class.__name__, job_class.__pydantic_fields__)
        self.partitioning = self._partitioning()
        if self.gather:
            check_pairings(self.gather, self)
        check_switch(self.option("thread_safe"), "thread_safe")
        if type(history := self.option("history")) is not bool:
            raise ConfigError(
                f"history is {history!r:.80}. Use True or False; the setting `history` says for "
                "how long jobs are kept."
            )

    def set_gather(self, gather: Gather) -> None:
        """For a proxy of a worker's class, which has no `handle_many` to check."""
        self.gather = gather
        self.partitioning = self._partitioning()

    def option(self, name: str) -> Any:
        """An option as the class sets it, or its default. The value has not been checked."""
        if name in unreserved.UNRESERVED:
            return unreserved.value_of(self.job_class, name)
        return getattr(self.job_class, name)

    def policy(self, defaults: Mapping[str, Any] | None = None) -> Policy:
        """`defaults` are a worker's flags, which apply where no class sets the option."""

        def option(name: str) -> Any:
            setter = next(cls for cls in self.job_class.__mro__ if name in vars(cls))
            value = getattr(self.job_class, name)
            return (defaults or {}).get(name, value) if setter is self._base else value

        tries, timeout, redrive = option("tries"), option("timeout"), option("redrive")
        if tries is not None and (type(tries) is not int or tries < 1):
            raise ConfigError(
                f"tries is {tries!r}. Use a whole number from 1, or None for no limit."
            )
        return Policy(
            tries,
            to_backoff(option("backoff")),
            _positive(timeout, "timeout"),
            ErrorRules(option("retry_on"), option("fail_on")),
            check_switch(option("idempotent"), "idempotent"),
            () if redrive is None else to_steps(redrive, "redrive"),
        )

    @cached_property
    def codec(self) -> Codec:
        return Codec(self.job_class.__name__, self.job_class)

    @cached_property
    def varying_defaults(self) -> frozenset[str]:
        """The fields whose default may be another each time, as a new id or the time is.

        If a nested model has such a default, any field may hold that model.
        """
        self.job_class.model_rebuild()
        fields = self.job_class.__pydantic_fields__
        own = {name for name, field in fields.items() if field.default_factory not in _CONSTANT}
        if _count_varying(self.job_class.__pydantic_core_schema__) > len(own):
            return frozenset(name for name, field in fields.items() if field.default is not MISSING)
        return frozenset(own)

    @cached_property
    def result_codec(self) -> ValueCodec:
        cls = self.job_class
        returns = result_type(cls.handle_many) if self.gather else return_type(cls.handle)
        return ValueCodec(f"{cls.__name__}'s return", returns)

    @cached_property
    def is_plain(self) -> bool:
        """Whether a new job of this class needs no options in its envelope."""
        is_routed = self.partitioning.key or self.partitioning.shares_state
        return not (self.retry_for or self.turns or self.gather or self.costs or is_routed)

    @property
    def middleware(self) -> list[Layer]:
        """Outermost first. A Celery task has a layer that must see what all others have done."""
        outermost = getattr(self.job_class, "__outermost_middleware__", [])
        return [*outermost, *_joined(middleware.everywhere, self._own_middleware)]

    @property
    def is_unique(self) -> bool:
        return self.job_class.unique is not False

    def initial_state(self, job: object) -> dict[str, Any]:
        state = self.turns.state(job)
        for cost in self.costs:
            cost.of(job)  # Only to refuse a bad one now. The worker tells Redis.
        if self.gather:
            state["gather"] = self.gather.state(self.name, job)
        if self.retry_for:
            state["retry_for"] = milliseconds(self.retry_for)
        if self.partitioning.key and (self.is_unique or self.turns.ordered_by):
            # For partitions/changed_keys.py to compare with what workers have published.
            state["partition_by"] = self.partitioning.key.text
        return state

    def unique_keys(self, job: object, as_stored: object) -> list[str]:
        """The job's key, and then the others under which an equal job may be queued.

        A default such as `ratio: float = 1` is an int until it has been stored. Jobs that 0.2.0
        has queued hold the key that was made of the int.
        """
        forms = [job] if as_stored is job else [as_stored, job]
        return [
            self._unique_key(form, name) for form in forms for name in (self.name, *self.aliases)
        ]

    def _unique_key(self, job: object, name: str) -> str:
        """Keys are per class: two classes that both say "order:{id}" do not swallow each other."""
        return digest([name, self._unique.values(job) if self._unique else job])

    def refuse_secrets_in_names(self, job: object) -> None:
        """For an encrypted dispatch, of which these digests would be the one readable trace.

        Without encryption they are allowed, since Redis then holds the secret itself.
        """
        for guard in self.guards:
            guard.name.refuse_secrets(job)
        if self.partitioning.key:
            self.partitioning.key.refuse_secrets(job)

    def register(self) -> None:
        """A module that is imported again, or also run as a script, replaces its own classes."""
        for name in (self.name, *self.aliases):
            other = registry.get(name)
            if other:
                self._check_can_replace(other, name)
        if self.partitioning.shares_state:
            for other in set(registry.values()):
                if other.name != self.name:
                    self.partitioning.check_against(other.partitioning)
        if (other := registry.get(self.name)) and not self._made_by and "<locals>" in self.name:
            # A test that runs twice may do this, so it is an error only to dispatch the first.
            other.has_lost_name = True
        registry.update(dict.fromkeys((self.name, *self.aliases), self))

    def _check_can_replace(self, other: "Definition", name: str) -> None:
        if default_name(other.job_class) != default_name(self.job_class):
            raise ConfigError(
                f"the name {name!r} already belongs to {default_name(other.job_class)}. "
                "Give one of the two another job_name."
            )
        if self._made_by and other._made_by and not self._made_by.is_repeat_of(other._made_by):
            raise ConfigError(
                f"the name {name!r} already belongs to a job that {other._made_by.module} has "
                f"defined, so a worker would run one in place of the other. {NAME_EACH}"
            )

    def _check_methods(self) -> None:
        handle = self.job_class.handle
        check_arguments(handle, ("self",), "handle")
        check_arguments(self.job_class.failed, ("self", "error"), "failed")
        if is_generator(inspect.unwrap(handle)):
            raise ConfigError(
                "handle is a generator, so its body would never run. Remove the yield."
            )
        is_generated = hasattr(self.job_class, "__make_fields__")  # Such fields may have any name.
        for name in self.job_class.__pydantic_fields__:
            if hasattr(self._base, name) and not is_generated:
                raise ConfigError(
                    f"the annotation makes {name!r} a payload field, but Job uses that name. "
                    f"To set the option write `{name} = ...` with no type; else rename the field."
                )

    def _duration(self, name: str) -> float | None:
        return _positive(self.option(name), name)

    def _guards(self) -> tuple[Guard, ...]:
        guards = _listed(self.job_class.guards)
        for guard in guards:
            if not isinstance(guard, Guard):
                raise ConfigError(
                    f'guards has {guard!r}. Use guards such as CircuitBreaker("name").'
                )
            guard.name.check(self.job_class.__name__, self.job_class.__pydantic_fields__)
            if guard.cost:
                guard.cost.check(self.job_class.__name__, self.job_class.__pydantic_fields__)
        return in_asking_order(guards)

    def _partitioning(self) -> Partitioning:
        owner, key = self.job_class.__name__, self._key("partition_by")
        names = [SharedName(f"{guard.kind} guard", guard.name) for guard in self.guards]
        if self.turns.ordered_by:
            names.append(SharedName("ordering key", self.turns.ordered_by))
        if self.is_unique:
            # `unique = True` is made from the whole payload, and so from the partition key too.
            template = self._unique or key or Template(owner, "unique")
            names.append(SharedName(f"unique key of {self.name}", template))
        if self.gather and not key:
            names.append(SharedName(f"group of {self.name}", Template(owner, "gather")))
        return Partitioning(owner, key, names)

    def _values_of(self, option: str) -> list[Any]:
        """What each class sets it to, from `Job` down to this one."""
        classes = reversed(self.job_class.__mro__)
        return [vars(cls)[option] for cls in classes if option in vars(cls)]

    def _queue(self) -> str:
        """None, as from a setting that was left empty, leaves the choice to the class above."""
        return to_queue([queue for queue in self._values_of("queue") if queue is not None][-1])

    def _middleware(self) -> list[Layer]:
        """A class adds to the layers of those above it, or drops them with an empty list."""
        layers: list[Layer] = []
        for value in self._values_of("middleware"):
            if value is not None:
                layers = _joined(layers, _listed(value)) if value else []
        for layer in layers:
            check_arguments(layer, ("job", "call_next"), "middleware")
        return layers

    def _unique_template(self) -> Template | None:
        unique = self.job_class.unique
        if unique is None:
            raise ConfigError('unique is None. Use False, True or a key such as "order:{id}".')
        if self.debounce and unique is False:
            raise ConfigError('debounce needs a key. Add one, such as unique = "product:{sku}".')
        return None if isinstance(unique, bool) else self._key("unique")

    def _key(self, option: str) -> Template | None:
        owner, fields = self.job_class.__name__, self.job_class.__pydantic_fields__
        return key_template(self.option(option), option, owner, fields)


def _count_varying(schema: Any) -> int:
    """How many default factories, at any depth, may give another value each time."""
    if isinstance(schema, dict):
        own = schema.get("default_factory") not in _CONSTANT
        return own + _count_varying(list(schema.values()))
    return sum(map(_count_varying, schema)) if isinstance(schema, list | tuple) else 0


def _joined(outer: list[Layer], inner: list[Layer]) -> list[Layer]:
    """A layer that is in both lists runs once, where the inner one has it."""
    return [layer for layer in outer if layer not in inner] + inner


def _positive(value: Any, what: str) -> float | None:
    return None if value is None else to_positive_seconds(value, what)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | set) else [value] if value else []
