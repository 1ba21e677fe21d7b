"""Random histories of the store's transitions, on a real Redis.

JQ_EXAMPLES and JQ_SEED make a longer or a different run.
"""

import os
import random
import sys
import time
from contextlib import suppress
from copy import copy
from itertools import count, cycle
from types import SimpleNamespace

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from jobqueue import CircuitBreaker, Concurrency, RateLimit, RetryBudget, WrongState
from jobqueue.engine.queries import job_queries
from jobqueue.engine.store import Store
from jobqueue.engine.transitions import dispatching, leases, operating
from jobqueue.engine.transitions.holder import LeaseLost, Note
from jobqueue.jobs.guards import in_asking_order, specs_for
from jobqueue.model.envelope import Envelope
from jobqueue.model.outcomes import Cancelled
from tests.support.actors import (
    DECISIONS,
    OUTCOMES,
    OVERRUNS,
    UnreliableLink,
    Worker,
    forged_report,
)
from tests.support.flow_model import FlowModel, body_for
from tests.support.snapshot import Snapshot

EXAMPLES, SEED = int(os.environ.get("JQ_EXAMPLES", 80)), int(os.environ.get("JQ_SEED", 1))
QUEUES = ("a", "b")
CALLBACKS = ("then", "catch", "always")
BREAKER, SLOT = CircuitBreaker("gateway", window=2), Concurrency("tenant:{tenant}", 1)
PROBED = CircuitBreaker("probed:{tenant}", window=2, probe=lambda: None)
GUARDS = {
    "none": [],
    "slot": [SLOT],
    "breaker": [BREAKER],
    "probed": [PROBED],
    "all": [SLOT, BREAKER, RetryBudget("gateway", floor="1/min"), RateLimit("gateway", "6/min")],
}
# What a worker's code may declare. The jobs go on asking as above, like an old worker's.
DEPLOYS = [[], GUARDS["all"], [SLOT, RateLimit("gateway", "600/min")]]
NOTES = ["unrepeatable", "step", "progress", "checkpoint"]
LINES = [{}, {}, {"priority": 5}, {"priority": -5}, {"tenant": "x"}, {"tenant": "y"}]
KEYS = {
    "unique": {"unique": "unique"},
    "debounced": {"unique": "debounced"},
    "until started": {"unique": "until started", "unique_until_started": True},
    "ordered": {"order": "key"},
    "skippable": {"order": "key", "skip_failed": True},
}
DEADLINES = [{}, {"retry_for": 60_000}, {"start_within": 30_000}]
DEADLINES.append(DEADLINES[1] | DEADLINES[2])

# Targets are picked by number, so that what Hypothesis draws never depends on Redis's clock.
picks = st.integers(0, 30)
queues = st.sampled_from(QUEUES)
workers = st.sampled_from([0, 0, 1, 2])
callbacks = st.sampled_from([CALLBACKS, ()])
kinds = st.sampled_from(["chain", "batch"])


def shapes(depth):
    member = queues | shapes(depth - 1) if depth else queues
    return st.tuples(kinds, callbacks, st.lists(member, max_size=3))


def pick(items, number):
    return [sorted(items)[number % len(items)]] if items else []


