"""Partitions change no rule, so this only turns them on and adds to them."""

from jobqueue import Unavailable, WrongState
from simulation.feature import Feature
from simulation.features.guards import GUARDS
from simulation.world.kernel import kernel


def fit_to_partitions(options):
    """With `partition_by`, guards and keys are named from its fields, and are its alone."""
    is_partitioned = "partition_by" in options
    for kind in GUARDS:
        if kind in options:
            name, setting = options[kind]
            is_own = name == "own:{key}"
            name = "own:{key}" if is_partitioned else "each:{key}" if is_own else name
            options[kind] = name, setting
    if is_partitioned and "ordered_by" in options:
        options["ordered_by"] = "own line:{key}"


class Partitions(Feature):
    options = ("partition_by",)
    actions = {"grow": 0.8}
    traits = ("partitions", "partition_by", "grow")
    popularity = {"partition_by": 2, "grow": 0.5}

    def draw_setup(self, author, setup):
        if author.has("partitions"):
            setup["partitions"] = author.choice((2, 2, 3))

    def draw_options(self, author, options):
        if author.wants("partition_by"):
            options["partition_by"] = "{key}"

    def reconcile_options(self, options):
        fit_to_partitions(options)

    def prepare(self):
        if count := self.world.setup.get("partitions"):
            self.world.client.set_partitions(count)

    def do_grow(self):
        self.world.operate(self._grow)

    def _grow(self):
        """Other steps go on meanwhile, and may start a worker at any moment of it."""
        world = self.world
        stopped = [worker for worker in world.workers if worker.is_up]
        for worker in stopped:
            worker.stop()
        while any(worker.is_running for worker in stopped):
            kernel.sleep(0.1)
        try:
            count = len(world.client.partitions()) + 1
            world.client.set_partitions(count)
            world.note(f"there are {count} partitions")
        except (WrongState, Unavailable) as refusal:
            world.note(f"growing is refused: {refusal}")
        for worker in stopped:
            world.start_worker(concurrency=worker.options.concurrency)
