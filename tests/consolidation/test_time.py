"""The newest statement wins, and what a person took away stays away, whatever the model says."""

import json
import os
from datetime import UTC, datetime, timedelta

import pytest

from coldsnap import turn_events
from coldsnap.adapters.markdown import MarkdownMemory
from coldsnap.consolidation import Reviewer
from coldsnap.evidence import projection
from coldsnap.runtime.clock import now
from tests.consolidation.host import CWD, WORKSPACE, proposal, put, record
from tests.loops import anyio_backend  # noqa: F401 - for pytest to find

pytestmark = pytest.mark.anyio

JANUARY, MARCH, APRIL, MAY = (datetime(2025, month, 1, tzinfo=UTC) for month in (1, 3, 4, 5))


def later():
    return now() + 1000


@pytest.mark.parametrize("order", ["set tool=pip;", "drop tool;"])
async def test_an_older_turn_changes_no_newer_record_and_the_rest_lands(host, order):
    host.start("march", "set tool=uv;", at=MARCH)
    host.start("january", f"{order} set other=1;", at=JANUARY)
    await host.review("march")
    receipt = await host.review("january")
    assert await host.remembered() == {"tool": "uv", "other": "1"}
    assert (receipt.state, receipt.held_back) == ("committed", ("tool",))
    assert "tool" in receipt.detail
    data = json.loads(host.model.requests[1].data)
    assert data["turns"][0]["date"] == "2025-01-01T00:00:00Z"
    assert data["workspaceRecords"][0]["date"] == "2025-03-01T00:00:00Z"


@pytest.mark.parametrize(("newest", "kept"), [("set tool=uv;", {"tool": "uv"}), ("drop tool;", {})])
async def test_saying_it_again_or_withdrawing_it_is_a_statement_too(host, newest, kept):
    for name, said, at in (
        ("a", "set tool=uv;", MARCH),
        ("b", newest, MAY),
        ("c", "set tool=pip;", APRIL),
    ):
        host.start(name, said, at=at)
        await host.review(name)
    assert await host.remembered() == kept


async def test_a_held_plan_does_not_land_over_what_was_said_again_since(host):
    host.start("a", "set tool=uv;", at=MARCH)
    host.start("b", "set tool=pip;", at=APRIL)
    host.start("c", "set tool=uv;", at=MAY)
    await host.review("a")
    held = await host.reviewer().propose("b")
    await host.review("c")
    assert (await host.reviewer().commit(held)).state == "target-conflict"
    assert (await host.review("b")).held_back == ("tool",)
    assert (await host.remembered(), len(host.model.requests)) == ({"tool": "uv"}, 3)


async def test_a_batch_goes_by_the_dates_of_the_unreviewed_turns(host):
    host.start("resumed", "Hello.", at=JANUARY)
    await host.review("resumed")
    host.say("resumed", "May.", at=MAY)
    host.start("new", "March.", at=MARCH)
    await host.reviewer().review_all(idle=0, limit=1)
    assert host.model.sent[1:] == [["March."]]


@pytest.mark.parametrize("how", ["by hand", "undo"])
@pytest.mark.parametrize("unreviewed", [[], ["Thanks."]])
async def test_a_removed_record_comes_back_only_if_the_user_says_it_again(host, how, unreviewed):
    host.start("s", "set a=1;", at=MARCH)
    host.start("older", "set a=2;" * (how == "by hand") + "set renamed=1;", at=APRIL)
    reviewer, receipt = host.reviewer(), await host.review("s")
    await (reviewer.undo(receipt.review_id) if how == "undo" else host.write())
    host.say("s", *unreviewed, at=later())
    await host.compact("s", "set a=1;")
    await host.compact("s", "Again: set a=1;")
    await reviewer.commit(await reviewer.propose("s", redo=True))
    assert len(host.model.requests) == 1 + len(unreviewed)
    await host.review("older")
    assert await host.remembered() == {}
    host.say("s", "set a=1;", at=later())
    await host.review("s")
    assert await host.remembered() == {"a": "1"}


async def test_a_summary_has_the_date_of_what_it_retells(host):
    host.start("old", "Use pip.", at=JANUARY)
    await host.compact("old", "set tool=pip;")
    host.start("new", "set tool=uv;", at=MARCH)
    await host.review("new")
    assert (await host.review("old")).held_back == ("tool",)


async def test_a_hand_written_file_is_as_new_as_its_last_save(host, tmp_path):
    host.memory = MarkdownMemory(tmp_path)
    await host.write(record("tool", "uv"))
    os.utime(next(tmp_path.glob("workspaces/*/tool.md")), (MARCH.timestamp(),) * 2)
    for name, at, kept in ("january", JANUARY, "uv"), ("april", APRIL, "april"):
        host.start(name, f"set tool={name};", at=at)
        await host.review(name)
        assert await host.remembered() == {"tool": kept}
    [remembered] = (await host.reviewer().manager.read(WORKSPACE)).records
    assert remembered.date == APRIL


async def test_a_change_to_an_unreadable_record_waits_for_its_repair(host, tmp_path):
    host.memory = MarkdownMemory(tmp_path)
    host.start("march", "set tool=uv;", at=MARCH)
    await host.review("march")
    file = next(tmp_path.glob("workspaces/*/tool.md"))
    whole = file.read_bytes()
    file.write_bytes(whole[4:])
    host.start("april", "set tool=pdm;", at=APRIL)
    assert (await host.review("april")).state == "internal-error"
    file.write_bytes(whole)
    assert (await host.review("april")).state == "committed"
    assert await host.remembered() == {"tool": "pdm"}


