"""A job that returns work in place of starting it does not pass for a success."""

import pytest

from jobqueue import Job, batch, chain, dispatch_many, task


class Mail(Job):
    def handle(self):
        pass


@task
def remind(user: int):
    pass


def dispatched(work):
    work.dispatch()
    return work


def sent_together(*jobs):
    dispatch_many(jobs)
    return list(jobs)


UNDONE = {
    "a job": (Mail, "a Mail job that it has not dispatched"),
    "a task's job": (lambda: remind.job(7), "a remind job that it has not dispatched"),
    "a batch": (lambda: batch([Mail()]), "a batch that it has not dispatched"),
    "a chain": (lambda: chain(Mail(), Mail()), "a chain that it has not dispatched"),
    "a list": (lambda: [dispatched(Mail()), 1, Mail()], "a Mail job"),
    "a dict of tuples": (lambda: {"next": (Mail(),)}, "a Mail job"),
    "a generator": (lambda: (Mail() for _ in "ab"), "dispatch_many()"),
    "calls to await": (lambda: [Mail().adispatch()], "Job.adispatch that it has not awaited"),
}
DONE = {
    "a ref": lambda: Mail().dispatch(),
    "a job": lambda: dispatched(Mail()),
    "a batch": lambda: dispatched(batch([Mail()])),
    "a list": lambda: sent_together(Mail(), Mail()),
}


class Returns(Job):
    what: str
    is_done: bool = False

    def handle(self):
        return DONE[self.what]() if self.is_done else UNDONE[self.what][0]()


class AsyncReturns(Returns):
    async def handle(self):
        return super().handle()


@pytest.mark.parametrize("kind", [Returns, AsyncReturns])
@pytest.mark.parametrize("what", UNDONE)
def test_returning_work_that_was_never_started_fails_at_once(jobs, kind, what):
    kind(what=what).dispatch()
    (failed,) = jobs.drain(allow_failures=True).failed
    assert failed.number == 1
    assert UNDONE[what][1] in str(failed.error)


@pytest.mark.parametrize("what", DONE)
def test_a_job_may_return_what_it_has_dispatched(jobs, what):
    Returns(what=what, is_done=True).dispatch()
    assert Mail() in jobs.drain().succeeded


def test_a_worker_fails_such_a_job_and_says_what_to_call(project):
    app = project.app("""
        @task
        def second():
            record("second")

        @task
        def first():
            return second.job()

        @task
        async def forgets_to_await():
            return second.adispatch()
    """)
    refs = app.first.dispatch(), app.forgets_to_await.dispatch()
    project.drain()
    returned, forgot = (project.client.show(ref.id) for ref in refs)
    assert (returned.state, returned.attempts) == (forgot.state, forgot.attempts) == ("failed", 1)
    assert "call its dispatch()" in returned.error.message
    assert "Put `await` before it" in forgot.error.message
    assert project.records("second") == []
