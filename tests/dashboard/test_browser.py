"""The dashboard in Chromium, mounted under a prefix and behind its password."""

import re
import shutil
import time
from datetime import UTC, datetime

import pytest
from fastapi import FastAPI
from playwright.sync_api import expect, sync_playwright
from starlette.responses import PlainTextResponse

import jobqueue
from jobqueue.admin import search
from jobqueue.dashboard import create_app
from tests.dashboard.conftest import APP, serving
from tests.support.project import Project
from tests.support.topologies import Cluster
from tests.support.waiting import wait_until

expect.set_options(timeout=30_000)
SCREENS = ("./", "failed", "jobs", "workflows", "classes", "schedules", "workers", "guards")
TOO_WIDE = """[...document.querySelectorAll("html, .card, .scroll")]
    .filter((part) => part.scrollWidth > part.clientWidth + 1).map((part) => part.id)"""
PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_page(project, browser):
    site, complaints = FastAPI(), []
    site.mount("/ops/jobs", create_app(project.client, password="sesame"))

    def open_page(path="./", **options):
        page = browser.new_page(
            base_url=f"{address}/ops/jobs/",
            http_credentials={"username": "", "password": "sesame"},
            **{"viewport": {"width": 1440, "height": 900}} | options,
        )
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and complaints.append(line))
        page.goto(path)
        return page

    with serving(site) as address:
        yield open_page
        for context in browser.contexts:
            context.close()
    assert complaints == []


@pytest.fixture
def page(open_page):
    return open_page()


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_failures_arrive_and_are_retried_without_a_reload(project, app, fail, page):
    page.evaluate("window.isFirstLoad = true")
    rows = page.locator("tr[id^=failed-]")
    expect(page.get_by_text("Nothing has failed")).to_be_visible()
    first, second, _ = fail(*(app.Mail(problem="<i>down</i>") for _ in range(3)))
    expect(rows).to_have_count(3)
    expect(rows.first).to_contain_text("<i>down</i>")
    expect(page.locator("#log")).to_contain_text("Mail failed for good")

    # Under the cursor, a new failure is announced and moves nothing.
    rows.first.hover()
    fail(app.Charge(problem="declined"))
    expect(page.get_by_text("1 new failure")).to_be_visible()
    expect(rows).to_have_count(3)
    page.get_by_role("button", name="Pause mail").click()
    expect(page.get_by_text("Paused: mail")).to_be_visible()
    expect(rows).to_have_count(4)

    page.get_by_role("button", name=f"Retry {first}").click()
    expect(page.locator(f"#failed-{first}")).to_have_count(0)
    expect(page.locator(f"#active-{first}")).to_be_visible()

    # By keyboard, the focus survives updates and passes to the next row.
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name=f"Retry {second}")).to_be_enabled()
    page.get_by_role("button", name=f"Retry {second}").press("Enter")
    expect(rows).to_have_count(2)
    expect(rows.locator("button:focus")).to_have_count(1)

    project.open_gate("mended")
    page.get_by_role("link", name="Retry all").press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("Retry 2 failed jobs?")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Retried 2 jobs.")
    expect(page.get_by_text("Nothing has failed")).to_be_visible()
    assert page.evaluate("window.isFirstLoad")


def test_a_filtered_selection_is_deleted(project, app, fail, page):
    *_, kept = fail(app.Mail(problem="refused"), app.Mail(problem="refused"), app.Mail(problem="x"))
    page.goto("failed")
    page.keyboard.press("/")
    page.keyboard.type("Refused\n")
    expect(page.get_by_role("heading", name="2 matching jobs")).to_be_visible()
    assert "/ops/jobs/failed?q=Refused" in page.url
    page.wait_for_load_state()
    page.get_by_label("Select every job").check()
    page.get_by_role("button", name="Delete selected").click()
    page.get_by_role("button", name="Delete 2 jobs").click()
    expect(page.get_by_text("No failed job matches")).to_be_visible()
    assert [job.id for job in project.client.failed()] == [kept]


