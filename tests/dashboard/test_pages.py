"""What the pages show, and what their buttons do."""

import re

from prometheus_client.parser import text_string_to_metric_families

import jobqueue
from jobqueue.dashboard.search import PAGE
from tests.dashboard.conftest import APP, address_in, confirmed, listed, text_of
from tests.support.waiting import wait_until

EMPTY = {
    "/": "No queues yet",
    "/failed": "Nothing has failed",
    "/failed/retry": "No failed job is left",
    "/jobs": "No jobs",
    "/classes": "No job has run",
    "/jobs?state=Ready": "No ready jobs",
    "/workflows": "No workflows",
    "/schedules": "No schedules",
    "/workers": "No worker is running",
    "/guards": "No guards",
}


def test_every_page_has_an_empty_state_and_names_its_redis(server, web):
    for path, words in EMPTY.items():
        page = text_of(web.get(path))
        assert words in page
        assert server.url in page


def test_bad_input_gets_a_short_reason(web):
    for path, status, words in [
        ("/failed?since=yesterday", 400, "neither a duration"),
        ("/failed?queue=a+b", 400, "is not a queue name"),
        ("/failed?cursor=x", 400, "no cursor"),
        ("/jobs?q=queue:a+queue:b", 400, "given twice"),
        ("/jobs?page=-1", 400, "whole number"),
        ("/jobs?state=gone", 400, "is not a state"),
        ("/show?id=nope", 404, "is not a job id"),
        (f"/show?id={'0' * 14}", 404, "There is no job"),
        ("/failed/burn", 404, "Use retry, delete or cancel"),
    ]:
        response = web.get(path)
        assert (response.status_code, words in text_of(response)) == (status, True), path


def test_links_take_the_prefix_that_a_proxy_names_if_it_is_a_path(web):
    for prefix, link in [("/tools/", "/tools/failed"), ("//example.org", "./failed")]:
        assert f'href="{link}"' in web.get("/", headers={"X-Forwarded-Prefix": prefix}).text


def test_the_demos_buttons_exist_only_there(web):
    assert "/buttons/" not in web.get("/").text
    assert web.post("/buttons/failure").status_code == 404


def test_a_failed_job_opens_on_its_error_with_markup_as_text_and_secrets_masked(app, fail, web):
    problem = '<b id="x">\x1b[31m TOKEN at redis://app:s3cret@db/0'
    [id] = fail(app.Mail(problem=problem))
    for path in ("/", "/failed", "/failed/delete", f"/show?id={id.upper()}+"):
        page = web.get(path).text
        assert "&lt;b id=&#34;x&#34;&gt;" in page
        assert not any(leak in page for leak in ('<b id="x"', "\x1b", "hunter2", "s3cret"))
    # Only the visible text, since the label "Retry 1abc…" of a random id also holds "try 1".
    text = text_of(web.get(f"/show?id={id}"))
    order = [text.index(part) for part in ("OSError", "Traceback (most", " try 1 ", "Payload")]
    assert order == sorted(order)


def test_a_running_job_shows_its_try_and_progress_and_can_be_stopped(project, app, web):
    ref = app.Slow().dispatch()
    project.worker()
    wait_until(lambda: "Slow try 2 3/8" in text_of(web.get("/")))
    assert "Slow failed try 1 of 3 with ValueError" in text_of(web.get("/"))
    wait_until(lambda: "0 succeeded, 1 retried, 0 failed" in web.get("/?chart=1h").text)
    assert str(project.workers[0].pid) in text_of(web.get("/workers"))
    assert web.post(f"/do/cancel?target={ref.id}").status_code == 409
    assert web.post(confirmed(web.get(f"/ask/stop?target={ref.id}"))).status_code == 200
    project.await_idle()


def test_a_job_says_why_it_is_not_running_and_can_be_cancelled(project, app, web):
    ready, delayed = app.Mail().dispatch(), app.Mail().dispatch(delay="2h")
    assert "No worker serves mail" in web.get(f"/show?id={ready.id}").text
    web.post("/do/pause?target=mail")
    assert "The queue mail is paused" in web.get("/jobs?state=ready").text
    web.post("/do/resume?target=mail")
    assert "is paused" not in web.get("/jobs?state=ready").text
    assert "Try 1 is due in 2h" in web.get("/jobs?state=delayed").text
    assert web.post(f"/do/retry?target={delayed.id}").status_code == 409
    assert web.post(f"/do/cancel?target={delayed.id}").status_code == 200
    assert project.client.status().queues["mail"].delayed == 0


def test_a_question_names_its_target_and_what_else_goes(project, app, web):
    flow = jobqueue.chain(app.Mail(), app.Charge(), app.Charge()).dispatch()
    [id] = (job.id for job in project.client.jobs(queue="mail"))
    question = text_of(web.get(f"/ask/cancel?target={id}"))
    assert f"Cancel Mail {id}?" in question
    assert f"The chain {flow.id} loses its 2 later links too" in question
    assert "Hold the breaker gateway open?" in web.get("/ask/open?target=gateway").text


