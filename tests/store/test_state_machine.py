"""Random histories of the store's transitions, on a real Redis.

JQ_EXAMPLES and JQ_SEED make a longer or a different run.
"""

import os
import sys
import time
from contextlib import suppress
from itertools import count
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
from jobqueue.jobs.guards import in_asking_order
from jobqueue.model.failure import ErrorInfo, Reason
from jobqueue.model.outcomes import Errored, Released
from jobqueue.store import dispatching, job_queries, leases, operating
from jobqueue.store.dispatching import NewJob
from jobqueue.store.holder import Holder, LeaseLost, Report
from jobqueue.store.link import Script
from jobqueue.store.store import Store
from tests.support.flow_model import FlowModel, body_for
from tests.support.snapshot import Snapshot

EXAMPLES, SEED = int(os.environ.get("JQ_EXAMPLES", 100)), int(os.environ.get("JQ_SEED", 1))
QUEUES = ("a", "b")
BREAKER, SLOT = CircuitBreaker("gateway", window=2), Concurrency("tenant:{tenant}", 1)
GUARDS = {
    "none": [],
    "slot": [SLOT],
    "breaker": [BREAKER],
    "all": [SLOT, BREAKER, RetryBudget("gateway", floor="1/min"), RateLimit("gateway", "6/min")],
}
ERROR = ErrorInfo("OSError", "down", "Traceback")
OUTCOMES = {
    "succeed": None,
    "fail": Errored(ERROR, reason=Reason.ERROR, final=True),
    "retry": Errored(ERROR, 3, wait=5, verdict="failure"),
    "retry now": Errored(ERROR, 3, verdict="failure"),
    "exhaust": Errored(ERROR, 3, reason=Reason.ERROR, verdict="failure"),
    "redrive": Errored(ERROR, 3, reason=Reason.ERROR, redrive=100, verdict="failure"),
    "release": Released(5),
    "hand back": None,
    "keep": None,
}

# Targets are picked by number, so that what Hypothesis draws never depends on Redis's clock.
picks = st.integers(0, 30)
queues = st.sampled_from(QUEUES)
workers = st.sampled_from([0, 0, 1, 2])
callbacks = st.sampled_from([(), ("then", "catch", "always")])
kinds = st.sampled_from(["chain", "batch"])


def shapes(depth):
    member = queues | shapes(depth - 1) if depth else queues
    return st.tuples(kinds, callbacks, st.lists(member, max_size=3))


def pick(items, number):
    return [sorted(items)[number % len(items)]] if items else []


class UnreliableLink:
    """Can lose the reply to every script, which is then sent again, and shrink their budget."""

    def __init__(self, link):
        self.stutters, self.budget = False, 500
        self._link, self._scripts = link, {}

    def __getattr__(self, name):
        return getattr(self._link, name)

    def run(self, script, *arguments, **options):
        if script not in self._scripts:
            assert "items = 500" in script.source
            source = script.source.replace("items = 500", f"items = {self.budget}")
            self._scripts[script] = Script(source)
        if self.stutters:
            self._link.run(self._scripts[script], *arguments, **options)
        return self._link.run(self._scripts[script], *arguments, **options)


class Worker:
    """What a child believes. It goes on believing it after its jobs were taken away."""

    def __init__(self, store, id, served=(), alone=False):
        self.holder = Holder(store, id, 15, served, alone)
        self.unasked, self.started, self.strays = [], [], []
        self.notices = set()