class Transitions(RuleBasedStateMachine):
    def __init__(self, server):
        super().__init__()
        self.redis = server.client(decode_responses=True)
        self.redis.flushall()
        self.store = Store(server.url, "test")
        self.ids = (f"{number:014d}" for number in count())
        self.ghosts, self.uploads, self.ordered = [], [], []
        self.flows, self.promises, self.guards = {}, {}, {}
        self.accepted, self.succeeded, self.deleted = set(), set(), set()
        self.failed_for_good, self.cancelling, self.paused = set(), set(), set()
        self.is_draining = False
        self.seen = Snapshot(self.redis, self.store.keys, QUEUES)

    def new_worker(self, index):
        """One serves every queue, one names its own, and one runs suspects."""
        served = self.chance.choice([("b", "a"), ("b",)]) if index == 1 else ()
        worker = Worker(self.store, next(self.ids), served, alone=index == 2)
        worker.holder.probes = [PROBED.template]
        return worker

    @initialize(
        seed=st.integers(),
        loss=st.sampled_from([0.15, 0, 0.5]),
        budget=st.sampled_from([500, 2]),
        shape=shapes(1),
    )
    def begin(self, seed, loss, budget, shape):
        self.chance = random.Random(seed)
        self.store.link = self.link = UnreliableLink(self.store.link, self.chance, loss)
        self.store.overrides["budget"] = budget
        self.workers = [self.new_worker(index) for index in range(3)]
        self.dispatch_workflow(("chain", CALLBACKS, ["a", shape, "b"]), 0, 99, "none")

    @rule(seconds=st.sampled_from([2, 7, 20, 130, 700, 4000]))
    def let_time_pass(self, seconds):
        self.store.skew += seconds

    @rule(
        queue=queues,
        copies=st.integers(1, 3),
        delay=st.sampled_from([0, 0, 10_000]),
        key=st.sampled_from([None, None, *KEYS, "debounced", "ordered", "skippable"]),
        deadlines=st.sampled_from(DEADLINES),
        guards=st.sampled_from(list(GUARDS)),
        line=st.sampled_from(LINES),
    )
    def dispatch(self, queue, copies, delay, key, deadlines, guards, line):
        state = KEYS.get(key, {}) | deadlines | line
        options = {"delay": delay} | ({"state": state} if state else {})
        options |= {"debounce": 1000} if key == "debounced" else {}
        queue = "a" if "unique" in state else queue
        jobs = [Envelope(next(self.ids), queue, body_for(queue), options) for _ in range(copies)]
        duplicates = dispatching.dispatch(self.store, jobs)
        self.accepted |= {job.id for job in jobs} - duplicates.keys()
        self.guards |= {job.id: guards for job in jobs}
        self.ordered += [job.id for job in jobs if "order" in state]

    @rule(
        shape=shapes(2),
        delay=st.sampled_from([0, 0, 10_000]),
        part=st.sampled_from([99, 99, 3]),
        guards=st.sampled_from(list(GUARDS)),
    )
    def dispatch_workflow(self, shape, delay, part, guards):
        flow = FlowModel(shape, lambda: next(self.ids), delay)
        self.flows |= dict.fromkeys([*flow.flows, *flow.promises], flow)
        self.promises |= flow.promises
        self.guards |= dict.fromkeys(flow.promises, guards)
        self.uploads.append((flow, 1))
        self.upload(part)

    @rule(part=st.sampled_from([99, 3]))
    def upload(self, part):
        if not self.uploads:
            return
        flow, number = self.uploads.pop()
        chunk, flow.members = flow.members[:part], flow.members[part:]
        try:
            part = dispatching.Part(flow.root, number, not flow.members, chunk)
            dispatching.dispatch(self.store, chunk, dispatching.Delivery(part=part))
        except WrongState:
            assert flow.disturbed or self.store.skew > 3600
            return
        if flow.members:
            self.uploads.append((flow, number + 1))
        else:
            self.accepted |= flow.promises.keys()

    @invariant()
    def workers_go_on(self):
        """Work follows every rule. As one rule among many, it would leave most jobs unclaimed."""
        self.everything_is_accounted_for()
        for _ in range(self.chance.randrange(3)):
            outcomes = self.chance.choices(["succeed", "keep", "fail"] * 2 + OUTCOMES, k=3)
            self.exchange(self.chance.choice(self.workers), outcomes, self.chance.choice([4, 1]))
            self.everything_is_accounted_for()

    @rule(worker=workers, which=picks, kind=st.sampled_from(NOTES))
    def note(self, worker, which, kind):
        worker = self.workers[worker]
        for id in pick([run.id for run in worker.started if not run.is_hook_job], which):
            notes = [Note(id, kind, b"[1, 2]", "charge")]
            assert not self.exchange(worker, ["keep"], 0, notes).refused_notes

    @rule(
        worker=workers,
        blame=st.sampled_from([None, "crash", "suspect", "timeout"]),
        unreported=st.integers(0, 1),
    )
    def die(self, worker, blame, unreported):
        dead = self.workers[worker]
        ids = [run.job_id for run in dead.started]
        self.succeeded.update(ids[:unreported])
        blames = dict.fromkeys(ids, blame) if blame else {}
        death = leases.Death(dead.holder.id, "it was killed", blames, ids[:unreported])
        leases.recover(self.store, death)
        self.bury(worker)

    @rule()
    def heartbeat(self):
        leases.heartbeat(self.store, "parent", {}, [], 15)

    @rule(worker=workers)
    def lose_the_lease(self, worker):
        self.store.skew += 16
        holder = self.workers[worker].holder.id
        if holder in self.seen.leases:
            leases.recover_expired(self.store, holder)
            self.bury(worker)

    @rule(which=picks, outcome=st.sampled_from(["succeed", "fail", "hand back"]))
    def come_back_from_the_dead(self, which, outcome):
        for index in pick(range(len(self.ghosts)), which):
            ghost = self.ghosts[index]
            report = forged_report([run.id for run in ghost.started], outcome)
            report.notes = [Note(run.id, "step", b"1", "late") for run in ghost.started]
            with suppress(LeaseLost):
                ghost.holder.exchange(report, 1)
            assert vars(Snapshot(self.redis, self.store.keys, QUEUES)) == vars(self.seen)

    @rule(worker=workers, outcome=st.sampled_from(["succeed", "fail", "hand back"]))
    def settle_the_jobs_of_others(self, worker, outcome):
        worker = self.workers[worker]
        others = sorted({id.encode() for id in self.seen.jobs} - worker.holder.held())
        others = [id for id in others if id not in worker.overrunning]
        self.send(worker, forged_report(others, outcome), 0)

    @rule(which=picks)
    def cancel_job(self, which):
        for id in pick(self.seen.jobs, which):
            if operating.cancel_jobs(self.store, [job_queries.read_job(self.store, id)]):
                assert id not in self.seen.running and "notice" not in self.seen.state(id)
                self.delete(id)

    @rule(which=picks)
    def cancel_running_job(self, which):
        for id in pick(self.seen.running, which):
            outcome = operating.cancel_job(self.store, job_queries.read_job(self.store, id), True)
            assert outcome == (None if "notice" in self.seen.state(id) else "asked")
            self.cancelling |= {id} if outcome else set()

    @rule(which=picks)
    def cancel_workflow(self, which):
        for id in pick(self.seen.flows, which):
            self.flows[id].disturbed |= operating.cancel_workflow(self.store, id)

    @rule(queue=queues, really=st.sampled_from([False, False, True]))
    def clear(self, queue, really):
        if not really:
            return
        ready = [id for id, of in self.seen.ready if of == queue]
        # With a time that has passed, it spares what the deleted jobs set going.
        self.store.skew += 0.002
        list(operating.clear_ready(self.store, queue, self.store.now() - 0.002))
        for id in ready:
            if "notice" not in self.seen.state(id):
                self.delete(id)

    @rule(which=picks, wait=st.sampled_from([0, 5]))
    def retry(self, which, wait):
        if ids := pick(self.seen.failed, which):
            revived, blocked = operating.revive(self.store, ids, start=self.store.now() + wait)
            assert revived + len(blocked) == 1

    @rule(which=picks)
    def forget(self, which):
        for id in pick(self.seen.failed, which):
            assert operating.forget(self.store, [id]) == 1
            self.delete(id)

    @rule(worker=workers, guards=st.sampled_from(DEPLOYS))
    def deploy(self, worker, guards):
        declared = {guard.template: guard.declaration() for guard in [PROBED, *guards]}
        self.workers[worker].holder.declare_guards("app", declared)
        self.exchange(self.workers[worker], ["keep"], 0)

    @rule(action=st.sampled_from(["pause", "resume", "open", "reset"]), queue=queues)
    def operate(self, action, queue=None):
        name = queue if action in ("pause", "resume") else "breaker:gateway"
        operating.control(self.store, action, name)
        if action == "pause":
            self.paused.add(queue)
        elif action == "resume":
            self.paused.discard(queue)

    def everything_is_accounted_for(self):
        before, self.seen = self.seen, Snapshot(self.redis, self.store.keys, QUEUES)
        seen = self.seen
        seen.check()
        assert seen.cancelling == self.cancelling & seen.jobs.keys()
        assert not seen.cancelling & {*seen.failed, *seen.delayed}, (
            "a cancelled job will be retried"
        )
        assert not (self.succeeded | self.deleted) & seen.jobs.keys(), "a finished job is back"
        for id in self.accepted - seen.jobs.keys() - self.succeeded - self.deleted:
            promise = self.promises.get(id)
            assert promise and (self.flows[id].disturbed or promise.callback == "catch"), "lost"
        self.failed_for_good |= {id for id in seen.failed if "redrive_at" not in seen.state(id)}
        announced = {state["notice"]["id"] for state in seen.records.values() if "notice" in state}
        for id in seen.failed.keys() - before.failed.keys():
            assert id in announced or "redrive_at" in seen.state(id), "a failure has no hook job"
        for id in before.jobs.keys() - seen.jobs.keys() - self.succeeded:
            if "notice" in before.state(id):
                assert before.state(id)["crashes"] == 3, "a hook job was dropped"

    def teardown(self):
        if self.accepted and not sys.exception():
            self.drain()
        self.store.close()
        self.redis.close()

    def drain(self):
        """From any state, healthy workers and retries finish every job and leave nothing."""
        self.link.loss, self.is_draining = 0, True
        for queue in QUEUES:
            self.operate("resume", queue)
        self.operate("reset")
        for _ in range(1000):
            replies = [self.exchange(worker, ["succeed"], 10) for worker in self.workers]
            self.everything_is_accounted_for()
            seen = self.seen
            if (
                seen.ready
                or seen.running
                or seen.overruns
                or any(reply.work_left for reply in replies)
            ):
                continue
            if seen.failed:
                revived, blocked = operating.revive(self.store, list(seen.failed))
                cancelled = [id for id, why in blocked.items() if why == "workflow"]
                assert all(self.flows[id].disturbed for id in cancelled)
                if revived + operating.forget(self.store, cancelled):
                    continue
            if any(worker.loop.has_news for worker in self.workers):
                continue
            if not (due := min([*seen.timers.values(), *seen.probes.values()], default=None)):
                break
            self.store.skew += max(0, due / 1000 - time.time() - self.store.skew) + 0.5
        kept = ("counts", "leases")
        assert not {name: left for name, left in vars(seen).items() if left and name not in kept}
        for id in self.accepted - self.succeeded - self.deleted:
            assert self.flows[id].disturbed or not self.has_cause(id), "`catch` never ran"

    def exchange(self, worker, outcomes, want, notes=()):
        """Gives the worker's started jobs these outcomes in turn, and reports them."""
        while worker.overrunning and outcomes[0] == "succeed":
            worker.loop.finish(worker.overrunning.popitem()[1])
        started, worker.started = worker.started, []
        for run, outcome in zip(started, cycle(outcomes)):
            if outcome == "keep":
                worker.started.append(run)
            elif outcome == "hand back":
                worker.loop.pending.append(run)
            else:
                self.end(worker, run, "succeed" if run.is_hook_job else outcome)
        worker.loop.hand_back()
        report = worker.loop.report()
        report.notes += notes
        return self.send(worker, report, want)

    def end(self, worker, run, outcome):
        run.decision = (DECISIONS | OVERRUNS)[outcome]
        if outcome in ("succeed", "skip"):
            self.succeeded.add(run.job_id)
        elif run.history.cancelling or (run.id in worker.loop.cancelling and outcome != "retry"):
            run.decision = Cancelled(still_running=outcome in OVERRUNS)
            self.delete(run.job_id)
        if outcome in OVERRUNS:
            worker.overrunning[run.id], run.stand_in = run, copy(run)
            run = run.stand_in
            run.is_overrun = True
        worker.loop.finish(run)

    def send(self, worker, report, want):
        reply = worker.holder.exchange(report, want)
        assert reply.in_step != self.link.lost_last and not reply.bodiless
        worker.loop.receive(reply)
        for probe in reply.probes:
            worker.loop.answer_probe(probe, self.is_draining or self.chance.random() < 0.5)
        for run in worker.loop.pending:
            if run.id in reply.ids and not run.is_hook_job:
                assert run.queue not in self.paused, "a paused queue gave a job"
        if not reply.in_step:
            worker.loop.reconcile(worker.holder.held())
        while worker.loop.pending:
            run = worker.loop.pending.popleft()
            run.job_name = "Job"
            self.check_start(run.job_id)
            overruns = [id for each in self.workers for id in each.overrunning]
            assert run.id not in overruns, "a retry overlaps the run that timed out"
            assert run.history.cancelling == (run.job_id in self.cancelling), "it would run again"
            specs = self.specs(run.id)
            if specs and not (run.is_admitted or run.history.admitted_by or run.history.cancelling):
                run.guard_request = {"guards": specs, "tries_left": run.id[-1] % 3 + 1}
                run.guard_request |= {"redrive": 100_000} if run.id[-1] % 3 == 0 else {}
                worker.loop.finish(run)
            else:
                worker.started.append(run)
        return reply

    def specs(self, id):
        guards = GUARDS[self.guards.get(id.decode(), "none")]
        return specs_for(SimpleNamespace(tenant=id[-1] % 2), in_asking_order(guards))

    def check_start(self, id):
        assert id not in self.succeeded | self.deleted, "a finished job runs"
        if id in self.ordered:
            self.check_order(id)
        if promise := self.promises.get(id):
            assert id in self.accepted, "a workflow started before all of it had arrived"
            assert promise.after <= self.succeeded, "a link ran out of turn"
            if promise.callback == "then":
                assert promise.about <= self.succeeded, "`then` ran too early"
            if promise.callback == "catch":
                failing = promise.about & (self.failed_for_good | self.failing())
                assert failing, "`catch` ran without a failure"

    def check_order(self, id):
        """Each job before it has ended or been skipped, and no other run of the key goes on."""
        now = Snapshot(self.redis, self.store.keys, QUEUES)
        for earlier in now.jobs.keys() & self.ordered[: self.ordered.index(id)]:
            state = now.state(earlier)
            has_failed = "failed" in state or "revived" in state
            assert has_failed and state.get("skip_failed"), "an ordered job ran out of turn"
        assert {*now.running, *now.overruns} & {*self.ordered} == {id}, "ordered jobs overlap"

    def failing(self):
        return set(self.redis.hkeys(self.store.keys["failed"]))

    def has_cause(self, catch):
        """A nested workflow counts as failed only when it has stopped, so it may not be a cause."""
        return bool(self.promises[catch].direct & self.failed_for_good)

    def delete(self, id):
        self.deleted.add(id)
        if id in self.flows:
            self.flows[id].disturbed = True

    def bury(self, index):
        # Publishing guards takes no lease, so that is the one write which a ghost could make.
        self.workers[index].holder._unpublished = None
        self.ghosts.append(self.workers[index])
        self.workers[index] = self.new_worker(index)


def test_no_history_loses_a_job_or_leaks_anything(server):
    run_state_machine_as_test(
        seed(SEED)(lambda: Transitions(server)),
        settings=settings(
            max_examples=EXAMPLES,
            stateful_step_count=50,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        ),
    )
