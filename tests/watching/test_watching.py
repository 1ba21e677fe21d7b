import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import jobqueue
from jobqueue import JobFailed, NotFound, ResultTimeout, State
from jobqueue.engine.transitions.holder import Holder
from jobqueue.engine.transitions.messages import Report
from jobqueue.watching.lines import UnsentLines
from tests.support.project import Project
from tests.support.servers import RedisServer
from tests.support.topologies import Cluster, SentinelGroup
from tests.support.waiting import wait_until

JOBS = """
    from pydantic import SecretStr

    class Talks(Job):
        keep_result, backoff = "1h", 0

        def handle(self) -> int:
            if self.attempt.number == 1:
                self.attempt.log("first try")
                raise OSError("once")
            self.attempt.log("before")
            self.progress(1, 2, "half")
            gate("go")
            self.attempt.log("after")
            self.progress(2, 2, "all")
            return 7

    class Unkept(Talks):
        history, keep_result = False, None

    class Floods(Job):
        lines: int
        size: int

        def handle(self):
            for number in range(self.lines):
                self.attempt.log(f"{number:0{self.size}}")
                if number % 300 == 0:
                    self.step(f"step {number}", lambda: time.sleep(0.05))
            raise jobqueue.Fail("kept")

    class Leaks(Job):
        token: SecretStr
        keep_result = "1h"

        def handle(self) -> str:
            token = self.token.get_secret_value()
            self.attempt.log(f"private {token} at https://me:hunter2@host/ \\ud800")
            self.progress(1, 2, f"private {token}")
            gate("go")
            return f"used {token}"

    class Returns(Job):
        size: int = 1
        keep_result = "1h"

        def handle(self) -> str:
            return "x" * self.size

    class Declined(Job):
        tries = 1

        def handle(self):
            raise ValueError("no funds")
"""
KEY = "A" * 43


def until_half(updates):
    lines = []
    for update in updates:
        lines += update.lines
        if update.progress == (1, 2, "half") and "before" in lines:
            return lines
    raise AssertionError("the watch has ended")


def the_rest(updates):
    rest = list(updates)
    return [line for update in rest for line in update.lines], rest[-1].state, rest[-1].progress


ENDING = ["after"], State.SUCCEEDED, (2, 2, "all")


@pytest.mark.parametrize("kind", ["Talks", "Unkept"])
def test_a_watcher_gets_each_line_once_and_the_ending(project, kind):
    ref = getattr(project.app(JOBS), kind)().dispatch()
    updates = ref.watch(timeout=30)
    assert next(updates) == (State.READY, None, [])
    project.worker()
    assert until_half(updates) == ref.logs() == ["first try", "before"]
    project.open_gate("go")
    assert the_rest(updates) == ENDING

    if kind == "Talks":
        lines = ["first try", "before", "after"]
        assert list(ref.watch()) == [(State.SUCCEEDED, (2, 2, "all"), lines)]
        assert (ref.logs(), ref.result(0)) == (lines, 7)
    else:
        assert (list(ref.watch()), ref.logs()) == ([(State.UNKNOWN, None, [])], [])


@pytest.mark.parametrize(("lines", "size", "kept"), [(2500, 5, 1000), (700, 1024, 256)])
def test_the_last_lines_are_kept_within_their_bounds(project, lines, size, kept):
    ref = project.app(JOBS).Floods(lines=lines, size=size).dispatch()
    project.drain()
    expected = [f"{number:0{size}}" for number in range(lines - kept, lines)]
    assert ref.logs() == expected
    assert project.client.show(ref.id).steps == [f"step {n}" for n in range(0, lines, 300)]
    project.client.forget(ref.id)
    assert ref.logs() == expected


def test_a_call_that_is_sent_twice_adds_its_lines_once(project):
    ref = project.app(JOBS).Returns().dispatch()
    holder = Holder(project.client.store, "holder", 60)
    [id] = holder.exchange(Report(), 1).ids
    lines = UnsentLines(id, project.client.store.now)
    lines.add("once")
    report = Report(notes=[lines.take()])
    holder.exchange(report, 0)
    holder.calls -= 1  # As if the reply had been lost.
    holder.exchange(report, 0)
    assert ref.logs() == ["once"]


def test_lines_progress_and_shown_results_are_masked_and_encrypted(project, server):
    app = project.app(JOBS)
    jobqueue.configure(encryption_keys=KEY)
    ref = app.Leaks(token="s3cret").dispatch()
    project.worker(JOBQUEUE_ENCRYPTION_KEYS=KEY)
    update = next(each for each in ref.watch(30) if each.progress and ref.logs())
    assert update.progress.text == "private **********"
    assert ref.logs() == ["private ********** at https://me:***@host/ \\ud800"]
    assert "private" not in str(server.command("HGETALL", f"{{jobqueue}}:notes:{ref.id}"))
    assert project.client.show(ref.id).progress == (1, 2)  # It has no key.
    project.open_gate("go")
    assert ref.result(30) == "used s3cret"
    assert jobqueue.Client().shown_result(ref.id) == '"**********"'
    assert "private" not in str(server.command("GET", "{jobqueue}:ended"))


