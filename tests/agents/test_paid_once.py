"""Whatever happens to a Session's files, each of its turns goes to the model once."""

import json
import os
import shutil
from unittest.mock import Mock

import pytest

from benchmarks.agent_logs import ClaudeCodeLog, CodexLog
from coldsnap.adapters.claude_code import home as claude_home
from coldsnap.adapters.claude_code.conversation import ClaudeCodeConversation
from coldsnap.adapters.codex import home as codex_home
from coldsnap.cli import main
from coldsnap.consolidation import pending
from tests.agents.support import CWD
from tests.consolidation.conftest import endpoint  # noqa: F401 - for pytest to find


@pytest.fixture
def newly_sent(endpoint, tmp_path, capfd):  # noqa: F811
    """Consolidates a home, and gives the human's messages that the model got for it."""

    def consolidate(home):
        endpoint.bodies.clear()
        where = ["--source", str(home), "--memory", str(tmp_path / "memory"), "--quiet-for", "0"]
        status = main(["consolidate", "--all", "--idle", "0", "--yes", *where])
        assert status == 0, capfd.readouterr()
        asked = [json.loads(json.loads(body)["messages"][1]["content"]) for body in endpoint.bodies]
        return [text for each in asked for turn in each["turns"] for text in turn["user"]]

    return consolidate


@pytest.mark.parametrize("log", ["claude", "codex", "gemini", "opencode"], indirect=True)
def test_after_a_home_is_copied_or_a_turn_is_taken_back(log, newly_sent, tmp_path):
    log.turn("set a=1;")
    log.turn("set b=2;")
    assert newly_sent(log.home) == ["set a=1;", "set b=2;"]
    assert newly_sent(shutil.copytree(log.home, tmp_path / "restored")) == []
    log.take_back(1)
    log.turn("set b=3;")
    assert newly_sent(log.home) == ["set b=3;"]


def test_after_claude_code_moves_a_session_to_another_project(claude, newly_sent):
    claude.turn("set a=1;")
    assert newly_sent(claude.home) == ["set a=1;"]
    claude.move("/srv/blog")
    assert newly_sent(claude.home) == []
    claude.turn("set b=2;")
    assert newly_sent(claude.home) == ["set b=2;"]


def test_after_claude_code_forks(claude, newly_sent):
    claude.turn("set a=1;")
    assert newly_sent(claude.home) == ["set a=1;"]
    fork = ClaudeCodeLog(claude.home, CWD)
    marks = {"sessionId": fork.id, "forkedFrom": {"sessionId": claude.id}}
    fork.write(*(json.loads(line) | marks for line in claude.path.read_bytes().splitlines()))
    assert newly_sent(claude.home) == []
    fork.leaf = claude.leaf
    fork.turn("set b=2;")
    assert newly_sent(claude.home) == ["set b=2;"]


def test_after_codex_archives_compresses_and_forks(codex, newly_sent):
    codex.turn("set a=1;")
    assert newly_sent(codex.home) == ["set a=1;"]
    base = {"thread_id": codex.id, "end_byte_offset": codex.path.stat().st_size}
    codex.archive()
    assert newly_sent(codex.home) == []
    codex.compress()
    assert newly_sent(codex.home) == []
    CodexLog(codex.home, CWD, forked_from_id=codex.id, history_base=base).turn("set b=2;")
    assert newly_sent(codex.home) == ["set b=2;"]


def test_after_codex_migrates_a_legacy_file(tmp_path, newly_sent):
    old = CodexLog(tmp_path / "home", CWD, history_mode="legacy", cli_version="0.80.0")
    for user in "set a=1;", "Taken back", "set b=2;":
        old.write(old.message(user, None), old.event("user_message", message=user))
        old.write(old.event("agent_message", message="Noted."))
        if user == "Taken back":
            old.write(old.event("thread_rolled_back", num_turns=1))
    assert newly_sent(old.home) == ["set a=1;", "set b=2;"]

    old.path.unlink()
    new = CodexLog(old.home, CWD, old.id, cli_version="0.80.0")
    for user in "set a=1;", "set b=2;":  # Each turn starts after the model's copy of its prompt.
        new.write(new.message(user, None), new.event("task_started"), new.user(user)[1])
        new.write(new.answer("Noted.", None), new.event("task_complete"))
    assert newly_sent(new.home) == []
    new.turn("set c=3;")
    assert newly_sent(new.home) == ["set c=3;"]


def test_words_that_an_earlier_release_missed_are_sent(claude, newly_sent, monkeypatch):
    claude.turn("set a=1;")
    claude.write({"type": "queue-operation", "reason": "absorbed_mid_turn", "content": "set b=2;"})
    complete = ClaudeCodeLog(claude.home, CWD)
    complete.turn("set c=3;")
    with monkeypatch.context() as earlier:
        earlier.setattr(pending, "READING", 0)
        earlier.setattr(ClaudeCodeConversation, "_take_absorbed", lambda *_: None)
        assert sorted(newly_sent(claude.home)) == ["set a=1;", "set c=3;"]
    assert newly_sent(claude.home) == ["set b=2;"]
    monkeypatch.delattr(ClaudeCodeConversation, "take_turns")  # Neither log is read again.
    assert newly_sent(claude.home) == []


@pytest.mark.anyio
@pytest.mark.parametrize("agent", ["claude", "codex"])
async def test_the_search_for_copies_opens_no_older_log(tmp_path, monkeypatch, agent):
    if agent == "claude":
        module, reader, home = claude_home, "read_ends", claude_home.ClaudeCodeHome
        logs = [ClaudeCodeLog(tmp_path, CWD) for _ in range(3)]
    else:
        module, reader, home = codex_home, "read_header", codex_home.CodexHome
        logs = [CodexLog(tmp_path, CWD, cli_version="0.80.0") for _ in range(3)]
    for log in logs:
        log.turn("Hello.")
    os.utime(logs[0].path, (0, 0))
    monkeypatch.setattr(module, reader, spy := Mock(wraps=getattr(module, reader)))
    await home(tmp_path).inspect(logs[1].session_id)
    assert {call.args[1] for call in spy.call_args_list} == {str(log.path) for log in logs[1:]}


def test_after_a_later_start_of_gemini_cli_adds_to_a_closed_session(gemini, newly_sent):
    gemini.turn("set a=1;")
    assert newly_sent(gemini.home) == ["set a=1;"]
    gemini.rename("A title")
    assert newly_sent(gemini.home) == []
