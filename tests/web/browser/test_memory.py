"""The Memory view."""

import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from coldsnap.cli import main
from tests.consolidation.host import WORKSPACE, record
from tests.web.browser.pages import button, record_of, review, row_of, visit
from tests.web.servers import said
from tests.web.sites import BLOG_CWD, Gate


def forget(dialog):
    dialog.get_by_label("I understand").check()
    button(dialog, "Forget for good").click()
    dialog.get_by_text("Forgotten.").wait_for()
    button(dialog, "Done").click()


def test_records_are_dated_and_searched(page, expect, host):
    said_at = datetime(2024, 3, 5, 12, tzinfo=UTC)
    host.do(
        host.start,
        "s1",
        "set fri=We deploy on Fridays; set city=Cafe\u0301 in \u0130zmir;",
        at=said_at,
    )
    host.do(host.review, "s1")
    visit(page, host, view="#memory")
    expect(record_of(page, "fri").locator("time")).to_have_text("Mar 5, 2024")
    page.keyboard.press("/")
    expect(page.get_by_label("Find records")).to_be_focused()
    for query, name in {"deploying": "fri", "caf\u00e9 izmir": "city", "Frid": "fri"}.items():
        page.get_by_label("Find records").fill(query)
        expect(page.locator(".record h3")).to_have_text([name])
    page.get_by_label("Find records").fill("zebra")
    expect(page.get_by_text("No record matches")).to_be_visible()


def test_a_record_is_added_edited_removed_brought_back_and_forgotten(page, expect, dialog, host):
    host.do(host.start, "s1")
    visit(page, host, view="#memory")
    button(page, "Add a record").click()
    dialog.get_by_label("Text").fill("Use tabs.")
    dialog.get_by_label("Name").fill("Not A Name")
    button(dialog, "Save").click()
    expect(dialog).to_contain_text("It was not saved. A name is a-z and 0-9")
    dialog.get_by_label("Name").fill("tabs")
    button(dialog, "Save").click()
    button(dialog, "Done").click()

    button(page, "Edit tabs").click()
    dialog.get_by_label("Text").fill("Use spaces.")
    page.keyboard.press("Escape")
    button(page, "Edit tabs").click()
    expect(dialog.get_by_label("Text")).to_have_value("Use tabs.")
    button(dialog, "Bring it back").click()
    expect(dialog.get_by_label("Text")).to_have_value("Use spaces.")
    button(dialog, "Save").click()
    button(dialog, "Done").click()
    expect(record_of(page, "tabs")).not_to_contain_text("Use tabs.")

    button(page, "Remove tabs").click()
    button(dialog, "Remove").click()
    button(dialog, "Done").click()
    history = page.locator(".history button")
    expect(history).to_have_text(["Removed tabs", "Edited tabs", "Added tabs"])
    history.first.click()
    button(dialog, "Undo").click()
    button(dialog, "Yes, undo").click()
    button(dialog, "Done").click()
    assert host.do(host.remembered) == {"tabs": "Use spaces."}

    button(page, "Forget tabs").click()
    expect(button(dialog, "Forget for good")).to_be_disabled()
    expect(dialog.locator(".effects")).to_contain_text("Removedtabs")
    assert host.do(host.remembered)
    forget(dialog)
    expect(history.first).to_have_text("Erased for good")
    expect(page.locator("#memory-body")).not_to_contain_text(re.compile("tabs|spaces"))


def test_an_edit_does_not_overwrite_another_unseen(page, expect, dialog, host):
    host.do(host.write, record("tabs", "Use tabs."))
    host.do(host.start, "s1")
    visit(page, host, view="#memory")
    button(page, "Edit tabs").click()
    dialog.get_by_label("Text").fill("Mine.")
    host.do(host.write, record("tabs", "Theirs.", description="Their words"))
    button(dialog, "Save").click()
    expect(dialog.locator(".quoted")).to_have_text("Theirs.")
    assert host.do(host.remembered) == {"tabs": "Theirs."}
    button(dialog, "Save").click()
    button(dialog, "Done").click()
    expect(record_of(page, "tabs")).to_contain_text("Their wordsMine.")


