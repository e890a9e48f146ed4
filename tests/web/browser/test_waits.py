"""The page in Chromium, across a reload and over stores that are slow or fail."""

import anyio
import pytest

from tests.consolidation.host import record
from tests.web.browser.pages import button, refresh, row_of, visit
from tests.web.sites import VIEWERS, Gate

POLLS = "window.polls"
COUNT_POLLS = """
const send = window.fetch;
window.polls = 0;
window.fetch = (url, options) => ((window.polls += url === "api/sessions"), send(url, options));
"""


def test_a_reload_keeps_the_filters_the_page_and_the_scroll_position(page, expect, host):
    host.do(lambda: [host.start(f"s{n}", title=f"Task {n}") for n in range(250)])
    host.do(host.say, "s0", "set tabs=Use tabs;")
    host.do(host.reviewer().propose, "s0")  # The inbox comes after the list, and above it.
    visit(page, host)
    expect(page.get_by_label("Waiting plans")).to_be_visible()
    page.get_by_label("Search").fill("task")
    page.get_by_label("Workspace", exact=True).select_option(label="shop")
    page.get_by_label("Kind").select_option("main")
    button(page, "250 Eligible").click()
    button(page, "Older").click()
    row_of(page, "s90").scroll_into_view_if_needed()
    top = row_of(page, "s90").bounding_box()["y"]
    page.reload()
    expect(page.get_by_label("Waiting plans")).to_be_visible()
    expect(page.locator("#range")).to_have_text("101\u2013200 of 250")
    expect(row_of(page, "s90")).to_be_in_viewport()
    assert row_of(page, "s90").bounding_box()["y"] == pytest.approx(top, abs=1)
    expect(page.get_by_label("Search")).to_have_value("task")
    expect(page.get_by_label("Kind")).to_have_value("main")
    expect(page.locator("#workspace :checked")).to_have_text("shop")
    expect(button(page, "250 Eligible")).to_have_attribute("aria-pressed", "true")


def test_a_slow_memory_is_awaited_and_leaving_it_cancels_the_read(page, clock, expect, host):
    host.do(host.write, record("tabs", "Use tabs."))
    host.do(host.start, "s1")
    gate = host.do(Gate).before(host.memory, "read")
    clock.install(time=0)
    clock.pause_at(3600)
    page.add_init_script(COUNT_POLLS)
    visit(page, host, view="#memory")
    host.do(gate.reached.wait)
    clock.run_for("00:14")  # Past the pause between polls, and short of giving up on one.
    assert page.evaluate(POLLS) == 1

    page.get_by_role("link", name="Sessions").click()
    host.do(gate.left.wait)
    host.do(host.start, "s2")
    clock.resume()
    clock.fast_forward("10:00")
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
    listings = "performance.getEntriesByName(new URL('api/workspaces', location).href).length"
    assert page.evaluate(listings) == 1  # Each reads the memory of every Workspace.


@pytest.mark.parametrize("fault", ["fails", "hangs"])
def test_memory_is_read_and_changed_though_no_list_has_ever_come(page, expect, host, fault):
    async def listing():
        if fault == "hangs":
            await anyio.sleep_forever()
        raise OSError

    host.do(host.start, "s1", "set tabs=Use tabs;")
    host.do(host.review, "s1")
    host.sessions.list_snapshots = listing
    visit(page, host)
    page.get_by_role("link", name="Memory").click()
    button(page, "Pin tabs").click()
    expect(page.locator(".record")).to_contain_text("Pinned")
    page.get_by_role("link", name="Sessions").click()
    expect(page.locator("#sessions")).to_be_visible()
    expect(page.get_by_text("No Sessions yet")).to_have_count(0)


def test_a_listing_that_hangs_says_so(page, clock, expect, host):
    host.do(host.start, "s1")
    clock.install()
    visit(page, host)
    expect(row_of(page, "s1")).to_be_visible()
    gate = host.do(Gate).before(host.sessions, "list_snapshots")
    refresh(page)
    host.do(gate.reached.wait)
    clock.fast_forward("01:00")
    expect(page.get_by_role("alert")).to_contain_text("Still waiting")
    host.do(gate.opened.set)
    expect(page.get_by_role("alert")).to_be_hidden()


@pytest.mark.parametrize("route", ["sessions", "status", "memory?*"])
def test_refreshing_resumes_after_a_request_that_never_ends(page, clock, expect, host, route):
    host.do(host.start, "s1")
    clock.install()
    page.route(f"**/api/{route}", lambda request: None, times=1)
    with page.expect_request(f"**/api/{route}"):
        visit(page, host, view="#memory")
    host.do(host.write, record("tabs", "Use tabs."))
    with page.expect_response("**/api/sessions"):
        clock.fast_forward("00:16")
    expect(page.locator(".record")).to_be_visible()
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_hosts_token_is_sent_as_given(page, expect, mount):
    query, token = "1%7Cabc+/%3D%2541%C3%A9", "1|abc+/=%41é"

    def authorize(request):
        sent = dict(request.headers.raw).get(b"authorization")
        return VIEWERS["owner"] if sent == f"Bearer {token}".encode() else None

    page.goto(f"{mount(authorize=authorize).url}?token={query}")
    expect(page.get_by_text("No Sessions yet")).to_be_visible()
