"""Who may see and change what."""

from types import SimpleNamespace

import pytest
from starlette.responses import RedirectResponse

from jobqueue import ConfigError
from jobqueue.dashboard import create_app, gate
from jobqueue.dashboard.guesses import Guesses
from tests.dashboard.conftest import PASSWORD, visitor

FILE = "/static/base.css"


def test_it_cannot_be_created_without_a_lock(monkeypatch):
    monkeypatch.setenv("JOBQUEUE_DASHBOARD_PASSWORD", "")
    with pytest.raises(ConfigError, match="JOBQUEUE_DASHBOARD_PASSWORD"):
        create_app(password="")


def test_the_password_may_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("JOBQUEUE_DASHBOARD_PASSWORD", "a:b")
    assert visitor(create_app(), "a:b").get(FILE).status_code == 200
    assert visitor(create_app(), "a").get(FILE).status_code == 401


def test_every_path_needs_the_password(web):
    for path in ("/", "/metrics", FILE):
        assert web.get(path).status_code == 200
        assert web.get(path, auth=("anyone", "wrong")).status_code == 401
        assert "Basic" in web.get(path, auth=None).headers["www-authenticate"]
        assert web.get(path, auth=None, headers={"Authorization": "Basic ?x"}).status_code == 401


def test_an_address_that_guesses_has_to_wait(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(gate, "clock", SimpleNamespace(monotonic=lambda: now[0]))
    application = create_app(password=PASSWORD, auth=lambda request: "staff" in request.cookies)
    web = visitor(application)
    assert {web.get(FILE, auth=("", "outdated")).status_code for _ in range(20)} == {401}
    assert {web.get(FILE, auth=("", f"guess {n}")).status_code for n in range(9)} == {401}
    refused = web.get(FILE)
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "60")
    assert web.get(FILE, headers={"Cookie": "staff=1"}).status_code == 200
    assert visitor(application, client=("192.0.2.1", 1)).get(FILE).status_code == 200
    now[0] += 60
    assert web.get(FILE).status_code == 200


def test_many_addresses_do_not_buy_many_more_guesses():
    for addresses, most in (("2001:db8::{:x}", 10), ("2001:db8:{:x}::1", 110)):
        guesses, looked_at = Guesses(), 0
        for number in range(500):
            if not guesses.wait(addresses.format(number), 0):
                guesses.add(addresses.format(number), b"%d" % number, 0)
                looked_at += 1
        assert looked_at == most


async def _async_hook(request):
    return "staff" in request.query_params


@pytest.mark.parametrize("hook", [lambda request: "staff" in request.query_params, _async_hook])
def test_a_hook_decides_who_gets_in(hook):
    web = visitor(create_app(auth=hook), None)
    assert web.get(f"{FILE}?staff").status_code == 200
    assert web.get(FILE).status_code == 403
    assert web.get(FILE, auth=("anyone", "")).status_code == 403


def test_a_hook_may_send_strangers_to_a_login_page():
    application = create_app(password=PASSWORD, auth=lambda _: RedirectResponse("/login"))
    stranger = visitor(application, None).get(FILE, follow_redirects=False)
    assert stranger.headers["location"] == "/login"
    assert visitor(application).get(FILE).status_code == 200


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:8765", 200),
        ("127.0.0.1:8765", 200),
        ("[::1]:8765", 200),
        ("OPS.example.com:8443", 200),
        ("a.example.net", 200),
        ("example.com", 400),
        ("notexample.net", 400),
        ("localhost.example.org", 400),
        ("[", 400),
    ],
)
def test_it_answers_only_to_its_own_names(host, status):
    hosts = ["https://Ops.Example.com/jobs", "*.example.net"]
    web = visitor(create_app(password=PASSWORD, allowed_hosts=hosts))
    assert web.get(FILE, headers={"Host": host}).status_code == status


def test_a_change_needs_a_post_from_the_same_origin(project, app, web):
    app.Mail().dispatch()
    pause = "/do/pause?target=mail"
    assert web.get(pause).status_code == 405
    for headers in (
        {"Origin": "http://example.org"},
        {"Origin": "http://localhost:81"},
        {"Origin": "null"},
        {"Origin": ""},
        {"Sec-Fetch-Site": "same-site"},
    ):
        assert web.post(pause, headers=headers).status_code == 403
    assert not project.client.status().queues["mail"].paused
    assert web.post(pause).status_code == 200
    assert project.client.status().queues["mail"].paused


def test_read_only_is_enforced_by_the_server(project, app, fail):
    [id] = fail(app.Mail(problem="down"))
    web = visitor(create_app(password=PASSWORD, read_only=True))
    for path in ("/", "/failed", f"/show?id={id}", "/failed/retry"):
        assert "Retry</button>" not in web.get(path).text
        assert "data-confirm" not in web.get(path).text
    for path in (f"/do/retry?target={id}", f"/failed/delete?count=1&until={10**13 - 1}"):
        assert web.post(path).status_code == 403
    assert project.client.show(id).state == "failed"


def test_pages_may_run_no_inline_code_and_be_framed_by_nobody(web):
    policy = web.get("/").headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
