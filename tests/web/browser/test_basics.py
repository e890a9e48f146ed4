"""The page in Chromium: over `coldsnap serve` and a DSH home, and mounted in a Host on trio."""

import sys

import pytest

from coldsnap.consolidation import Reviewer
from tests.consolidation.host import record
from tests.dsh.homes import append
from tests.web.browser.pages import button, refresh, row_of, visit
from tests.web.servers import said
from tests.web.sites import BLOG_CWD, Gate

MARKUP = '<img src=x onerror="document.title=1"><script>alert(1)</script> &amp; <b>bold</b>'


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc/locks")
def test_a_live_session_turns_eligible_by_itself(page, clock, expect, served):
    home, server, _ = served
    home.write("working", said("Hello."))
    row = row_of(page, "working")
    clock.install()
    with home.holding("working"):
        page.goto(server.url)
        expect(row.locator(".pill")).to_have_text("Live")
        expect(row.locator(".reason")).to_contain_text("An Agent has it open")
        expect(row.locator(".remedy")).to_contain_text("Close it")
        expect(button(row, "Review")).to_be_disabled()
    clock.fast_forward("10:00")
    expect(row.locator(".pill")).to_have_text("Eligible")
    expect(button(row, "Review")).to_be_enabled()
    expect(row.locator(".reason")).to_be_hidden()


def test_a_review_is_approved_and_undone(page, expect, served):
    home, server, _ = served
    home.write("style", said("set tabs=Indent with tabs;"), cwd="/srv/style")
    page.goto(server.url)
    button(row_of(page, "style"), "Review").click()
    dialog = page.get_by_role("dialog")
    expect(dialog.locator("ins").last).to_have_text("+Indent with tabs")
    expect(dialog.locator("blockquote")).to_contain_text("set tabs=Indent with tabs;")
    assert not list(home.path.rglob("tabs.md"))
    button(dialog, "Approve").click()
    expect(dialog).to_contain_text("Committed.")
    [file] = home.path.rglob("tabs.md")
    button(dialog, "Done").click()
    expect(button(row_of(page, "style"), "Committed")).to_be_visible()

    row_of(page, "style").get_by_role("link", name="style").click()
    expect(page.locator(".record")).to_contain_text("Indent with tabs")
    page.locator(".record").get_by_role("button", name="review-").click()
    button(dialog, "Undo").click()
    button(dialog, "Yes, undo").click()
    expect(dialog).to_contain_text("Undone.")
    assert not file.exists()
    page.keyboard.press("Escape")
    expect(page.get_by_text("Nothing is remembered yet")).to_be_visible()
    page.go_back()
    expect(button(row_of(page, "style"), "Undone")).to_be_visible()


def test_a_stale_approval_is_refused(page, expect, served):
    home, server, _ = served
    log = home.write("stale", said("set cents=Use cents;"), cwd="/srv/stale")
    page.goto(server.url)
    button(row_of(page, "stale"), "Review").click()
    dialog = page.get_by_role("dialog")
    expect(button(dialog, "Approve")).to_be_visible()
    append(log, said("set cents=Use floats;", 4))
    button(dialog, "Approve").click()
    expect(dialog).to_contain_text("The approval was refused. The Session has changed")
    assert not list(home.path.rglob("cents.md"))
    button(dialog, "Propose again").click()
    expect(dialog.locator("ins").last).to_have_text("+Use floats")
    button(dialog, "Discard").click()
    expect(dialog).to_contain_text("Declined. Nothing was written")


def test_the_token_leaves_the_address_bar_and_survives_a_reload(page, expect, served):
    _, server, _ = served
    requests = []

    def note(request):
        requests.append(request)

    page.on("request", note)
    page.goto(server.url)
    heading = page.get_by_role("heading", name="Sessions", exact=True)
    expect(heading).to_be_visible()
    page.remove_listener("request", note)
    assert page.url == server.base
    for request in requests[1:]:
        assert server.token not in request.url + request.headers.get("referer", "")
    page.reload()
    expect(heading).to_be_visible()
    assert page.context.cookies() == []
    other_tab = page.context.new_page()
    other_tab.goto(server.base)
    expect(other_tab.get_by_text("This page is locked")).to_be_visible()


def test_markup_stays_text(page, expect, host):
    session_id = f"../{MARKUP}"
    text = MARKUP.replace(";", "")
    host.do(host.start, session_id, f"set page={text}\u202e;", title=MARKUP)
    visit(page, host)
    expect(page.locator(".title")).to_have_text(MARKUP)
    expect(page.locator("li .id")).to_have_text(session_id)
    button(page, "Review").click()
    expect(page.locator("#dialog-title")).to_have_text(MARKUP)
    expect(page.locator("ins").last).to_have_text(f"+{text}U+202E")
    expect(page.locator("blockquote")).to_contain_text(text)
    assert page.locator("dialog :is(img, script, b)").count() == 0
    button(page, "Approve").click()
    button(page, "Done").click()
    page.get_by_role("link", name="Memory").click()
    expect(page.locator(".record .content")).to_have_text(f"{text}U+202E")
    assert page.locator("main :is(img, script, b)").count() == 0


