import json

from starlette.testclient import TestClient

from jobqueue.dashboard import create_app
from tests.support.waiting import wait_until

JOBS = """
    from pydantic import BaseModel, SecretStr

    class Receipt(BaseModel):
        number: int
        link: SecretStr

    class Invoice(Job):
        keep_result = "1h"

        def handle(self) -> Receipt:
            self.attempt.log("<b>sent</b> \\x1b[2J")
            self.attempt.sleep("cool off", 0.2)
            return Receipt(number=4711, link="s3cret")

    class Skips(Job):
        def handle(self):
            raise jobqueue.Skip("no address")

    class Resumes(Job):
        def handle(self):
            record("began")
            self.progress(0.28, 1, "rows")
            while not self.attempt.cursor or not os.path.exists("done"):
                self.attempt.checkpoint(1)
                time.sleep(0.01)

    class Quiet(Job):
        def handle(self):
            record("began")
            gate("go")
"""


def screens(project, id):
    web = TestClient(create_app(project.client, auth=lambda _: True), "http://localhost")
    return web.get(f"/show?id={id}").text, project.cli("show", id).stdout


def test_the_screens_show_a_result_lines_waits_and_a_skip(project):
    app = project.app(JOBS)
    invoice, skips = app.Invoice().dispatch(), app.Skips().dispatch()
    project.worker()
    followed = project.cli("show", invoice.id, "--follow").stdout
    assert "  <b>sent</b> \\x1b[2J\n" in followed
    assert "\nsucceeded\n" in followed

    page, text = screens(project, invoice.id)
    for screen in (page, text):
        assert all(part in screen for part in ("4711", "wait (sleep cool off)", "\\x1b"))
        assert not any(part in screen for part in ("s3cret", "\x1b"))
    assert "&lt;b&gt;sent" in page
    shown = json.loads(project.cli("show", invoice.id, "--json").stdout)
    assert json.loads(shown["result"]) == {"number": 4711, "link": "**********"}
    assert all("Skipped on try 1: no address." in each for each in screens(project, skips.id))


def test_a_resumed_job_and_a_running_one_have_their_true_times(project):
    app, client = project.app(JOBS), project.client
    before = client.now()
    resumes, quiet = app.Resumes().dispatch(), app.Quiet().dispatch()
    after = client.now()
    worker = project.worker()
    project.await_records("began", 2)
    assert after <= client.show(quiet.id).since <= client.now()
    assert all("Started" in each for each in screens(project, quiet.id))
    wait_until(lambda: client.show(resumes.id).progress)
    page, text = screens(project, resumes.id)
    assert "0.28/1" in page
    assert "0.28 of 1: rows" in text

    project.open_gate("go")
    worker.stop()
    (project.folder / "done").touch()
    project.drain()

    job = client.show(resumes.id)
    [first] = job.pauses
    assert before <= job.dispatched_at <= after <= first.started_at < first.at < job.started_at
    assert all("Put back at the front" in each for each in screens(project, resumes.id))
