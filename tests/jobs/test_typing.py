"""What a user's type checker sees. Each line that it must refuse says so."""

import re
import subprocess
import sys

from tests.support.project import ROOT

SOURCE = """
from decimal import Decimal
from typing import Any, assert_type

import jobqueue
from jobqueue import CircuitBreaker, Job, RateLimit, exponential

@jobqueue.task(queue="mail", tries=5)
def send_receipt(order_id: int, *, copy: bool = False) -> str:
    return jobqueue.current().job_id

@jobqueue.task
async def quote(items: int) -> Decimal:
    return Decimal(items)

class Base(Job):
    tries = 5
    timeout = 30
    backoff = exponential()
    retry_on = OSError
    unique = False
    expires = 60
    guards = [CircuitBreaker("bank")]

class Charge(Base):
    priority: str
    queue = None
    tries = None
    timeout = "5m"
    backoff = [1, 5]
    retry_on = (OSError, ValueError)
    unique = "{priority}"
    expires = "1h"
    guards = [RateLimit("bank", "5/s")]

    async def handle(self) -> int:
        return 1

class Wrong(Base):
    tries = "five"  # refused

async def use() -> None:
    assert_type(send_receipt(7), str)
    assert_type(send_receipt.dispatch(7, copy=True).result(), str)
    assert_type(send_receipt.job(7).dispatch(delay="10m").result(), str)
    assert_type(await (await quote.adispatch(3)).aresult(), Decimal)
    assert_type(quote.job(3).dispatch().result(), Decimal)
    assert_type(Charge(priority="high").dispatch().result(), int)
    jobqueue.chain(quote.job(1), send_receipt.job(2)).dispatch()
    attempt = Charge(priority="high").attempt
    assert_type(attempt.run("a", send_receipt.job(7), queue="mail"), str)
    assert_type(attempt.run("b", Charge(priority="low")), int)
    assert_type(await attempt.arun("c", quote.job(3)), Decimal)
    assert_type(attempt.run("d", quote.dispatch(3)), Decimal)
    assert_type(attempt.run("e", jobqueue.batch([]).dispatch()), Any)
    assert_type(attempt.wait_for("f", "3d", returns=bool), bool)
    assert_type(await attempt.await_for("g", returns=list[Decimal]), list[Decimal])
    attempt.wait_for("h", returns=int | None)
    attempt.run("i", send_receipt)  # refused
    attempt.sleep("j", until="noon")  # refused
    send_receipt.dispatch("7")  # refused
    send_receipt.dispatch(7, cpoy=True)  # refused
    await quote.adispatch()  # refused
    quote.job(items=None)  # refused
    quote.delay(1)  # refused
    jobqueue.task(trys=5)  # refused
    jobqueue.on("faild")  # refused
"""


def test_mypy_checks_arguments_results_options_and_events(tmp_path):
    (tmp_path / "app.py").write_text(SOURCE)
    (tmp_path / "mypy.ini").write_text("[mypy]\nstrict = true\nplugins = jobqueue.contrib.mypy")
    options = ["--config-file", tmp_path / "mypy.ini", "--cache-dir", ROOT / ".mypy_cache/users"]

    checked = subprocess.run(
        [sys.executable, "-m", "mypy", *options, "--follow-imports=silent", tmp_path / "app.py"],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )

    refused = {int(line) for line in re.findall(r"app\.py:(\d+): error", checked.stdout)}
    marked = {number for number, line in enumerate(SOURCE.split("\n"), 1) if "# refused" in line}
    assert refused == marked, checked.stdout + checked.stderr
