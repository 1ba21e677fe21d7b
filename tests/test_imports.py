"""The package loads its parts on first use."""

import subprocess
import sys

import pytest

import jobqueue


def modules_after(code):
    program = f"import sys; {code}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", program], text=True).split())


def test_every_public_name_is_there_and_no_other():
    for name in jobqueue.__all__:
        assert getattr(jobqueue, name).__name__ == name
        assert name in dir(jobqueue)
    with pytest.raises(AttributeError, match="has no attribute 'Jobs'"):
        jobqueue.Jobs  # noqa: B018


def test_settings_can_be_given_without_loading_pydantic():
    assert "pydantic" not in modules_after("import jobqueue; jobqueue.configure(max_payload='1MB')")


def test_redis_py_and_what_it_imports_are_loaded_only_at_the_first_connection(server):
    code = (
        "import jobqueue; job = jobqueue.task(job_name='note')(lambda: None).job(); "
        f"jobqueue.configure({server.url!r}); jobqueue.Client()"
    )
    assert not modules_after(code) & {"redis", "asyncio", "ssl"}
    assert "redis" in modules_after(f"{code}; job.dispatch()")


def test_a_workers_parent_loads_nothing_that_only_jobs_need():
    loaded = modules_after("import jobqueue.cli.work, jobqueue.worker.supervisor.parent")
    assert not loaded & {"pydantic", "asyncio", "ssl", "uvloop", "structlog"}
