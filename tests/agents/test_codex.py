"""What the rollouts of a Codex Session give: its Snapshot, and its evidence."""

import json
import shutil
from datetime import datetime, timedelta

import pytest

from benchmarks import agent_logs
from benchmarks.agent_logs import CodexLog
from coldsnap import CorruptSession, SessionRefused
from tests.agents.support import CWD, causes, said, snapshots, tools, turns


@pytest.fixture
def legacy(tmp_path):
    return CodexLog(tmp_path / "home", CWD, history_mode="legacy", cli_version="0.80.0")


def old_turn(log, user, answer, *between):
    """As 0.80.0 stores it: no kinds, and neither a start nor an end."""
    log.write(log.message(user, None), log.event("user_message", message=user), *between)
    log.write(log.event("agent_message", message=answer))


def call(log, name, output, **arguments):
    return [
        log.response("function_call", name=name, call_id=name, arguments=json.dumps(arguments)),
        log.response("function_call_output", call_id=name, output=output),
    ]


def reverted_twice(log):
    log.turn("One", "1")
    log.turn("Taken back")
    log.take_back(1)
    log.turn("Two", "2")
    log.turn("Taken back too")
    log.take_back(1)
    log.turn("Three", "3")
    return [("One", "1"), ("Two", "2"), ("Three", "3")]


def test_a_session_spans_files_that_may_be_archived_and_compressed(codex):
    expected = reverted_twice(codex)
    [first] = snapshots(codex)
    for change in (lambda: None, codex.archive, codex.compress):
        change()
        [snapshot] = snapshots(codex)
        assert (said(codex), snapshot.header) == (expected, first.header)
    assert (first.archived, snapshot.archived, causes(codex)) == (False, True, [])


def test_the_files_of_a_session_may_lie_in_the_folders_of_different_days(tmp_path):
    log = CodexLog(tmp_path, CWD, began=datetime.now() - timedelta(days=40))
    expected = reverted_twice(log)
    assert said(log) == expected
    assert len(snapshots(log)) == 1 < len({path.parent for path in log.paths})


def test_the_revision_covers_every_file(codex):
    reverted_twice(codex)
    revisions = {snapshots(codex)[0].revision}
    for path in codex.paths:
        path.write_bytes(path.read_bytes() + b"\n")
        revisions.add(snapshots(codex)[0].revision)
    assert len(revisions) == 4


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.unlink(), "earlier turns are in a missing file"),
        (lambda path: path.write_bytes(path.read_bytes()[:600]), "was cut or edited"),
        (
            lambda path: path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n")),
            "line ends were converted",
        ),
    ],
)
def test_a_spoilt_earlier_file_is_an_error_and_not_a_shorter_conversation(codex, spoil, cause):
    reverted_twice(codex)
    spoil(codex.paths[1])
    with pytest.raises(CorruptSession, match=cause):
        turns(codex)


def test_a_damaged_newest_file_does_not_bring_reverted_turns_back(codex):
    reverted_twice(codex)
    codex.path.write_bytes(b"\0" * 100 + b"\n")
    assert (snapshots(codex), causes(codex)) == ([], ["its first line is not JSON in UTF-8"])


def test_a_revert_that_a_crash_cut_short_does_not_hide_later_turns(codex, monkeypatch):
    codex.turn("One", "1")
    codex.turn("Two", "2")
    codex.take_back(1)
    assert said(codex) == [("One", "1")]
    codex.paths.pop()  # Codex's database still names the first file.
    monkeypatch.setattr(agent_logs, "timestamp", lambda: "2999-01-01T00:00:00Z")
    codex.turn("Three", "3")
    assert said(codex) == [("One", "1"), ("Two", "2"), ("Three", "3")]


def test_the_plain_file_counts_while_a_compressed_one_is_beside_it(codex):
    codex.turn("One", "1")
    codex.path.with_suffix(".jsonl.zst").write_bytes(b"half written")
    assert (said(codex), causes(codex)) == ([("One", "1")], [])


