"""What is particular to Gemini CLI's logs."""

import io
import json
import os
import shutil
from datetime import UTC, datetime, timedelta
from hashlib import sha256

import pytest

from benchmarks import agent_logs
from benchmarks.agent_load import agent_running
from benchmarks.agent_logs import GeminiCliLog, timestamp
from coldsnap.adapters.gemini_cli import connector
from coldsnap.adapters.gemini_cli.connector import CONNECTOR
from tests.agents.support import CWD, causes, is_live, report, said, snapshots, tools, turns, work


def rows(log):
    return [json.loads(line) for line in log.path.read_bytes().splitlines()]


def rebuild(log, *texts):
    """Appends a context again, as pairs of a prompt and an answer, and removes the old one."""
    removed = [row["id"] for row in rows(log) if "id" in row]
    copies = [
        log.message(("user", "gemini")[at % 2], [{"text": text}]) for at, text in enumerate(texts)
    ]
    log.write(*copies, {"$patch": {"removeIds": removed}})
    return copies


@pytest.mark.parametrize("summary", [(), ("In plain words", "Got it.")])
def test_a_rebuilt_context_repeats_nothing_and_a_rewind_to_a_copy_undoes_its_original(
    gemini, summary
):
    gemini.turn("Yes", "1")
    gemini.turn("Yes", "2")
    copies = rebuild(gemini, *summary, "Yes", "2")
    gemini.turn("Three", "3")
    assert said(gemini) == [("Yes", "1"), ("Yes", "2"), ("Three", "3")]
    gemini.write({"$rewindTo": copies[-2]["id"]})
    assert said(gemini) == [("Yes", "1")]


@pytest.mark.parametrize(
    ("events", "kept"),
    [
        ("cancelled rewind next", True),
        ("rewind cancelled next", True),
        ("rewind error next", True),
        ("rewind", True),
        ("rewind resume next", True),
        ("removal next", True),
        ("declined cancelled rewind next", True),
        ("answer rewind", False),
        ("answer rewind next", False),
        ("resume rewind next", False),
        ("stopped cancelled rewind next", False),
    ],
)
def test_only_a_persons_rewind_takes_a_prompt_back(gemini, events, kept):
    prompt = gemini.user("One")
    made = {
        "cancelled": gemini.message("info", "Request cancelled."),
        "error": gemini.message("error", "[API Error]"),
        "answer": gemini.reply("1"),
        "stopped": gemini.call("run_shell_command", {}, "cancelled"),
        "declined": gemini.reply("", toolCalls=[{"status": "success"}, {"status": "cancelled"}]),
        "rewind": {"$rewindTo": prompt["id"]},
        "removal": {"$patch": {"removeIds": [prompt["id"]]}},
        "resume": {"$set": {"sessionId": gemini.id}},
        "next": gemini.user("Two"),
    }
    gemini.write(prompt, *map(made.get, events.split()))
    assert (("One", None) in said(gemini), "One" in str(said(gemini))) == (kept, kept)


def test_a_person_can_rewind_to_a_shell_escape_but_a_notice_takes_nothing_back(gemini):
    shell = gemini.user("I ran the following shell command:\nls")
    notice = gemini.message("info", "Hello")
    gemini.write(notice, gemini.user("Failed"), {"$rewindTo": notice["id"]}, shell)
    gemini.turn("Undone", "1")
    gemini.write({"$rewindTo": shell["id"]})
    assert said(gemini) == [("Failed", None)]


def test_what_the_program_says_in_the_users_role_is_left_out(gemini):
    log, shown = gemini, [{"text": "/deploy now"}]
    log.write(
        log.user("Here is the user's editor context as a JSON object. HIDDEN"),
        log.user("HIDDEN", "<hook_context>HIDDEN</hook_context>", displayContent=shown),
        log.reply("Half"),
        log.user("Please continue.", displayContent=shown),
        log.user("System: Potential loop detected. HIDDEN"),
        log.user("User has manually exited Plan Mode. Switching to HIDDEN."),
        log.user("- **Workspace Directories:**\n  - /HIDDEN"),
        log.user("User steering update:\n<user_input>\nTo staging\n</user_input>\nHIDDEN"),
        log.reply("Done"),
        log.message(
            "gemini", [{"text": "[The previous response was interrupted before it completed.]"}]
        ),
        log.user("See @a", "\n--- Content from referenced files ---", "HIDDEN"),
    )
    assert said(log) == [("/deploy now", "To staging", "Done"), ("See @a", None)]


def test_work_and_answers(gemini):
    log, shell, plan = gemini, "run_shell_command", "/h/.gemini/tmp/shop/1/plans/a.md"
    wrapped = "<untrusted_context>\nOutput: {}\nProcess Group PGID: 7\n</untrusted_context>".format
    refused = log.call(shell, {"command": "rm a"}, "cancelled", error="User denied execution.")
    log.write(
        log.user("One"),
        log.call(shell, {"command": "make"}, output=wrapped("no rule\nExit Code: 2")),
        log.call(shell, {"command": "make all"}, output=wrapped("Exit Code: 1\nHIDDEN")),
        refused,
        {"$rewindTo": refused["id"]},
        log.call("replace", {"file_path": "/h/.gemini/GEMINI.md", "new_string": "Likes tabs"}),
        log.call("write_file", {"file_path": plan, "content": "Use A"}),
        log.call("exit_plan_mode", {}, output="Plan approved. Switching"),
        log.call("ask_user", {"questions": [{"question": "?"}]}, output='{"answers":{"0":"B"}}'),
    )
    [turn] = turns(log)
    assert tools(turn)[:2] == [(shell, "failed"), (shell, "succeeded")]
    assert [each.answer for each in turn.answers] == ["B"]
    assert work(log) == [
        {"command": "make", "status": "failed", "exitCode": 2, "output": "no rule"},
        {"command": "make all", "status": "succeeded"},
        {"command": "rm a", "status": "refused"},
        {"memoryNote": "Likes tabs"},
        {"tool": "write_file", "paths": [plan], "status": "succeeded"},
        {"approvedPlan": "Use A"},
    ]