def test_a_slash_is_typed_into_a_dialog_like_any_other_key(project, app, fail, open_page):
    [id] = fail(app.Mail(problem="down"))
    project.client.pause("mail")
    page = open_page(f"show?id={id}")
    page.get_by_role("link", name="Edit and retry").click()
    page.get_by_label("problem").select_text()
    page.keyboard.type("https://a/b\n", delay=70)
    wait_until(lambda: project.client.show(id).state == "ready")
    assert project.client.show(id).payload["problem"] == "https://a/b"

    project.client.set_schedule("digest", app.Mail(), cron="0 0 * * *")
    page.goto("ask/set-schedule?target=digest")
    page.get_by_label("Cron", exact=True).select_text()
    page.keyboard.type("0/5 * * * *\n")
    wait_until(lambda: "0/5 * * * *" in project.client.schedule("digest").when)


def test_ticks_follow_their_jobs_through_back(project, app, fail, open_page):
    ids = fail(*(app.Mail(problem="down") for _ in range(4)))
    page = open_page("failed")
    for id in ids[:2]:
        page.get_by_label(f"Select {id}").check()
    page.get_by_role("link", name=ids[0]).click()
    expect(page.get_by_role("heading", name="Payload")).to_be_visible()
    later = fail(app.Charge(problem="declined"), app.Charge(problem="declined"))
    page.go_back()
    page.get_by_role("button", name="Delete selected").click()
    for id in ids[:2]:
        expect(page.get_by_role("dialog")).to_contain_text(id)
    page.get_by_role("button", name="Delete 2 jobs").click()
    expect(page.get_by_role("status")).to_have_text("Deleted 2 failed jobs.")
    assert {job.id for job in project.client.failed()} == {*ids[2:], *later}


def test_the_second_half_of_a_double_click_does_nothing(project, app, fail, open_page):
    fail(*(app.Mail(problem="down") for _ in range(3)))
    page, posts = open_page(), []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    # With the clock stopped, no time passes between the clicks, however slow the machine is.
    page.clock.install()
    page.clock.pause_at(time.time() + 5)
    for button, changed in [
        (page.get_by_role("button", name="Pause mail"), page.get_by_label("Resume mail")),
        (page.locator("tr[id^=failed-] button").first, page.locator("tr[id^=active-]")),
    ]:
        place = centre(button)
        page.mouse.click(*place)
        expect(changed).to_be_visible()
        page.mouse.click(*place)
        page.mouse.click(*place, click_count=2)
    page.clock.resume()
    expect(page.get_by_label("Resume mail")).to_be_enabled()
    assert len(posts) == 2
    assert project.client.status().queues["mail"].paused
    assert project.client.count_failed() == 2


def test_on_a_phone_arriving_rows_move_nothing_until_they_are_asked_for(
    project, app, fail, open_page
):
    [id] = fail(app.Mail(problem="down"))
    page = open_page("failed", **PHONE)
    place = centre(page.get_by_role("button", name=f"Retry {id}"))
    later = fail(app.Charge(problem="declined"), app.Charge(problem="expired"))
    expect(page.get_by_role("button", name="2 new failures")).to_be_visible()
    project.open_gate("mended")
    page.touchscreen.tap(*place)
    expect(page.get_by_role("status")).to_contain_text(id)
    expect(page.locator("tr[id^=failed-]")).to_have_count(2)
    assert {job.id for job in project.client.failed()} == set(later)


def test_times_are_local_with_utc_one_click_away(project, app, open_page):
    due = datetime(datetime.now(UTC).year + 1, 6, 1, 20, 30, tzinfo=UTC)
    page = open_page(f"show?id={app.Mail().dispatch(at=due).id}", timezone_id="Asia/Tokyo")
    expect(page.locator("main")).to_contain_text(f"Jun 2, {due.year}, 05:30:00 GMT+9")
    page.get_by_role("button", name="Local time").click()
    page.reload()
    expect(page.locator("main")).to_contain_text(f"Jun 1, {due.year}, 20:30:00 UTC")


