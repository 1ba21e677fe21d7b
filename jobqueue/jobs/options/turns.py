"""The options that say when it is a job's turn: its priority, tenant, ordering key and expiry."""

from collections.abc import Callable, Collection
from typing import Any

from jobqueue.engine.store import milliseconds
from jobqueue.model.checks import check_switch
from jobqueue.model.durations import to_positive_seconds
from jobqueue.model.envelope import to_priority
from jobqueue.model.errors import ConfigError
from jobqueue.payload.templates import Template


class Turns:
    def __init__(self, option: Callable[[str], Any], owner: str, fields: Collection[str]) -> None:
        """`option` reads an option of the class `owner`, which has these payload fields."""
        self.fair_by = key_template(option("fair_by"), "fair_by", owner, fields)
        self.ordered_by = key_template(option("ordered_by"), "ordered_by", owner, fields)
        is_unique = option("unique") is not False
        if self.ordered_by and is_unique:
            raise ConfigError(
                "ordered_by runs every job of a key, and unique drops some. Use one of the two."
            )
        self._constant: dict[str, Any] = {}
        if priority := to_priority(option("priority")):
            self._constant["priority"] = priority
        if (expires := option("expires")) is not None:
            self._constant["start_within"] = milliseconds(to_positive_seconds(expires, "expires"))
        if check_switch(option("skip_failed"), "skip_failed") and self.ordered_by:
            self._constant["skip_failed"] = True
        if _is_until_started(option("unique_until")) and is_unique:
            self._constant["unique_until_started"] = True

    def __bool__(self) -> bool:
        return bool(self._constant or self.fair_by or self.ordered_by)

    def state(self, job: object) -> dict[str, Any]:
        """Their part of the job's first state record."""
        state = dict(self._constant)
        for field, template in (("tenant", self.fair_by), ("order", self.ordered_by)):
            if template:
                template.refuse_secrets(job)
                state[field] = template.render(job)
        return state


def key_template(text: Any, what: str, owner: str, fields: Collection[str]) -> Template | None:
    if text is None:
        return None
    template = Template(text, what)
    template.check(owner, fields)
    if template.text in fields:
        raise ConfigError(
            f"{what} is {text!r}, which gives every job the same key. "
            f'For the value of that field write "{{{template.text}}}".'
        )
    return template


def _is_until_started(value: Any) -> bool:
    word = value.strip().lower() if isinstance(value, str) else None
    if word not in ("started", "finished"):
        raise ConfigError(f'unique_until is {value!r:.80}. Use "finished" or "started".')
    return word == "started"
