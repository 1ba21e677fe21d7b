"""examples/order_shipping.py, with a real worker whose process is killed at each point."""

import sqlite3
from contextlib import closing

from examples import order_shipping
from jobqueue import context
from tests.support.waiting import wait_until

POINTS = [
    f"{when} {what}"
    for what in ("book charge", "step charge", "wait_for shipped")
    for when in ("before", "after")
]
SHIPPED = [*POINTS, "ending a run at wait_for shipped", "after book mail", "after step notify"]
REFUNDED = [POINTS[-1], "before book refund", "after book refund", "after step refund"]

KILLER = """
    from examples import order_shipping

    def die_if_at(point):
        wanted = jobqueue.current().context["point"]
        mark = f"{jobqueue.current().job_id}.died"
        if point == wanted and not os.path.exists(mark):
            open(mark, "w").close()
            record("killed", point=point)
            os.kill(os.getpid(), signal.SIGKILL)

    def with_kills(owner, name):
        original = getattr(owner, name)

        def call(*arguments, **options):
            what = f"{name} {next(each for each in arguments if isinstance(each, str))}"
            die_if_at(f"before {what}")
            try:
                result = original(*arguments, **options)
            except WaitTimeout:
                die_if_at(f"after {what}")
                raise
            except BaseException:
                die_if_at(f"ending a run at {what}")
                raise
            die_if_at(f"after {what}")
            return result

        setattr(owner, name, call)

    with_kills(order_shipping, "book")
    with_kills(Attempt, "step")
    with_kills(Attempt, "wait_for")
"""


def test_an_order_is_charged_once_and_shipped_or_refunded_once_wherever_it_is_killed(project):
    project.write(KILLER)
    orders = [(point, "1h") for point in SHIPPED] + [(point, "100ms") for point in REFUNDED]
    refs = []
    for number, (point, ships_within) in enumerate(orders):
        with context(point=point):
            refs.append(order_shipping.place(number, ships_within))
    project.worker("--processes", 2, "--concurrency", 1)
    for number, ref in enumerate(refs[: len(SHIPPED)]):
        wait_until(lambda ref=ref: ref.status() == "waiting", 120)
        order_shipping.on_shipped(number, "TRACK")

    results = [ref.result(timeout=120) for ref in refs]
    assert results == ["shipped"] * len(SHIPPED) + ["refunded"] * len(REFUNDED)
    assert sorted(each.point for each in project.records("killed")) == sorted(SHIPPED + REFUNDED)
    with closing(sqlite3.connect(project.folder / "orders.sqlite3")) as books:
        booked = {key for (key,) in books.execute("SELECT idempotency_key FROM books")}
    ends = {"shipped": "mail", "refunded": "refund"}
    assert booked == {
        f"{ref.id}:{what}"
        for ref, result in zip(refs, results, strict=True)
        for what in ("charge", ends[result])
    }
