"""The dashboard in Chromium, mounted under a prefix and behind its password."""

import shutil

import pytest
from fastapi import FastAPI
from playwright.sync_api import expect, sync_playwright

from jobqueue.dashboard import create_app
from tests.dashboard.conftest import serving

expect.set_options(timeout=30_000)


@pytest.fixture
def page(project):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    site, complaints = FastAPI(), []
    site.mount("/ops/jobs", create_app(project.client, password="sesame"))
    with serving(site) as address, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(
            base_url=f"{address}/ops/jobs/",
            http_credentials={"username": "", "password": "sesame"},
            viewport={"width": 1440, "height": 900},
        )
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and complaints.append(line))
        page.goto("./")
        yield page
    assert complaints == []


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


def test_a_filtered_selection_is_deleted_and_an_outage_is_outlived(
    project, server, app, fail, page
):
    *_, kept = fail(app.Mail(problem="refused"), app.Mail(problem="refused"), app.Mail(problem="x"))
    page.goto("failed")
    page.keyboard.press("/")
    page.keyboard.type("Refused\n")
    expect(page.get_by_role("heading", name="2 matching jobs")).to_be_visible()
    assert "/ops/jobs/failed?error=Refused" in page.url
    page.get_by_label("Select every job").check()
    page.get_by_role("button", name="Delete selected").click()
    page.get_by_role("button", name="Delete 2 jobs").click()
    expect(page.get_by_text("No failed job here")).to_be_visible()
    assert [job.id for job in project.client.failed()] == [kept]

    server.stop()
    expect(page.get_by_role("alert")).to_contain_text("is unavailable")
    assert page.goto("./").status == 503
    server.start()
    expect(page.get_by_role("heading", name="Throughput")).to_be_visible()
    expect(page.locator("#live")).to_have_text("Live")
