"""The page in Chromium, across a reload and over stores that are slow or fail."""

import pytest

from tests.consolidation.host import record
from tests.web.pages import button, refresh, row_of, visit
from tests.web.sites import Gate


def test_a_reload_keeps_the_filters_the_page_and_the_scroll_position(page, expect, host):
    host.do(lambda: [host.start(f"s{n}", title=f"Task {n}") for n in range(250)])
    visit(page, host)
    page.get_by_label("Search").fill("task")
    page.get_by_label("Workspace", exact=True).select_option(label="shop")
    page.get_by_label("Kind").select_option("main")
    button(page, "250 Eligible").click()
    button(page, "Older").click()
    row_of(page, "s90").scroll_into_view_if_needed()
    top = row_of(page, "s90").bounding_box()["y"]
    page.reload()
    expect(page.locator("#range")).to_have_text("101\u2013200 of 250")
    expect(row_of(page, "s90")).to_be_in_viewport()
    assert row_of(page, "s90").bounding_box()["y"] == pytest.approx(top, abs=1)
    expect(page.get_by_label("Search")).to_have_value("task")
    expect(page.get_by_label("Kind")).to_have_value("main")
    expect(page.locator("#workspace :checked")).to_have_text("shop")
    expect(button(page, "250 Eligible")).to_have_attribute("aria-pressed", "true")


def test_a_slow_memory_is_awaited_and_leaving_it_cancels_the_read(page, expect, host):
    host.do(host.write, record("tabs", "Use tabs."))
    host.do(host.start, "s1")
    gate = host.do(Gate).before(host.memory, "read")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.clock.install()
    visit(page, host, view="#memory")
    host.do(gate.reached.wait)
    page.clock.fast_forward("01:00")
    page.wait_for_timeout(100)  # Time for a request that must not come.
    assert len([url for url in requests if "api/sessions" in url]) == 1

    page.get_by_role("link", name="Sessions").click()
    host.do(gate.left.wait)
    host.do(host.start, "s2")
    page.clock.fast_forward("10:00")
    expect(row_of(page, "s2")).to_be_visible()
    host.do(gate.opened.set)
    page.get_by_role("link", name="Memory").click()
    expect(page.locator(".record")).to_contain_text("Use tabs.")


def test_a_failed_refresh_leaves_the_memory_on_the_screen(page, expect, host):
    host.do(host.write, record("tabs", "Use tabs."))
    host.do(host.start, "s1")
    visit(page, host, view="#memory")
    expect(page.locator(".record")).to_be_visible()
    working = host.memory.read

    async def failing(workspace):
        raise OSError

    host.memory.read = failing
    refresh(page)
    expect(page.get_by_text("This memory could not be read.")).to_be_visible()
    expect(page.locator(".record")).to_be_visible()
    host.memory.read = working
    refresh(page)
    expect(page.get_by_text("This memory could not be read.")).to_be_hidden()


def test_a_listing_that_hangs_says_so(page, expect, host):
    host.do(host.start, "s1")
    page.clock.install()
    visit(page, host)
    expect(row_of(page, "s1")).to_be_visible()
    gate = host.do(Gate).before(host.sessions, "list_snapshots")
    refresh(page)
    host.do(gate.reached.wait)
    page.clock.fast_forward("01:00")
    expect(page.get_by_role("alert")).to_contain_text("Still waiting")
    host.do(gate.opened.set)
    expect(page.get_by_role("alert")).to_be_hidden()
