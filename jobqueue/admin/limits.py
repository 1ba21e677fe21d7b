"""Changing rate limits and concurrency limits while workers run."""

from itertools import islice

from jobqueue.engine.store import Store
from jobqueue.guards import limits
from jobqueue.guards.kinds import declarations
from jobqueue.guards.limits import Declared, Limit
from jobqueue.jobs.definition import all_guards
from jobqueue.model.durations import Rate


class LimitActions:
    store: Store

    def limits(self, most: int | None = None) -> list[Limit]:
        """Those in the code, and then those that are set for single names."""
        return list(islice(limits.listed(self.store, self._declared_guards()), most))

    def set_limit(self, name: str, value: str | int | Rate) -> Limit:
        """Replace a limit of the code until it is reset: a rate, or a number of jobs at a time.

        `name` is one guard's, such as "llm:acme", or a template such as "llm:{tenant}".
        """
        return limits.set_limit(self.store, self._declared_guards(), name, value)

    def reset_limit(self, name: str) -> bool:
        """Undo `set_limit`. Returns whether a limit had been set under this name."""
        return limits.reset_limit(self.store, self._declared_guards(), name)

    def _declared_guards(self) -> Declared:
        """This process's own count too, so that a limit can be set before any worker has run."""
        return declarations(all_guards()) | limits.published(self.store)
