import json

from tests.support.waiting import wait_until

APP = """
    class Invoice(Job):
        customer: int

        def handle(self):
            record("ran", customer=self.customer, tick=self.attempt.scheduled_for.timestamp())
"""


def test_a_schedule_is_set_steered_and_deleted_from_the_shell(project, cli):
    project.app(APP, "billing")
    job = ["Invoice", '{"customer": 7}']
    assert "next runs in" in cli("schedule", "set", "bill 7", *job, "--cron", "0 0 29 2 *").stdout
    assert "either --cron" in cli("schedule", "set", "bill 8", *job, exits=2).stderr
    assert "no schedule 'Bill 7'" in cli("schedule", "pause", "Bill 7", exits=1).stderr

    cli("schedule", "set", "bill 7", "--tz", "asia/tokyo")
    cli("schedule", "set", "bill 7", "invoice", "--cron", "0 1 29 2 *")
    assert project.client.schedule("bill 7").when == "0 1 29 2 * Asia/Tokyo"

    project.worker(app="billing")
    cli("schedule", "set", "bill 7", "--every", "200ms")
    ticks = sorted(run.tick for run in project.await_records("ran", 3, customer=7))
    assert {round((tick - ticks[0]) * 1000) % 200 for tick in ticks} == {0}

    cli("schedule", "pause", "bill 7")
    assert "bill 7 Invoice default every 200ms paused" in " ".join(cli("schedules").stdout.split())
    project.await_idle()
    before = len(project.records("ran"))
    cli("schedule", "run", "bill 7")
    wait_until(lambda: len(project.records("ran")) == before + 1)
    cli("schedule", "resume", "bill 7")
    assert json.loads(cli("schedules", "BILL", "--json").stdout)["paused"] is False
    cli("schedule", "delete", "bill 7")
    assert "No schedules" in cli("schedules").stdout
