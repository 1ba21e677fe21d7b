"""An error means the same when an `asyncio.TaskGroup` has bundled it."""

import asyncio

import pytest

from jobqueue import Fail, Release, Retry, Skip, Throttled, current, retrying, task


async def raise_in_tasks(errors):
    async def throw(error):
        raise error

    async with asyncio.TaskGroup() as group:
        for error in errors:
            group.create_task(throw(error))


@pytest.mark.parametrize(
    ("options", "errors", "tries"),
    [
        ({}, [OSError(), Fail("declined")], [1]),
        ({"fail_on": PermissionError}, [OSError(), PermissionError()], [1]),
        ({"retry_on": OSError}, [OSError(), TimeoutError()], [1, 2]),
        ({"retry_on": OSError}, [OSError(), KeyError()], [1]),
        ({"retry_on": ExceptionGroup}, [KeyError()], [1, 2]),
        ({"retry_on": OSError}, [Retry(after=1)], [1, 2]),
        ({}, [Throttled(after=1), Release(after=2)], [1, 1]),
        ({}, [Throttled(after=1), OSError()], [1, 2]),
        ({"retry_on": OSError}, [Throttled(after=1), OSError()], [1, 2]),
        ({}, [Skip("paid already")], [1]),
        ({}, [Skip(), Release(after=0)], [1, 1]),
        ({}, [Skip(), OSError()], [1, 2]),
    ],
)
def test_a_job_goes_by_the_errors_in_the_bundle(jobs, options, errors, tries):
    seen = []

    @task(**options)
    async def work():
        seen.append(current().number)
        if len(seen) == 1:
            await raise_in_tasks(errors)

    work.dispatch()
    jobs.drain(allow_failures=True)

    assert seen == tries


def test_a_skip_is_a_success(jobs):
    @task(tries=1)
    async def work():
        await raise_in_tasks([Skip("paid already")])

    work.dispatch()
    assert len(jobs.drain().succeeded) == 1


@pytest.mark.parametrize("error", [Fail("declined"), Throttled(), Skip()])
def test_retrying_does_too(error):
    calls = []

    @retrying(backoff=0)
    async def work():
        calls.append(1)
        await raise_in_tasks([error])

    with pytest.raises(ExceptionGroup):
        asyncio.run(work())
    assert len(calls) == 1
