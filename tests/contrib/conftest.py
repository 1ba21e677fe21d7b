import json
import threading
from contextlib import ExitStack
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from jobqueue.contrib.sqlalchemy import outbox
from tests.contrib.shop import Shop
from tests.support.databases import SERVERS


@pytest.fixture(scope="session")
def database_server():
    """Starts one of each kind for each process, when a test first asks for it."""
    with ExitStack() as running:
        yield cache(lambda kind: running.enter_context(SERVERS[kind]()))


@pytest.fixture
def database(request, tmp_path, database_server):
    kind = getattr(request, "param", "sqlite")
    if kind == "sqlite":
        return f"sqlite:///{tmp_path}/shop.db"
    return database_server(kind).new_database()


@pytest.fixture
def shop(database, monkeypatch):
    monkeypatch.setattr(outbox, "_outboxes", {})
    shop = Shop(database)
    yield shop
    shop.engine.dispose()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, body, self.client_address))
        reply = json.dumps(self.server.reply).encode()
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def service():
    """A local HTTP service. It keeps its `requests`, and answers with `statuses`, then 200."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.requests, server.statuses, server.reply = [], [], {}
        server.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()