def test_it_works_behind_a_proxy_that_strips_its_prefix(project, app, fail, browser):
    dashboard = create_app(project.client, auth=lambda _: True)

    async def proxy(scope, receive, send):
        if not scope.get("path", "").startswith("/tools/"):
            return await PlainTextResponse("Not the dashboard's", 404)(scope, receive, send)
        return await dashboard(scope | {"path": scope["path"][len("/tools") :]}, receive, send)

    [id] = fail(app.Mail(problem="down"))
    with serving(proxy) as address, browser.new_page() as page:
        page.goto(f"{address}/tools/")
        page.get_by_label("Find jobs").press_sequentially(f"{id}\n")
        expect(page).to_have_url(f"{address}/tools/show?id={id}")
        page.get_by_label("Find jobs").press_sequentially('problem="down"\n')
        expect(page.get_by_role("heading", name="1 matching job")).to_be_visible()
        page.get_by_role("link", name="Failed 1").click()
        page.get_by_role("link", name="Delete all").click()
        page.get_by_role("button", name="Delete 1 job").click()
        expect(page.get_by_role("status")).to_have_text("Deleted 1 failed job.")


def test_a_long_search_shows_progress_stops_and_goes_on(project, app, open_page, monkeypatch):
    monkeypatch.setattr(search, "_EXAMINED_IN_A_STEP", 2)
    project.client.dispatch_many(app.Mail(order_id=number % 5) for number in range(10))
    page, held = open_page("jobs"), []
    later_steps = re.compile("q=order.*cursor=")
    page.route(later_steps, lambda route: held.append(route) or len(held) == 2 or route.continue_())
    page.get_by_label("Find jobs").fill("order_id=4")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Looked at 4 of about 10")).to_be_visible()
    page.get_by_role("button", name="Stop").click()
    held[1].continue_()
    expect(page.get_by_text("Looked at 6 of about 10")).to_be_visible()
    page.get_by_role("link", name="Keep searching").click()
    expect(page.get_by_role("heading", name="2 matching jobs")).to_be_visible()
    page.get_by_role("link", name="Cancel pending").click()
    page.get_by_role("button", name="Cancel 2 jobs").click()
    expect(page.get_by_role("status")).to_have_text("Cancelled 2 jobs.")
    page.go_back()
    expect(page.get_by_label("Find jobs")).to_have_value("")


def test_no_screen_is_wider_than_a_phone_or_a_tablet(project, app, open_page):
    queue, problem = "q" * 64, "p" * 300
    flow = jobqueue.chain(jobqueue.batch([app.Charge(problem=problem)]), app.Mail()).dispatch()
    app.Slow().dispatch(queue=queue, delay="1h")
    project.client.set_schedule("s" * 200, app.Mail(), every="1h")
    project.worker()
    app.Guarded().dispatch()
    wait_until(lambda: flow.status() == "failed")
    [failed] = project.client.failed()
    page = open_page()
    for width in (390, 768):
        page.set_viewport_size({"width": width, "height": 900})
        for path in (*SCREENS, f"show?id={flow.id}", f"show?id={failed.id}"):
            page.goto(path)
            assert page.evaluate(TOO_WIDE) == [], (width, path)


def test_a_finished_long_search_stays_live(project, app, open_page, monkeypatch):
    monkeypatch.setattr(search, "_EXAMINED_IN_A_STEP", 2)
    project.client.dispatch_many(app.Mail(order_id=number) for number in range(5))
    page = open_page()
    page.keyboard.press("/")
    page.keyboard.type("order_id=4 queue:mail\n")
    expect(page.get_by_role("heading", name="1 matching job")).to_be_visible()
    app.Mail(order_id=4).dispatch()
    expect(page.get_by_role("heading", name="2 matching jobs")).to_be_visible()


