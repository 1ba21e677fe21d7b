"""Rolling deploys that change a class. Old and new workers overlap, and queued jobs stay."""

from simulation.feature import Feature
from simulation.features.gathering import fit_to_gathering
from simulation.features.guards import GUARDS
from simulation.features.partitions import fit_to_partitions
from simulation.world.kernel import kernel

_MAY_CHANGE = ("tries", "backoff", "keep_result", *GUARDS)


class Deploys(Feature):
    actions = {"deploy": 1.5}
    options = ("job_aliases",)
    traits = ("deploy", "old worker", "job_aliases")
    popularity = {"old worker": 0.5, "job_aliases": 2}

    def draw_deploy(self, author):
        name, drawn = author.choice(list(author.story.classes)), author.class_options()
        changes = {option: drawn[option] for option in _MAY_CHANGE if option in drawn}
        for kind in ("Concurrency", "RateLimit"):
            if kind in changes and author.random() < 0.3:
                changes[kind] = (changes[kind][0], changes[kind][1] + 1)
        if author.has("partitions") and author.random() < 0.5:
            changes.setdefault("Concurrency", ("all", 2))  # Its jobs may have to move.
        if author.wants("job_aliases"):
            changes |= {"job_name": f"moved.{name}", "job_aliases": [f"app.{name}"]}
        if "backoff" not in changes and changes.get("tries", 3) != 3:
            changes["backoff"] = [0.2]
        return {"of": name, "to": changes, "overlap": author.choice((0, 0.5, 2))}

    def draw_after_classes(self, author, setup):
        if author.has("old worker"):
            setup["old_worker_lacks"] = author.choice(list(author.story.classes))
            if author.random() < 0.5:
                setup["workers"] = []

    def begin(self):
        world = self.world
        if (lacked := world.setup.get("old_worker_lacks")) and len(world.release.options) > 1:
            current = world.releases.pop()
            world.add_release({n: each for n, each in current.options.items() if n != lacked})
            world.start_worker(concurrency=1)
            world.releases.append(current)

    def do_deploy(self, of, to=(), overlap=0):
        world = self.world
        kept = {name: v for name, v in world.release.options[of].items() if name not in _MAY_CHANGE}
        fit_to_partitions(options := kept | dict(to))
        fit_to_gathering(options)
        world.note(f"deploys {of} with {options}")
        world.add_release(world.release.options | {of: options})
        world.act(kernel.thread.process, lambda: self._reload(overlap))

    def _reload(self, overlap):
        for worker in [worker for worker in self.world.workers if worker.is_up]:
            worker.reload()
            kernel.sleep(overlap)

    def heal(self):
        for worker in self.world.workers:
            if worker.is_up and worker.release is not self.world.release:
                worker.reload()
