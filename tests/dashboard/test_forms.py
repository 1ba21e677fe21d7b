"""Editing a failed job or a schedule, and offering only what can be done."""

import html
import re

import pytest

import jobqueue
from jobqueue.jobs.definition import registry
from tests.dashboard.conftest import APP, confirmed, text_of
from tests.support.waiting import wait_until

PARCELS = """
from pydantic import field_validator

class Parcel(Mail):
    code: str | None = None
    label: str | None = "fragile"
    tags: list[str] = []
    letter: str = ""

    @field_validator("label")
    @classmethod
    def check(cls, label):
        assert label != "forbidden"
        return label
"""


@pytest.fixture
def app(project):
    return project.app(APP + PARCELS)


def submit(web, path, **changes):
    """Sends the form as a browser would, with some of its fields changed."""
    form = web.get(path)
    shown = re.findall(r'type="text" name="([^"]+)"[^>]* value="([^"]*)"', form.text)
    shown += re.findall(r'<textarea name="([^"]+)"[^>]*>\n(.*?)</textarea>', form.text, re.S)
    fields = {name: html.unescape(text).replace("\n", "\r\n") for name, text in shown}
    for name, text in changes.items():
        fields[name if name in fields else f"field:{name}"] = text
    return web.post(confirmed(form), data=fields)


def test_each_value_is_taken_as_it_is_meant(project, app, fail, web):
    letter = "\nDear Ann,\n" + "word " * 60_000
    [id] = fail(app.Parcel(problem="down", letter=letter))
    project.client.pause("mail")
    assert letter in web.get(f"/ask/retry?target={id}").text
    refused = submit(web, f"/ask/retry?target={id}", code="123", order_id="x", tags='["a"]')
    assert 'data-fields="order_id' in refused.text
    answer = submit(web, f"/ask/retry?target={id}", code="123", tags='["a", "b"]', label="null")
    assert "with a new code and label and tags." in answer.text
    expected = {"code": "123", "tags": ["a", "b"], "label": None, "letter": letter}
    assert expected.items() <= project.client.show(id).payload.items()


def test_a_value_that_only_the_class_refuses_fails_again_at_once(project, app, fail, web):
    [id] = fail(app.Parcel(problem="down"))
    del registry["app.Parcel"]  # As in a dashboard without --app.
    assert submit(web, f"/ask/retry?target={id}", label="forbidden").status_code == 200
    wait_until(lambda: project.client.show(id).reason == "unreadable", 20)
    assert submit(web, f"/ask/retry?target={id}", label="fine", problem="").status_code == 200
    wait_until(lambda: project.client.show(id).state == "succeeded")


def test_a_schedule_is_shown_and_edited_whole(project, app, web):
    client, path = project.client, "/ask/set-schedule?target=s"
    client.set_schedule("s", app.Mail(order_id=42), cron="0 9 * * *", tz="Asia/Tokyo", queue="slow")
    assert "order_id=42" in text_of(web.get("/schedules"))
    assert "order_id=42" in project.cli("schedules").stdout
    assert "hunter2" not in web.get(path).text
    assert submit(web, path, cron="", every="2h").status_code == 200
    assert (client.schedule("s").every, client.schedule("s").queue) == (7200, "slow")
    for field, text in [("every", "1M"), ("payload", '{"token": "**********"}'), ("payload", "{")]:
        refused = submit(web, path, **{field: text})
        assert re.search(f'data-fields="[^"]*{field}"', refused.text), text_of(refused)
    assert submit(web, path, job="Charge").status_code == 400  # It would store the mask.
    assert submit(web, path, tz="Europe/Berlin").status_code == 400
    assert "minutes or months" in project.cli("schedule", "set", "s", "--every", "1M").stderr
    assert submit(web, path, payload='{"order_id": 43}', queue="Fast").status_code == 200
    assert client.schedule_payload("s")[0]["order_id"] == 43
    assert (client.schedule("s").every, client.schedule("s").queue) == (7200, "fast")


def test_a_failed_member_of_a_cancelled_workflow_is_not_offered_a_retry(project, app, web):
    inner = jobqueue.chain(app.Mail(problem="down"), app.Mail())
    flow = jobqueue.batch([inner, app.Slow()]).dispatch()
    project.worker("--queue", "mail")
    [job] = wait_until(lambda: list(project.client.failed()))
    pages = ("/", "/failed", *(f"/show?id={id}" for id in (job.id, job.workflow, flow.id)))
    assert all(f"retry?target={job.id}" in web.get(path).text for path in pages)
    flow.cancel()
    assert not any(f"retry?target={job.id}" in web.get(path).text for path in pages)


def test_a_paused_queue_with_jobs_is_not_keeping_up(project, app, fail, web):
    fail(app.Mail())
    project.client.pause("mail")
    wait_until(lambda: "Keeping up" in web.get("/").text, 20)
    app.Mail().dispatch()
    wait_until(lambda: project.client.status().queues["mail"].oldest_wait)
    assert "Keeping up" not in web.get("/").text


def test_only_a_limit_that_was_set_is_said_to_be_reset(project, web):
    project.app(APP + "class Limited(Mail):\n    guards = [Concurrency('export', 2)]\n")
    project.drain()
    project.client.set_limit("export", 5)
    first, second = (text_of(submit(web, "/ask/reset-limit?target=export")) for _ in "12")
    assert "was reset" in first and "had not been set" in second
