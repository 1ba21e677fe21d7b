"""Plays one story, and judges it.

1. The steps begin at their times, on producers, the operator and the machines.
2. All faults end, and the operator retries or deletes what has failed, until no job is left.
3. Each feature checks its rules against the ledger.
4. The workers stop, weeks pass, and nothing may be left in Redis.
"""

import logging
import traceback
import warnings
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import jobqueue
from jobqueue import settings
from simulation import ending
from simulation.app import SECRET, App
from simulation.feature import all_features
from simulation.ledger import Ledger
from simulation.world import stand_ins, threads
from simulation.world.kernel import Host, kernel
from simulation.world.network import Network
from simulation.world.processes import AppProcess, Release
from simulation.world.redis import Redis
from simulation.world.workers import LEASE, Worker

_LONGEST_WAIT_FOR_A_MOMENT = 1.0
_TIME_TO_REPORT = 0.3
_MOST_CALLS = 15_000
"""In one story. Most make a few hundred."""


@dataclass
class Outcome:
    rule: str = ""
    """The one that was broken."""
    detail: str = ""
    trace: list[str] = field(default_factory=list)
    reached: set[tuple[str, str]] = field(default_factory=set)
    calls: Counter[str] = field(default_factory=Counter)


def play(story, socket):
    """Call it in a forked process that collects no garbage."""
    kernel.reset(story.seed)
    return World(story, socket).play()


