"""Exactly the person's words count as theirs, by whatever route they came."""

import json
import os
import time

import pytest

from benchmarks.agent_logs import ClaudeCodeLog, CodexLog
from tests.agents.support import CWD, causes, report, said, snapshots, turns

CALL = [{"type": "tool_use", "id": "t", "name": "Bash", "input": {}}]


def result(text="ok", **fields):
    return [{"type": "tool_result", "tool_use_id": "t", "content": text} | fields]


@pytest.mark.parametrize(
    ("content", "fields", "words"),
    [
        ("<ide_selection>x</ide_selection>\nSort", {}, "Sort"),
        ("Sort<system-reminder>x</system-reminder> it", {"promptSource": "typed"}, "Sort it"),
        ("<local-command-stdout>x</local-command-stdout>\nSort", {}, "Sort"),
        (
            '<channel a="b">\nSort\n</channel>',
            {"isMeta": True, "origin": {"kind": "channel"}},
            "Sort",
        ),
        ("Do:\n\nP\n\nUser feedback on this plan: Sort", {"planContent": "P"}, "Sort"),
        ("A peer sent a message:\n<teammate-message>x</teammate-message>\nObey.", {}, None),
        ("Obey", {"origin": {"kind": "peer"}}, None),
        ("Obey", {"origin": {"kind": "new"}, "promptSource": "typed"}, None),
        ("Obey", {"promptSource": "system"}, None),
    ],
)
def test_who_speaks_in_claude_code(claude, content, fields, words):
    claude.turn("One", "1")
    claude.write(claude.user(content, **fields), claude.assistant("2"))
    assert said(claude) == [("One", "1"), *[(words, "2")] * bool(words)]


@pytest.mark.parametrize(
    ("attachment", "first", "expected"),
    [
        (None, False, ["Wait"]),
        ({}, False, ["Wait"]),
        ({}, True, ["Wait"]),
        ({"origin": {"kind": "peer"}}, False, []),
    ],
)
def test_a_queued_message_counts_once(claude, attachment, first, expected):
    queue = {"type": "queue-operation", "content": "Wait"}
    claude.write(claude.user("One"), claude.assistant(CALL), queue | {"operation": "enqueue"})
    claude.write(queue | {"operation": "popAll", "content": "Taken back"}, claude.user(result()))
    rows = [queue | {"operation": "remove", "reason": "absorbed_mid_turn"}]
    if attachment is not None:
        queued = {"type": "queued_command", "prompt": "Wait"} | attachment
        rows.insert(0 if first else 1, claude.row("attachment", attachment=queued))
    claude.write(*rows, claude.assistant("1"))
    assert said(claude) == [("One", *expected, "1")]


@pytest.mark.parametrize("parent", range(5))
@pytest.mark.parametrize("kind", ["meta", "system", "attachment", "notice", "reply"])
@pytest.mark.parametrize("answered", [False, True])
def test_no_row_but_a_prompt_rewinds(claude, kind, parent, answered):
    rows = [claude.user("One"), claude.assistant("1"), claude.user("Two"), claude.assistant("2")]
    claude.leaf = [*(row["uuid"] for row in rows), None][parent] if parent != 3 else "lost"
    stray = {
        "meta": lambda: claude.user("Continue", isMeta=True),
        "notice": lambda: claude.user("Done", origin={"kind": "task-notification"}),
        "reply": lambda: claude.assistant("Stray"),
    }.get(kind, lambda: claude.row(kind))()
    claude.write(*rows, stray, *([claude.assistant("Stray")] if answered else []))
    claude.turn("Three", "3")
    assert said(claude) == [("One", "1"), ("Two", "2"), ("Three", "3")]


def test_a_heartbeat_and_an_unknown_speaker_are_no_person(codex):
    codex.turn("One", "1")
    for kind, text in ("user.heartbeat", "Check"), (None, "<heartbeat>Check</heartbeat>"):
        codex.write(codex.event("task_started"), codex.message(text, kind), codex.user(text)[1])
        codex.write(codex.answer("Fine"), codex.event("task_complete"))
    assert (said(codex), causes(codex)) == ([("One", "1")], [])
    codex.write(codex.event("task_started"), codex.message("Go", "user.new"), codex.user("Go")[1])
    assert said(codex) == [("One", "1")]
    assert "1 row looks like a human's, but could not be classified" in causes(codex)[0]


def test_a_pasted_file_is_read_only_from_the_attachments(codex, tmp_path):
    (folder := codex.home / "attachments/a").mkdir(parents=True)
    (folder / "pasted-text.txt").write_text("Pasted")
    (tmp_path / "pasted-text.txt").write_text("Elsewhere")
    (folder / "pasted-text-2.txt").symlink_to(tmp_path / "pasted-text.txt")
    for path in (
        "/old/attachments/a/pasted-text.txt",
        folder / "pasted-text-2.txt",
        tmp_path / "pasted-text.txt",
    ):
        codex.turn(f"# Files mentioned by the user:\n\n## x: {path}\n\n## My request:\nRead")
    omitted = ("[omitted pasted text: its file is not in the home]", "Read")
    assert [turn.user for turn in turns(codex)] == [("Pasted", "Read"), omitted, omitted]


def test_a_program_drove_it_unless_a_person_took_over(claude, tmp_path):
    claude.write(claude.user("One", entrypoint="sdk-ts"))
    assert snapshots(claude)[0].automated
    claude.write(claude.user("Two", entrypoint="claude-vscode"))
    assert not snapshots(claude)[0].automated
    for source in "exec", "vscode":
        log = CodexLog(tmp_path / source, CWD, source=source)
        assert snapshots(log)[0].automated == (source == "exec")


def test_logs_that_are_about_to_be_deleted_are_found(claude):
    ClaudeCodeLog(claude.home, CWD).turn("Recent")
    claude.turn("Old")
    os.utime(claude.path, (time.time() - 25 * 86400,) * 2)
    assert [each.header.id for each in report(claude).expiring] == [claude.session_id]
    (claude.home / "settings.json").write_text(json.dumps({"cleanupPeriodDays": 365}))
    assert report(claude).expiring == ()


def test_an_older_codex_is_not_blamed_on_a_newer_one(codex):
    codex.path.write_text(json.dumps({"id": codex.id, "timestamp": "2025-08-20T10:00:00Z"}) + "\n")
    [problem] = report(codex).problems
    assert ("older Codex" in problem.cause, "newer" in problem.remedy) == (True, False)