def test_a_failure_hooks_lines_go_to_the_workers_log_masked(project):
    app = project.app("""
        from pydantic import SecretStr

        class Pays(Job):
            token: SecretStr

            def handle(self):
                raise jobqueue.Fail("declined")

            def failed(self, error):
                self.attempt.log(f"giving up on {self.token.get_secret_value()}")
    """)
    app.Pays(token="tok_live_1").dispatch()
    output = project.drain().output
    assert "giving up on **********" in output and "tok_live_1" not in output


def test_many_watchers_wait_on_one_connection_and_ask_nothing_meanwhile(project, server):
    app = project.app(JOBS)
    refs = [app.Returns(size=size).dispatch() for size in (*range(199), 20_000)]

    async def main():
        waits = [asyncio.create_task(ref.aresult(60)) for ref in refs]
        records = "{jobqueue}:records"
        await asyncio.to_thread(wait_until, lambda: server.command("HLEN", records) == len(refs))
        await asyncio.to_thread(wait_until, lambda: server.info("clients")["blocked_clients"] == 1)
        server.command("CONFIG", "RESETSTAT")
        with pytest.raises(ResultTimeout):
            await refs[0].aresult(0.3)
        assert server.info("commandstats")["cmdstat_fcall"]["calls"] == 1
        assert server.info("clients")["blocked_clients"] == 1
        project.worker()
        return await asyncio.gather(*waits)

    assert list(map(len, asyncio.run(main()))) == [*range(199), 20_000]
    wait_until(lambda: all(each.name != "jobqueue-inbox" for each in threading.enumerate()))


def test_result_gives_a_members_error_and_names_a_cancellation(project):
    app = project.app(JOBS)
    flow = jobqueue.chain(app.Returns(), jobqueue.batch([app.Declined()])).dispatch()
    cancelled = app.Returns().dispatch(delay="1h")
    updates = flow.watch(30)
    assert next(updates) == (State.RUNNING, (0, 2, None), [])
    with ThreadPoolExecutor() as pool:
        waits = [pool.submit(ref.result, 30) for ref in (flow, cancelled)]
        project.worker()
        with pytest.raises(JobFailed, match="ValueError: no funds"):
            waits[0].result()
        cancelled.cancel()
        with pytest.raises(NotFound, match="No result is kept"):
            project.client.job(flow.id).result(30)
        for outcome in (waits[1].result, cancelled.result):
            with pytest.raises(NotFound, match="was cancelled"):
                outcome()
    assert list(updates)[-1] == (State.FAILED, (2, 2, None), [])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_watch_goes_on_in_a_forked_process_and_in_its_parent(project):
    updates = project.app(JOBS).Talks().dispatch().watch(15)
    project.worker()
    until_half(updates)
    if not (pid := os.fork()):
        try:
            os._exit(the_rest(updates) != ENDING)
        finally:
            os._exit(2)
    project.open_gate("go")
    assert the_rest(updates) == ENDING
    assert os.waitpid(pid, 0)[1] == 0


def test_a_watcher_asks_again_when_redis_has_forgotten_it(tmp_path):
    with RedisServer(tmp_path) as server, Project(tmp_path, server.url) as project:
        ref = project.app(JOBS).Returns().dispatch()
        server.command("SAVE")
        updates = ref.watch(15)
        next(updates)
        wait_until(lambda: server.info("clients")["blocked_clients"])
        server.restart()
        project.worker()
        assert list(updates)[-1].state is State.SUCCEEDED


@pytest.mark.parametrize("kind", [SentinelGroup, Cluster])
def test_a_watcher_misses_nothing_at_a_failover(tmp_path, kind):
    with kind(tmp_path, replicas=1) as servers, Project(tmp_path, servers.url) as project:
        if kind is Cluster:
            project.client.set_partitions(3)
        ref = project.app(JOBS).Talks().dispatch()
        updates = ref.watch(60)
        project.worker()
        until_half(updates)
        if kind is Cluster:
            servers.failover(next(project.client.store.stores_of(ref.id)).keys.prefix.decode())
        else:
            servers.kill_primary()
        project.open_gate("go")
        assert the_rest(updates) == ENDING


def test_a_job_can_be_watched_under_the_jobs_fixture(jobs):
    class Speaks(jobqueue.Job):
        keep_result = "1h"

        def handle(self) -> int:
            self.attempt.log("hello")
            return 3

    ref = Speaks().dispatch()
    updates = ref.watch(10)
    assert next(updates).state is State.READY
    jobs.drain()
    assert the_rest(updates) == (["hello"], State.SUCCEEDED, None)
    assert (ref.logs(), ref.result()) == (["hello"], 3)