def test_an_origin_opens_its_turns_and_its_workspace_outlasts_its_session(
    page, expect, dialog, host
):
    host.do(host.start, "s1", "Small talk.", "set a=First;", "set tabs=Use tabs;", cwd=BLOG_CWD)
    host.do(host.review, "s1")
    visit(page, host, view="#memory")
    origin = record_of(page, "tabs").get_by_role("button", name="review-")
    origin.click()
    expect(dialog.locator("blockquote")).to_contain_text(["set tabs=Use tabs;", "set a=First;"])
    expect(dialog).not_to_contain_text("Small talk.")

    host.do(host.sessions.delete, "s1")
    page.reload()
    expect(page.locator("#memory-workspace option")).to_have_text(["blog"])
    origin.click()
    expect(dialog).to_contain_text("The Session is no longer stored.")
    button(dialog, "Forget Session…").click()
    forget(dialog)
    expect(page.get_by_text("Nothing is remembered yet")).to_be_visible()
    expect(page.locator(".history button")).to_have_text(["Erased for good", "s1"])


def test_global_memory_and_each_button_are_for_those_who_may(page, expect, dialog, mount):
    site = mount(global_memory=True)
    site.do(site.start, "s1")
    site.do(site.write, record("tabs", "Use tabs."))
    visit(page, site, view="#memory")
    page.get_by_label("Workspace to show").select_option(label="Global memory")
    expect(page.get_by_text("Every Workspace is given these")).to_be_visible()
    button(page, "Add a record").click()
    dialog.get_by_label("Text").fill("Be brief.")
    button(dialog, "Save").click()
    button(dialog, "Done").click()
    expect(record_of(page, "be-brief")).to_be_visible()

    visit(page, site, "shopkeeper", view="#" + page.url.partition("#")[2])
    expect(page.locator("#memory-trouble")).to_contain_text("No Workspace has that id.")
    expect(page.locator(".record")).to_have_count(0)
    for user, offered in {
        "editor": ["Edit", "Pin", "Make global", "Remove"],
        "reviewer": [],
    }.items():
        visit(page, site, user, view="#memory")
        expect(record_of(page, "tabs")).to_be_visible()
        expect(page.locator("#memory-body button")).to_have_text(offered)


def test_serve_keeps_instruction_files_in_step(page, expect, dialog, served, tmp_path):
    home, server, _ = served
    file, place = tmp_path / "AGENTS.md", ["--source", str(home.path), "--cwd", str(tmp_path)]
    home.write("blocks", said("set cents=Use cents;"), cwd=str(tmp_path))
    with ThreadPoolExecutor() as thread:  # Playwright has this thread's loop.
        for command in ["add", "Use tabs.", "--name", "tabs"], ["--into", str(file)]:
            assert thread.submit(main, ["memory", *command, *place]).result() == 0
    page.goto(server.url)
    review(page, "blocks")
    button(dialog, "Approve").click()
    button(dialog, "Done").click()
    assert "Use cents" in file.read_text()
    row_of(page, "blocks").get_by_role("link").click()
    button(page, "Forget tabs").click()
    forget(dialog)
    assert "Use tabs." not in file.read_text()

    file.write_text(file.read_text() * 2)  # With two blocks, it cannot be updated.
    button(page, "Forget everything here…").click()
    forget(dialog)
    expect(page.get_by_text("An instruction file may still show the old memory.")).to_be_visible()
    file.unlink()


def test_what_a_review_wrote_meanwhile_is_neither_removed_nor_erased_unseen(
    page, expect, dialog, host
):
    for number, text in enumerate(["tabs=Use tabs", "tabs=Use spaces", "cents=Use cents"]):
        host.do(host.start, f"s{number}", f"set {text};")
    host.do(host.review, "s0")
    visit(page, host, view="#memory")
    button(page, "Remove tabs").click()
    host.do(host.review, "s1")
    button(dialog, "Remove").click()
    expect(dialog).to_contain_text("It was not removed. The record has changed")
    dialog.get_by_text("Close").click()

    button(page, "Forget everything here…").click()
    dialog.get_by_label("I understand").check()
    host.do(host.review, "s2")
    button(dialog, "Forget for good").click()
    expect(dialog).to_contain_text("Not forgotten yet.")
    expect(dialog.locator(".effects code")).to_contain_text(["cents", "tabs"])
    assert host.do(host.remembered) == {"tabs": "Use spaces", "cents": "Use cents"}
    forget(dialog)
    assert host.do(host.remembered) == {}


