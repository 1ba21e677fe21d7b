"""What operators see of a job that waits, and what they can do about it."""

import json

import pytest

from jobqueue.dashboard import create_app
from tests.dashboard.conftest import PASSWORD, visitor

APP = """
    from pydantic import BaseModel

    class Plan(BaseModel):
        size: int

    class Verdict(BaseModel):
        ok: bool

    class Child(Job):
        def handle(self) -> int:
            return 1

    class Review(Job):
        def handle(self):
            self.step(f"plan:{1}", self.plan)
            self.attempt.run("count", Child())
            self.attempt.wait_for("<b>verdict", "3d", returns=Verdict)
            self.attempt.sleep("cool off", "1d")
            self.attempt.wait_for("last")

        def plan(self) -> Plan:
            return Plan(size=1)

    @task
    def listen():
        current().sleep("nap", "1d")
        current().wait_for("n", returns=int)
"""


def test_the_commands_show_the_timeline_send_a_signal_and_end_a_sleep(project, client, drain):
    id = project.app(APP).Review().dispatch().id
    drain(within=0)
    shown = project.cli("show", id).stdout
    first, *lines = shown.partition("Timeline\n")[2].partition("\n\n")[0].splitlines()
    lines = [line for line in lines if "Stopped to wait" not in line]
    assert "Dispatched to default" in first
    assert "Step plan:1 (done)" in lines[0] and "(succeeded)" in lines[1]
    assert "Signal <b>verdict (waiting) until " in lines[2]
    assert "Waiting for the signal <b>verdict, for " in shown

    assert "is not JSON" in project.cli("signal", id, "<b>verdict", "{ok}").stderr
    assert project.cli("signal", id, "<b>verdict", "-", input='{"ok": true}').returncode == 0
    drain(within=0)
    assert project.cli("run", id).returncode == 0
    drain(within=0)
    stages = json.loads(project.cli("show", id, "--json").stdout)["timeline"]
    assert [each["state"] for each in stages[2:]] == ["received", "ended early", "waiting"]


def test_the_dashboard_does_the_same(project, client, drain):
    id = project.app(APP).Review().dispatch().id
    drain(within=0)
    web = visitor(create_app(client, password=PASSWORD))
    page = web.get("/show", params={"id": id}).text
    assert "Signal &lt;b&gt;verdict" in page and f"id={client.timeline(id)[1].child}" in page
    assert 'value="&lt;b&gt;verdict"' in web.get("/ask/signal", params={"target": id}).text

    web.post("/do/signal", params={"target": id}, data={"name": "<b>verdict", "value": '{"ok":1}'})
    drain(within=0)
    page = web.get("/show", params={"id": id}).text
    assert "End sleep" in page
    assert page.index("Stopped to wait (job count)") < page.index("<b>Child count")
    assert page.index("Stopped to wait (signal ") < page.index("<b>Signal &lt;b&gt;verdict")
    web.post("/do/run", params={"target": id})
    drain(within=0)
    assert client.show(id).waiting_for == "signal:last"


def test_the_doctor_reads_what_waiting_jobs_have_stored_with_the_new_types(project, client, drain):
    app = project.app(APP)
    app.Review().dispatch().signal("<b>verdict", {"ok": True})
    app.listen.dispatch().signal("n", 7)
    drain(within=0)

    def problems(old="", new=""):
        project.write(APP.replace(old, new))
        return " ".join(project.cli("doctor", "--app", "app").stdout.split())

    assert "read every stored job (2)" in problems()
    assert "the step f'plan:{1}' of app.Review (value.pages: missing)" in problems(
        "size:", "pages:"
    )
    assert "the signal '<b>verdict'" in problems("ok: bool", "fine: bool")
    assert "a child's result" in problems("-> int", "-> str")
    assert "the signal 'n' of app.listen" in problems("returns=int", "returns=list[int]")


def test_a_step_may_return_a_type_that_cannot_be_hashed(project, client, drain):
    source = """
        from typing import Annotated

        Rows = Annotated[int, {"unit": "rows"}]

        class Count(Job):
            def handle(self):
                self.step("count", lambda: 7, returns=Rows)
                self.attempt.sleep("nap", "1d")
    """
    project.app(source).Count().dispatch()
    drain(within=0)
    assert "read every stored job (1)" in project.cli("doctor", "--app", "app").stdout


PARENT = """
    from jobqueue import batch

    class Child(Job):
        def handle(self): ...

    class Parent(Job):
        in_a_batch: bool

        def handle(self):
            self.attempt.run("child", batch([Child()]) if self.in_a_batch else Child(), delay="1h")
"""


@pytest.mark.parametrize("in_a_batch", [False, True])
def test_the_question_before_a_cancel_tells_of_the_parent(project, client, drain, in_a_batch):
    parent = project.app(PARENT).Parent(in_a_batch=in_a_batch).dispatch()
    assert not client.select().pending().consequences()
    drain(within=0)
    [child] = client.jobs(job="Child")
    [sentence] = client.consequences(child)
    assert f"The job {parent.id} waits for" in sentence
    assert "a child's parent gets JobFailed" in client.select().pending().consequences()[-1]

    client.cancel(child.id)
    drain(allow_failures=True)
    assert parent.status() == "failed"
    assert "JobFailed" not in "".join(client.select().pending().consequences())