async def test_a_clock_that_was_a_year_ahead_makes_no_record_immune(host, monkeypatch):
    ahead = datetime.now(UTC) + timedelta(days=365)
    with monkeypatch.context() as patch:
        patch.setattr("time.time_ns", lambda: int(ahead.timestamp() * 1e9))
        host.start("ahead", "set tool=pip;")
        await host.review("ahead")
    host.start("today", "set tool=uv;")
    await host.review("today")
    assert await host.remembered() == {"tool": "uv"}


async def test_a_redo_is_a_change_of_its_own(host):
    host.start("s", "set a=1;")
    reviewer, first = host.reviewer(), await host.review("s")
    await reviewer.undo(first.review_id)
    host.say("s", "set b=2;")
    await host.review("s")
    await reviewer.propose("s", redo=True)
    assert (await reviewer.receipt(first.review_id)).changes == first.changes
    second = await reviewer.commit(await reviewer.propose("s", redo=True))
    await reviewer.undo(first.review_id)
    assert await host.remembered() == {"a": "1", "b": "2"}
    await reviewer.undo(second.review_id)
    assert await host.remembered() == {"b": "2"}


async def test_any_session_can_be_reviewed_again_whole(host):
    host.start("s", "set a=1;", "set b=2;")
    host.model.script = [proposal()]
    await host.review("s")
    reviewer = host.reviewer()
    await reviewer.commit(await reviewer.propose("s", redo="all"))
    assert await host.remembered() == {"a": "1", "b": "2"}
    assert (await reviewer.review_all(idle=0)).receipts == ()


URL = "postgres://dev:devpass@db"
HIDDEN = "postgres://dev:[REDACTED]@db"
OTHER = "redis://app:otherpass@cache"


@pytest.mark.parametrize(
    ("before", "proposed", "after"),
    [
        (f"Use {URL}", f"Use {HIDDEN}\nPort 5433.", f"Use {URL}\nPort 5433."),
        (f"Use {URL}", f"Staging is at {HIDDEN}:5433", f"Staging is at {URL}:5433"),
        (f"{URL}\n{OTHER}", f"redis://app:[REDACTED]@cache\n{HIDDEN}", f"{OTHER}\n{URL}"),
        (f"{URL}", f"{HIDDEN}\nThe new token is [REDACTED]", f"{URL}\nThe new token is [REDACTED]"),
        (f"Use {URL}", "Use SQLite.", "Use SQLite."),
    ],
)
async def test_a_placeholder_never_replaces_the_users_text(host, before, proposed, after):
    await host.write(record("db", before))
    host.start("s", "Hello.")
    host.model.script = [lambda data: proposal(put("db", proposed, data["turns"][0]))]
    await host.review("s")
    assert await host.remembered() == {"db": after}


async def test_a_secret_follows_its_record_to_a_new_name(host):
    await host.write(record("db", URL))
    host.start("s", f"drop db; set database={HIDDEN};")
    await host.review("s")
    assert await host.remembered() == {"database": URL}


async def test_a_secret_is_not_put_where_the_next_request_would_show_it(host):
    await host.write(record("db", f"Use {URL}"))
    host.start("s", "Hello.")
    host.model.script = [lambda data: proposal(put("db", "Say [REDACTED]@db", data["turns"][0]))]
    await host.review("s")
    assert "keep each [REDACTED]" in host.model.requests[1].correction.problem
    assert await host.remembered() == {"db": f"Use {URL}"}


async def test_a_better_rule_of_redaction_makes_no_turn_new(host, monkeypatch):
    host.start("s", "The magic word is xyzzy.")
    await host.review("s")
    monkeypatch.setattr(projection, "redact", lambda text: text.replace("xyzzy", "[REDACTED]"))
    host.touch("s")
    assert (await host.review("s")).cause == "nothing-new"


async def test_an_answer_to_a_question_is_the_users_word(host):
    host.sessions.create("s", cwd=CWD, events=turn_events(answers=[("Which tool?", "uv " * 9000)]))
    await host.review("s", max_request_bytes=16_384)
    pieces = [json.loads(each.data)["turns"][0]["answers"][0] for each in host.model.requests]
    assert {each["question"] for each in pieces} == {"Which tool?"}
    assert "".join(each["answer"] for each in pieces) == ("uv " * 9000).strip()


async def test_withdrawing_the_only_record_is_no_mass_deletion(host):
    await host.write(record("tabs", "Use tabs."))
    host.start("s", "drop tabs;")
    assert ((await host.review("s")).state, await host.remembered()) == ("committed", {})


async def test_a_mass_deletion_is_reported_once_and_waits_for_consent(host):
    await host.write(*(record(name, "1") for name in "abc"))
    host.start("s", "drop a; drop b; drop c;")
    reviewer = Reviewer(host.pipeline, host.memory, host.model, host.reviews)
    assert [r.cause for r in (await reviewer.review_all(idle=0)).receipts] == ["empties-workspace"]
    host.touch("s")
    again = await reviewer.review_all(idle=0)
    assert (again.receipts, again.skipped[0].reason) == ((), "empties-workspace")
    await reviewer.review_all(idle=0, allow_empty=True)
    assert (await host.remembered(), len(host.model.requests)) == ({}, 1)


async def test_a_correction_in_chinese_finds_its_record_in_a_large_memory(host):
    filler = (record(f"r{n}", f"第{n}条备注，与发布流程有关。" * 20) for n in range(200))  # noqa: RUF001
    await host.write(*filler, record("zz", "安装依赖时使用镜像源"))
    host.start("s", "以后安装依赖不要用镜像源了")
    host.model.script = [lambda data: proposal(put("zz", "不用镜像源", data["turns"][0]))]
    await host.review("s", max_request_bytes=16_384)
    assert (await host.remembered())["zz"] == "不用镜像源"
