"""What a job's start takes of a rate limit."""

from collections.abc import Collection
from decimal import Decimal

from jobqueue.model.checks import check_number, is_number_within
from jobqueue.model.errors import ConfigError
from jobqueue.payload.templates import Template

MOST_UNITS = 10**13


class Cost:
    def __init__(self, given: str | float) -> None:
        self.given = given
        self._field: Template | None = None
        if not isinstance(given, str):
            check_number(given, "cost", 0, MOST_UNITS)
            return
        self._field = field = Template(given, "cost")
        if len(field.fields) != 1 or field.text != f"{{{field.fields[0]}}}":
            raise ConfigError(
                f'cost is {given!r}. Use a number, or one payload field such as "{{tokens}}".'
            )

    def check(self, owner: str, fields: Collection[str]) -> None:
        if self._field:
            self._field.check(owner, fields)

    def of(self, job: object) -> float:
        value = self._field.values(job)[0] if self._field else self.given
        if type(value) is int and 0 <= value <= MOST_UNITS:
            return value  # The usual case, which every job of the class pays for.
        if isinstance(value, Decimal) and value.is_finite():
            value = float(value)
        if not is_number_within(value, 0, MOST_UNITS):
            raise ConfigError(
                f"The cost {self.given!r} of this {type(job).__name__} is {value!r:.80}. "
                f"Give that field a number from 0 to {MOST_UNITS:,}."
            )
        return value  # type: ignore[return-value]
