"""What is particular to OpenCode's database."""

import json
import os
import sqlite3
from contextlib import closing

import anyio
import pytest

from benchmarks.agent_load import agent_running
from benchmarks.agent_logs import OpenCodeLog
from coldsnap import CorruptSession, LimitExceeded, Limits, UnsupportedFormat
from tests.agents.support import CWD, causes, is_live, port, said, snapshots, tools, turns, work


def sql(log, script):
    with closing(sqlite3.connect(log.path)) as database:
        database.executescript(script)


def test_undone_rows_are_left_out_until_they_are_redone(opencode):
    opencode.turn("One", "1")
    opencode.turn("Two", "2")
    opencode.take_back(1)
    assert said(opencode) == [("One", "1")]
    opencode.update(revert=None)
    assert said(opencode) == [("One", "1"), ("Two", "2")]


def test_an_undo_can_cut_within_a_message(opencode):
    opencode.write(({"role": "user"}, [{"type": "text", "text": text} for text in "AB"]))
    with closing(sqlite3.connect(opencode.path)) as database:
        [(part,)] = database.execute("SELECT max(id) FROM part")
    opencode.update(revert=json.dumps({"messageID": opencode.prompts[0], "partID": part}))
    assert said(opencode) == [("A", None)]


def test_a_fork_has_only_its_own_turns_even_if_it_undoes_an_inherited_one(opencode):
    opencode.write(*opencode.exchange("Inherited", "0"), time=opencode.began - 1)
    opencode.turn("Own", "1")
    assert said(opencode) == [("Own", "1")]
    opencode.take_back(2)
    assert said(opencode) == []


@pytest.mark.parametrize("setup", ["", "DELETE FROM event_sequence", "DROP TABLE event_sequence"])
def test_a_part_that_changes_in_the_wal_changes_the_revision_and_holds_up_no_reader(
    opencode, setup
):
    opencode.turn("One", "half")
    sql(opencode, setup)
    [before] = snapshots(opencode)
    with closing(sqlite3.connect(opencode.path)) as writer:
        change = "data = replace(data, 'half', 'whole'), time_updated = time_updated + 1"
        writer.execute(f"UPDATE part SET {change}")
        if not setup:
            writer.execute("UPDATE event_sequence SET seq = seq + 1")
        assert said(opencode) == [("One", "half")]
        writer.commit()
        [after] = snapshots(opencode)
        assert said(opencode) == [("One", "whole")]
    assert (after.revision != before.revision, after.modified_at > before.modified_at) == (1, 1)


def test_no_table_of_credentials_or_events_is_read(opencode, monkeypatch):
    opencode.turn("One")
    sql(opencode, "CREATE TABLE credential (a); CREATE TABLE account (a); CREATE TABLE event (a)")
    read, connect = set(), sqlite3.connect

    def watched(*arguments, **options):
        database = connect(*arguments, **options)
        database.set_authorizer(lambda act, table, *_: read.add((act, table)) or sqlite3.SQLITE_OK)
        return database

    monkeypatch.setattr(sqlite3, "connect", watched)
    assert (said(opencode), causes(opencode)) == ([("One", "Noted.")], [])
    tables = {table for act, table in read if act == sqlite3.SQLITE_READ}
    assert "part" in tables
    assert tables.isdisjoint(["credential", "account", "event"])


def test_a_read_only_folder_is_read_without_making_files(opencode, monkeypatch):
    opencode.turn("One", "1")
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    assert (said(opencode), os.listdir(opencode.home)) == ([("One", "1")], ["opencode.db"])


def test_a_turn_goes_on_after_a_compaction_and_a_replayed_prompt_counts_once(opencode):
    log = opencode
    for resumption, overflow in (log.user("Go on", synthetic=True), False), (log.user("Two"), True):
        log.write(
            log.user("Two" if overflow else "One"),
            ({"role": "user"}, [{"type": "compaction", "overflow": overflow}]),
            log.reply("A summary", summary=True),
            resumption,
            log.reply("Done"),
        )
    log.write(log.user("A task has finished", synthetic=True), log.reply("I see"))
    assert said(log) == [("One", "Done"), ("Two", "Done")]


