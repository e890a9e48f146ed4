"""The dialog, when something goes wrong or somebody else gets in between."""

import re
from typing import get_args

import pytest
from starlette.responses import Response

from coldsnap.consolidation import ModelError
from coldsnap.journal.review import Cause, ReceiptState
from coldsnap.ports.model import FailureCause
from coldsnap.web.errors import MODEL_FAILURES
from tests.consolidation.endpoint import Raw
from tests.consolidation.host import record
from tests.web.browser.pages import button, record_of, refresh, review, row_of, sign_in, visit
from tests.web.servers import said
from tests.web.sites import BLOG, BLOG_CWD, Gate

EXPLAINED = """async ([states, causes]) => {
    const { stateOf } = await import(new URL("static/words.js", location));
    const failures = (await (await fetch("api/viewer")).json()).causes;
    const words = (receipt) => stateOf(receipt, failures).meaning;
    return [states.filter((state) => words({ state })), causes.filter((cause) => words({ cause }))];
}"""


def test_each_failure_of_the_model_has_its_words_and_no_useless_retry(page, expect, dialog, host):
    host.do(host.start, "s1", "Hello.")
    visit(page, host)
    codes = [[*get_args(ReceiptState)], [*get_args(Cause)]]
    assert page.evaluate(EXPLAINED, codes) == codes
    causes = [*get_args(FailureCause), "memory-refused"]
    assert set(MODEL_FAILURES) == set(causes)
    for cause in causes:
        if cause == "memory-refused":  # No model says so: its filter refuses the records alone too.
            host.do(host.write, record("rude", "Rude."))
        failure = ModelError("its own words", cause=cause.replace("memory", "content"))
        host.model.script = ["nonsense" if cause == "no-usable-reply" else failure] * 20
        review(page, "s1")
        expect(dialog).to_contain_text(" ".join(MODEL_FAILURES[cause]).replace("`", ""))
        expect(dialog).not_to_contain_text("its own words")
        hopeless = cause == "context-too-small" or cause.endswith("-refused")
        expect(button(dialog, "Try again")).to_have_count(0 if hopeless else 1)
        page.keyboard.press("Escape")
    expect(row_of(page, "s1").locator(".remedy")).to_contain_text("Edit or remove the record")


def test_a_real_401_is_explained_in_the_receipt_too(page, expect, dialog, served):
    home, server, model = served
    home.write("refused", said("Hello."), cwd="/srv/refused")
    model.script = [Raw(401, {"error": {"message": "bad key"}})]
    page.goto(server.url)
    review(page, "refused")
    expect(dialog).to_contain_text("refused the key")
    page.keyboard.press("Escape")
    button(row_of(page, "refused"), "Model failed").click()
    expect(dialog).to_contain_text("Model failed. The model's endpoint refused the key. Restart")


def test_undo_asks_first_and_shows_what_it_takes_back(page, expect, dialog, host):
    host.do(host.write, record("tabs", "Use spaces.\nAlways."), record("gone", "Old."))
    host.do(host.start, "s1", "set tabs=Use tabs; drop gone; set new=Fresh;")
    visit(page, host)
    review(page, "s1")
    button(dialog, "Approve").click()
    button(dialog, "Undo").dblclick()
    expect(dialog).to_contain_text("Take back 3 changes?")
    expect(dialog.locator(".change .pill")).to_have_text(["Add", "Delete", "Update"])
    changed = dialog.locator(".change").last.locator("ins, del")
    expect(changed).to_have_text(["-Use tabs", "+Use spaces.", "+Always."])
    button(dialog, "No, keep it").click()
    expect(dialog).to_contain_text("Committed.")
    assert host.do(host.remembered) == {"tabs": "Use tabs", "new": "Fresh"}


def test_an_undo_that_conflicts_names_each_record_and_what_changed_it(page, expect, dialog, host):
    host.do(host.start, "first", "set tabs=Use tabs; set cents=Use cents;")
    host.do(host.start, "later", "set cents=Use floats;", title="The later one")
    host.do(host.review, "first")
    later = host.do(host.review, "later").review_id[:15]
    host.do(host.write, record("tabs", "By hand."), record("cents", "Use floats"))
    visit(page, host)
    button(row_of(page, "first"), "Committed").click()
    button(dialog, "Undo").click()
    button(dialog, "Yes, undo").click()
    expect(dialog.locator(".affected li")).to_have_text(
        [
            f"cents was changed by {later}. Undo that first.",
            "tabs was edited by hand. Edit or remove it under Memory.",
        ]
    )
    page.keyboard.press("Escape")
    expect(page.locator("#notes")).to_contain_text("Records: cents, tabs.")
    button(row_of(page, "first"), "Committed").click()
    button(dialog, "Undo").click()
    button(dialog, "Yes, undo").click()
    button(dialog, later).click()
    expect(page.locator("#dialog-title")).to_have_text("The later one")


def test_a_broken_record_is_named_and_its_plan_waits(page, expect, dialog, mount, home):
    home.write("first", said("set tabs=Use tabs;"))
    home.write("second", said("set tabs=Use spaces;"))
    site = mount(home.path)
    site.do(site.review, "first")
    file = next(home.path.rglob("workspaces/*/tabs.md"))
    whole = file.read_text()
    file.write_text(whole.replace("name: ", "name: ["))
    visit(page, site, view="#memory")
    expect(page.get_by_text("1 file cannot be read.")).to_be_visible()
    expect(page.get_by_text("Nothing is remembered yet")).to_have_count(0)
    page.get_by_role("link", name="Sessions").click()
    review(page, "second")
    expect(dialog).to_contain_text("A memory file that this plan needs cannot be read.")
    expect(dialog.locator(".affected")).to_have_text("tabs.md")
    expect(page.locator("#dialog-actions button")).to_have_text(["Close"])

    file.write_text(whole)
    page.keyboard.press("Escape")
    review(page, "second")
    button(dialog, "Approve").click()
    expect(dialog).to_contain_text("Committed.")