def test_by_keyboard_a_tick_outlasts_its_page_and_the_focus_a_dialog(
    project, app, fail, open_page, monkeypatch
):
    monkeypatch.setattr("jobqueue.dashboard.search.PAGE", 2)
    monkeypatch.setattr("jobqueue.dashboard.pages.PAGE", 2)
    [id] = fail(app.Mail(problem="down"))
    page = open_page("failed")
    page.get_by_label(f"Select {id}").press("Space")
    later = fail(*(app.Charge(problem="declined") for _ in range(3)))
    page.get_by_role("button", name="2 new failures").click()
    expect(page.locator("tr[id^=failed-]")).to_have_count(3)
    page.reload()
    expect(page.get_by_label(f"Select {id}")).to_be_checked()
    project.open_gate("mended")
    page.get_by_label(f"Select {id}").press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("Retry 1 failed job?")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Retried 1 job.")
    expect(page.locator("#matches :focus")).to_have_count(1)
    assert {job.id for job in project.client.failed()} == set(later)


def test_on_a_phone_an_error_is_beside_its_field_and_a_finger_fits(project, app, fail, open_page):
    [id] = fail(app.Mail(problem="down " * 300))
    page = open_page("failed", **PHONE)
    fail(app.Charge(problem="declined"))
    news = page.get_by_role("button", name="1 new failure")
    tabs = page.get_by_role("navigation", name="State").bounding_box()
    assert news.bounding_box()["y"] > tabs["y"] + tabs["height"]
    for control in page.locator(":is(button, .button, nav a):visible").all():
        assert control.bounding_box()["height"] >= 44, control.inner_text()

    page.goto(f"show?id={id}")
    page.get_by_role("link", name="Edit and retry").tap()
    page.get_by_label("order_id").select_text()
    page.keyboard.type("seven")
    page.get_by_label("Its value").press("Enter")
    expect(page.get_by_label("order_id")).to_be_focused()
    expect(page.locator("label:has([aria-invalid]) + [role=alert]")).to_be_in_viewport()


def test_an_outage_shows_and_is_outlived_even_while_updates_are_paused(
    server, app, fail, open_page
):
    fail(app.Mail())
    live, paused = open_page("failed"), open_page()
    expect(paused.get_by_text("Keeping up")).to_be_visible()
    paused.get_by_role("button", name="Live").click()
    expect(paused.get_by_text("Keeping up")).to_be_hidden()
    server.stop()
    expect(live.get_by_role("alert")).to_contain_text("is unavailable")
    assert live.goto("./").status == 503
    expect(paused.get_by_role("alert")).to_contain_text("is unavailable")
    server.start()
    expect(live.get_by_role("heading", name="Throughput")).to_be_visible()
    expect(live.locator("#live")).to_have_text("Live")
    expect(paused.locator("#live")).to_have_text("Paused")


def test_with_a_partition_down_a_search_says_so_and_recovers(tmp_path, browser, monkeypatch):
    monkeypatch.setattr("jobqueue.partitions.partition.TRUST_FOR", 0)
    config = ("--cluster-require-full-coverage", "no", "--appendonly", "yes")
    with (
        Cluster(tmp_path, config=config) as cluster,
        Project(tmp_path, cluster.url) as project,
        serving(create_app(project.client, auth=lambda _: True)) as address,
        browser.new_page(base_url=address) as page,
    ):
        project.client.set_partitions(3)
        app = project.app(APP)
        for _ in range(6):
            app.Mail(order_id=7).dispatch()
        node = cluster.node_for(project.client.store.partitions[1].keys.prefix)
        node.stop()
        wait_until(lambda: project.client.status().missing_partitions)
        for path in SCREENS:
            assert page.goto(path).ok, path
            expect(page.locator("#runs")).to_contain_text("1 partition cannot be reached")
        page.keyboard.press("/")
        page.keyboard.type("order_id=7\n")
        expect(page.get_by_role("heading", name="4 matching jobs")).to_be_visible()
        expect(page.get_by_label("What was not searched")).to_contain_text("cannot be reached")
        node.start()
        expect(page.get_by_role("heading", name="6 matching jobs")).to_be_visible()
