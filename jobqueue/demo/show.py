"""Starts everything, tells what happens, and takes it all down again."""

import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from jobqueue import settings
from jobqueue.client import Client
from jobqueue.dashboard import server
from jobqueue.dashboard.gate import Rules
from jobqueue.dashboard.visit import Console
from jobqueue.demo import flow, jobs, processes
from jobqueue.dispatch.refs import JobRef
from jobqueue.model.errors import JobQueueError, Unavailable
from jobqueue.model.records import State

Say = Callable[[str], object]

_HOST, _NAMESPACE, _WORKERS = "127.0.0.1", "jobqueue", 2
_PATIENCE = 90.0


def run(port: int, say: Say, stays: bool) -> None:
    """If it `stays`, it runs until interrupted. Otherwise it ends after the tour."""
    with ExitStack() as stack:
        demo = _Demo(stack, say)
        demo.start_workers()
        address = stack.enter_context(_dashboard(demo.client, port))
        say(f"Dashboard  {address}")
        say(f"\nYour own jobs can use it too: export JOBQUEUE_URL={demo.url}\n")
        if stays:
            demo.stay(address)
        else:
            demo.tour()


class _Demo:
    def __init__(self, stack: ExitStack, say: Say) -> None:
        self._stack, self._say = stack, say
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="jobqueue-")))
        os.environ[jobs.FOLDER_VARIABLE] = str(self._folder)
        self._processes: list[processes.Process] = []
        self._told: str | None = None
        port = processes.free_port()
        name, command = processes.server_command(port)
        self.url = f"redis://{_HOST}:{port}/0"
        self._start(command, "server")
        # The Celery task's `delay` takes no client, and goes to the default connection.
        settings.configure(self.url, namespace=_NAMESPACE)
        self.client = stack.enter_context(Client(self.url, _NAMESPACE))
        self._wait(self._server_answers, "its server")
        say(f"Server     {name}\nRedis URL  {self.url}")

    def start_workers(self) -> None:
        # They keep to the shop's queues, and so leave a visitor's own jobs alone.
        command = [sys.executable, "-m", "jobqueue", "work", jobs.__name__, "--queue", jobs.QUEUES]
        command += ["--url", self.url, "--namespace", _NAMESPACE, "--grace", "0"]
        for number in range(1, _WORKERS + 1):
            self._start([*command, "--log-level", "error"], f"worker-{number}")
        self._say(f"Workers    {_WORKERS}, on {jobs.QUEUES.replace(',', ', ')}")

    def tour(self) -> None:
        self._tour_retries()
        self._tour_waiting()
        self._tour_gathering()
        self._tour_celery()
        self._say("Run the demo on a terminal to keep it going.")

    def _tour_retries(self) -> None:
        self._say("Dispatching three jobs: one is sound, one will stumble and one will fail.")
        sound, stumbling, failing = (
            self.client.dispatch(
                jobs.SendReceipt(order_id=id, email="an@example.com").failing(runs)
            )
            for id, runs in ((4711, 0), (4712, 1), (4713, flow.FOR_GOOD))
        )
        self._follow(sound, State.SUCCEEDED)
        self._say(f"  {sound.id}  SendReceipt succeeded at once")
        self._follow(stumbling, State.SUCCEEDED)
        self._follow(failing, State.FAILED)
        self._say(f"Retrying it, as `jobqueue retry {failing.id}` would.")
        self.client.retry(failing.id)
        self._follow(failing, State.SUCCEEDED)
        self._say("All three have succeeded.")

    def _tour_waiting(self) -> None:
        self._say("Dispatching a refund, which waits for approval and holds no slot meanwhile.")
        refund, again = (
            self.client.dispatch(flow.refund(), idempotency_key="refund:4711") for _ in range(2)
        )
        self._say(f"  {again.id}  A second dispatch under its idempotency key gave the same job")
        self._follow(refund, State.WAITING)
        self._say(f"Approving it, as `jobqueue signal {refund.id} approval true` would.")
        refund.signal("approval", True)
        self._follow(refund, State.SUCCEEDED)
        self._say(f"  {refund.id}  RefundOrder slept, ran a child and returned {refund.result()!r}")

    def _tour_gathering(self) -> None:
        self._say("Dispatching ten products one by one, to be indexed in bulk.")
        products = [self.client.dispatch(jobs.IndexProduct(sku=f"MUG-{n:02}")) for n in range(10)]
        self._follow(products[0], State.SUCCEEDED)
        self._say(f"  {products[0].id}  IndexProduct was {products[0].result()}")

    def _tour_celery(self) -> None:
        self._say("Calling a Celery task, with `subscribe.delay(email)`.")
        task = self.client.job(jobs.subscribe.delay("an@example.com").job_id)
        self._follow(task, State.SUCCEEDED)
        self._say(f"  {task.id}  subscribe ran as a job")

    def stay(self, address: str) -> None:
        flow.open_shop(self.client)
        self._say(f"Jobs are flowing. Open {address}, and stop with Ctrl-C.")
        for pause in flow.business(self.client):
            self._check_processes()
            time.sleep(pause)

    def _follow(self, job: JobRef, state: State) -> None:
        def has_arrived() -> bool:
            now = job.status()
            for entry in reversed(self.client.log(100, self._told)):
                self._say(f"  {entry.job_id}  {entry.text}")
                self._told = entry.cursor
            return now is state

        self._wait(has_arrived, f"the job {job.id}")

    def _start(self, command: list[str], name: str) -> None:
        started = processes.running(command, self._folder / f"{name}.log")
        self._processes.append(self._stack.enter_context(started))

    def _server_answers(self) -> bool:
        with suppress(Unavailable):
            return bool(self.client.status())
        return False

    def _wait(self, condition: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + _PATIENCE
        while not condition():
            self._check_processes()
            if time.monotonic() > deadline:
                raise JobQueueError(f"The demo waited {_PATIENCE:.0f} s in vain for {what}.")
            time.sleep(0.1)

    def _check_processes(self) -> None:
        for process in self._processes:
            process.check()


@contextmanager
def _dashboard(client: Client, port: int) -> Iterator[str]:
    try:
        listener = server.listen(_HOST, port)
    except Unavailable:
        listener = server.listen(_HOST, 0)
    rules = Rules(password="", auth=lambda _: True, read_only=False, hosts=())
    web = server.server_for(Console(client, rules, flow.buttons(client)))
    address = server.address_of(listener)
    thread = threading.Thread(target=web.run, args=[[listener]], daemon=True)
    thread.start()
    try:
        yield address
    finally:
        web.should_exit = True
        thread.join()