def test_a_fork_has_only_its_own_turns(gemini):
    inherited = gemini.user("Inherited", timestamp="2020-01-01T00:00:00Z")
    gemini.write(gemini.message("info", "Imported session from a", id="import-1"), inherited)
    gemini.turn("Own", "1")
    assert said(gemini) == [("Own", "1")]
    gemini.write({"$rewindTo": inherited["id"]})
    assert said(gemini) == []


def test_the_files_that_a_resume_leaves_are_one_session(gemini):
    gemini.turn("One", "1")
    GeminiCliLog(gemini.home, CWD, gemini.id)
    gemini.path = gemini.path.with_name(f"session-2027-01-01T00-00-{gemini.id[:8]}.jsonl")
    gemini.turn("Two", "2")  # With no header.
    assert (said(gemini), causes(gemini)) == ([("One", "1"), ("Two", "2")], [])


def test_a_resume_within_the_minute_leaves_a_numbered_file(tmp_path):
    log = GeminiCliLog(tmp_path, CWD, "abcdef12-3456")
    log.turn("One", "1")
    log.path = log.path.with_name(log.path.name.replace("abcdef12", "1-abcdef12"))
    log.turn("Two", "2")
    assert (said(log), causes(log)) == ([("One", "1"), ("Two", "2")], [])


def test_an_older_releases_file_is_read_until_it_has_been_copied(gemini):
    gemini.turn("One", "1")
    header, *messages, _ = rows(gemini)
    older = gemini.home / "tmp" / sha256(CWD.encode()).hexdigest() / "chats"
    older.mkdir(parents=True)
    (older / gemini.path.stem).with_suffix(".json").write_text(
        json.dumps(header | {"messages": messages}, indent=2)
    )
    (gemini.home / "projects.json").write_text(json.dumps({"projects": {CWD: "shop"}}))
    gemini.path.unlink()
    assert (said(gemini), snapshots(gemini)[0].header.cwd) == ([("One", "1")], CWD)
    shutil.copytree(older, gemini.path.parent, dirs_exist_ok=True)
    gemini.write(header, *messages)
    gemini.turn("Two", "2")
    assert (said(gemini), causes(gemini)) == ([("One", "1"), ("Two", "2")], [])


def test_what_a_later_start_adds_makes_no_session_recent_or_live(gemini, monkeypatch):
    then = timestamp(datetime.now(UTC) - timedelta(days=25))
    monkeypatch.setattr(agent_logs, "timestamp", lambda: then)
    gemini.turn("One")
    with agent_running("gemini-cli", gemini.home):
        assert is_live(gemini, quiet_for=0)
        gemini.rename("A title")
        assert not is_live(gemini, quiet_for=0)
    assert [each.title for each in report(gemini).expiring] == ["A title"]
    settings = '// Mine\n{"general": {"sessionRetention": {"maxAge": "8w"}}}'
    (gemini.home / "settings.json").write_text(settings)
    assert report(gemini).expiring == ()


def test_a_prompt_brings_the_memory_only_if_the_context_lacks_it(gemini):
    payload = {"session_id": gemini.id, "cwd": CWD, "transcript_path": os.fspath(gemini.path)}
    assert CONNECTOR.reply(payload | {"hook_event_name": "SessionStart"}, "Use <b>.", "") == ""
    payload["hook_event_name"] = "BeforeAgent"

    def prompt(memory):
        if gives := CONNECTOR.event_of(payload).moment == "compact":
            gives = memory not in CONNECTOR.in_context(payload)
        reply = json.loads(CONNECTOR.reply(payload, memory, ""))
        text = reply["hookSpecificOutput"]["additionalContext"]
        text = text.replace("<", "&lt;").replace(">", "&gt;")
        row = gemini.user("Hi", *[f"<hook_context>{text}</hook_context>"] * gives)
        gemini.write(row, gemini.reply("Hello"))
        return row["id"] if gives else None

    first = prompt("Use <b>.")
    assert first
    assert not prompt("Use <i>.")
    gemini.write({"$rewindTo": first})
    assert prompt("Use <b>.")
    rebuild(gemini, "A summary", "Got it.")
    assert prompt("Use <b>.")
    for memory, is_given in ("Use <b>.", False), ("Use <i>.", True):
        gemini.write({"$set": {"sessionId": gemini.id}})
        assert bool(prompt(memory)) == is_given


def test_the_hook_reads_a_log_in_blocks(gemini, monkeypatch):
    class Counted(io.FileIO):
        def read(self, *size):
            reads.append(size)
            return super().read(*size)

        def readinto(self, buffer):
            reads.append(len(buffer))
            return super().readinto(buffer)

    reads = []
    gemini.turn("x" * 100_000)
    monkeypatch.setattr(connector, "open_regular", Counted)
    connector.CONNECTOR.in_context({"transcript_path": str(gemini.path)})
    assert 0 < len(reads) < 100
