"""examples/payments.py, with its worker killed at each point of the job."""

from examples import payments
from tests.faults.common import assert_all_succeed, await_failures

# An order's amount says at which point its first run is killed.
BEFORE_THE_CHARGE, AFTER_THE_CHARGE, AFTER_THE_STEP, AFTER_MARKING_PAID = POINTS = 1, 2, 3, 4


def test_a_kill_at_any_point_and_a_manual_retry_charge_exactly_once(project, monkeypatch):
    project.write(f"""
        from examples import payments

        def die_once(order, point):
            if order == point and not os.path.exists(f"died-{{point}}"):
                open(f"died-{{point}}", "w").close()
                os.kill(os.getpid(), signal.SIGKILL)

        def charge(cents, idempotency_key, real=payments.charge):
            die_once(cents, {BEFORE_THE_CHARGE})
            record("asked", order=cents)
            charge_id = real(cents, idempotency_key)
            die_once(cents, {AFTER_THE_CHARGE})
            return charge_id

        def mark_paid(order_id, charge_id, real=payments.mark_paid):
            die_once(order_id, {AFTER_THE_STEP})
            real(order_id, charge_id)
            die_once(order_id, {AFTER_MARKING_PAID})

        payments.charge, payments.mark_paid = charge, mark_paid
    """)
    monkeypatch.chdir(project.folder)
    project.worker()
    for point in POINTS:
        ref = payments.ChargeOrder(order_id=point, cents=point).dispatch()
        assert [job.reason for job in await_failures(project)] == ["outcome_unknown"]
        project.client.retry(ref.id)
        assert_all_succeed(project)

    charges = payments.query("SELECT cents, id FROM charges ORDER BY cents")
    assert [cents for cents, _ in charges] == list(POINTS)
    assert payments.query("SELECT * FROM paid_orders ORDER BY order_id") == charges
    # Only there does the provider's key have to do the work; later the stored step does.
    assert [entry.order for entry in project.records("asked")] == [1, 2, 2, 3, 4]