def test_two_tabs(page, expect, dialog, host):
    for name in "abc":
        host.do(host.start, name, f"set {name}=Text;")
    other = page.context.new_page()

    def plan_in_both(*session_ids):
        for tab, session_id in zip((page, other), session_ids, strict=True):
            tab.keyboard.press("Escape")
            review(tab, session_id)
            expect(button(tab, "Approve")).to_be_visible()
        button(other, "Approve").click()
        expect(other.get_by_text("Committed.")).to_be_visible()

    visit(page, host)
    visit(other, host)
    plan_in_both("a", "b")
    button(dialog, "Approve").click()
    expect(dialog).to_contain_text("checked again, at no cost")
    assert host.do(host.remembered).keys() == {"b"}
    button(dialog, "Approve").click()
    expect(dialog).to_contain_text("Committed.")
    assert len(host.model.requests) == 2

    plan_in_both("c", "c")
    button(dialog, "Discard").click()
    expect(dialog).to_contain_text("It was not discarded. It had already been approved")
    expect(button(dialog, "Undo")).to_be_visible()


@pytest.mark.parametrize("way_out", ["Esc", "Back"])
def test_leaving_the_dialog_loses_no_refusal(page, expect, dialog, host, way_out):
    leave = page.go_back if way_out == "Back" else lambda: page.keyboard.press("Escape")
    host.do(host.start, "s1", "set tabs=Use tabs;", title="Style")
    visit(page, host, view="#memory")
    notes = page.locator("#notes .banner")
    for count, answered_first in enumerate([True, False], 1):
        page.get_by_role("link", name="Sessions").click()
        review(page, "s1")
        expect(button(dialog, "Approve")).to_be_visible()
        host.do(host.say, "s1", "More.")
        gate = host.do(Gate).before(host.reviews, "read")
        button(dialog, "Approve").click()
        if answered_first:
            host.do(gate.opened.set)
            expect(dialog).to_contain_text("The approval was refused.")
        leave()
        expect(dialog).to_be_hidden()
        host.do(gate.opened.set)
        expect(notes).to_have_count(count)
        expect(notes.last).to_contain_text("StyleThe approval was refused. The Session has changed")
    page.reload()
    button(notes.first, "Dismiss").click()
    expect(notes).to_have_count(1)


def test_leaving_the_page_during_an_approval_says_that_the_outcome_is_unknown(page, expect, host):
    host.do(host.start, "s1", "set tabs=Use tabs;")
    visit(page, host)
    review(page, "s1")
    gate = host.do(Gate).before(host.memory, "commit_once")
    button(page, "Approve").click()
    host.do(gate.reached.wait)
    page.go_back()
    host.do(gate.opened.set)
    page.go_forward()
    expect(page.locator("#notes")).to_contain_text("The outcome is not known.")
    page.get_by_role("link", name="Memory").click()
    expect(record_of(page, "tabs")).to_be_visible()


def test_after_a_restart_the_page_points_to_the_new_address(page, expect, dialog, host):
    host.do(host.start, "s1", "set tabs=Use tabs;")
    visit(page, host)
    review(page, "s1")
    expect(row_of(page, "s1")).to_contain_text("Plan waiting")
    host.mount.app = host.app(authorize=lambda request: None)  # The old token opens nothing.
    button(dialog, "Approve").click()
    expect(page.get_by_role("alert")).to_contain_text("Open the whole new address that it printed")
    expect(dialog).to_have_count(0)


@pytest.mark.parametrize("way", [401, 302, 403, "another viewer", "a reload"])
def test_nothing_of_a_viewer_outlives_their_access(page, expect, dialog, host, way):
    host.do(host.start, "post", cwd=BLOG_CWD, title="Private plans")
    host.do(host.start, "cart")
    visit(page, host)
    page.get_by_label("Search", exact=True).fill("private")
    page.get_by_label("Workspace", exact=True).select_option(label="blog")
    row_of(page, "post").get_by_role("link").click()
    button(page, "Add a record").click()
    dialog.get_by_label("Text").fill("A private draft")

    own = host.mount.app

    async def behind_a_gate(scope, receive, send):
        refusal = Response(status_code=way, headers={"location": "/sign-in"})
        await (refusal if "/api/" in scope["path"] else own)(scope, receive, send)

    if way in (302, 403):
        host.mount.app = behind_a_gate
    sign_in(page, "nobody" if way == 401 else "shopkeeper")
    page.reload(wait_until="commit") if way == "a reload" else refresh(page)
    if isinstance(way, int):
        expect(page.get_by_text("This page is locked")).to_be_visible()
        assert not re.search("(?i)private|blog", page.content())
        sign_in(page, "shopkeeper")
        host.mount.app = own
        refresh(page)
    expect(page.locator("li .id")).to_have_text(["cart"])
    expect(page.get_by_label("Search", exact=True)).to_have_value("")
    held = page.content() + page.url + page.evaluate("JSON.stringify(sessionStorage)")
    assert not re.search(f"(?i)private|blog|{BLOG}", held)
