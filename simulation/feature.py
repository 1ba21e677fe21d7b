"""What a feature adds to the simulation. Each file in features/ has one subclass of `Feature`."""

import importlib
import pkgutil
from functools import cache
from pathlib import Path


class Feature:
    traits = ()
    """The names of its options, verbs and actions. A seed turns each on or off."""
    options = ()
    """Its options of classes and dispatches. The coverage counts their pairs on jobs that ran."""
    never_together = ()
    """The pairs that jobqueue refuses."""
    waits = ()
    """The kinds that it adds to `JobRecord.waiting_for`."""
    popularity = {}
    """For a trait, how many times as often as others it is on."""
    actions = {}
    """Steps of a story, each with its weight. One that is no trait is in every story.

    `draw_NAME(author)` returns the arguments of such a step, or None if there can be none now.
    `do_NAME(**arguments)` begins it, and must not wait: it hands any waiting to an actor.
    """
    adds_jobs = ()
    """The actions that a story goes without once it has enough jobs."""
    verbs = ()
    """What a job can do in place of succeeding. `await run_NAME(run)` does it."""

    def __init__(self, world=None):
        """There is no world yet while the story is being written."""
        self.world = world

    # Writing a story. All chance comes from `author`.

    def draw_setup(self, author, setup):
        """Adds what holds for the whole story."""

    def draw_options(self, author, options):
        """Adds options to a class."""

    def reconcile_options(self, options):
        """Changes those that the docs do not allow together."""

    def draw_after_classes(self, author, setup):
        """Adds to the setup what needs a class or a job."""

    def draw_job(self, author, job):
        """Adds to what one job does."""

    def draw_dispatch_options(self, author, options):
        """Adds arguments of `dispatch`."""

    def draw_prelude(self, author, step):
        """Returns a step to come just before this one, or None."""

    def allows(self, verb, options):
        """Whether a job of a class with these options may do that."""
        return True

    # Playing it.

    def declare(self, body):
        """Turns options that are plain data into what a class's body has."""

    def on_import(self, release):
        """What the app does on import, once its classes are defined."""

    def settings_for(self, host):
        return {}

    def prepare(self):
        """Is called before any worker starts."""

    def begin(self):
        """Is called before the first step."""

    async def during(self, run):
        """Is called at the start of `handle`."""

    def heal(self):
        """Ends whatever would keep jobs from finishing."""

    def is_busy(self):
        """Whether a job is on its way that Redis does not count yet."""
        return False

    def outwait(self):
        """When nothing moves: passes any long time that is due, and returns the seconds."""
        return 0

    # Judging it, once all jobs have ended. Rules come from the docs, and read only the ledger and
    # the public API.

    def settle(self):
        """Completes the ledger."""

    def excuses(self, job):
        """Whether it is right that this job has never succeeded."""
        return False

    def ready_by(self, job):
        """A time from which this feature surely did not keep the job from its first run."""
        return 0

    def holds_up(self, job, since, until):
        """Whether it may have held the job up in that time, whichever run it waited for."""
        return False

    def check(self):
        """Calls `world.expect` for each rule."""

    def tidy_up(self):
        """Deletes, once the workers have stopped, what is meant to stay until someone does."""


@cache
def all_features():
    for found in pkgutil.iter_modules([str(Path(__file__).parent / "features")]):
        importlib.import_module(f"simulation.features.{found.name}")
    return sorted(Feature.__subclasses__(), key=lambda feature: feature.__module__)