class Transitions(RuleBasedStateMachine):
    def __init__(self, server):
        super().__init__()
        self.redis = server.client(decode_responses=True)
        self.redis.flushall()
        self.store = Store(server.url, "test")
        self.store.link = self.link = UnreliableLink(self.store.link)
        self.ids = (f"{number:014d}" for number in count())
        self.workers = [self.new_worker(index) for index in range(3)]
        self.ghosts, self.uploads = [], []
        self.flows, self.promises, self.guards = {}, {}, {}
        self.accepted, self.succeeded, self.deleted = set(), set(), set()
        self.failed_for_good = set()
        self.seen = Snapshot(self.redis, self.store.keys, QUEUES)

    def new_worker(self, index):
        return Worker(self.store, next(self.ids), ("b", "a") if index == 1 else (), index == 2)

    @initialize(budget=st.sampled_from([500, 2]))
    def limit_each_script(self, budget):
        self.link.budget = budget

    @rule()
    def lose_replies_or_stop_losing_them(self):
        self.link.stutters = not self.link.stutters

    @rule(seconds=st.sampled_from([2, 7, 20, 130, 700, 4000]))
    def let_time_pass(self, seconds):
        self.store.skew += seconds

    @rule(
        queue=queues,
        copies=st.integers(1, 3),
        delay=st.sampled_from([0, 0, 10_000]),
        key=st.sampled_from([None, None, "unique", "debounced", "debounced"]),
        expires=st.booleans(),
        guards=st.sampled_from(list(GUARDS)),
    )
    def dispatch(self, queue, copies, delay, key, expires, guards):
        state = ({"unique": key} if key else {}) | ({"retry_for": 60_000} if expires else {})
        options = {"delay": delay} | ({"state": state} if state else {})
        options |= {"debounce": 1000} if key == "debounced" else {}
        queue = "a" if key else queue
        jobs = [NewJob(next(self.ids), queue, body_for(queue), options) for _ in range(copies)]
        duplicates = dispatching.dispatch(self.store, jobs)
        self.accepted |= {job.id for job in jobs} - duplicates.keys()
        self.guards |= {job.id: guards for job in jobs}

    @rule(
        shape=shapes(2),
        delay=st.sampled_from([0, 0, 10_000]),
        part=st.sampled_from([99, 99, 3]),
        guards=st.sampled_from(list(GUARDS)),
    )
    def dispatch_workflow(self, shape, delay, part, guards):
        flow = FlowModel(shape, lambda: next(self.ids))
        self.flows |= dict.fromkeys([*flow.flows, *flow.promises], flow)
        self.promises |= flow.promises
        self.guards |= dict.fromkeys(flow.promises, guards)
        self.uploads.append((flow, delay))
        self.upload(part)

    @rule(part=st.sampled_from([99, 3]))
    def upload(self, part):
        if not self.uploads:
            return
        flow, delay = self.uploads.pop()
        chunk, flow.members = flow.members[:part], flow.members[part:]
        try:
            start = None if flow.members else {"delay": delay}
            dispatching.enlist(self.store, flow.root, chunk, start)
        except WrongState:
            assert flow.disturbed or self.store.skew > 3600
            return
        if flow.members:
            self.uploads.append((flow, delay))
        else:
            self.accepted |= flow.promises.keys()

    @rule(
        worker=workers,
        outcomes=st.lists(st.sampled_from(list(OUTCOMES)), min_size=1, max_size=3),
        want=st.sampled_from([4, 1, 0]),
        rounds=st.integers(1, 4),
    )
    def work(self, worker, outcomes, want, rounds):
        for _ in range(rounds):
            self.exchange(self.workers[worker], outcomes, want)
            self.everything_is_accounted_for()

    @rule(worker=workers, which=picks, note=st.sampled_from(["begun", "step", "progress"]))
    def note(self, worker, which, note):
        worker = self.workers[worker]
        for id in pick(set(worker.started) - worker.notices, which):
            arguments = {"begun": (), "step": ("charge", b"1"), "progress": (1, 2)}[note]
            getattr(worker.holder, f"note_{note}")(id, *arguments)

    @rule(worker=workers, blame=st.sampled_from([None, "crash", "suspect", "timeout"]))
    def die(self, worker, blame):
        dead = self.workers[worker]
        blames = {id.decode(): blame for id in dead.started if blame}
        leases.recover(self.store, leases.Death(dead.holder.id, "it was killed", blames))
        self.bury(worker)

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
            for id in ghost.started:
                with suppress(LeaseLost):
                    ghost.holder.note_step(id, "late", b"1")
            with suppress(LeaseLost):
                ghost.holder.exchange(self.report(ghost, [outcome])[0], 1)
            assert vars(Snapshot(self.redis, self.store.keys, QUEUES)) == vars(self.seen)

    @rule(which=picks, worker=workers, outcome=st.sampled_from(["succeed", "fail", "hand back"]))
    def settle_a_job_that_is_not_ones_own(self, which, worker, outcome):
        worker = self.workers[worker]
        others = self.seen.jobs.keys() - {id.decode() for id in worker.holder.held()}
        for id in pick(others, which):
            claimed = SimpleNamespace(started=[id.encode()], notices=())
            self.send(worker, self.report(claimed, [outcome])[0], 0)

    @rule(which=picks)
    def cancel_job(self, which):
        for id in pick(self.seen.jobs, which):
            if operating.cancel_jobs(self.store, [job_queries.read_job(self.store, id)]):
                assert id not in self.seen.running and "notice" not in self.seen.state(id)
                self.delete(id)

    @rule(which=picks)
    def cancel_workflow(self, which):
        for id in pick(self.seen.flows, which):
            self.flows[id].disturbed |= operating.cancel_workflow(self.store, id)

    @rule(queue=queues)
    def clear(self, queue):
        front = [id for id, of in self.seen.ready if of == queue][:3]
        operating.clear_ready(self.store, queue, 3)
        for id in front:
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

    @rule(action=st.sampled_from(["pause", "resume", "open", "reset", "tend"]))
    def operate(self, action):
        name = "b" if action in ("pause", "resume") else "breaker:gateway"
        operating.control(self.store, action, name)

    @invariant()
    def everything_is_accounted_for(self):
        before, self.seen = self.seen, Snapshot(self.redis, self.store.keys, QUEUES)
        seen = self.seen
        seen.check()
        assert not (self.succeeded | self.deleted) & seen.jobs.keys(), "a finished job is back"
        for id in self.accepted - seen.jobs.keys() - self.succeeded - self.deleted:
            promise = self.promises.get(id)
            assert promise and (self.flows[id].disturbed or promise.callback == "catch"), "lost"
        self.failed_for_good |= {id for id in seen.failed if "redrive_at" not in seen.state(id)}
        notices = {state["notice"]["id"] for state in seen.states.values() if "notice" in state}
        for id in seen.failed.keys() - before.failed.keys():
            assert id in notices or "redrive_at" in seen.state(id), "a failure has no notice"
        for id in before.jobs.keys() - seen.jobs.keys() - self.succeeded:
            if "notice" in before.state(id):
                assert before.state(id)["crashes"] == 3, "a notice was dropped"

    def teardown(self):
        if not sys.exception():
            self.drain()
        self.store.close()
        self.redis.close()

    def drain(self):
        """From any state, healthy workers and retries finish every job and leave nothing."""
        self.link.stutters = False
        self.operate("resume")
        self.operate("reset")
        for _ in range(1000):
            replies = [self.exchange(worker, ["succeed"], 10) for worker in self.workers]
            self.everything_is_accounted_for()
            seen = self.seen
            if seen.ready or seen.running or any(reply.work_left for reply in replies):
                continue
            if seen.failed and operating.revive(self.store, list(seen.failed))[0]:
                continue
            if not (due := min([*seen.delayed.values(), *seen.timers.values()], default=None)):
                break
            self.store.skew += max(0, due / 1000 - time.time() - self.store.skew) + 0.5
        kept = ("guards", "counts", "leases")
        assert not {name: left for name, left in vars(seen).items() if left and name not in kept}
        assert not [lane for lane, guard in seen.guards.items() if guard["spec"]["keyed"]]
        for id in self.accepted - self.succeeded - self.deleted:
            assert self.flows[id].disturbed or not self.has_cause(id), "`catch` never ran"

    def exchange(self, worker, outcomes, want):
        report, worker.started = self.report(worker, outcomes)
        report.handed_back += worker.strays
        report.asking = [{"id": id, "guards": self.specs(id)} for id in worker.unasked]
        self.succeeded |= {id.decode() for id in report.succeeded}
        worker.unasked, worker.strays = [], []
        return self.send(worker, report, want)

    def send(self, worker, report, want):
        reply = worker.holder.exchange(report, want)
        assert reply.in_step != self.link.stutters and not reply.bodiless
        worker.started += reply.admitted
        for id, _, history, _ in reply.claims:
            self.check_start(id.decode())
            if history and history.notice:
                worker.notices.add(id)
            (worker.unasked if self.specs(id) else worker.started).append(id)
        if not reply.in_step:
            worker.strays = sorted(worker.holder.held() - {*worker.started, *worker.unasked})
        return reply

    def report(self, worker, outcomes):
        """Gives the started jobs these outcomes in turn. Also returns those that keep running."""
        report, kept = Report(), []
        for index, id in enumerate(worker.started):
            outcome = outcomes[index % len(outcomes)]
            if outcome == "keep":
                kept.append(id)
            elif outcome == "hand back":
                report.handed_back.append(id)
            elif outcome == "succeed" or id in worker.notices:
                report.succeeded.append(id)
            else:
                report.decided.append((id, OUTCOMES[outcome]))
        return report, kept

    def specs(self, id):
        job = SimpleNamespace(tenant=id[-1] % 2)
        guards = GUARDS[self.guards.get(id.decode(), "none")]
        return [guard.spec(job) for guard in in_asking_order(guards)]

    def check_start(self, id):
        assert id not in self.succeeded | self.deleted, "a finished job runs"
        if promise := self.promises.get(id):
            assert id in self.accepted, "a workflow started before all of it had arrived"
            assert promise.after <= self.succeeded, "a link ran out of turn"
            if promise.callback == "then":
                assert promise.about <= self.succeeded, "`then` ran too early"
            if promise.callback == "catch":
                failing = promise.about & (self.failed_for_good | self.failing())
                assert failing, "`catch` ran without a failure"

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
