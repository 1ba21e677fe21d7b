import pytest
from pydantic import SecretStr

from jobqueue import Fail, Job, dispatch_many

LARGE = "x" * 100_000


class Upload(Job):
    text: str
    n: int = 0

    def handle(self):
        if self.n < 0:
            raise Fail

    def failed(self, error):
        announced.append(self.text)


class Debounced(Upload):
    unique = "key"
    debounce = 1


class WithSecret(Upload):
    password: SecretStr


announced = []


def bodies(server):
    return len(server.command("KEYS", "*:body:*"))


def test_a_large_body_stays_out_of_scripts_and_history_keeps_it_in_place(fleet, server):
    ref = Upload(text=LARGE).dispatch()
    assert server.command("HSTRLEN", "{jobqueue}:jobs", ref.id) < 100
    assert server.command("TTL", f"{{jobqueue}}:body:{ref.id}") == -1
    assert fleet.client.show(ref.id).payload["text"] == LARGE
    fleet.drain()
    assert fleet.starts[0].job.text == LARGE
    assert fleet.client.show(ref.id).payload["text"] == LARGE
    assert server.command("TTL", f"{{jobqueue}}:body:{ref.id}") > 0
    assert server.command("STRLEN", "{jobqueue}:ended") < 1000


def test_history_drops_large_bodies_to_stay_within_its_size(fleet, server):
    dispatch_many([Upload(text=LARGE)] * 300)
    fleet.drain()
    assert 100 < bodies(server) <= 16 * 1024 * 1024 / len(LARGE)


def test_history_keeps_no_secret_of_a_large_body(fleet, server):
    ref = WithSecret(text=LARGE, password="hunter2").dispatch()
    fleet.drain()
    assert bodies(server) == 0
    assert fleet.client.show(ref.id).payload["text"] == LARGE


@pytest.mark.parametrize("texts", [[LARGE, "small"], ["small", LARGE], [LARGE, LARGE + "y"]])
def test_a_debounced_job_takes_the_last_body_of_any_size(fleet, server, texts):
    for text in texts:
        Debounced(text=text).dispatch()
    assert bodies(server) == (texts[-1] != "small")
    fleet.drain()
    assert [start.job.text for start in fleet.starts] == texts[-1:]


@pytest.mark.parametrize("text", ["small", LARGE], ids=["small", "large"])
def test_a_debounced_job_keeps_its_queue_also_in_history(fleet, text):
    ref = Debounced(text="first").dispatch()
    Debounced(text=text).dispatch(queue="another")
    fleet.drain()
    [ended] = fleet.client.jobs(state="succeeded", queue="default")
    assert (ended.id, ended.queue, ended.payload["text"]) == (ref.id, "default", text)


def test_a_large_body_reaches_the_hooks_and_can_be_edited_and_deleted(fleet, server):
    announced.clear()
    ref = Upload(text=LARGE, n=-1).dispatch()
    fleet.drain()
    fleet.client.retry(ref.id, set={"text": LARGE + "y"})
    fleet.drain()
    assert announced == [LARGE, LARGE + "y"]
    fleet.client.forget(ref.id)
    Upload(text=LARGE).dispatch().cancel()
    assert bodies(server) == 0


def test_a_claim_takes_a_bounded_number_of_bytes(fleet):
    dispatch_many([Upload(text=LARGE * 10)] * 16)
    fleet.claim()
    assert fleet.claims == 5