def test_a_compressed_file_that_is_cut_short_is_an_error(codex):
    for number in range(600):
        codex.turn(f"Prompt {number}")
    codex.compress()
    codex.path.write_bytes(codex.path.read_bytes()[:-20])
    with pytest.raises(CorruptSession, match="cut short"):
        turns(codex)


def test_a_copy_in_the_archive_is_ambiguous(codex):
    codex.turn("One")
    (codex.home / "archived_sessions").mkdir()
    shutil.copy(codex.path, codex.home / "archived_sessions")
    with pytest.raises(SessionRefused) as refusal:
        turns(codex)
    assert refusal.value.code == "ambiguous"


def test_a_paginated_fork_needs_nothing_of_its_parent(codex):
    codex.turn("Inherited")
    base = {"thread_id": codex.id, "end_byte_offset": codex.path.stat().st_size}
    fork = CodexLog(codex.home, CWD, forked_from_id=codex.id, history_base=base)
    fork.turn("Own", "1")
    fork.turn("Taken back")
    fork.take_back(1)
    assert said(fork) == [("Own", "1")]
    codex.path.unlink()
    assert said(fork) == [("Own", "1")]


def test_a_legacy_fork_begins_at_its_own_settings(legacy):
    fork = CodexLog(legacy.home, CWD, forked_from_id=legacy.id, history_mode="legacy")
    fork.write(("session_meta", {"id": legacy.id, "cwd": "/srv/parent"}))
    for owner, user in (legacy, "Inherited"), (fork, "Own"), (fork, "Resumed"):
        fork.write(fork.event("thread_settings_applied", thread_id=owner.id))
        old_turn(fork, user, "1")
    assert said(fork) == [("Own", "1"), ("Resumed", "1")]


def test_a_subagent_has_only_its_own_answers(codex):
    meta = {"source": {"subagent": "review"}, "subagent_history_start_ordinal": 6}
    child = CodexLog(codex.home, CWD, session_id=codex.id, **meta)
    child.turn("The parent's prompt", "The parent's answer")
    child.turn("A model's task", "Done")
    listed = {each.header.id: each.header.subagent for each in snapshots(codex)}
    assert listed == {codex.session_id: False, child.session_id: True}
    assert said(child) == [("Done",)]


def test_a_rollback_counts_steered_messages(legacy):
    old_turn(legacy, "One", "1", legacy.message("<b>Steered</b>", None))
    old_turn(legacy, "Taken back", "2", legacy.message("Steered too", None))
    legacy.write(legacy.event("thread_rolled_back", num_turns=2))
    old_turn(legacy, "Three", "3")
    assert said(legacy) == [("One", "<b>Steered</b>", "1"), ("Three", "3")]


@pytest.mark.parametrize("kind", [None, "injected"])
def test_injected_text_stays_out(codex, kind):
    injected = [
        "# AGENTS.md instructions for /srv/shop\n\nMEMORY",
        "<environment_context>\n</environment_context>",
        "<skill>\nSKILL\n</skill>",
        '<hook_prompt id="1">HOOK</hook_prompt>',
        "<user_shell_command>ls</user_shell_command>",
    ]
    memory = codex.response("message", role="developer", content=[{"text": "MEMORY"}])
    codex.write(*(codex.message(text, kind) for text in injected), memory)
    assert (said(codex), causes(codex)) == ([], [])
    codex.write(codex.event("task_started"), *codex.user(injected[1]))
    codex.write(*(codex.message(text, kind) for text in injected), codex.answer("1"))
    assert said(codex) == [(injected[1], "1")]


