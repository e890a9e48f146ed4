"""Whatever happens to a Session's files, each of its turns goes to the model once."""

import json
import shutil

import pytest

from benchmarks.agent_logs import ClaudeCodeLog, CodexLog
from coldsnap.cli import main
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
