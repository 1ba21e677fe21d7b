"""One grammar in the dashboard, the commands and `Client`, and what an answer says it missed."""

import html
import re

import pytest

from jobqueue import Client, ConfigError
from jobqueue.admin import search
from jobqueue.model.encryption import new_key
from tests.dashboard.conftest import APP, listed, text_of, to_the_end

ORDERS = """
class Order(Mail):
    email: str = ""
    note: str = ""
    items: list = []
"""


@pytest.fixture
def app(project):
    return project.app(APP + ORDERS)


def found(client, text):
    return {job.id for job in client.jobs(search=text)}


def test_terms_are_read_as_people_type_and_paste_them(project, app, fail):
    items = [{"sku": "mug", "size": 2}]
    [ann] = fail(app.Order(order_id=7, email="a@b.c", note="Ann Lee", items=items))
    [bob] = fail(app.Order(order_id=77, email="bob@b.c", problem="bad state: closed, status=503"))
    charge = app.Charge(order_id=7).dispatch(delay="1h").id
    for text, expected in {
        'email="a@b.c"': {ann},
        "order_id=7": {ann, charge},
        'order_id=7 email="a@b.c"': {ann},
        " Order_ID = 7,\N{NO-BREAK SPACE}EMAIL='A@B.C'\r\n": {ann},
        "note=“Ann Lee”": {ann},
        "note=Ann Lee": {ann},
        "note=Ann": set(),
        '{"order_id": 7, "email": "a@b.c"}': {ann},
        '"sku": "mug",': {ann},
        "items.sku=mug items.size=2": {ann},
        'note="Ann L…': {ann},
        "bob@b.c": {bob},
        "lee ann": {ann},
        '"lee ann"': set(),
        "OSError bad state: closed, status=503": {bob},
        "status=50": set(),
        "payments delayed": {charge},
        "order_id=7 Queue: Payments": {charge},
        "class:order state:failed,succeeded older-than:0s": {ann, bob},
        'error:"state: closed" since:1h': {bob},
        f"{ann.upper()}, {charge}": {ann, charge},
        f"{ann} state:failed": set(),
        "hunter2": set(),
        '" = : [': set(),
    }.items():
        assert found(project.client, text) == expected, text
    for text in ("…", " ", "queue:a queue:b", "state:gone", "since:1M", 'job:""'):
        with pytest.raises(ConfigError):
            project.client.flush(search=text)
    assert project.client.count_failed() == 1


def test_each_part_of_a_row_finds_its_job_everywhere(project, app, fail, web):
    long = {"note": 'say "hi"\n' + "é word " * 30, "items": [{"sku": "a b"}] * 20}
    [id] = fail(app.Order(order_id=7, problem="no luck " * 50, **long))
    fail(app.Charge(order_id=8, problem="declined"))
    row = re.search(rf'<tr id="failed-{id}">.*?</tr>', web.get("/jobs").text, re.S)[0]
    payload, error = re.findall(r'class="line">(.*?)</(?:code>|span>\s*</td>)', row, re.S)
    for part in (payload, error, row):
        text = " ".join(html.unescape(re.sub(r"<[^>]*>", " ", part)).split())
        assert listed(web.get("/jobs", params={"q": text})) == [id], text
    printed = project.cli("jobs", html.unescape(payload)).stdout.splitlines()
    assert [line.split()[0] for line in printed[1:]] == [id]
    assert project.cli("flush", "--search", printed[1]).stdout == "Deleted 1 failed job.\n"


def test_an_answer_says_what_it_could_not_look_at(project, server, app, web, monkeypatch):
    assert "History is empty" in text_of(web.get("/jobs?q=4711"))
    assert "Every one was looked at" in text_of(web.get("/jobs?q=4711&state=ready"))
    app.Mail(order_id=4711).dispatch().cancel()  # A job with a secret loses its payload so.
    app.Mail().dispatch()
    with Client(server.url, encryption_keys=[new_key()]) as client:
        client.dispatch(app.Mail(order_id=4711), delay="1h")
    # What an early step has missed is still said after the last.
    monkeypatch.setattr(search, "_EXAMINED_IN_A_STEP", 1)
    chosen = project.client.select(search="order_id=4711")
    assert chosen.count() == 0
    for answer in (
        text_of(to_the_end(web, "/jobs?q=order_id%3D4711")),
        project.cli("jobs", "order_id=4711").stderr,
        " ".join(chosen.unseen()),
    ):
        for words in ("their key", "without their payload", "Secrets", "History reaches back"):
            assert words in answer
        assert "Every one" not in answer
    assert "their key" in project.cli("cancel", "all", "-s", "order_id=4711").stderr


def test_a_right_guess_at_a_secret_gets_the_same_answer_as_a_wrong_one(project, app):
    app.Mail().dispatch()
    right, wrong = (project.client.search(search=f"{g} state:ready") for g in ("hunter2", "other"))
    assert right == wrong


@pytest.mark.parametrize("slots", [1, 500])  # With 500, one call can end more than history holds.
def test_doctor_and_a_search_say_when_history_is_cut_by_its_size(project, slots):
    app = project.app("class Note(Job):\n    text: str\n    def handle(self): pass")

    def finding():
        return next(each for each in project.client.doctor() if each.check == "history")

    assert finding().verdict == "ok"
    project.client.dispatch_many(app.Note(text="x" * 200) for _ in range(1000))
    project.drain("-c", slots, "--log-level", "error", JOBQUEUE_HISTORY_SIZE="64KiB")
    assert (finding().verdict, "history_size" in finding().text) == ("warning", True)
    assert "history_size" in project.client.search(search="nowhere").unseen[0]


def test_a_refused_search_stays_in_its_box(web):
    page = web.get("/failed", params={"q": "refused since:yesterday"})
    assert (page.status_code, 'value="refused since:yesterday"' in page.text) == (400, True)


def test_delayed_jobs_come_in_order_of_due_time_across_queues_and_partitions(project, app):
    project.client.set_partitions(3)
    ids = [app.Mail().dispatch(delay=600 + 60 * n, queue=f"q{-n % 4}").id for n in range(30)]
    first = project.client.search(most=12, state="delayed")
    rest = project.client.search(first.cursor, state="delayed")
    assert [job.id for job in first.jobs + rest.jobs] == ids
