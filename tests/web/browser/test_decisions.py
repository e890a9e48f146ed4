"""Plans that wait, answers to a part of one, tidying, and what was said."""

from datetime import UTC, datetime

from coldsnap.consolidation import ModelError, Reviewer
from coldsnap.history import SessionHistory
from coldsnap.ports.turns import Work, turn_events
from tests.consolidation.host import proposal, put, record
from tests.web.browser.pages import button, record_of, refresh, review, row_of, visit
from tests.web.sites import BLOG_CWD

MARCH, MAY = (datetime(2025, month, 1, tzinfo=UTC) for month in (3, 5))


def test_the_inbox_holds_a_viewers_plans_and_needs_no_model(page, expect, dialog, host):
    host.do(host.start, "tabs", "set tabs=Use tabs;", "set a=B;", title="Tabs")
    host.do(host.start, "gone", "set cents=Use cents;")
    host.do(host.start, "blog", "set x=Y;", cwd=BLOG_CWD)
    for session_id in "tabs", "gone", "blog":
        host.do(host.reviewer().propose, session_id)
    host.do(host.sessions.delete, "gone")
    host.mount.app = host.app(reviewer=Reviewer(host.pipeline, host.memory, None, host.reviews))
    visit(page, host, "shopkeeper")
    inbox = page.get_by_label("Waiting plans")
    expect(inbox.locator("li")).to_have_text(["Tabsshop · 2 to add", "goneshop · 1 to add"])
    button(inbox, "Tabs").click()
    button(dialog, "Approve").click()
    expect(dialog.locator("blockquote")).to_contain_text(["set a=B;", "set tabs=Use tabs;"])
    button(dialog, "Done").click()
    expect(inbox).to_contain_text("1 plan waits")
    expect(button(inbox, "gone")).to_be_focused()
    page.keyboard.press("Enter")
    button(dialog, "Discard").click()
    button(dialog, "Done").click()
    expect(inbox).to_have_count(0)
    assert host.do(host.remembered) == {"tabs": "Use tabs", "a": "B"}


def test_opening_a_waiting_plan_never_asks_the_model(page, expect, dialog, host):
    for session_id in "first", "second":
        host.do(host.start, session_id, f"set tabs=The {session_id};")
        host.do(host.reviewer().propose, session_id)
    host.do(host.start, "redone", "set a=B;")
    host.do(host.review, "redone")
    host.do(host.write)
    host.do(host.reviewer().propose, "redone", redo="all")
    visit(page, host)
    inbox, asked = page.get_by_label("Waiting plans"), len(host.model.requests)
    for session_id in "redone", "first":
        button(inbox, session_id).click()
        expect(dialog.locator("blockquote")).to_be_visible()
        button(dialog, "Approve").click()
        button(dialog, "Done").click()
    button(inbox, "second").click()  # Its record has been written since.
    button(dialog, "Approve").click()
    expect(button(dialog, "Propose again")).to_be_visible()
    assert len(host.model.requests) == asked
    assert host.do(host.remembered) == {"a": "B", "tabs": "The first"}


def test_a_part_is_approved_also_after_the_plan_was_checked_again(page, expect, dialog, host):
    host.do(host.start, "s1", "set tabs=Use tabs; set cents=Use cents;")
    visit(page, host)
    review(page, "s1")
    dialog.get_by_label("Include cents").uncheck()
    host.do(host.write, record("other", "Meanwhile."))
    button(dialog, "Approve 1 change").click()
    expect(dialog).to_contain_text("Approve it once more.")
    button(dialog, "Approve 1 change").click()
    expect(dialog).to_contain_text("Declined: cents")
    assert host.do(host.remembered) == {"tabs": "Use tabs", "other": "Meanwhile."}

    button(dialog, "Undo").click()
    button(dialog, "No, keep it").click()
    expect(button(dialog, "Undo")).to_be_focused()
    page.keyboard.press("Enter")
    button(dialog, "Yes, undo").click()
    button(dialog, "Done").click()
    expect(row_of(page, "s1")).to_contain_text("Undone")
    page.get_by_label("Latest review").select_option(label="Not up to date")
    expect(page.get_by_text("No Session matches")).to_be_visible()


def test_a_plan_that_another_review_has_settled_asks_for_no_approval(page, expect, dialog, host):
    host.do(host.start, "s1", "set tabs=Use tabs;")
    visit(page, host)
    review(page, "s1")
    expect(button(dialog, "Approve")).to_be_visible()
    host.do(host.touch, "s1")
    host.do(host.review, "s1")
    host.do(host.touch, "s1")
    button(dialog, "Approve").click()
    expect(dialog).to_contain_text("Nothing is left to approve.")
    expect(dialog).not_to_contain_text("once more")


def test_what_was_held_back_is_accepted_before_or_after(page, expect, dialog, host):
    host.do(host.start, "new", "set a=New; set b=New;", at=MAY)
    host.do(host.review, "new")
    host.do(host.start, "old", "set a=Old; set b=Old;", at=MARCH)
    visit(page, host)
    review(page, "old")
    expect(dialog).to_contain_text("Held back, because something newer was said or done: a, b")
    dialog.get_by_label("Include a").check()
    button(dialog, "Approve 1 change").click()
    expect(dialog).to_contain_text("Committed.")
    assert host.do(host.remembered) == {"a": "Old", "b": "New"}
    button(dialog, "Accept b").click()
    expect(dialog.locator(".change h3")).to_have_text(["b"])
    assert host.do(host.remembered) == {"a": "Old", "b": "Old"}


