"""A process with the app loaded. Each has settings, classes and a default connection of its own."""

from dataclasses import dataclass, field
from functools import cache

from jobqueue import settings
from jobqueue.dispatch import producer
from jobqueue.jobs.definition import registry
from jobqueue.outbox import access, relay
from jobqueue.schedules.declaring import declarations
from simulation.world.kernel import Process

_TABLES = (registry, declarations)
_open_outboxes = access.shared.__wrapped__


@dataclass
class Release:
    """One version of the app's code."""

    options: dict
    """By the name of each class that it has."""
    classes: dict = field(default_factory=dict)
    tables: list = field(default_factory=list)
    """What importing it has registered."""

    def load(self, define):
        before = [dict(table) for table in _TABLES]
        _fill([{} for _ in _TABLES])
        define(self)
        self.tables = [dict(table) for table in _TABLES]
        _fill(before)


class AppProcess(Process):
    def __init__(self, name, host, release, **given):
        super().__init__(name, host, self._enter, self._leave)
        self.release = release
        self.has_left_in_order = self.was_revoked = False
        self._given = {"url": "redis://simulation", "app": ("app",), **given}
        self._globals = None, None
        self._outboxes, self._relays = cache(_open_outboxes), []

    def _enter(self):
        settings._configured = self._given
        access.shared, relay._running = self._outboxes, self._relays
        settings._current, producer._default = self._globals
        _fill(self.release.tables)

    def _leave(self):
        self._globals = settings._current, producer._default


def _fill(contents):
    for table, content in zip(_TABLES, contents, strict=True):
        table.clear()
        table.update(content)