def test_cancel_stops_the_model(page, expect, host):
    host.do(host.start, "s1", "set tabs=Use tabs;")
    gate = host.do(Gate)
    host.model.script = [gate.answer]
    visit(page, host)
    button(page, "Review").click()
    expect(page.get_by_text("0 of 1 turn done")).to_be_visible()
    host.do(gate.reached.wait)
    stored = host.do(Gate).after(host.reviews, "write")
    button(page, "Cancel").click()
    expect(page.get_by_role("dialog")).to_be_hidden()
    host.do(gate.left.wait)
    host.do(stored.left.wait)
    refresh(page)
    expect(button(page, "Cancelled")).to_be_visible()


def test_emptying_a_workspace_needs_a_tick(page, expect, host):
    host.do(host.write, *(record(name, "Kept.") for name in "abc"))
    host.do(host.start, "s1", "drop a; drop b; drop c;")
    visit(page, host)
    button(page, "Review").click()
    expect(button(page, "Approve")).to_be_disabled()
    page.get_by_label("Delete every record").check()
    button(page, "Approve").dblclick()
    expect(page.get_by_text("Committed.")).to_be_visible()
    assert host.do(host.remembered) == {}


def test_a_review_by_keyboard_in_a_narrow_window(page, expect, host):
    host.do(host.start, "second", "Hello.", title="Wanted later")
    host.do(host.start, "first", f"set tabs={'long' * 200};", title="Wanted" + "long" * 100)
    host.do(host.start, "other", title="Other")
    page.set_viewport_size({"width": 320, "height": 640})
    visit(page, host)
    page.get_by_label("Latest review").select_option("due")
    page.locator("h1").first.focus()
    page.keyboard.type("/wanted")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(button(page, "Approve")).to_be_visible()
    for area in "html", "#dialog-body":
        assert page.locator(area).evaluate("node => node.scrollWidth <= node.clientWidth")
    for _ in range(5):
        if page.evaluate("document.activeElement.textContent") != "Approve":
            page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Committed.")).to_be_visible()
    page.keyboard.press("Escape")
    expect(row_of(page, "second")).to_be_focused()  # The first has left the filter.


def test_filters_counts_and_a_refresh_that_keeps_the_place(page, expect, host):
    def start(numbers):
        for n in numbers:
            cwd = [BLOG_CWD, "/srv/shop", "/srv/shop", None][n % 4]
            host.start(f"s{n}", title=f"Task {n}", cwd=cwd, subagent=n == 5)

    host.do(start, range(1000))
    visit(page, host)
    shown = page.locator("#range")
    expect(shown).to_have_text("1\u2013100 of 1,000")
    button(page, "250 No directory").click()
    expect(shown).to_have_text("1\u2013100 of 250")
    page.get_by_label("Workspace", exact=True).select_option(label="blog")
    expect(button(page, "250 Eligible")).to_be_visible()
    button(page, "Clear filters").click()
    page.get_by_label("Kind").select_option("subagent")
    expect(page.locator(".title")).to_have_text(["Task 5"])
    page.get_by_label("Kind").select_option("")
    page.get_by_label("Search").fill("TASK")

    mine, total = button(row_of(page, "s950"), "Review"), 1000
    mine.focus()
    top = mine.bounding_box()["y"]
    for more in 3, 200, 3:  # Within the first page, off it, and on a later one.
        host.do(start, range(total, total := total + more))
        refresh(page)
        expect(shown).to_contain_text(f"of {total:,}")
        expect(mine).to_be_focused()
        assert mine.bounding_box()["y"] == pytest.approx(top, abs=1)
    expect(page.get_by_label("Search")).to_have_value("TASK")
    button(page, "Older").click()
    expect(shown).to_have_text("304\u2013403 of 1,206")
    assert page.locator("li.row").count() == 100


def test_an_empty_store_and_a_failed_one_explain_themselves(page, expect, host):
    working = host.sessions.list_snapshots

    async def failing():
        raise OSError("/private/place")

    host.sessions.list_snapshots = failing
    visit(page, host)
    expect(page.get_by_role("alert")).to_contain_text("could not be listed")
    host.sessions.list_snapshots = working
    button(page, "Refresh").click()
    expect(page.get_by_text("No Sessions yet")).to_be_visible()
    host.do(host.start, "s1")
    button(page, "Refresh").click()
    expect(row_of(page, "s1")).to_be_visible()
    host.sessions.list_snapshots = failing
    button(page, "Refresh").click()
    expect(page.get_by_role("alert")).to_contain_text("may be out of date")
    expect(row_of(page, "s1")).to_be_visible()


def test_a_missing_model_explains_itself_and_a_reader_gets_no_buttons(
    page, expect, mount, monkeypatch
):
    monkeypatch.setattr(Reviewer, "has_model", False)
    site = mount()
    site.do(site.start, "s1")
    visit(page, site)
    expect(page.get_by_text("No model is configured,")).to_be_visible()
    expect(button(page, "Review")).to_be_disabled()
    visit(page, site, "reader")
    expect(row_of(page, "s1")).to_be_visible()
    expect(button(page, "Review")).to_have_count(0)