class World:
    def __init__(self, story, socket):
        self.story, self.setup = story, story.setup
        self.outcome, self.ledger = Outcome(), Ledger()
        self.redis = Redis(socket, self.setup.get("budget"))
        self.network = Network(self.redis, self.note, self.setup.get("loss", 0))
        self.network.taps.append(self._check_pace)
        self.features = [feature(self) for feature in all_features()]
        self.releases, self.workers = [], []
        self.needs_scheduler = not self.setup.keys().isdisjoint(("schedule", "stall_after")) or any(
            step["do"] == "stored schedule" for step in story.steps
        )
        """An idle one would look at Redis every second. Its process also announces stalls."""
        self.moments = {"start": threads.Waiters(), "end": threads.Waiters()}
        """Of a run. A step can wait for the next one."""
        self._clients = {}
        self._producers = {}
        self._busy_actors = 0
        self._operators_turn = threads.Lock()
        self._is_over = False

    def play(self):
        stand_ins.install(self.network, self.story.seed)
        logging.getLogger("jobqueue").handlers = [_Errors(self)]
        logging.getLogger("jobqueue").propagate = False
        warnings.filterwarnings("ignore", r"schedule\(\) takes effect only")
        try:
            self.add_release(self.story.classes)
            self._director = self.new_process("operator", Host("operator"), self.release)
            kernel.spawn(self._director, self._direct).is_observer = True
            kernel.run(lambda: self._is_over)
        except Exception as error:
            self.outcome.rule = f"Nothing raises an unexpected {type(error).__name__}"
            self.outcome.detail = traceback.format_exc(limit=-8)
        self.outcome.trace.append(f"checksum of all requests: {self.network.checksum:08x}")
        self.outcome.calls = self.network.calls
        self.redis.close()
        return self.outcome

    def _direct(self):
        for feature in self.features:
            feature.prepare()
        for options in self.setup.get("workers", ()):
            self.start_worker(**options)
        for feature in self.features:
            feature.begin()
        for step in self.story.steps:
            arguments = dict(step)
            kernel.sleep(arguments.pop("after", 0))
            if moment := arguments.pop("on", None):
                self.moments[moment].wait(_LONGEST_WAIT_FOR_A_MOMENT)
            self.do(arguments.pop("do"), **arguments)
        kernel.sleep(self.setup.get("linger", 0))
        while self._busy_actors:
            kernel.sleep(0.1)
        self.note("all faults end")
        for feature in self.features:
            feature.heal()
        stuck = ending.finish_all_jobs(self)
        while self._busy_actors:
            kernel.sleep(0.1)
        self.expect(not stuck, "No job waits for ever", stuck)
        for feature in self.features:
            feature.settle()
        for feature in self.features:
            feature.check()
        ending.check_nothing_is_left(self)
        self._is_over = True

    # The app and its processes

    @property
    def release(self):
        return self.releases[-1]

    def add_release(self, options):
        self.releases.append(release := Release(options))
        release.load(App(self).define)

    def new_process(self, name, host, release):
        given = {key: v for each in self.features for key, v in each.settings_for(host).items()}
        self.ledger.processes.append(process := AppProcess(name, host, release, **given))
        return process

    def start_worker(self, **options):
        self.workers.append(worker := Worker(self, f"worker{len(self.workers) + 1}", **options))
        return worker

    def producer(self, name):
        """Its process, which is replaced once it has died or is out of date."""
        process = self._producers.get(name)
        if not (process and process.is_alive and process.release is self.release):
            host = process.host if process else Host(name)
            process = self._producers[name] = self.new_process(name, host, self.release)
        return process

    def new_job(self, spec, dispatch_options=None):
        """Its entry in the ledger, and the object to dispatch."""
        release = kernel.thread.process.release
        job = self.ledger.add(spec, release.options[spec["of"]] | (dispatch_options or {}))
        text = SECRET + "." * spec.get("padding", 0)
        return job, release.classes[job.of](n=job.n, key=job.key, text=text)

    # Actors

    @property
    def client(self):
        """The operator's, or that of an observer, which must not remember the other's outages."""
        is_observer = kernel.thread.is_observer
        if is_observer not in self._clients:
            self._clients[is_observer] = jobqueue.Client(settings.current().url)
        return self._clients[is_observer]

    def do(self, action, /, **arguments):
        self.reach("action", action)
        [feature] = [feature for feature in self.features if action in feature.actions]
        getattr(feature, f"do_{action.replace(' ', '_')}")(**arguments)

    def act(self, process, action):
        """Runs it on a new thread, whose calls take time and meet faults."""
        unfinished = [action]

        def finish():
            self._busy_actors -= len(unfinished)
            unfinished.clear()

        self._busy_actors += 1
        earlier = process.on_death
        process.on_death = lambda: (earlier(), finish())
        kernel.spawn(process, lambda: (action(), finish()))

    def operate(self, action, *arguments):
        """The operator does one thing at a time."""

        def in_turn():
            with self._operators_turn, suppress(jobqueue.Unavailable):
                action(*arguments)

        self.act(self._director, in_turn)

    @contextmanager
    def observing(self):
        """Calls to Redis within it see one instant, and meet no fault."""
        thread = kernel.thread
        before, thread.is_observer = thread.is_observer, True
        try:
            yield
        finally:
            thread.is_observer = before

    def state_of(self, job):
        with self.observing():
            state = str(self.client.job(job.id).status())
        self.reach("state", state)
        return state

    def pass_time(self, seconds):
        """At a stroke, as if all machines had been suspended."""
        self.network.trouble(seconds)
        kernel.now += seconds

    # What the rules have to allow for

    def is_calm(self, since, until, host=None):
        return self.network.is_calm(since, until, host)

    def was_rolled_back(self, since, until):
        """Whether a failover may have lost what was written of that time."""
        margin = _TIME_TO_REPORT if self.is_calm(since - 1, until + 1) else 15
        return any(a - margin <= until and since <= b + margin for a, b in self.ledger.rollbacks)

    def may_be_disowned(self, run):
        """Whether Redis may have given the job to another worker while this run went on."""
        host = run.process.host
        # A worker starts a job only within half a lease of having heard from Redis.
        is_away = host.lease_at_risk and any(
            each.host in (None, host)
            and each.began <= run.ended
            and run.began <= min(each.ended, each.began + LEASE / 2)
            for each in self.network.troubles
        )
        return is_away or self.was_rolled_back(run.began, run.ended)

    def is_in_doubt(self, run):
        """Whether Redis may never have learned how the run ended."""
        process, reported_by = run.process, run.ended + _TIME_TO_REPORT
        if run.outcome is None or self.was_rolled_back(run.began, run.ended):
            return True
        if self.is_calm(run.began, reported_by, process.host):
            return process.died_at < reported_by and not process.has_left_in_order
        return process.host.lease_at_risk or not (process.is_alive or process.has_left_in_order)

    # The outcome

    def note(self, text):
        self.outcome.trace.append(f"{kernel.now:9.3f}  {kernel.thread.process.name:10} {text}")

    def reach(self, kind, name):
        self.outcome.reached.add((kind, name))

    def _check_pace(self, _):
        if self.network.total_calls > _MOST_CALLS:
            commonest = self.network.calls.most_common(3)
            self.expect(False, "Nothing calls Redis in a tight loop", commonest)

    def expect(self, holds, rule, detail):
        """Ends the story at once if the rule is broken."""
        if not holds:
            self.outcome.rule, self.outcome.detail, self._is_over = rule, str(detail), True
            kernel.wait()


class _Errors(logging.Handler):
    """Loops that go on whatever happens would hide a fault, were it not for their logs."""

    def __init__(self, world):
        super().__init__(logging.ERROR)
        self._world = world

    def emit(self, record):
        line = record.getMessage()
        if line.startswith("this process was given up for dead"):
            kernel.thread.process.was_revoked = True
        else:
            self._world.expect(
                line.startswith("failed "), "jobqueue logs no error of its own", line
            )
