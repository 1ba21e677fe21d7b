"""Setting a limit on the Guards page, in Chromium."""

from playwright.sync_api import expect

from tests.dashboard.test_browser import PHONE, TOO_WIDE, browser, open_page  # noqa: F401

APP = """
class Ask(Job):
    tenant: str
    guards = [RateLimit("llm:{tenant}", "1/h"), Concurrency("export", 2)]
    def handle(self): record("asked")
"""


def test_a_limit_is_set_for_one_tenant_and_reset(project, open_page):  # noqa: F811
    app = project.app(APP)
    app.dispatch_many([app.Ask(tenant="<i>acme")] * 3)
    project.worker()
    page = open_page("guards")
    page.locator("#guards").get_by_label("Set limit llm:<i>acme").click()
    page.get_by_label("A rate, or").fill("fast")
    page.get_by_role("button", name="Set limit").click()
    expect(page.locator("#refusal")).to_contain_text("'fast' is not a rate")
    page.get_by_label("A rate, or").fill("50/s")
    page.get_by_role("button", name="Set limit").click()
    project.await_records("asked", 3)

    row = page.locator("#limits tr", has_text="llm:<i>acme")
    expect(row).to_contain_text("50/s")
    expect(row).to_contain_text("1/h")
    phone = open_page("guards", **PHONE)
    assert phone.evaluate(TOO_WIDE) == []
    row.get_by_label("Reset").click()
    page.get_by_role("button", name="Reset").click()
    expect(row).to_have_count(0)