def test_a_review_is_left_out(codex):
    codex.turn("One", "1")
    _, copied = codex.item("UserMessage", content=[{"type": "text", "text": "Review this"}])
    codex.write(
        codex.event("task_started"),
        ("event_msg", copied | {"thread_id": "the reviewer"}),
        codex.answer("Findings"),
        codex.event("task_complete"),
    )
    assert said(codex) == [("One", "1")]


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ("# Context from my IDE setup:\n\nTABS\n\n## My request for Codex:\nFix it", "Fix it"),
        ("# Files mentioned by the user:\n\na.py\n## My request for Codex:\nFix it", "Fix it"),
        ("# Rules:\nUse tabs", "# Rules:\nUse tabs"),
        ("What is\n## My request for Codex:\nfor?", "What is\n## My request for Codex:\nfor?"),
    ],
)
def test_an_editors_preamble_is_removed(codex, stored, expected):
    codex.turn(stored, "1")
    assert said(codex) == [(expected, "1")]


def test_steering_shares_a_turn_and_the_last_final_answer_counts(codex):
    codex.write(codex.event("task_started"), *codex.user("One"), codex.answer("First"))
    codex.write(*codex.user("One"), codex.answer("Second"), codex.answer("Bye", "commentary"))
    assert said(codex) == [("One", "One", "Second")]


def test_interrupted_failed_and_killed_turns_keep_their_prompts(codex):
    ends = {
        "Interrupted": [codex.event("turn_aborted")],
        "Failed": [codex.event("task_complete", error={"message": "400"})],
        "Killed": call(codex, "shell", ""),
    }
    for user, end in ends.items():
        codex.write(codex.event("task_started"), *codex.user(user), codex.answer("So", None), *end)
    codex.turn("Resumed", "1")
    assert said(codex) == [*((user, None) for user in ends), ("Resumed", "1")]


def test_a_compaction_adds_and_removes_nothing(codex):
    codex.turn("One", "1")
    summary = [{"type": "output_text", "text": "SUMMARY"}]
    codex.write(
        codex.event("task_started"),
        *codex.user("Two"),
        codex.response("message", role="assistant", content=summary),
        ("compacted", {"message": "SUMMARY", "replacement_history": [codex.message("One")[1]]}),
        codex.answer("2"),
    )
    assert said(codex) == [("One", "1"), ("Two", "2")]


def test_tool_outcomes_come_from_items_or_else_from_outputs(codex):
    codex.write(
        *codex.user("Run them"),
        *call(codex, "good", "Exit code: 0\nOutput:\nExit code: 1"),
        *call(codex, "bad", "Process exited with code 2\nOutput:\n"),
        *call(codex, "old", json.dumps({"output": "", "metadata": {"exit_code": 1}})),
        *call(codex, "declined", "Fine"),
        codex.item("CommandExecution", id="declined", status="declined"),
        codex.item("McpToolCall", server="docs", tool="find", status="completed"),
        codex.item("CommandExecution", source="user_shell", status="completed"),
    )
    assert tools(turns(codex)[0]) == [
        ("good", "succeeded"),
        ("bad", "failed"),
        ("old", "failed"),
        ("declined", "failed"),
        ("mcp__docs__find", "succeeded"),
    ]


def test_answers_to_questions_count_unless_they_are_secret(codex):
    questions = [
        {"id": "db", "question": "Which database?"},
        {"id": "key", "question": "Its password?", "isSecret": True},
    ]
    given = {"db": {"answers": ["Other", "user_note: SQLite"]}, "key": {"answers": ["x"]}}
    output = json.dumps({"answers": given})
    codex.write(*codex.user("Go"), *call(codex, "request_user_input", output, questions=questions))
    answers = [(each.question, each.answer) for each in turns(codex)[0].answers]
    assert answers == [("Which database?", "Other\nSQLite")]


def test_the_title_is_the_last_name_and_no_part_of_the_revision(codex):
    codex.turn("One")
    [before] = snapshots(codex)
    codex.rename("First")
    with (codex.home / "session_index.jsonl").open("a") as index:
        index.write("{torn\n")
    codex.rename("Second")
    [after] = snapshots(codex)
    assert (before.title, after.title, after.revision) == (None, "Second", before.revision)
