"""The real 0.1.0 and today's release run each other's payloads."""

APP = """
    from datetime import datetime
    from zoneinfo import ZoneInfo

    class Remind(Job):
        at: datetime
        keep_result = "1h"

        def handle(self) -> str:
            return f"{self.at.isoformat()} {getattr(self.at.tzinfo, 'key', 'as an offset')}"

    job = Remind(at=datetime(2027, 3, 27, 9, tzinfo=ZoneInfo("Europe/Berlin")))
"""


def test_a_datetime_keeps_its_zone_unless_one_side_is_old(project, old):
    app = project.app(APP)
    from_old = project.client.job(old.evaluate("job.dispatch().id"))
    from_new = app.job.dispatch()
    project.drain()
    to_old = app.job.dispatch()
    old.worker()

    assert from_new.result(0) == "2027-03-27T09:00:00+01:00 Europe/Berlin"
    assert from_old.result(0) == to_old.result(60) == "2027-03-27T09:00:00+01:00 as an offset"
