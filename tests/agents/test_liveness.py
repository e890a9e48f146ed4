"""Who has a Session open: exactly where the system shows it, and by `quiet_for` elsewhere."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from benchmarks.agent_logs import ClaudeCodeLog, CodexLog
from coldsnap.adapters.codex import writers
from tests.agents.support import CWD, age, is_live, port, report

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

FOREIGN = "linux:another-machine:pid:[1]"


@pytest.fixture(autouse=True)
def all_is_visible(monkeypatch):
    """As outside a container, wherever the tests run."""
    monkeypatch.setattr(writers, "why_locks_may_be_hidden", lambda _: None)


def test_a_session_is_live_while_it_is_held_and_no_longer(log):
    log.turn("One")
    (other := type(log)(log.home, CWD)).turn("Two")
    with log.held():
        age(log.path)
        assert (is_live(log), is_live(other)) == (True, False)
    log.turn("Just written")
    assert not is_live(log)
    assert report(log).liveness.startswith("exact. ")


def test_a_reused_pid_does_not_keep_a_session_live(claude):
    claude.turn("One")
    with claude.held(procStart="1"):
        assert not is_live(claude)
        with claude.held():
            assert is_live(claude)


def test_an_entry_ends_with_its_process_even_before_that_is_reaped(claude):
    claude.turn("One")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        started = Path(f"/proc/{process.pid}/stat").read_text().split()[21]
        with claude.held(pid=process.pid, procStart=started):
            assert is_live(claude)
            process.kill()
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
            assert not is_live(claude)
            process.wait()
            assert not is_live(claude)


def test_a_subagent_is_live_with_its_parent(claude):
    claude.turn("One")
    shutil.copy(claude.path, claude.path.with_name("agent-a1.jsonl"))
    with claude.held():
        assert is_live(claude, "claude-code:agent-a1")
    assert not is_live(claude, "claude-code:agent-a1")


def test_a_pid_from_another_namespace_proves_nothing(claude):
    claude.turn("One")
    age(claude.path)
    with claude.held(pidDomain=FOREIGN) as entry:
        assert is_live(claude)  # It was resumed a moment ago.
        age(entry)
        assert not is_live(claude)
        claude.turn("Two")
        assert (is_live(claude), is_live(claude, quiet_for=0)) == (True, False)
        assert "1 opened in another container or machine" in report(claude).liveness


def test_a_process_in_a_visible_container_is_found_under_another_pid(claude):
    claude.turn("One")
    with claude.held(pid=1, pidDomain=f"linux:a-container:{os.readlink('/proc/self/ns/pid')}"):
        assert is_live(claude, quiet_for=0)


def test_an_unreadable_entry_of_a_running_process_may_hold_any_session(claude):
    claude.turn("One")
    (entry := claude.home / f"sessions/{os.getpid()}.json").write_text('{"pid":')
    assert is_live(claude, quiet_for=0)
    assert str(entry) in report(claude).liveness


def test_the_key_beside_an_entry_is_not_taken_for_one(claude):
    claude.turn("One")
    entry = {"pid": os.getpid(), "sessionId": claude.id}
    (claude.home / f"sessions/{os.getpid()}.key").write_text(json.dumps(entry))
    assert not is_live(claude)


@pytest.mark.parametrize(
    ("version", "case"), [("2.0.77", "release before 2.1.139"), ("2.1.358", "no sessions folder")]
)
def test_without_a_registry_a_recent_write_counts(tmp_path, version, case):
    (log := ClaudeCodeLog(tmp_path, CWD, version=version)).turn("One")
    if version != "2.0.77":
        (tmp_path / "sessions").rmdir()
    assert (is_live(log), case in report(log).liveness) == (True, True)
    age(log.path)
    assert not is_live(log)


def test_a_probe_for_a_large_catalog_gives_the_same_answer(claude):
    old = ClaudeCodeLog(claude.home, CWD, version="2.0.77")
    away, idle = (ClaudeCodeLog(claude.home, CWD) for _ in range(2))
    for log in claude, old, away, idle:
        log.turn("One")
    shutil.copy(claude.path, claude.path.with_name("agent-a1.jsonl"))
    home = port(claude)
    ids = {each.header.id for each in anyio.run(home.list_snapshots)}
    with claude.held(), away.held(pidDomain=FOREIGN):
        live = anyio.run(home.live, ids | set(map(str, range(1000))))
    assert live == ids - {idle.session_id}


def test_a_lock_file_that_nobody_holds_means_nothing(codex):
    codex.turn("One")
    with codex.held() as lock:
        assert is_live(codex)
    lock.touch()
    assert not is_live(codex)


def test_a_release_without_locks_is_seen_by_its_open_rollout(tmp_path):
    log = CodexLog(tmp_path / "home", CWD, cli_version="0.80.0")
    copy = shutil.copy(log.path, tmp_path)
    with log.path.open("a"):
        assert is_live(log)
    with log.path.open("r"), open(copy, "a"):
        assert not is_live(log)


def test_where_locks_are_hidden_a_recent_write_or_resume_counts(codex, monkeypatch):
    monkeypatch.setattr(writers, "why_locks_may_be_hidden", lambda _: "of a container")
    codex.turn("One")
    assert (is_live(codex), is_live(codex, quiet_for=0)) == (True, False)
    assert report(codex).liveness.startswith("uncertain, because of a container")
    age(codex.path)
    with codex.held() as lock:
        assert is_live(codex, quiet_for=0)
    assert not is_live(codex)
    lock.touch()
    assert is_live(codex)
    age(lock)
    assert not is_live(codex)
