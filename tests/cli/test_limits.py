"""`limits` and `limit`."""

import json

import pytest

import jobqueue
from jobqueue.guards import limits
from jobqueue.model.encryption import new_key
from tests.support.waiting import wait_until

APP = """
class Embed(Job):
    tenant: str
    tokens: int
    gather = Gather(3, within="1h", by="{tenant}")
    partition_by = "{tenant}"
    guards = [RateLimit("llm:{tenant}", "10/h", cost="{tokens}")]

    @classmethod
    async def handle_many(cls, jobs):
        record("call", tenant=jobs[0].tenant, size=len(jobs))
"""


def test_a_limit_is_set_shown_and_reset(project, cli):
    project.app(APP)

    said = cli("limit", "set", "llm:acme", "200", "per", "minute").stdout
    assert said == "The limit llm:acme is now 200/m. The code says 10/h.\n"
    assert cli("limits").stdout.splitlines()[-1].split() == ["llm:acme", "rate", "200/m", "10/h"]
    assert json.loads(cli("limits", "--json").stdout.splitlines()[-1])["is_set"]
    assert "was reset" in cli("limit", "reset", "llm:acme").stdout
    assert "llm:acme" not in cli("limits").stdout


def test_limits_and_groups_hold_with_partitions_encryption_and_dispatch_by_name(project, cli):
    key = project.environment["JOBQUEUE_ENCRYPTION_KEYS"] = new_key()
    jobqueue.configure(encryption_keys=key)
    project.write(APP)
    worker = project.worker()
    wait_until(lambda: limits.published(project.client.store))
    worker.stop()
    cli("limit", "set", "llm:{tenant}", "9/h")
    project.client.set_partitions(3)
    project.worker()
    with jobqueue.Client(encryption_keys=key) as client:
        with pytest.raises(jobqueue.ConfigError, match="The cost"):
            client.send("Embed", {"tenant": "a", "tokens": -1})
        for tenant in "abcd" * 6:
            client.send("Embed", {"tenant": tenant, "tokens": 3})
    project.await_records("call", 4)
    wait_until(lambda: project.client.status().queues["default"].waiting == 12)
    assert {guard.detail for guard in project.client.status().guards} == {"9/h (10/h in code)"}
    cli("limit", "set", "llm:{tenant}", "1000/s")
    project.await_idle()

    calls = sorted((entry.tenant, entry.size) for entry in project.records())
    assert calls == sorted((tenant, 3) for tenant in "abcd" * 2)
