"""Runs the listeners of events that concern a worker or a breaker, and no one job."""

from concurrent.futures import ThreadPoolExecutor
from inspect import isawaitable

import structlog

from jobqueue.jobs import events
from jobqueue.worker.pool import Pool

log = structlog.get_logger()


class Announcer:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._background = ThreadPoolExecutor(1)

    def fire(self, event: str, *arguments: str) -> None:
        for listener in events.listeners[event]:
            try:
                if isawaitable(result := listener(*arguments)):
                    self._pool.run_on_loop(events.wait_for(result))
            except (Exception, SystemExit):
                log.exception(f"a {event} hook raised")

    def fire_later(self, event: str, *arguments: str) -> None:
        """In order, and on another thread, so that a slow listener holds up no job."""
        self._background.submit(self.fire, event, *arguments)

    def catch_up(self) -> None:
        """Waits for the events that were left for later."""
        self._background.submit(int).result()
