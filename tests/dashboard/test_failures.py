"""Finding failed jobs, and acting on many at once."""

import threading
from collections import Counter

import pytest

from jobqueue import Unavailable
from jobqueue.admin import failure_index, search
from jobqueue.dashboard import bulk
from jobqueue.engine.transitions import operating
from tests.dashboard.conftest import address_in, confirmed, listed, text_of, to_the_end
from tests.support.waiting import wait_until


def failed_ids(project):
    return {job.id for job in project.client.failed(detail=False)}


def through_all_pages(web, path):
    ids = []
    while path:
        page = to_the_end(web, path)
        ids += listed(page)
        path = address_in(page, 'rel="next" href')
    return ids


def test_each_filter_pages_through_its_matches_once_newest_first(
    project, app, fail, web, monkeypatch
):
    kinds = [(app.Mail, "refused"), (app.Mail, "Timed out"), (app.Charge, "Timed out")] * 75
    ids = fail(*(job(problem=f"{problem} {n}000") for n, (job, problem) in enumerate(kinds, 1)))
    times = {job.id: job.failed_at for job in project.client.failed(detail=False)}
    [cause] = project.client.causes(queue="payments")
    expected = {
        "": ids,
        "queue=+MAIL": ids[0::3] + ids[1::3],
        "job=charge&since=1+Hour": ids[2::3],
        f"cause={cause.id}": ids[2::3],
        "error=TIMED": ids[1::3] + ids[2::3],
        "error=timed&queue=mail": ids[1::3],
        "job=harge": [],
    }
    # With too many causes to answer from, each failure is read instead.
    for causes_read in (2000, 1):
        monkeypatch.setattr(failure_index, "_CAUSES_READ", causes_read)
        for query, matching in expected.items():
            newest_first = sorted(matching, key=lambda id: (times[id], id), reverse=True)
            assert through_all_pages(web, f"/failed?{query}") == newest_first, query
        assert " 225 jobs " in text_of(web.get("/failed"))
        assert " 75 matching jobs " in text_of(web.get("/failed?job=charge"))
        assert [cause.count for cause in project.client.causes(queue="mail")] == [75, 75]
        assert project.client.count_failed(job="app.Mail") == 150


def test_a_long_search_goes_in_steps_and_says_no_match_only_at_its_end(
    project, app, fail, web, monkeypatch
):
    monkeypatch.setattr(search, "_EXAMINED_IN_A_STEP", 2)
    refused = fail(*(app.Mail(problem="refused") for _ in range(3)))
    others = fail(*(app.Mail(problem="other") for _ in range(4)))
    first = text_of(web.get("/failed?text=refused"))
    assert "0 found so far Looked at 2 of about 7" in first
    assert "job matches" not in first
    assert sorted(listed(to_the_end(web, "/failed?text=refused"))) == sorted(refused)
    assert "No failed job matches" in to_the_end(web, "/failed?text=nowhere").text

    counting = web.get("/failed/delete?text=refused")
    assert confirmed(counting) is None
    later = fail(app.Mail(problem="refused"))
    question = to_the_end(web, address_in(counting, "data-more href"))
    assert "Delete 3 failed jobs?" in question.text
    assert "Deleted 3 failed jobs" in web.post(confirmed(question)).text
    assert failed_ids(project) == {*others, *later}


def test_a_job_is_found_by_what_its_row_shows_in_any_state(project, app, fail, web):
    decomposed = "Zoe\N{COMBINING DIAERESIS}"
    done, failed = fail(
        app.Mail(order_id=4711), app.Mail(order_id=4711, problem=f"no {decomposed}")
    )
    delayed = app.Charge(order_id=4711).dispatch(delay="1h").id
    app.Mail(order_id=5).dispatch(delay="1h")
    for query, expected in [
        ({"payload": "order_id = 4711"}, [delayed, failed, done]),
        ({"text": "4711", "state": "succeeded"}, [done]),
        ({"text": "OSError no zo\N{LATIN SMALL LETTER E WITH DIAERESIS}"}, [failed]),
        ({"text": "hunter2"}, []),
    ]:
        assert listed(web.get("/jobs", params=query)) == expected
    assert "order_id=4711" in web.get("/jobs?state=delayed").text
    assert "Succeeded on try 1" in web.get(f"/jobs?q={done}").text
    assert listed(web.get("/jobs?q=Charge")) == [delayed]


def test_the_box_shows_every_filter_that_a_link_has_set(project, app, fail, web):
    id, _ = fail(app.Mail(problem="no luck"), app.Charge(problem="declined"))
    [cause] = project.client.causes(queue="mail")
    page = web.get(f"/failed?cause={cause.id}&text=no+luck&payload=order_id%3D0")
    shown = address_in(page, 'name="q" value')
    assert shown == f'text:"no luck" cause:{cause.id} order_id=0'
    assert listed(page) == listed(web.get("/failed", params={"q": shown})) == [id]


