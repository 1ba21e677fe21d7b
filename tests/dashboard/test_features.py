"""What the pages say of turns, encryption, partitions and reloading."""

import json
import re

from jobqueue import Client
from jobqueue.dashboard import create_app
from jobqueue.model.encryption import new_key
from jobqueue.partitions import partition
from tests.dashboard.conftest import APP, PASSWORD, address_in, confirmed, listed, text_of, visitor
from tests.support.waiting import wait_until

ORDERED = """
class Ordered(Mail):
    priority = -7
    fair_by = "shop {order_id}"
    ordered_by = "<order> & {order_id}"
"""


def test_a_job_shows_its_turn_and_its_deletion_names_the_key_that_it_releases(project, web):
    app = project.app(APP + ORDERED)
    first, second = (app.Ordered(order_id=4, problem="down").dispatch() for _ in "12")
    project.drain()
    page = web.get(f"/show?id={second.id}")
    facts = f"Priority -7 Tenant shop 4 Ordering key <order> & 4 Held up by {first.id}"
    assert facts in text_of(page)
    assert listed(web.get(address_in(page, 'Ordering key</dt><dd><a class="link" href'))) == [
        second.id
    ]
    assert "holds up <order> & 4" in text_of(web.get("/failed"))

    assert "releases that key" in text_of(web.get("/failed/delete"))
    assert "releases that key" in project.cli("flush", "--dry-run").stdout
    question = web.get(f"/failed/delete?id={first.id}")
    assert "releases the ordering key <order> & 4" in text_of(question)
    web.post(confirmed(question))
    assert second.status() == "ready"


RESUMING = """
class Resuming(Mail):
    def handle(self):
        self.attempt.checkpoint(["<page 7>", self.token.get_secret_value()])
        raise OSError
"""


def test_a_checkpoint_is_shown_without_the_jobs_secrets(project, web):
    ref = project.app(APP + RESUMING).Resuming().dispatch()
    assert "Checkpoint" not in text_of(web.get(f"/show?id={ref.id}"))
    project.drain()
    shown = '["<page 7>","**********"]'
    assert f"Checkpoint {shown}" in text_of(web.get(f"/show?id={ref.id}"))
    assert shown in project.cli("show", ref.id).stdout
    assert json.loads(project.cli("show", ref.id, "--json").stdout)["checkpoint"] == shown


def test_encrypted_jobs_show_with_the_key_and_say_why_not_without(project, server, app, web):
    key = new_key()
    with Client(server.url, encryption_keys=[key]) as client:
        failed, done = (client.dispatch(app.Mail(order_id=471147, problem=p)) for p in ("down", ""))
        project.drain(JOBQUEUE_ENCRYPTION_KEYS=key)
        ready = client.dispatch(app.Mail(order_id=471147))
        with_key = visitor(create_app(client, password=PASSWORD))
        for path in ("/jobs", "/failed", *(f"/show?id={ref.id}" for ref in (failed, done, ready))):
            opened, closed = text_of(with_key.get(path)), text_of(web.get(path))
            assert "471147" in opened, path
            assert not re.search("encrypted(:| with)", opened), path
            assert ("471147" in closed, "encrypted with the key" in closed) == (False, True), path
        assert "OSError down" in text_of(with_key.get("/"))
    assert "Edit and retry" not in text_of(web.get(f"/show?id={failed.id}"))
    web.post(f"/do/retry?target={failed.id}")
    assert failed.status() == "ready"


def test_every_page_names_the_partitions_that_it_leaves_out(project, web, monkeypatch):
    project.client.set_partitions(3)
    assert "cannot be reached" not in text_of(web.get("/"))
    monkeypatch.setattr(partition, "TRUST_FOR", 0)
    monkeypatch.setattr(partition.Partition, "answers", lambda each: each.number != 2)
    for path in ("", "jobs", "failed", "classes", "workflows", "schedules", "workers", "guards"):
        assert "1 partition cannot be reached (2)" in text_of(web.get(f"/{path}")), path


def test_no_counter_goes_down_while_a_partition_is_left_out(project, app, web, monkeypatch):
    def counters():
        return re.findall(
            r"^(jobqueue_\w+(?:_total|_count)\{.*) (\S+)$", web.get("/metrics").text, re.M
        )

    project.client.set_partitions(3)
    for _ in range(30):
        app.Mail().dispatch()
    project.drain()
    before = counters()
    assert ('jobqueue_run_seconds_count{job_name="app.Mail",queue="mail"}', "30.0") in before
    monkeypatch.setattr(partition, "TRUST_FOR", 0)
    with monkeypatch.context() as outage:
        outage.setattr(partition.Partition, "answers", lambda each: each.number != 2)
        assert "jobqueue_partitions_missing 1.0" in web.get("/metrics").text
        assert counters() == []
    assert counters() == before


def test_reload_starts_new_code_and_shows_why_it_could_not(project, app, web):
    worker = project.worker("--lease", "4s")  # It hears of a reload at its next heartbeat.
    wait_until(lambda: "Reload" in text_of(web.get("/workers")))
    question = web.get("/ask/reload")
    assert "Reload 1 worker?" in text_of(question)
    before = set(worker.children())
    assert "Asked 1 worker to reload" in text_of(web.post(confirmed(question)))
    wait_until(lambda: (now := set(worker.children())) and now.isdisjoint(before))

    project.write("raise ValueError('<broken>')")
    web.post(confirmed(question))
    wait_until(lambda: "The last reload failed" in text_of(web.get("/workers")))
    assert "<broken>" in text_of(web.get("/workers"))
