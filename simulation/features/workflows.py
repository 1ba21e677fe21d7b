"""Chains and batches, with their callbacks and results."""

from contextlib import suppress
from dataclasses import dataclass, field
from math import inf

import jobqueue
from simulation.app import is_async, result_of
from simulation.feature import Feature
from simulation.features.dispatching import arguments_of, delay_of, send
from simulation.features.keys import may_have_failed
from simulation.ledger import Act, Job
from simulation.world.kernel import kernel

_CALLBACKS = ("then", "catch", "always")
_NO_MEMBERS = ("unique", "ordered_by")
_ABANDONED_AFTER = 3600
_CUT_SHORT = (None, "HandedBack", "JobTimeout", "JobCancelled", "CancelledError")
_CLAIMED_AHEAD = 0.15
_OPENS_WITHIN = 0.5


@dataclass(eq=False)
class Flow:
    kind: str
    parent: "Flow | None"
    members: list = field(default_factory=list)
    callbacks: dict = field(default_factory=dict)
    passes_results: bool = False
    ref: object = None
    may_be_cancelled: bool = False

    @property
    def root(self):
        return self.parent.root if self.parent else self

    def leaves(self):
        return [job for member in self.members for job in _leaves(member)]

    def all_jobs(self):
        inner = [
            member.all_jobs() if isinstance(member, Flow) else [member] for member in self.members
        ]
        return [job for jobs in inner for job in jobs] + list(self.callbacks.values())

    def role_of(self, job):
        return next((name for name, each in self.callbacks.items() if each is job), None)

    def needs(self, member):
        """The jobs that must have succeeded before it starts."""
        outer = self.parent.needs(self) if self.parent else []
        if self.role_of(member) == "then":
            return outer + self.leaves()
        if self.kind == "batch" or self.role_of(member):
            return outer
        earlier = self.members[: self.members.index(member)]
        return outer + [job for each in earlier for job in _leaves(each)]

    def turn_by(self, job, world):
        """When its turn had surely come."""
        runs = [run for each in self.needs(job) for run in each.runs]
        if self.role_of(job) or any(map(world.is_in_doubt, runs)):
            return inf
        if runs and not world.is_calm(runs[0].began, job.started_at):
            return inf
        turn = max([job.stored_at + delay_of(job), *(run.ended for run in runs)]) + 0.1
        # Links with no jobs end when they are reached, which the dispatch may leave to a worker.
        if not runs and self._follows_a_link(job) and (delay_of(job) or "budget" in world.setup):
            has_worker = any(each.works_between(turn - 0.1, turn) for each in world.workers)
            return turn if has_worker and world.is_calm(turn - 0.1, turn) else inf
        return turn

    def _follows_a_link(self, member):
        is_later = self.kind == "chain" and self.members[0] is not member
        return is_later or bool(self.parent and self.parent._follows_a_link(self))


def _leaves(member):
    return member.leaves() if isinstance(member, Flow) else [member]