def test_each_question_has_its_words_and_its_button(project, app, web):
    flow, job = jobqueue.batch([app.Mail()]).dispatch(), app.Mail().dispatch()
    for action, target, words in [
        ("cancel", flow.id, "Of its 1 unfinished member"),
        ("signal", job.id, f"Send a signal to Mail {job.id}"),
        ("reset", "100%s", "Reset the breaker 100%s?"),
        ("set-limit", "llm", "Set a limit"),
        ("reset-limit", "llm", "Reset the limit llm?"),
        ("set-schedule", "", "New schedule"),
    ]:
        question = web.get(f"/ask/{action}", params={"target": target})
        assert words in text_of(question) and f"/do/{action}" in confirmed(question)
    assert "stop one of its jobs" in web.get(f"/ask/stop?target={flow.id}").text
    assert web.get("/ask/run-schedule?target=none").status_code == 404


def test_a_retry_button_is_for_the_failure_that_it_was_shown_with(project, app, fail, web):
    [id] = fail(app.Mail(problem="down"))
    retry = address_in(web.get(f"/show?id={id}"), '<form method="post" action')
    assert web.post(retry).status_code == 200
    project.await_idle()
    assert "has failed again" in web.post(retry).text


def test_a_breaker_can_be_opened_and_reset(project, app, fail, web):
    fail(app.Guarded())
    page = web.get("/guards").text
    assert "Hold open" in page and "too many to list" not in page
    web.post("/do/open?target=gateway")
    guarded = app.Guarded().dispatch()
    wait_until(lambda: "Breaker gateway is open · 1 waiting" in text_of(web.get("/")))
    held = web.get("/guards").text
    assert "opened by an operator" in held and "Hold open" not in held
    jobqueue.chain(app.Mail(), app.Mail()).dispatch(delay="1h")
    waiting = web.get(address_in(web.get("/guards"), 'data-label="Waiting"><a class="" href'))
    assert "Waiting for the circuit breaker gateway" in waiting.text
    assert len(listed(waiting)) == 1
    assert listed(web.get("/jobs?q=Waiting+for+the+circuit+breaker+gateway.")) == [guarded.id]
    assert 'jobqueue_breaker_state{name="gateway",state="open"} 1' in web.get("/metrics").text
    web.post("/do/reset?target=gateway")
    wait_until(guarded.done)


def test_a_guard_that_is_removed_while_the_page_reads_it_is_left_out(project, web):
    store = project.client.store
    store.call("SADD", store.keys["fixed_guards"], "breaker:gone")
    assert "No guards" in web.get("/guards").text


def test_workflows_and_schedules_are_shown(project, app, web):
    project.write(APP + '\nschedule(Mail(), cron="30 2 29 2 *", tz="Europe/Berlin")')
    flow = jobqueue.chain(app.Mail(), app.Mail(problem="down"), app.Mail()).dispatch()
    project.worker()
    wait_until(lambda: "succeeded 1 failed 1" in text_of(web.get(f"/show?id={flow.id}")))
    assert flow.id in web.get("/workflows").text
    assert flow.id in web.get(f"/show?id={next(project.client.failed()).id}").text
    wait_until(
        lambda: re.search(r"30 2 29 2 \* Europe/Berlin .* never", text_of(web.get("/schedules")))
    )
    web.post(f"/do/cancel?target={flow.id}")
    assert flow.status() == "cancelled"
    assert "cannot be retried" in web.get(f"/show?id={flow.id}").text


def test_a_schedule_is_set_changed_paused_run_and_deleted(project, app, fail, web):
    fail(app.Mail())  # Its worker publishes the classes.
    project.client.pause("mail")
    name = "digest/<b> 42"
    new = {"name": name, "job": "app.Mail", "payload": '{"token": "x"}', "cron": "", "every": "1d"}
    assert web.post("/do/set-schedule", data=new | {"payload": '{"typo": 1}'}).status_code == 400
    assert "is set" in text_of(web.post("/do/set-schedule", data=new))
    assert "already" in web.post("/do/set-schedule", data=new | {"every": "1s"}).text

    def answer(action, **fields):
        question = web.get(f"/ask/{action}-schedule", params={"target": name})
        assert name in text_of(question)
        assert web.post(confirmed(question), data=fields).status_code == 200

    answer("set", cron="0 9 * * *", tz="Asia/Tokyo", every="")
    assert 'value="Asia/Tokyo"' in web.get("/ask/set-schedule", params={"target": name}).text
    answer("set", cron="0 9 * * *", tz="", every="")
    web.post("/do/pause-schedule", params={"target": name})
    answer("run")
    assert project.client.status().queues["mail"].ready == 1
    row = text_of(web.get("/schedules?text=DIGEST"))
    assert f"Mail on mail {name} 0 9 * * * Asia/Tokyo" in row
    assert "paused" in row
    answer("delete")
    assert project.client.schedules() == []


