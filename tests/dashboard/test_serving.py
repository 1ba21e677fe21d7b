"""`jobqueue dashboard`, and the manual's ways to mount the dashboard."""

import re
import subprocess
import sys

import httpx
import pytest

from jobqueue.dashboard import server as web_server
from tests.dashboard.conftest import visitor
from tests.support.project import ROOT

SAMPLES = re.findall(r"^```py\w*\n(.*?)^```", (ROOT / "docs/dashboard.md").read_text(), re.M | re.S)
DJANGO_SETTINGS = """
SECRET_KEY = "for the test"
ALLOWED_HOSTS = ["shop.example.com"]
ROOT_URLCONF = __name__
INSTALLED_APPS = [f"django.contrib.{name}" for name in ("auth", "contenttypes", "sessions")]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db.sqlite3"}}
urlpatterns = []
"""
DJANGO_VISITS = """
from asgi import application
from django import test
from django.contrib.auth.models import User
from django.core.management import call_command
from starlette.testclient import TestClient

call_command("migrate", verbosity=0)
web = TestClient(application, base_url="http://shop.example.com")
print(web.get("/jobqueue/").status_code)
for name in ("customer", "staff"):
    session = test.Client()
    session.force_login(User.objects.create(username=name, is_staff=name == "staff"))
    web.cookies["sessionid"] = session.cookies["sessionid"].value
    print(web.get("/jobqueue/").status_code)
print("was not found on this server" in web.get("/elsewhere").text)
"""


def test_the_command_serves_behind_a_published_port_and_stops_cleanly(project):
    command = [sys.executable, "-m", "jobqueue", "dashboard", "--host", "0.0.0.0", "--port", "0"]
    environment = project.environment | {"JOBQUEUE_DASHBOARD_PASSWORD": "sesame"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            port = process.stdout.readline().rpartition(":")[2].strip()
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as web:
                assert web.get("/", timeout=60).status_code == 401
                web.auth, web.timeout = ("", "sesame"), 60
                for host, status in [("127.0.0.1:8765", 200), ("localhost", 200), ("other", 400)]:
                    assert web.get("/", headers={"Host": host}).status_code == status
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.mark.parametrize("flags", [["--host", "0.0.0.0"], ["--allow-host", "ops.example.com"]])
def test_only_a_private_dashboard_starts_without_a_password(project, flags):
    refused = project.cli("dashboard", "--port", "0", *flags)
    assert refused.returncode == 2
    assert "Set JOBQUEUE_DASHBOARD_PASSWORD" in refused.stderr


def test_a_port_in_use_is_a_short_error(project):
    with web_server.listen("localhost", 0) as taken:
        refused = project.cli("dashboard", "--port", taken.getsockname()[1])
    assert refused.returncode == 1
    assert "already in use. Choose another --port" in refused.stderr


@pytest.mark.parametrize("command", ["dashboard", "demo"])
def test_a_missing_extra_is_named(project, command):
    script = "import sys; sys.modules['uvicorn'] = None; from jobqueue.cli import main; main()"
    ran = subprocess.run([sys.executable, "-c", script, command], capture_output=True, text=True)
    assert ran.returncode == 1
    assert f"jobqueue[{command}]" in ran.stderr


def test_it_mounts_in_fastapi(project, monkeypatch):
    monkeypatch.setenv("JOBQUEUE_DASHBOARD_PASSWORD", "secret")
    names = {}
    exec(next(sample for sample in SAMPLES if "FastAPI" in sample), names)
    page = visitor(names["app"], "secret", "https://shop.example.com").get("/jobqueue")
    assert page.status_code == 200
    addresses = re.findall(r'(?:href|src|action)="([^#][^"]*)"', page.text)
    assert {address.split("/")[1] for address in addresses} == {"jobqueue"}


def test_it_mounts_in_django_and_admits_only_staff(project):
    (project.folder / "asgi.py").write_text(next(s for s in SAMPLES if "django" in s))
    (project.folder / "settings.py").write_text(DJANGO_SETTINGS)
    ran = subprocess.run(
        [sys.executable, "-c", DJANGO_VISITS],
        cwd=project.folder,
        env=project.environment | {"DJANGO_SETTINGS_MODULE": "settings"},
        capture_output=True,
        text=True,
    )
    assert ran.stdout.split() == ["403", "403", "200", "True"], ran.stderr
