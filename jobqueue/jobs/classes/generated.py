"""Job classes that nobody wrote: those of tasks, and proxy classes for other processes' classes.

Pydantic and `Job` refuse many names for a field, and a function's parameter may have any. So the
fields of these classes are not declared, but put in place before their schema is built.
"""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from pydantic import ConfigDict
from pydantic.fields import FieldInfo

from jobqueue.jobs.job import Job

Fields = tuple[dict[str, FieldInfo], bool]
"""A class's fields, and whether they are final. They are not while a type's name is unknown."""

_CALLED_ON_A_JOB = ("handle", "failed", "dispatch", "adispatch")


def generate(
    name: str, body: dict[str, Any], fields: Callable[[], Fields], base: type[Job] = Job
) -> type[Job]:
    bases = (_Generated,) if base is Job else (_Generated, base)
    job_class: type[Job] = type(name, bases, {**body, "__make_fields__": fields})
    for field in job_class.__pydantic_fields__:
        if field in _CALLED_ON_A_JOB or (field.startswith("model_") and field in dir(Job)):
            set_method(job_class, field, inspect.getattr_static(job_class, field))
    return job_class


def set_method(job_class: type[Job], name: str, method: Any) -> None:
    """It comes before a field of the same name, which is then found only in `vars(job)`."""
    setattr(job_class, name, _Unhidden(method))


class _Generated(Job):
    model_config = ConfigDict(defer_build=True, validate_default=False)

    __make_fields__: ClassVar[Callable[[], Fields]]
    __is_final__: ClassVar[bool] = True

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        cls.__pydantic_fields__, cls.__is_final__ = cls.__make_fields__()
        super().__pydantic_init_subclass__(**kwargs)

    @classmethod
    def model_rebuild(cls, **options: Any) -> bool | None:
        """Called again at the first use, when the module may have defined more of its types."""
        if not cls.__is_final__:
            cls.__pydantic_fields__, cls.__is_final__ = cls.__make_fields__()
            options["force"] = True
        return super().model_rebuild(**options)


class _Unhidden:
    def __init__(self, attribute: Any) -> None:
        self._attribute = attribute

    def __get__(self, job: Job | None, owner: type) -> Any:
        if hasattr(self._attribute, "__get__"):
            return self._attribute.__get__(job, owner)
        return self._attribute

    def __set__(self, job: Job, value: object) -> None:
        """Python prefers a descriptor to the instance's own value only if it has this method."""
        raise AttributeError("A job's methods cannot be replaced.")
