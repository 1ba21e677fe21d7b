"""Jobs that sleep, wait for signals and run children: no wake-up is missed, doubled or early."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count, pairwise
from math import inf

import jobqueue
from simulation.app import SECRET, call, result_of
from simulation.feature import Feature
from simulation.ledger import Act
from simulation.world.kernel import kernel

_NO_CHILDREN = ("unique", "ordered_by")
_KINDS = ("sleep", "wait_for", "child", "children")
_TIMED_OUT = "timed out"
_CLAIMED_AHEAD = 0.15


@dataclass(eq=False)
class Signal:
    number: int
    accepted_at: float = inf


@dataclass(eq=False)
class Wait:
    """One of a job's waits, over all its runs."""

    spec: dict
    began: float
    answers: list = field(default_factory=list)
    """For each run that has got past it: that run, the time, and what it got."""
    children: list = field(default_factory=list)


class Waiting(Feature):
    traits = (*_KINDS, "ref")
    popularity = dict.fromkeys(_KINDS, 1.3) | {"ref": 0.6}
    waits = ("sleep", "signal", "job", "workflow")

    def __init__(self, world=None):
        super().__init__(world)
        self._waits = defaultdict(dict)
        self._signals = defaultdict(list)
        self._stopped_at = {}
        """For each run that a wait has ended, that wait."""
        self._numbers = count(1)
        self._depth = 0

    def draw_job(self, author, job):
        self._depth += 1
        kinds = [kind for kind in _KINDS if author.has(kind)]
        may_wait = "gather" not in author.story.classes[job["of"]]
        if kinds and may_wait and self._depth < 3 and author.random() < 0.6 / self._depth:
            drawn = [
                self._draw(author, each) for each in author.choices(kinds, k=author.randint(1, 3))
            ]
            job["waits"] = [each for each in drawn if each]
        self._depth -= 1
        if may_wait and author.wants("ref", 0.75):
            self._draw_ref(author, job)

    def _draw_ref(self, author, job):
        """A row of jobs waits for the one before them."""
        for earlier in reversed(author.jobs):
            is_in_the_row = any("ref" in wait for wait in earlier.get("waits", ()))
            has_no_key = author.story.classes[earlier["of"]].keys().isdisjoint(_NO_CHILDREN)
            if has_no_key and not is_in_the_row:
                job["waits"] = [{"ref": earlier["n"]}, *job.get("waits", ())]
                return

    def _draw(self, author, kind):
        if kind == "sleep":
            return {"sleep": author.choice((0, 0.2, 1.5))}
        if kind == "wait_for":
            timeout, delay = author.choice((None, 0.3)), author.choice((0, 0.001, 0.3, 0.3, 1))
            return {"wait_for": True, "timeout": timeout, "signal_after": delay}
        children = [author.job(_NO_CHILDREN) for _ in range(1 if kind == "child" else 2)]
        return {kind: children} if all(children) else None

    async def during(self, run):
        job = run.job
        may_wait = job.tick is None and "gather" not in run.options
        for position, spec in enumerate(job.extras.get("waits", ()) if may_wait else ()):
            if not (wait := self._waits[job].get(position)):
                wait = self._waits[job][position] = Wait(spec, kernel.now)
                if "wait_for" in spec:
                    self.world.operate(self._signal, job, spec.get("signal_after", 0))
                other = self.world.ledger.job(spec.get("ref"))
                if other and other.ref and other.stored_at < inf and not other.is_duplicate:
                    wait.children = [other]
            try:
                answer = await self._pass(run, wait, position)
            except BaseException as error:
                if type(error).__name__ == "Suspended":
                    self._stopped_at[run] = wait
                raise
            wait.answers.append((run, kernel.now, answer))

    async def _pass(self, run, wait, position):
        attempt, spec = run.instance.attempt, wait.spec
        if "sleep" in spec:
            return await call(run, attempt, "sleep", f"{SECRET} nap", spec["sleep"])
        if "ref" in spec:
            return await self._wait_for_ref(run, wait, f"{SECRET} {position}")
        if "wait_for" not in spec:
            return await self._run_children(run, wait, f"{SECRET} {position}")
        try:
            value = await call(run, attempt, "wait_for", f"{SECRET} go", spec.get("timeout"))
        except jobqueue.WaitTimeout:
            return _TIMED_OUT
        return value["number"]

    def _signal(self, job, delay):
        """Each signal that is in doubt is followed by another, so one always arrives."""
        kernel.sleep(delay)
        while True:
            self._signals[job].append(signal := Signal(next(self._numbers)))
            try:
                value = {"number": signal.number, "text": SECRET}
                self.world.client.job(job.id).signal(f"{SECRET} go", value)
            except jobqueue.Unavailable:
                kernel.sleep(0.5)
                continue
            except jobqueue.WrongState:
                return
            signal.accepted_at = kernel.now
            self.world.note(f"signal {signal.number} is sent to {job}")
            return

    async def _run_children(self, run, wait, name):
        specs = wait.spec.get("child") or wait.spec.get("children") or []
        classes = run.process.release.classes
        if any(spec["of"] not in classes for spec in specs):
            run.wait = 0.5
            raise jobqueue.Release(run.wait)
        if not wait.children:
            wait.children = [self.world.new_job(spec)[0] for spec in specs]
            for child in wait.children:
                child.sent_at, child.is_in_batch_of_children = kernel.now, "children" in wait.spec
        jobs = [classes[each.of](n=each.n, key=each.key, text=SECRET) for each in wait.children]
        is_single = "child" in wait.spec and jobs
        return await self._run(run, name, jobs[0] if is_single else jobqueue.batch(jobs), is_single)

    async def _wait_for_ref(self, run, wait, name):
        if not wait.children:
            return None  # That job had no ref yet.
        try:
            return await self._run(run, name, wait.children[0].ref, is_single=True)
        except jobqueue.Fail as error:
            if str(error) == SECRET:
                raise
            return error

    async def _run(self, run, name, child, is_single):
        try:
            result = await call(run, run.instance.attempt, "run", name, child)
        except jobqueue.ConfigError as error:
            self.world.expect("partition" in str(error), "A valid child is accepted", error)
            return None
        except jobqueue.JobFailed as error:
            if error.type != "Cancelled" and run.job.n % 2:
                raise jobqueue.Fail(SECRET) from None
            return error
        return [result] if is_single else result

    def settle(self):
        """Deleting or retrying a parent does the same to its children, some time later."""
        ledger = self.world.ledger
        for job, waits in self._waits.items():
            job.waited_for = tuple(child for wait in waits.values() for child in wait.children)
        ledger.acts += [
            Act(effect, self._descendants(job, effect).__contains__, act.began)
            for job in self._waits
            for effect in ("delete", "retry")
            for act in ledger.acts_on(job, effect)
        ]

    def _descendants(self, job, effect):
        waits = self._waits.get(job, {}).values()
        reached = (wait for wait in waits if effect == "retry" or "ref" not in wait.spec)
        children = [child for wait in reached for child in wait.children]
        return children + [each for child in children for each in self._descendants(child, effect)]

    def check(self):
        for job, waits in self._waits.items():
            if self.world.ledger.rollbacks or any(map(self.world.may_be_disowned, job.runs)):
                continue
            for earlier, later in pairwise(job.runs):
                self._check_wake_up(earlier, later)
            taken = set()
            for wait in waits.values():
                for run, at, answer in wait.answers:
                    if "sleep" in wait.spec:
                        self._check_sleep(wait, run, at)
                    elif "wait_for" in wait.spec:
                        self._check_signal(wait, run, at, answer, taken)
                    else:
                        self._check_children(wait, run, at, answer)
                taken.update(answer for _, _, answer in wait.answers if "wait_for" in wait.spec)

    def _check_wake_up(self, earlier, later):
        if (wait := self._stopped_at.get(earlier)) and not self.world.is_in_doubt(earlier):
            # A retry of the parent sends it back to wait for a child that had failed.
            is_retried = wait.children and self.world.ledger.acts_on(earlier.job, "retry")
            self.world.expect(
                self._stopped_at.get(later) is not wait or is_retried,
                "A job wakes only when its wait is over",
                f"{later} stops where {earlier} did",
            )

    def _check_sleep(self, wait, run, at):
        is_hurried = self.world.ledger.acts_on(run.job, "hurry", until=at)
        is_over = at >= wait.began + wait.spec["sleep"]
        self.world.expect(is_over or is_hurried, "No sleep ends early", run)

    def _check_signal(self, wait, run, at, answer, taken):
        expect, detail = self.world.expect, f"{run} got {answer}"
        expect(answer == wait.answers[0][2], "A wait gives every run the same answer", detail)
        left = [each for each in self._signals[run.job] if each.number not in taken]
        if answer == _TIMED_OUT:
            deadline = wait.began + wait.spec["timeout"]
            expect(at >= deadline, "No wait times out early", detail)
            is_unfair = any(each.accepted_at < deadline for each in left)
            expect(not is_unfair, "A signal that comes in time is taken", detail)
        else:
            expect(answer in (each.number for each in left), "A signal is taken once", detail)
            older = [each for each in left if each.number < answer and each.accepted_at < inf]
            expect(not older, "The oldest signal is taken first", detail)

    def _check_children(self, wait, run, at, answer):
        world, detail = self.world, f"{run} got {answer!r}"
        if isinstance(answer, jobqueue.JobFailed):
            has_cause = any(
                child.failures or world.ledger.acts_on(child, "delete") for child in wait.children
            )
            world.expect(has_cause, "`run` raises only if a child has not succeeded", detail)
            if run in self._stopped_at and not world.is_in_doubt(run):
                later = [each for _, then, each in wait.answers if then > at]
                stands = all(isinstance(each, jobqueue.JobFailed) for each in later)
                world.expect(stands, "A failure that a parent has gone on from stands", detail)
        elif isinstance(answer, jobqueue.Fail):
            rule = "A ref gives its result, if its job keeps that or had not started"
            world.expect(self._may_lack_result(wait, at), rule, detail)
        elif answer is not None:
            for child, result in zip(wait.children, answer, strict=True):
                is_skipped = result is None and any(r.outcome == "Skip" for r in child.runs)
                world.expect(
                    child.succeeded_at <= at and (result == result_of(child) or is_skipped),
                    "A parent gets what its children have returned",
                    detail,
                )

    def _may_lack_result(self, wait, at):
        world, [job] = self.world, wait.children
        if world.ledger.acts_on(job, "delete", until=at):
            return True
        last = job.runs[-1]
        is_kept = at < last.ended + last.options.get("keep_result", -inf)
        was_awaited = any(
            stopped_at is wait
            and run.ended + _CLAIMED_AHEAD < job.started_at
            and world.is_calm(run.ended, job.started_at)
            for run, stopped_at in self._stopped_at.items()
        )
        return world.is_in_doubt(last) or not (is_kept or was_awaited)