def test_a_job_is_mended_on_its_page_and_its_timeline_tells_all(project, app, fail, web):
    [id] = fail(app.Stubborn(problem="no luck"))
    form = web.get(f"/ask/retry?target={id}")
    shown = dict(re.findall(r'name="(field:\w+)"[^>]* value="([^"]*)"', form.text))
    assert "hunter2" not in form.text
    assert web.post(confirmed(form), data=shown | {"field:order_id": "x"}).status_code == 400
    answer = web.post(confirmed(form), data=shown | {"field:problem": "", "field:order_id": "7"})
    assert "with a new order_id and problem" in answer.text
    project.await_idle()
    told = text_of(web.get(f"/show?id={id}"))
    parts = (
        "Dispatched to mail",
        "5 earlier failures not kept",
        "Failed on try 6 ",
        "Failed on try 25 ",
        "Payload edited order_id, problem",
        "A new round of tries begins",
        "Succeeded on try 1 after",
        '"order_id": 7',
    )
    order = [told.index(part) for part in parts]
    assert order == sorted(order)
    wait_until(lambda: re.search(r"Stubborn \S+ 26 24 1 ", text_of(web.get("/classes"))))
    assert "succeeded 1 retried 24 failed 1" in text_of(web.get("/classes?job=app.Stubborn"))


def test_a_delayed_job_is_run_early_and_a_deleted_one_says_so(project, app, fail, web):
    [failed], delayed = fail(app.Mail(problem="down")), app.Mail().dispatch(delay="2h")
    assert web.post(f"/do/run?target={delayed.id}").status_code == 200
    wait_until(delayed.done)
    web.post(confirmed(web.get(f"/failed/delete?id={failed}")))
    assert "It failed, and was deleted" in web.get(f"/show?id={failed}").text


def test_a_workflow_opens_on_its_failed_member_and_stays_in_the_list(project, app, fail, web):
    links = [app.Mail(order_id=number) for number in range(1, 61)]
    batch = jobqueue.batch([app.Mail(), app.Charge(problem="declined")])
    flow = jobqueue.chain(*links, batch, app.Mail()).dispatch()
    project.worker()
    wait_until(lambda: flow.status() == "failed")
    page = web.get(f"/show?id={flow.id}")
    [failed] = project.client.failed()
    assert f"Charge {failed.id} has failed Edit and retry Retry OSError declined" in text_of(page)
    assert "60 · succeeded Mail 61 · failed Batch of 2" in text_of(page)
    for _ in range(PAGE + 1):
        jobqueue.batch([app.Mail()]).dispatch(delay="1h")
    assert flow.id not in web.get("/workflows").text
    assert flow.id in web.get(address_in(web.get("/workflows"), 'rel="next" href')).text
    assert listed(web.get("/workflows?state=failed")) == [flow.id]
    project.open_gate("mended")
    web.post(address_in(page, '<form method="post" action'))
    wait_until(lambda: flow.status() == "succeeded")


def test_metrics_report_depth_outcomes_and_run_times(app, fail, web):
    fail(app.Mail(), app.Mail(), app.Mail(problem="down"))
    web.post("/do/pause?target=mail")
    app.Mail().dispatch()

    def read():
        families = text_string_to_metric_families(web.get("/metrics").text)
        return {(s.name, *sorted(s.labels.values())): s.value for f in families for s in f.samples}

    wait_until(lambda: read()["jobqueue_oldest_wait_seconds", "mail"] > 0)
    # A worker sends its run times about once a second.
    wait_until(lambda: read().get(("jobqueue_run_seconds_count", "app.Mail", "mail")) == 3)
    samples = read()
    assert samples["jobqueue_jobs", "mail", "ready"] == 1
    assert samples["jobqueue_jobs", "failed", "mail"] == 1
    assert samples["jobqueue_paused", "mail"] == 1
    assert samples["jobqueue_outcomes_total", "mail", "succeeded"] == 2
    assert samples["jobqueue_outcomes_total", "failed", "mail"] == 1


def test_a_rate_limits_row_leads_to_its_waiting_jobs(project, web):
    app = project.app("""
        class Ask(Job):
            guards = [RateLimit("llm", "1/h")]
            def handle(self): ...
    """)
    app.dispatch_many([app.Ask()] * 3)
    project.drain()
    waiting = web.get(address_in(web.get("/guards"), 'data-label="Waiting"><a class="" href'))
    assert len(listed(waiting)) == 2
