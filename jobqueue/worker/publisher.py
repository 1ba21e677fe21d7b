"""Publishes this process's job classes, so that others can dispatch them by name."""

from jobqueue.engine.store import Store
from jobqueue.engine.transitions import classes
from jobqueue.jobs.classes.descriptions import describe
from jobqueue.jobs.definition import registry
from jobqueue.model.errors import ConfigError, Unavailable
from jobqueue.model.log import log
from jobqueue.worker.key_check import KeyCheck
from jobqueue.worker.threads import Chore

_EVERY = 60.0
_AFTER_AN_ERROR = 2.0
_LONGEST_WAIT = 5.0


def keep_classes_published(store: Store, key_check: KeyCheck) -> None:
    """Goes on for the life of the process, so that a Redis that has lost them gets them again."""
    descriptions, is_starting = _descriptions(store), True

    def publish() -> float:
        nonlocal is_starting
        try:
            if key_check.pass_or_leave():
                classes.publish(store, descriptions, is_starting=is_starting)
                is_starting = False
        except (Unavailable, ConfigError):
            return _AFTER_AN_ERROR  # The worker's own loop reports these.
        except Exception:
            log.exception("could not publish the job classes")
        return _EVERY

    # The wait is for a short-lived process, which might otherwise end before its first call.
    Chore(publish, "jobqueue-publisher").start(await_first_step=_LONGEST_WAIT)


def _descriptions(store: Store) -> dict[str, bytes]:
    descriptions = {}
    for name, definition in list(registry.items()):
        try:
            description = describe(definition)
            if store.encryption_keys:
                # A field's default is a payload's value too.
                public = describe(definition, with_defaults=False)
                description = classes.with_sealed(store, public, description)
            descriptions[name] = description
        except Exception:
            log.exception("this job cannot be dispatched by name", job=name)
    return descriptions
