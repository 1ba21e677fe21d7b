import importlib
import json
import subprocess
import sys

from fastapi.testclient import TestClient


def test_the_chat_alert_posts_a_final_failure_as_plain_text_and_outlasts_a_hiccup(project, service):
    app = project.app("""
        from pydantic import SecretStr

        class Import(Job):
            line: str
            token: SecretStr
            backoff = 0

            def handle(self):
                raise ValueError(f"{self.line} with {self.token.get_secret_value()}")
    """)
    line = '<!channel> *"bold"* <https://example.com|click>'
    ref = app.Import(line=line, token="s3cret").dispatch()
    service.statuses = [503]

    project.drain("examples.chat_alert", CHAT_WEBHOOK_URL=f"http://{service.address}/hook")

    refused, message = (json.loads(body) for _, body, _ in service.requests)
    assert refused == message
    assert message["text"] == f"app.Import {ref.id} failed (error)"
    (block,) = message["blocks"]
    assert block["text"]["type"] == "plain_text"
    assert block["text"]["text"].endswith(f"ValueError: {line} with **********")


def test_the_fastapi_app_dispatches_reports_and_serves_the_dashboard(project, service, monkeypatch):
    monkeypatch.setenv("DASHBOARD_PASSWORD", "open sesame")
    app = importlib.import_module("examples.fastapi_app").app
    del sys.modules["examples.fastapi_app"]
    project.write(
        """
        from examples import fastapi_app

        on("worker_stopping", lambda: record("stopped", closed=fastapi_app.rates.is_closed))
        """,
        "watch",
    )
    service.reply = {"rate": 2}
    web = TestClient(app, base_url="http://localhost")

    orders = [{"amount": amount, "currency": "EUR"} for amount in (1, 2.5)]
    paths = [f"/conversions/{web.post('/conversions', json=each).json()['id']}" for each in orders]
    assert web.post("/conversions", json={"amount": 1, "currency": "../x"}).status_code == 422
    assert web.get(paths[0]).json()["status"] == "ready"
    project.drain(
        *("watch", "-c", "1"),
        app="examples.fastapi_app",
        DASHBOARD_PASSWORD="open sesame",
        RATES_URL=f"http://{service.address}",
    )

    answers = [web.get(path).json() for path in paths]
    assert [(each["status"], each["result"]) for each in answers] == [
        ("succeeded", 2),
        ("succeeded", 5),
    ]
    *_, last, end, _ = web.get(f"{paths[0]}/events").text.split("\n\n")
    assert (json.loads(last.removeprefix("data: ")), end) == (
        {
            "state": "succeeded",
            "progress": [1, 1, "Converted"],
            "lines": ["The rate for EUR is 2.0"],
        },
        "event: end\ndata:",
    )
    assert len({connection for _, _, connection in service.requests}) == 1
    assert [entry.closed for entry in project.records("stopped")] == [True]
    assert {web.get(f"/conversions/{id}").status_code for id in ("nonsense", "0" * 14)} == {404}
    assert web.get("/jobqueue/").status_code == 401
    assert web.get("/jobqueue/", auth=("", "open sesame")).status_code == 200


def test_an_order_placed_while_redis_is_down_gets_its_receipt(project, server):
    project.environment["DATABASE_URL"] = "sqlite+aiosqlite:///shop.db"
    server.kill()
    command = [sys.executable, "-m", "examples.shop_orders", "ada@example.com"]
    subprocess.run(command, cwd=project.folder, env=project.environment, check=True)
    server.start()
    assert "Receipt for order 1 to ada@" in project.drain(app="examples.shop_orders").output
