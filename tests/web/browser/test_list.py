"""The list: its sources, its damage, its titles, and the true state of each row."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor

from coldsnap import workspace_for
from coldsnap.cli import main
from coldsnap.consolidation import ModelError, open_service
from coldsnap.ports.errors import CorruptSession
from tests.dsh.homes import append
from tests.web.browser.pages import button, refresh, review, row_of, visit
from tests.web.servers import command, said
from tests.web.sites import BLOG_CWD


def claude_home(folder):
    session_id = "11111111-1111-4111-8111-111111111111"
    log = folder / "claude" / "projects" / "-srv-shop" / f"{session_id}.jsonl"
    log.parent.mkdir(parents=True)
    row = {"type": "user", "uuid": "u1", "parentUuid": None, "sessionId": session_id}
    row |= {"cwd": "/srv/shop", "timestamp": "2024-03-05T12:00:00.000Z"}
    log.write_text(json.dumps(row | {"message": {"role": "user", "content": "Hello."}}) + "\n")
    return f"claude-code:{folder / 'claude'}"


def test_each_source_is_named_and_filtered_and_one_that_fails_says_so(
    page, expect, mount, home, tmp_path
):
    home.write("mine")
    site = mount(home.path, claude_home(tmp_path), f"codex:{tmp_path}/absent")
    visit(page, site)
    expect(page.locator(".source")).to_have_text(["Claude Code", "DSH"])
    expect(page.get_by_role("alert")).to_contain_text("The Codex source is unavailable")
    expect(page.get_by_role("alert")).to_contain_text("moved or deleted. Put it back")
    claude = "11111111-1111-4111-8111-111111111111"
    for query, found in {
        "code": [],
        "dsh": ["mine"],
        "Claude Code shop": [claude],
        f"claude-code:{claude}": [claude],
        "": [claude, "mine"],
    }.items():
        page.get_by_label("Search", exact=True).fill(query)
        expect(page.locator("li .id")).to_have_text(found)
    page.set_viewport_size({"width": 360, "height": 400})
    button(row_of(page, "mine"), "Review").scroll_into_view_if_needed()
    expect(page.get_by_text("The Codex source is unavailable")).to_be_in_viewport()
    page.get_by_label("Source", exact=True).select_option(label="DSH")
    expect(page.locator("li .id")).to_have_text(["mine"])
    assert str(tmp_path) not in page.content()


def test_logs_that_are_passed_over_are_counted_for_who_may_know(page, expect, mount, home):
    home.write("whole")
    home.write("emptied").write_bytes(b"")
    home.write("garbled", compressed=False).write_text("{not json\n")
    newer = home.write("newer")
    newer.rename(newer.with_name("session.v5.jsonl.zstd"))
    site = mount(home.path)
    visit(page, site)
    expect(page.locator("#health")).to_contain_text("3 files of DSH could not be listed")
    expect(page.locator("#health code")).to_have_text("coldsnap doctor")
    visit(page, site, "shopkeeper")
    expect(row_of(page, "whole")).to_contain_text("Not reviewed")
    expect(page.locator("#health")).to_be_empty()


def test_a_damaged_body_marks_its_row_until_it_is_repaired(page, expect, mount, home):
    append(home.write("s1", said("Hello.")), said("Out of order.", 99))
    visit(page, mount(home.path, reviewer=None))
    row = row_of(page, "s1")
    expect(row.locator(".pill")).to_have_text("Damaged")
    expect(row.locator(".remedy")).to_contain_text("Restore it from a backup")
    expect(button(page, "0 Eligible")).to_be_visible()
    expect(button(page, "1 Damaged")).to_be_visible()
    home.write("s1", said("Hello."))
    refresh(page)
    expect(row.locator(".pill")).to_have_text("Eligible")


def test_a_moved_folder_a_moved_home_and_a_stopped_server(page, expect, mount, home, tmp_path):
    home.write("s1")
    site = mount(home.path)
    visit(page, site)
    expect(row_of(page, "s1")).to_be_visible()
    home.root.rename(tmp_path / "away")
    page.reload()
    expect(page.locator("#health")).to_contain_text("If their folder was moved, put it back")
    expect(page.get_by_text("No Session can be listed")).to_be_visible()
    (tmp_path / "away").rename(home.root)
    refresh(page)
    expect(row_of(page, "s1")).to_be_visible()
    expect(page.locator("#health")).to_be_empty()

    row_of(page, "s1").get_by_role("link").click()
    expect(page.get_by_text("Nothing is remembered yet")).to_be_visible()
    home.path.rename(tmp_path / "away")
    refresh(page)
    expect(page.get_by_role("alert")).to_contain_text("has been moved or deleted. Put it back")
    expect(page.locator("#memory-body")).to_contain_text("If the memory was in it, put it back")
    site.do(site.stop)
    site.do(site.stopped.wait)
    refresh(page)
    expect(page.get_by_role("alert")).to_contain_text("start it again and open the new address")


def test_a_row_tells_the_true_state_of_its_review(page, expect, dialog, mount, home):
    log = home.write("s1", said("set tabs=Use tabs;"))
    site = mount(home.path)
    site.model.script = [ModelError("down")]
    visit(page, site)
    state = row_of(page, "s1").locator(".receipt")

    def closed(after, shows):
        expect(after).to_be_visible()
        page.keyboard.press("Escape")
        expect(state).to_have_text(re.compile(f"^{shows}$"))

    review(page, "s1")
    closed(button(dialog, "Try again"), "Model failedjust now")
    review(page, "s1")
    closed(button(dialog, "Approve"), "Plan waiting")
    button(state, "Plan waiting").click()
    button(dialog, "Approve").click()
    closed(button(dialog, "Done"), "Committedjust now")
    assert len(site.model.requests) == 2

    os.utime(log, (1, 1))
    assert not site.do(site.latest, "s1").current
    page.reload()
    expect(state).to_have_text("Committedjust now")
    review(page, "s1")
    button(dialog, "Mark as reviewed").click()
    closed(button(dialog, "Done"), "Committedjust now")
    button(state, "Committed").click()
    button(dialog, "Undo").click()
    button(dialog, "Yes, undo").click()
    closed(dialog.get_by_text("Undone."), "Undonejust now")
    append(log, said("More.", 4))
    refresh(page)
    expect(state).to_have_text("Undonehas new turns")


LEFT_OF = """(node, words) => words.map((word) => {
    const range = new Range(), start = node.firstChild.data.indexOf(word);
    range.setStart(node.firstChild, start);
    range.setEnd(node.firstChild, start + word.length);
    return range.getBoundingClientRect().left;
})"""


def test_titles_are_readable_in_order_and_found(page, expect, host):
    long = "Migrate " + "the billing tables and " * 20 + "the very end"
    titles = {"long": long, "rtl": "תיקון checkout היום", "flipped": "a\u202egnp.exe"}
    titles |= {
        "dotted": "\u0130stanbul",
        "composed": "Caf\u00e9",
        "decomposed": "Cafe\u0301",
        "sharp": "Straße",
        "stroked": "Łódź",
        "swapped": "\u2067one \u202btwo",
        "curly": "Don\u2019t retry",
        "key": "かぎ",
        "oyster": "かき",
        "not": "ไม่",
        "wood": "ไม้",
    }
    for session_id, title in titles.items():
        host.do(host.start, session_id, title=title)
    visit(page, host)
    button(page, "Whole title").press("Enter")
    title = row_of(page, "long").locator(".title")
    expect(title).to_have_text(long)
    assert title.evaluate("node => node.scrollWidth <= node.clientWidth")
    lefts = row_of(page, "rtl").locator(".title").evaluate(LEFT_OF, titles["rtl"].split())
    assert lefts == sorted(lefts, reverse=True)
    expect(row_of(page, "flipped").locator(".title")).to_have_text("aU+202Egnp.exe")
    expect(row_of(page, "swapped").locator(".title")).to_have_text("U+2067one U+202Btwo")
    for query, found in {
        "don't": ["curly"],
        "かぎ": ["key"],
        "かき": ["oyster"],
        "ไม้": ["wood"],
        "lodz": ["stroked"],
        "istanbul": ["dotted"],
        "Cafe\u0301": ["decomposed", "composed"],
        "STRASSE": ["sharp"],
        "caf\u00e9": ["decomposed", "composed"],
    }.items():
        page.get_by_label("Search").fill(query)
        expect(page.locator("li .id")).to_have_text(found)


def test_a_name_that_runs_right_to_left_stays_before_its_suffix(page, expect, host):
    for number, cwd in enumerate(["/a/חנות", "/b/חנות"]):
        host.do(host.start, f"s{number}", cwd=cwd)
    visit(page, host)
    label = row_of(page, "s0").get_by_role("link")
    expect(label).to_contain_text("חנות")
    lefts = label.evaluate(LEFT_OF, ["חנות", "·", label.text_content()[-4:]])
    assert lefts == sorted(lefts)


def test_each_agents_connection_is_shown_with_what_it_has_room_for(page, expect, home, tmp_path):
    source, file = claude_home(tmp_path), tmp_path / "config.toml"
    settings = ["--source", source, "--source", str(home.path), "--config", str(file)]
    home.write("mine")
    with ThreadPoolExecutor() as thread:  # Playwright has this thread's loop.
        long = ["memory", "add", "Word. " * 2000, "--cwd", str(tmp_path), *settings]
        for arguments in ["connect", "claude-code", "--yes", *settings], long:
            assert thread.submit(main, arguments).result() == 0
    with command("serve", "--config", file) as server:
        page.goto(server.url)
        states = ["Claude Code ConnectedGiven memory: never", "DSH Not connected"]
        expect(page.get_by_label("Agents").locator("li")).to_contain_text(states)
        page.goto(f"{server.base}#memory/{workspace_for(str(tmp_path)).id}")
        expect(page.locator(".record .pill")).to_have_text("Left out for Claude Code")
        assert str(tmp_path) not in page.content()


def test_a_filter_outlasts_its_workspace_and_the_counts_agree_with_the_column(page, expect, host):
    for session_id, cwd in {"blog": BLOG_CWD, "a": None, "b": None, "c": "relative"}.items():
        host.do(host.start, session_id, cwd=cwd)
    visit(page, host)
    for count, label in (1, "No Workspace"), (2, "No directory"):
        expect(button(page, f"{count} {label}")).to_be_visible()
        expect(page.locator(".workspace", has_text=label)).to_have_count(count)
    page.get_by_label("Workspace", exact=True).select_option(label="blog")
    host.do(host.sessions.delete, "blog")
    refresh(page)
    expect(page.get_by_text("No Session matches")).to_be_visible()
    expect(page.locator("#workspace :checked")).to_have_text("blog")
    host.do(host.start, "back", cwd=BLOG_CWD)
    refresh(page)
    expect(page.locator("li .id")).to_have_text(["back"])


def test_the_oldest_is_one_step_away_and_is_then_checked(page, expect, host, monkeypatch):
    async def damaged(session_id):
        raise CorruptSession("damaged")

    monkeypatch.setattr("coldsnap.web.overview._NEWEST_LOGS", 0)
    host.do(lambda: [host.start(f"s{n}") for n in range(201)])
    visit(page, host)
    expect(page.get_by_text("101 logs not yet checked")).to_be_visible()
    host.sessions.inspect = damaged
    button(page, "Oldest").click()
    expect(row_of(page, "s0")).to_be_focused()
    expect(row_of(page, "s0")).to_be_in_viewport()
    expect(row_of(page, "s0").locator(".pill")).to_have_text("Damaged")
    page.keyboard.press("Home")
    expect(row_of(page, "s200")).to_be_focused()


def test_the_services_status_is_for_a_viewer_of_all(page, expect, host):
    for name in "abc":
        host.do(host.start, name, "Hello.", cwd=f"/srv/{name}")
    host.do(host.start, "shop")
    host.model.script = [ModelError("no", cause="key-refused")] * 99
    with host.entered(open_service(host.reviewer(), idle=0, daily_tokens=50_000)) as service:
        host.mount.app = host.app(service=service)
        visit(page, host)
        strip = page.locator("#service")
        expect(strip).to_contain_text("of 50,000 tokens today")
        expect(strip).to_contain_text("Paused")
        expect(strip).to_contain_text(
            "The model keeps failing. The model's endpoint refused the key."
        )
        visit(page, host, "shopkeeper")
        expect(row_of(page, "shop").locator(".receipt")).not_to_have_text("…")
        expect(strip).to_be_empty()
