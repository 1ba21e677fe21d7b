"""Dispatches inside SQLAlchemy's transactions, with the outbox on SQLite."""

import sqlite3
from contextlib import suppress
from functools import partial
from itertools import count

import sqlalchemy as sa
import sqlalchemy.dialects.sqlite  # Once, and not in each story.
from sqlalchemy.orm import Session

from jobqueue import Unavailable
from jobqueue.contrib.sqlalchemy import after_commit, use_outbox
from simulation.feature import Feature
from simulation.features.dispatching import accept, arguments_of
from simulation.world.kernel import kernel

_database_numbers = count()


class Transactions(Feature):
    actions = {"transaction": 8}
    traits = options = adds_jobs = ("transaction",)
    never_together = tuple(("transaction", name) for name in ("at", "workflow", "schedule"))

    def __init__(self, world=None):
        super().__init__(world)
        self._engine = None
        self._committed = []

    def draw_transaction(self, author):
        jobs = [author.job() for _ in range(author.choice((1, 1, 2, 4)))]
        step = {"by": author.producer(), "jobs": jobs, **author.dispatch_options()}
        step.pop("at", None)  # It would not count from the commit.
        if author.random() < 0.2:
            step["rollback"] = True
        return step | {"open_for": author.choice((0, 0, 0.3))}

    def prepare(self):
        if any(step["do"] == "transaction" for step in self.world.story.steps):
            name = f"file:app{next(_database_numbers)}?mode=memory&cache=shared"
            connect = partial(sqlite3.connect, name, uri=True)
            self._database = connect()  # It lasts for as long as a connection to it does.
            self._engine = sa.create_engine("sqlite:///app", creator=connect, max_overflow=-1)
            self._table = use_outbox(self._engine, sa.MetaData())
            self._table.create(self._engine)

    def do_transaction(self, jobs, by="web1", rollback=False, open_for=0, **options):
        process = self.world.producer(by)
        self.world.act(process, lambda: self._transact(jobs, rollback, open_for, options))

    def _transact(self, specs, rollback, open_for, options):
        world, call = self.world, object()
        made = [world.new_job(spec, options | {"transaction": True}) for spec in specs]
        jobs = [job for job, _ in made]
        for job in jobs:
            job.is_refused = True

        def on_commit(_):
            world.note(f"commits {', '.join(map(str, jobs))}")
            self._committed += jobs
            for job, ref in zip(jobs, refs, strict=True):
                job.is_refused, job.call, job.ref = False, call, ref
                job.sent_at, job.accepted_at = began, kernel.monotonic()

        with Session(self._engine) as session:
            with after_commit(session):
                refs = [instance.dispatch(**arguments_of(options)) for _, instance in made]
            kernel.sleep(open_for)
            if rollback:
                world.note(f"rolls back {', '.join(map(str, jobs))}")
                session.rollback()
                return
            began = kernel.now
            sa.event.listen(session, "after_commit", on_commit)
            session.commit()
        for job in jobs:
            job.left_at = kernel.now
        if not self.is_busy():
            self._learn_ids(jobs)

    def _learn_ids(self, jobs):
        """A ref learns from `status()` whether its job was a duplicate."""
        # Its producer remembers for a while that it could not reach a partition.
        with self.world.observing(), suppress(Unavailable):
            for job in jobs:
                self.world.reach("state", str(job.ref.status()))
            accept(jobs, [job.ref for job in jobs])

    def is_busy(self):
        if self._engine is None:
            return False
        rows = f"SELECT count(*) FROM {self._table.name} WHERE LENGTH(envelopes) > 0"
        if self._database.execute(rows).fetchone()[0]:
            self.world.reach("state", "pending")
            return True
        return False

    def settle(self):
        for job in self._committed:
            if job.id is None and job.ref.status() not in ("unknown", "pending"):
                job.id, job.is_duplicate = job.ref.id, job.ref.duplicate

    def excuses(self, job):
        """Its producer has died before it could learn which job stands for it."""
        return job in self._committed and job.id is None and bool(job.options.get("unique"))