class Workflows(Feature):
    actions = {"workflow": 4, "cancel workflow": 1}
    traits = (*actions, "callbacks", "results", "nesting")
    popularity = {
        "workflow": 1.5,
        "callbacks": 2.5,
        "results": 2,
        "nesting": 2,
        "cancel workflow": 2,
    }
    options = adds_jobs = ("workflow",)
    never_together = tuple(
        ("workflow", name)
        for name in ("unique", "debounce", "unique_until", "ordered_by", "skip_failed")
    )
    waits = ("flow", "callback")

    def __init__(self, world=None):
        super().__init__(world)
        self._roots = []
        self._cancelled = {}
        self._readings = []
        self._has_waited = False
        self._empty_ones_end_by = 0

    def draw_workflow(self, author):
        if all(options.keys() & _NO_MEMBERS for options in author.story.classes.values()):
            return None
        flow = self._draw_flow(author, depth=2 if author.has("nesting") else 0)
        if author.wants("results", 0.8):
            flow["results"] = True
        return {"by": author.producer(), "flow": flow, **author.dispatch_options()}

    def _draw_flow(self, author, depth):
        members = [
            self._draw_flow(author, depth - 1)
            if depth and author.random() < 0.25
            else author.job(_NO_MEMBERS)
            for _ in range(author.choice((0, 1, 2, 2, 2, 3, 3)))
        ]
        callbacks = [name for name in _CALLBACKS if author.wants("callbacks", 0.4)]
        kind = author.choice(("chain", "batch"))
        return {kind: members} | {name: author.job(_NO_MEMBERS) for name in callbacks}

    def draw_cancel_workflow(self, author):
        return {"running": author.random() < 0.3} if author.has("workflow") else None

    def do_workflow(self, flow, by="web1", **options):
        self.world.act(self.world.producer(by), lambda: self._dispatch(flow, options))

    def _dispatch(self, spec, options):
        flow, workflow = self._build(spec, None, options)
        jobs = flow.all_jobs()
        send(jobs)
        self._roots.append(flow)
        try:
            flow.ref = workflow.dispatch(**arguments_of(options))
        except jobqueue.Unavailable:
            self.world.note("the dispatch of a workflow raises Unavailable")
        except jobqueue.ConfigError as error:
            self.world.expect("partition" in str(error), "A valid workflow is accepted", error)
        else:
            self.world.note(f"dispatched the {flow.kind} of {', '.join(map(str, jobs))}")
            for job in jobs:
                job.accepted_at = job.stored_at = kernel.now
            if not jobs:
                ends_by = kernel.now + options.get("delay", options.get("at", 0)) + _OPENS_WITHIN
                self._empty_ones_end_by = max(self._empty_ones_end_by, ends_by)

    def is_busy(self):
        """A delayed workflow with no jobs is in no count."""
        return kernel.now < self._empty_ones_end_by

    def _build(self, spec, parent, options):
        kind = "chain" if "chain" in spec else "batch"
        flow = Flow(kind, parent, passes_results=spec.get("results", False))

        def make(spec):
            if "n" not in spec:
                return self._build(spec, flow, options)
            job, instance = self.world.new_job(spec, options | {"workflow": True})
            job.workflow = flow
            return job, instance

        members = [make(member) for member in spec[kind]]
        callbacks = {name: make(spec[name]) for name in _CALLBACKS if name in spec}
        flow.members = [entry for entry, _ in members]
        flow.callbacks = {name: entry for name, (entry, _) in callbacks.items()}
        arguments = {name: instance for name, (_, instance) in callbacks.items()}
        arguments |= {"results": True} if flow.passes_results else {}
        instances = [instance for _, instance in members]
        if kind == "chain":
            return flow, jobqueue.chain(*instances, **arguments)
        return flow, jobqueue.batch(instances, **arguments)

    def do_cancel_workflow(self, running=False):
        self.world.operate(self._cancel, running)

    def _cancel(self, running):
        world = self.world
        for flow in [flow for flow in self._roots if flow.ref][-1:]:
            flow.may_be_cancelled = True
            world.ledger.acts.append(act := Act("delete", flow.all_jobs().__contains__, kernel.now))
            try:
                is_cancelled = world.client.workflow(flow.ref.id).cancel(running=running)
            finally:
                act.ended = kernel.monotonic()
            world.note(f"cancel(running={running}) of the {flow.kind} returns {is_cancelled}")
            if is_cancelled and not running:
                self._cancelled.setdefault(flow, act)
                self._check_members_are_gone(flow)

    def _check_members_are_gone(self, flow):
        """With a small budget that takes more calls than one, and so a worker."""
        if not self.world.setup.get("budget"):
            with self.world.observing():
                pending = self.world.client.jobs(state=("ready", "delayed", "waiting"))
                members = {job.n for job in flow.leaves()}
                left = [
                    each
                    for each in pending
                    if each.payload.get("n") in members and not each.notice_of
                ]
            self.world.expect(not left, "A cancelled workflow's members are deleted at once", left)

    async def during(self, run):
        flow, attempt = run.job.workflow, run.instance.attempt
        if not (flow and flow.root.passes_results) or flow.role_of(run.job) in ("catch", "always"):
            return
        if flow.role_of(run.job):
            source = flow
        elif flow.kind == "chain" and (position := flow.members.index(run.job)):
            source = flow.members[position - 1]
        else:
            return
        with suppress(
            jobqueue.NotFound
        ):  # Its worker has lost the job, and the workflow has ended.
            previous = await attempt.aprevious() if is_async(run) else attempt.previous
            self._readings.append((run, source, previous))

    def ready_by(self, job):
        return job.workflow.turn_by(job, self.world) if job.workflow else 0

    def outwait(self):
        """A workflow whose upload has broken off is removed after an hour."""
        is_whole = all(flow.ref for flow in self._roots) and not self._may_have_half_a_child()
        if self._has_waited or is_whole:
            return 0
        self._has_waited = True
        self.world.pass_time(_ABANDONED_AFTER)
        return _ABANDONED_AFTER + 10

    def _may_have_half_a_child(self):
        """With small pages, a job's batch of children takes several calls."""
        world = self.world
        return "page" in world.setup and any(
            any("children" in wait for wait in run.job.extras.get("waits", ()))
            and run.outcome in _CUT_SHORT
            for run in world.ledger.runs
        )

    def excuses(self, job):
        flow, acts_on = job.workflow, self.world.ledger.acts_on
        if not flow:
            return False
        if any(acts_on(each, "delete") for each in flow.needs(job)):
            return True
        if flow.role_of(job) == "catch":
            # A failure that is retried at once may come and go between two looks at a nested one.
            members = [member for member in flow.members if isinstance(member, Job)]
            told = (each.seen_at for job in members for each in job.failures if each.is_announced)
            # Redis may have forgotten the failure, and then seen the member succeed.
            return all(self.world.was_rolled_back(at, at) for at in told)
        return False

    def check(self):
        world = self.world
        for flow in self._roots:
            jobs = flow.all_jobs()
            if not flow.ref and any(job.is_owed for job in jobs):
                for job in jobs:
                    world.expect(
                        job.succeeded_at < inf or any(each.excuses(job) for each in world.features),
                        "A workflow is queued whole or not at all",
                        f"{job} never succeeded",
                    )
            for run in (run for job in jobs for run in job.runs):
                self._check_start(run)
            has_lost_a_job = any(world.ledger.acts_on(job, "delete") for job in jobs)
            if flow.ref and not has_lost_a_job and not flow.may_be_cancelled:
                self._check_summary(flow)
        for run, source, previous in self._readings:
            if not world.may_be_disowned(run):
                self._check_result(run, source, previous)

    def _check_start(self, run):
        world, flow = self.world, run.job.workflow
        for needed in flow.needs(run.job):
            rule = "A workflow's job waits for its turn"
            world.expect(needed.succeeded_at < run.began, rule, f"{run} comes before {needed}")
        role, leaves = flow.role_of(run.job), flow.leaves()
        if role == "catch":
            has_cause = any(job.failures for job in leaves) or world.ledger.rollbacks
            world.expect(has_cause, "`catch` runs only after a failure", run)
        if role == "always" and flow.kind == "batch":
            for job in (member for member in flow.members if isinstance(member, Job)):
                is_over = job.succeeded_at < run.began or may_have_failed(job, run.began)
                is_over = is_over or world.ledger.acts_on(job, "delete", until=run.began)
                world.expect(is_over, "`always` waits for every member", f"{run} and {job}")
        if (act := self._cancelled.get(flow.root)) and not role:
            world.expect(
                run.began < act.ended + _CLAIMED_AHEAD
                or not world.is_calm(act.began, run.began, run.process.host)
                or world.may_be_disowned(run),
                "No member of a cancelled workflow starts",
                run,
            )

    def _check_summary(self, flow):
        if kernel.now < 3000:
            progress, total = self.world.client.workflow(flow.ref.id).progress(), len(flow.members)
            self.world.expect(
                (progress.state, progress.total, progress.succeeded) == ("succeeded", total, total),
                "A workflow's summary counts its members",
                progress,
            )

    def _check_result(self, run, source, previous):
        if not any(self.world.is_in_doubt(each) for job in _leaves(source) for each in job.runs):
            expected = _result(source)
            rule = "A workflow passes on what its members returned"
            self.world.expect(previous == expected, rule, f"{run} got {previous}, not {expected}")


def _result(member):
    if isinstance(member, Job):
        return None if member.runs[-1].outcome == "Skip" else result_of(member)
    results = [_result(each) for each in member.members]
    return results if member.kind == "batch" else results[-1] if results else None