def test_an_observation_shows_its_work_and_a_suggestion_goes_global(page, expect, dialog, host):
    work = Work(command="make <b>test</b>", exit_code=2, output="No rule to make target")
    tools = [("shell", False, work), ("edit", True, Work(paths=("Makefile",)))]
    host.do(host.start, "s1")
    host.do(host.sessions.append, "s1", turn_events(user="Always be brief", tools=tools))
    brief = {"quote": "Always be brief", "everywhere": True}
    host.model.script = [
        lambda data: proposal(
            put("check", "Run make check", data["turns"][0]),
            put("brief", "Be brief", data["turns"][0], type="feedback") | brief,
        )
    ]
    host.mount.app = host.app(reviewer=host.reviewer(learn_from="work"), global_memory=True)
    visit(page, host)
    review(page, "s1")
    expect(dialog.locator(".change .tags")).to_have_text(["suggested as global", "observed"])
    steps = ["Ranmake <b>test</b> failed, exit 2No rule to make target", "EditedMakefile"]
    expect(dialog.get_by_label("Work").last.locator("li")).to_have_text(steps)
    button(dialog, "Approve").click()
    button(dialog, "Done").click()
    button(row_of(page, "s1"), "Committed").click()
    expect(dialog.get_by_label("Work").last.locator("li")).to_have_text(steps)
    button(dialog, "Done").click()

    row_of(page, "s1").get_by_role("link").click()
    shown = page.get_by_label("Records to show")
    for label, name in {"Observed": "check", "Suggested as global": "brief"}.items():
        shown.select_option(label=label)
        expect(page.locator(".record h3")).to_have_text([name])
    shown.select_option(label="All records")
    button(page, "Make global brief").click()
    button(dialog, "Move to global memory").click()
    expect(page.locator(".record h3")).to_have_text(["check"])
    page.get_by_label("Find records").fill("briefs")
    expect(record_of(page, "brief").locator(".tags")).to_have_text(["feedback", "global"])
    button(page, "Pin brief").click()
    expect(record_of(page, "brief")).to_contain_text("Pinned")


def test_tidying_makes_the_ticked_merges_and_can_be_undone(page, expect, dialog, host):
    before = {"a": "one", "b": "uno", "x": "two", "y": "due"}
    host.do(host.write, *(record(*each) for each in before.items()))
    host.do(host.start, "s1")
    merges = [{"replaces": [*n], "record": record(n[0], "both").model_dump()} for n in ("ab", "xy")]
    host.model.script = [ModelError("its own words", cause="timed-out"), {"merges": merges}]
    visit(page, host, view="#memory")
    button(page, "Tidy").click()
    assert not host.model.requests
    button(dialog, "Ask the model").click()
    expect(dialog).to_contain_text("The model did not answer in time.")
    button(dialog, "Try again").click()
    dialog.get_by_label("Include x").uncheck()
    button(dialog, "Approve 1 merge").click()
    expect(dialog.get_by_role("heading", name="Tidied")).to_be_visible()
    assert host.do(host.remembered) == {"a": "both", "x": "two", "y": "due"}
    button(dialog, "Undo").click()
    button(dialog, "Yes, undo").click()
    expect(dialog).to_contain_text("Undone.")
    assert host.do(host.remembered) == before


def test_conversations_are_searched_and_read_around_a_match(page, expect, dialog, host):
    said = "Hello.", "We chose <i>Redis</i>\nfor queues.", "Bye."
    host.do(host.start, "s1", *said, title="Queues")
    host.do(host.start, "s2", "Redis is for the blog.", cwd=BLOG_CWD)
    host.mount.app = host.app(history=SessionHistory(host.pipeline, host.reviewer().manager))
    visit(page, host, "shopkeeper", view="#memory")
    page.get_by_label("Find records").fill("redis")
    button(page, "Search conversations").click()
    expect(dialog.locator(".said p")).to_have_text([said[1], "Noted."])
    button(dialog, "Queues").click()
    expect(dialog.locator("blockquote")).to_contain_text(said)
    button(dialog, "Back to the results").click()
    expect(button(dialog, "Queues")).to_be_focused()
    dialog.get_by_label("Words that were said").fill("zebra")
    page.keyboard.press("Enter")
    expect(dialog).to_contain_text("Nothing that was said matches")


def test_a_refused_conversation_says_that_it_is_set_aside(page, expect, host):
    host.do(host.start, "s1", "Hello.")
    host.model.script = [ModelError("no", cause="content-refused")]
    host.do(host.reviewer().review_all, idle=0)
    visit(page, host)
    refresh(page)
    expect(row_of(page, "s1").locator(".receipt button")).to_have_text("Set aside")
    expect(row_of(page, "s1").locator(".remedy")).to_contain_text("with another model")
