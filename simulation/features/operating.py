"""What an operator does to jobs and queues: it does what it says, and to no other job."""

from contextlib import contextmanager, suppress
from math import inf

from jobqueue import NotFound, WrongState
from simulation.app import SECRET
from simulation.feature import Feature
from simulation.features.dispatching import QUEUES
from simulation.ledger import SUCCESSES, Act
from simulation.world.kernel import EPOCH, kernel

PENDING = ("ready", "delayed", "waiting")
_ENDED = ("succeeded", "cancelled", "unknown")
_MENDED = f"{SECRET} mended"
_CLAIMED_AHEAD = 0.15
_STOPS_WITHIN = 1.0
_CALLS_TAKE = 0.05


class Operating(Feature):
    actions = {
        "cancel": 2,
        "cancel running": 2,
        "cancel all": 1,
        "clear": 1,
        "retry": 2,
        "retry all": 2,
        "forget": 1,
        "flush": 1,
        "run now": 1.5,
        "pause": 1,
        "mend": 1,
        "remove queue": 0.7,
    }
    traits = tuple(actions)

    def __init__(self, world=None):
        super().__init__(world)
        self._gone = []
        """Each is the id of a job, and the time from which it must not start."""
        self._stopped = []
        self._called_off = []
        """The same for jobs that may finish a run, or start one that they were claimed for."""
        self._pauses = []
        self._mended = {}

    def _draw_job(self, author):
        return {"job": n} if (n := author.recent_job()) else None

    def _draw_filters(self, author):
        filters = {"job": author.choice(list(author.story.classes)), "queue": author.choice(QUEUES)}
        return {name: value for name, value in filters.items() if author.random() < 0.25}

    def draw_cancel_running(self, author):
        if author.random() < 0.3:
            return self._draw_job(author)
        return {"replacement": author.job()} if author.random() < 0.5 else {}

    draw_cancel = draw_run_now = _draw_job
    draw_cancel_all = draw_retry_all = draw_flush = _draw_filters

    def draw_clear(self, author):
        return {"queue": author.choice(QUEUES) if author.has("queue") else "default"}

    draw_remove_queue = draw_clear

    def draw_pause(self, author):
        return self.draw_clear(author) | {"seconds": author.choice((0.5, 2, 4))}

    # Actions on one job

    def do_cancel(self, job):
        self.world.operate(self._cancel, job, False)

    def do_cancel_running(self, job=None, replacement=None):
        """Without a number it takes the job that has started last."""
        if job:
            self.world.operate(self._cancel, job, True)
        elif self.world.ledger.runs:
            self.world.operate(self._replace, self.world.ledger.runs[-1].job, replacement)

    def _replace(self, job, replacement):
        self._cancel(job.n, True)
        if replacement:
            self.world.do("dispatch", jobs=[replacement | {"of": job.of, "key": job.key}])

    def do_run_now(self, job):
        self.world.operate(self._run_now, job)

    def do_retry(self):
        self.world.operate(self._on_a_failed_job, "retry", lambda id: self.world.client.retry(id))

    def do_mend(self):
        self.world.operate(self._on_a_failed_job, "retry", self._mend)

    def _mend(self, id):
        self.world.client.retry(id, set={"text": _MENDED})
        self._mended.setdefault(id, kernel.now)

    def do_forget(self):
        self.world.operate(self._on_a_failed_job, "delete", lambda id: self.world.client.forget(id))

    def _cancel(self, n, running):
        world, job = self.world, self.world.ledger.job(n)
        if not (job and job.id):
            return
        before = world.state_of(job)
        with self._acting("delete", _has_id(job.id)) as act:
            is_cancelled = world.client.job(job.id).cancel(running=running)
        after = world.state_of(job)
        world.note(f"cancel(running={running}) of the {before} {job} returns {is_cancelled}")
        if is_cancelled:
            (self._stopped if running else self._gone).append((job.id, act))
            world.expect(running or after in _ENDED, "A cancelled job is gone", f"it is {after}")
        elif not world.setup.get("loss") and world.is_calm(act.began, act.ended):
            world.ledger.acts.remove(act)

    def _run_now(self, n):
        job = self.world.ledger.job(n)
        if job and job.id:
            with self._acting("hurry", _has_id(job.id)), suppress(WrongState, NotFound):
                self.world.client.run(job.id)
                self.world.note(f"makes {job} ready")

    def _on_a_failed_job(self, effect, action):
        with self.world.observing():
            records = list(self.world.client.failed(limit=1))
        for record in records:
            with self._acting(effect, _has_id(record.id)) as act, suppress(WrongState, NotFound):
                action(record.id)
                self.world.note(f"{effect} the failed job {record.payload.get('n')}")
                if effect == "delete":
                    self._gone.append((record.id, act))

    # Actions on many

    def do_cancel_all(self, **filters):
        self._in_bulk("cancel_all", "delete", PENDING, filters)

    def do_clear(self, queue):
        self._in_bulk("clear", "delete", PENDING, {"queue": queue})

    def do_flush(self, **filters):
        self._in_bulk("flush", "delete", ("failed",), filters)

    def do_retry_all(self, **filters):
        self._in_bulk("retry_all", "retry", ("failed",), filters)

    def _in_bulk(self, *arguments):
        self.world.operate(self._act_in_bulk, *arguments)

    def _act_in_bulk(self, method, effect, states, filters):
        world = self.world

        def matches(job):
            return (
                filters.get("job", job.of) == job.of
                and filters.get("queue", job.queue) == job.queue
            )

        def covers(job):
            # A debounced job stays in the queue to which its first payload went.
            is_merged = "unique" in job.options and filters.get("job", job.of) == job.of
            can_be_there = states == PENDING or job.runs or job.failures or "redrive" in job.options
            can_be_there = can_be_there or before.get(job) == "failed"  # Its hook is yet to run.
            return bool((matches(job) or is_merged) and (can_be_there or is_merged))

        known = {job.id: job for job in reversed(world.ledger.jobs) if job.id}
        # A duplicate's queue need not be that of the job that stands for it.
        placed = [job for job in known.values() if not (job.is_duplicate and "queue" in filters)]
        jobs = list(filter(matches, placed))
        before = {job: world.state_of(job) for job in jobs}
        with self._acting(effect, covers, is_bulk=True) as act:
            try:
                answer = getattr(world.client, method)(**filters)
            except NotFound:
                return  # The queue has never had a job.
        count = getattr(answer, "count", answer)
        world.note(f"{method}({filters}) counts {count}")
        targets = [job for job in jobs if before[job] in states]
        after = {job: world.state_of(job) for job in targets}
        reached = [job for job in jobs if states != PENDING or not self._has_failed_first(job, act)]
        if effect == "delete":
            self._check_deleted(method, act, before, {j: after[j] for j in reached if j in after})
        if states == PENDING:
            self._called_off += [
                (job.id, act) for job in reached if before[job] in (*PENDING, "running")
            ]
        self._check_count(method, count, act, before, after)

    def _has_failed_first(self, job, act):
        """Before the cancellation got to it. That leaves failed jobs, and so their redrives."""
        is_prompt = self.world.is_calm(act.began, act.ended)
        until = act.began + _CALLS_TAKE if is_prompt else act.ended
        times = [
            run.ended
            for run in job.runs
            if "redrive" in run.options and run.outcome not in (None, *SUCCESSES)
        ]
        if "redrive" in job.options and "retry_for" in job.options:
            with self.world.observing(), suppress(NotFound):
                errors = self.world.client.show(job.id).errors
                times += [each.at.timestamp() - EPOCH for each in errors if each.type == "Expired"]
        return any(act.began - _CALLS_TAKE < time < until for time in times)

    def _check_deleted(self, method, act, before, after):
        for job, state in after.items():
            may_be_redriven = before[job] == "failed" and "redrive" in job.options
            if state in _ENDED or (state in PENDING and self._is_being_stopped(job)):
                self._gone.append((job.id, act))
            elif not may_be_redriven and "unique" not in job.options:
                self.world.expect(
                    state not in PENDING and (state, before[job]) != ("failed", "failed"),
                    "A bulk action leaves none of the jobs that were there",
                    f"{job} is {state} after {method}",
                )

    def _is_being_stopped(self, job):
        """It was cancelled while it ran, as with its parent, and a worker has yet to end it."""
        with self.world.observing():
            return self.world.client.show(job.id).cancelling

    def _check_count(self, method, count, act, before, after):
        """Exact if the ledger knows of every job, and none has moved by itself meanwhile."""
        world, since = self.world, act.began - _CLAIMED_AHEAD
        is_known = all(
            job.stored_at < since and not job.workflow and "unique" not in job.options
            for job in world.ledger.jobs
        )
        is_still = "running" not in before.values() and not any(
            job.options.keys() & {"expires", "retry_for", "redrive"}
            or any(run.ended > since for run in job.runs)
            or "running" in after.values()
            for job in before
        )
        if is_known and is_still and world.is_calm(since, act.ended) and len(world.releases) == 1:
            moved = sum(state != before[job] for job, state in after.items())
            rule = "An action's count is what it did"
            world.expect(count == moved, rule, f"{method} counts {count}, and has moved {moved}")

    @contextmanager
    def _acting(self, effect, covers, is_bulk=False):
        self.world.ledger.acts.append(act := Act(effect, covers, kernel.now, is_bulk=is_bulk))
        try:
            yield act
        finally:
            act.ended = kernel.monotonic()

    # Queues

    def do_pause(self, queue, seconds):
        world = self.world
        if any(
            name == queue and ended + _CALLS_TAKE > kernel.now for name, _, ended in self._pauses
        ):
            return
        if world.network.replicas:
            return  # A failover may take a pause back.
        world.client.pause(queue, create=True)
        world.note(f"pauses {queue} for {seconds} s")
        self._pauses.append((queue, kernel.now, kernel.now + seconds))
        world.act(kernel.thread.process, lambda: self._resume(queue, seconds))

    def do_remove_queue(self, queue):
        if not self._pauses:
            self.world.operate(self._remove, queue)

    def _remove(self, queue):
        with suppress(WrongState, NotFound):
            self.world.client.remove_queue(queue)
            self.world.note(f"removes the queue {queue}")
            self._pauses = [pause for pause in self._pauses if pause[0] != queue]

    def _resume(self, queue, seconds):
        kernel.sleep(seconds)
        with self.world.observing(), suppress(NotFound):
            self.world.client.resume(queue)

    def heal(self):
        for name, queue in self.world.client.status().queues.items() if self._pauses else ():
            if queue.paused:
                self.world.client.resume(name)

    def holds_up(self, job, since, until):
        """Jobs of a paused queue may also have the turn at a guard."""
        return any(began < until and since < ended + 1 for _, began, ended in self._pauses)

    def check(self):
        world = self.world
        for run in world.ledger.runs:
            for id, act in self._gone:
                world.expect(
                    id != run.job.id or run.began < act.ended or world.may_be_disowned(run),
                    "A job that has been cancelled or deleted never starts",
                    run,
                )
            if run.began > self._mended.get(run.job.id, inf) and "debounce" not in run.job.options:
                is_mended = run.instance.text == _MENDED or world.may_be_disowned(run)
                world.expect(is_mended, "A job that is mended runs with the new payload", run)
            for id, act in self._called_off:
                world.expect(
                    id != run.job.id
                    or run.began < act.ended + _CLAIMED_AHEAD
                    or not world.is_calm(act.began, run.began, run.process.host)
                    or world.ledger.acts_on(run.job, "retry", act.ended)
                    or world.may_be_disowned(run),
                    "No job that was there starts after a bulk cancel",
                    run,
                )
            for id, act in self._stopped:
                if id == run.job.id:
                    self._check_stopped(run, act)
            for queue, began, ended in self._pauses:
                if queue == run.instance.attempt.queue and not world.was_rolled_back(began, ended):
                    world.expect(
                        not began + _CLAIMED_AHEAD < run.began < ended
                        or not world.is_calm(began, run.began, run.process.host),
                        "No job starts from a paused queue",
                        run,
                    )

    def _check_stopped(self, run, act):
        world, host = self.world, run.process.host
        if world.may_be_disowned(run) or not world.is_calm(act.began, run.ended, host):
            return
        rule = "A running job that is cancelled is stopped, and is not retried"
        world.expect(run.began < act.ended + _CLAIMED_AHEAD, rule, run)
        stopped = {id for id, each in self._stopped if each.ended <= act.ended}
        shares_its_call = run.call and any(
            each.call is run.call and each.job.id not in stopped for each in world.ledger.runs
        )
        if "get stuck" not in run.job.does and run.ended < inf and not shares_its_call:
            world.expect(run.ended < act.ended + _STOPS_WITHIN + _CLAIMED_AHEAD, rule, run)


def _has_id(id):
    """A unique job whose dispatch had no answer may have been given that id too."""
    return lambda job: job.id in (id, None)