def test_work_and_answers(opencode):
    log, plan = opencode, f"{CWD}/.opencode/plans/a.md"
    refusal = "The user rejected permission to use this specific tool call with the following"
    log.write(
        log.user("One"),
        log.call("bash", {"command": "make"}, output="no rule", metadata={"exit": 2}),
        log.call("bash", {"command": "make all"}, output="HIDDEN", metadata={"exit": 0}),
        log.call("bash", {"command": "rm a"}, "error", error=f"{refusal} feedback: Keep it"),
        log.call("webfetch", {}, "error", error="HIDDEN"),
        log.call("write", {"filePath": plan, "content": "Use A"}),
        log.call("edit", {"filePath": plan, "oldString": "A", "newString": "B"}),
        log.call("plan_exit", {}),
        log.call("apply_patch", {"patchText": "*** Update File: a.py\n+HIDDEN"}),
        log.call(
            "question", {"questions": [{"question": "Which?"}]}, metadata={"answers": [["B"]]}
        ),
    )
    [turn] = turns(log)
    assert tools(turn)[:2] == [("bash", "failed"), ("bash", "succeeded")]
    assert [each.answer for each in turn.answers] == ["Keep it", "B"]
    assert work(log) == [
        {"command": "make", "status": "failed", "exitCode": 2, "output": "no rule"},
        {"command": "make all", "status": "succeeded"},
        {"command": "rm a", "status": "refused"},
        {"tool": "write", "paths": [".opencode/plans/a.md"], "status": "succeeded"},
        {"tool": "edit", "paths": [".opencode/plans/a.md"], "status": "succeeded"},
        {"approvedPlan": "Use B"},
        {"tool": "apply_patch", "paths": ["a.py"], "status": "succeeded"},
    ]


def test_opencode_run_is_automated_and_its_quotes_are_not_the_persons(opencode):
    opencode.turn('"Say \\"hi\\" now"', "1")
    assert not snapshots(opencode)[0].automated
    opencode.update(permission='[{"permission":"question","pattern":"*","action":"deny"}]')
    assert (snapshots(opencode)[0].automated, said(opencode)) == (True, [('Say "hi" now', "1")])


def test_of_init_and_of_a_skill_only_the_arguments_are_the_persons(opencode):
    init = (
        "Create or update `AGENTS.md` for this repository.\n\nHIDDEN\n\n"
        "User-provided focus or constraints (honor these):\n{}\n\n## How to investigate\n\nHIDDEN"
    )
    skill = (
        "HIDDEN\n\nBase directory for this skill: /skills/pdf\nRelative paths in this skill "
        "(e.g., scripts/, references/) are relative to this base directory.{}"
    )
    for text in init.format("Be brief"), skill.format("\n\nUse A4"), skill.format(""):
        opencode.turn(text, "Done")
    assert said(opencode)[:2] == [("Be brief", "Done"), ("Use A4", "Done")]
    assert "HIDDEN" not in str(said(opencode))


def test_a_private_passage_stays_private_around_a_pasted_skill(opencode):
    opencode.turn(
        "<private>\n\nBase directory for this skill: /a\nRelative paths in this skill are "
        "relative to this base directory. HIDDEN</private>Hello"
    )
    assert said(opencode) == [("Hello", "Noted.")]


def test_it_is_live_while_an_opencode_has_its_database_open_until_the_hook_says(opencode, tmp_path):
    with agent_running("opencode", tmp_path / "another"):
        assert not is_live(opencode, quiet_for=0)
    with agent_running("opencode", opencode.home):
        with opencode.held():
            assert is_live(opencode, quiet_for=0)
        assert not is_live(opencode, quiet_for=0)


def test_a_bad_row_is_reported_and_hides_no_other(opencode):
    opencode.turn("One", "1")
    opencode.turn("Two", "2")
    OpenCodeLog(opencode.home, CWD, revert="{torn")
    sql(opencode, "UPDATE part SET data = '{' WHERE data LIKE '%One%'")
    assert said(opencode) == [("Two", "2")]
    mark, part = causes(opencode)
    assert ("undo mark" in mark, opencode.id in part, "is not JSON" in part) == (True, True, True)


def test_rows_of_the_newer_runtime_are_not_taken_for_silence(opencode):
    sql(opencode, f"INSERT INTO session_message VALUES ('{opencode.id}')")
    with pytest.raises(UnsupportedFormat, match="format may have changed"):
        turns(opencode)


def test_a_database_that_cannot_be_read_is_an_error_unless_another_can(opencode):
    sql(opencode, "ALTER TABLE session DROP COLUMN directory")
    with pytest.raises(UnsupportedFormat, match="no such column: directory"):
        snapshots(opencode)
    opencode.path.write_text("Not a database. " * 100)
    with pytest.raises(CorruptSession, match=r"opencode\.db: .*not a database"):
        snapshots(opencode)
    opencode.path.rename(opencode.home / "opencode-dev.db")
    (other := OpenCodeLog(opencode.home, CWD)).turn("One", "1")
    assert (said(other), len(causes(other))) == ([("One", "1")], 1)


@pytest.mark.parametrize(
    "limit", [{"max_session_bytes": 10_000}, {"max_event_bytes": 10_000}, {"max_depth": 2}]
)
def test_a_limit_is_an_error_that_names_its_option(opencode, limit):
    opencode.turn("One", tool_output="x" * 20_000)
    with pytest.raises(LimitExceeded, match="--" + next(iter(limit)).replace("_", "-")):
        anyio.run(port(opencode, limits=Limits(**limit)).inspect, opencode.session_id)