def test_a_text_that_is_saved_after_esc_is_no_longer_a_draft(page, expect, dialog, host):
    host.do(host.start, "s1")
    visit(page, host, view="#memory")
    button(page, "Add a record").click()
    dialog.get_by_label("Text").fill("Be brief.")
    gate = host.do(Gate).before(host.reviews, "write")
    button(dialog, "Save").click()
    host.do(gate.reached.wait)
    page.keyboard.press("Escape")
    with page.expect_response("**/api/memory/add"):
        host.do(gate.opened.set)
    expect(record_of(page, "be-brief")).to_be_visible()
    button(page, "Add a record").click()
    expect(dialog.get_by_label("Text")).to_have_value("")
    expect(button(dialog, "Bring it back")).to_have_count(0)


def test_a_credential_is_stored_only_on_purpose_and_then_said_to_be(page, expect, dialog, host):
    host.do(host.start, "s1")
    visit(page, host, view="#memory")
    button(page, "Add a record").click()
    dialog.get_by_label("Text").fill(text := "Log in with password: hunter2hunter2")
    button(dialog, "Save").click()
    expect(dialog).to_contain_text("Not saved yet: this seems to hold a credential.")
    assert host.do(host.remembered) == {}
    button(dialog, "Store it in clear").click()
    expect(dialog).to_contain_text(warning := "is stored, and given to agents, in clear")
    button(dialog, "Done").click()
    expect(page.locator(".record")).to_contain_text(warning)
    assert [*host.do(host.remembered).values()] == [text]


def test_an_edit_outlasts_a_removal_and_a_removed_record_is_forgotten(page, expect, dialog, host):
    host.do(host.write, record("tabs", "Use tabs."))
    host.do(host.start, "s1")
    visit(page, host, view="#memory")
    button(page, "Edit tabs").click()
    dialog.get_by_label("Text").fill("Mine.")
    host.do(host.write)
    button(dialog, "Save").click()
    expect(dialog).to_contain_text("This record was removed meanwhile.")
    button(dialog, "Save").click()
    button(dialog, "Done").click()
    assert host.do(host.remembered) == {"tabs": "Mine."}

    button(page, "Remove tabs").click()
    button(dialog, "Remove").click()
    button(dialog, "Done").click()
    button(page, "Removed tabs").click()
    button(dialog, "Forget tabs").click()
    forget(dialog)
    assert "Mine." not in repr(host.do(host.entries))


def test_a_change_far_down_keeps_the_place_and_the_focus(page, expect, dialog, host):
    host.do(host.write, *(record(f"r{n:02}", "Line.\n" * (n % 5 + 1)) for n in range(30)))
    host.do(host.start, "s1")
    visit(page, host, view="#memory")
    button(page, "Edit r20").click()
    top = record_of(page, "r20").bounding_box()["y"]
    dialog.get_by_label("Text").fill("Changed.")
    button(dialog, "Save").click()
    button(dialog, "Done").click()
    expect(record_of(page, "r20")).to_contain_text("Changed.")
    expect(button(page, "Edit r20")).to_be_focused()
    button(page, "Remove r20").click()
    button(dialog, "Remove").click()
    button(dialog, "Done").click()
    expect(button(page, "Edit r21")).to_be_focused()
    assert record_of(page, "r21").bounding_box()["y"] == pytest.approx(top, abs=1)


def test_each_record_says_whether_agents_get_it_and_a_pin_changes_that(page, expect, mount):
    site = mount(max_memory_bytes=1200)
    site.do(site.write, *(record(name, "Word. " * 50) for name in "abcd"))
    site.do(site.start, "s1")

    def left_out():
        manager = site.reviewer().manager
        return site.do(manager.render, WORKSPACE, max_bytes=1200).left_out

    visit(page, site, view="#memory")
    expect(page.get_by_text("At the start, agents get 2 of 4 records.")).to_be_visible()
    page.get_by_label("Records to show").select_option(label="Left out at the start")
    expect(page.locator(".record h3")).to_have_text(sorted(left_out()))
    button(page, f"Pin {(pinned := left_out()[0])}").click()
    expect(record_of(page, pinned)).to_have_count(0)
    expect(page.locator(".record h3")).to_have_text(sorted(left_out()))