def test_cancelling_by_filter_spares_other_jobs_and_later_ones(project, app, web):
    chosen = [app.Mail(order_id=7).dispatch(delay=delay) for delay in (None, "1h")]
    other = app.Mail(order_id=8).dispatch()
    question = web.get("/jobs/cancel?payload=order_id%3D7")
    assert "Cancel 2 pending jobs?" in question.text
    later = [app.Mail(order_id=7).dispatch(delay=delay) for delay in (None, "1h")]
    assert "Cancelled 2 jobs" in web.post(confirmed(question)).text
    assert [ref.status() for ref in (*chosen, *later)] == ["cancelled"] * 2 + ["ready", "delayed"]
    web.post(confirmed(web.get(f"/jobs/cancel?ticked=yes&id={other.id}")))
    # The entries of cancelled jobs are still in the queue, ahead of the ready one.
    assert listed(web.get("/jobs?state=ready&queue=mail")) == [later[0].id]
    assert web.get("/jobs/cancel?state=running").status_code == 400


@pytest.mark.parametrize("action", ["retry", "delete"])
def test_a_confirmed_action_touches_only_the_failures_that_were_counted(
    project, app, fail, web, action
):
    again, _, other = fail(app.Mail(problem="a"), app.Mail(problem="a"), app.Charge(problem="a"))
    question = web.get(f"/failed/{action}?queue=mail")
    assert "2 failed jobs?" in question.text
    project.client.retry(again)
    later = fail(app.Mail(problem="a"))
    project.open_gate("mended")
    assert web.post(confirmed(question)).status_code == 200
    project.await_idle()
    assert failed_ids(project) == {again, other, *later}


def test_a_selection_is_retried_at_the_chosen_pace(project, app, fail, web):
    *ticked, spared = fail(*(app.Mail(problem="a") for _ in range(4)))
    project.client.pause("mail")
    question = web.get("/failed/retry", params={"ticked": "yes", "id": ticked})
    answer = web.post(confirmed(question), data={"rate": "1/h"})
    assert "Retried 3 jobs, spread over 2h." in answer.text
    states = Counter(project.client.show(id).state for id in ticked)
    assert states == {"ready": 1, "delayed": 2}
    assert failed_ids(project) == {spared}


def test_a_bulk_retry_leaves_a_job_of_unknown_outcome_and_says_so(project, web):
    app = project.app("""
        import time
        class Pay(Job):
            idempotent = False
            timeout = "50ms"
            def handle(self): time.sleep(5)
    """)
    ref = app.Pay().dispatch()
    project.worker()
    wait_until(lambda: ref.status() == "failed")
    project.client.pause("default")
    for query in ("", f"id={ref.id}"):
        answer = text_of(web.post(confirmed(web.get(f"/failed/retry?{query}"))))
        assert f"1 job stayed failed ({ref.id}): the outcome is unknown" in answer
    answer = web.post(confirmed(web.get("/failed/retry?reason=outcome_unknown")))
    assert "Retried 1 job." in answer.text


def test_nothing_is_deleted_unconfirmed_or_by_an_empty_selection(project, app, fail, web):
    ids = fail(app.Mail(problem="a"))
    assert web.post("/failed/delete").status_code == 400
    assert web.get("/failed/delete?ticked=yes").status_code == 400
    assert web.post(confirmed(web.get(f"/failed/delete?id={'0' * 14}"))).status_code == 400
    assert failed_ids(project) == set(ids)


def test_a_long_action_outlives_its_request_and_reports_how_it_ended(
    project, app, fail, web, monkeypatch
):
    fail(*(app.Mail(problem="a") for _ in range(5)))
    may_go_on, forget, batches = threading.Event(), operating.forget, []

    def forget_one_batch(*arguments):
        batches.append(arguments)
        if len(batches) > 1:
            may_go_on.wait(60)
            raise Unavailable("Redis has gone.")
        return forget(*arguments)

    monkeypatch.setattr(bulk, "BRIEF", 0)
    monkeypatch.setattr(operating, "BATCH", 2)
    monkeypatch.setattr(operating, "forget", forget_one_batch)
    target = confirmed(web.get("/failed/delete"))
    assert [web.post(target).status_code for _ in range(2)] == [202, 202]
    wait_until(lambda: "Deleting 5 failed jobs 2 done" in text_of(web.get("/")))
    may_go_on.set()
    wait_until(lambda: "stopped after 2; the rest are as they were" in text_of(web.get("/")))
    assert len(batches) == 2
    assert len(failed_ids(project)) == 3
