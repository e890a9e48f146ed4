"""The branches for macOS, against a stand-in."""

import os
import sys
import time

import anyio
import psutil
import pytest

from benchmarks.agent_logs import ClaudeCodeLog, CodexLog
from coldsnap.adapters.dsh import DshHome
from coldsnap.adapters.homes import holders
from coldsnap.adapters.sql import open_store
from coldsnap.system import lock_table
from coldsnap.system.processes import RunningProgram
from coldsnap.system.spelling import usual_spellings
from tests.agents.support import age, is_live, report
from tests.dsh.homes import Home
from tests.markdown.support import Site, record
from tests.systems.macos import F_FULLFSYNC, F_GETLK, as_on_macos

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-in needs Linux")


@pytest.fixture(autouse=True)
def commands(monkeypatch, tmp_path):
    anyio.run(anyio.sleep, 0)  # So that the loop is imported for the real system.
    monkeypatch.setattr(lock_table, "_ON_THE_STARTUP_DISK", str(tmp_path))
    return as_on_macos(monkeypatch)


def test_locks_are_asked_about_and_never_taken(tmp_path, commands):
    (log := CodexLog(tmp_path / "codex", tmp_path)).turn("Just written")
    (home := Home(tmp_path / "dsh")).write("s")
    source = DshHome(home.path)
    with log.held() as lock, home.holding("s"):
        assert (is_live(log), anyio.run(source.live, ["s"])) == (True, {"s"})
    lock.touch()
    assert (is_live(log), anyio.run(source.live, ["s"])) == (False, set())
    assert set(commands) == {F_GETLK}
    assert report(log).liveness.startswith("exact. ")


def test_an_old_codex_could_hold_its_session_while_it_runs(tmp_path, monkeypatch):
    log, running = CodexLog(tmp_path, tmp_path, cli_version="0.80.0"), [RunningProgram(1, None)]
    monkeypatch.setattr(holders, "running_programs", lambda _: running)
    age(log.path)
    assert is_live(log)
    running.clear()
    assert not is_live(log)


def test_claude_codes_process_is_known_by_when_it_began(tmp_path):
    (log := ClaudeCodeLog(tmp_path, tmp_path)).turn("One")
    began = psutil.Process().create_time()
    with log.held() as entry:
        os.utime(entry, (1, 1))  # Before this process began.
        assert is_live(log)
    for stated in time.asctime(time.gmtime(began + 3600)), int(began * 1000), "in another form":
        with log.held(procStart=stated) as entry:
            assert is_live(log)
            os.utime(entry, (1, 1))
            assert not is_live(log)


def test_a_codex_lock_that_cannot_be_asked_leaves_only_its_session_in_doubt(tmp_path, monkeypatch):
    monkeypatch.setattr(holders, "running_programs", lambda _: [RunningProgram(1, None)])
    log, other = CodexLog(tmp_path, tmp_path), CodexLog(tmp_path, tmp_path)
    with log.held() as lock:
        pass
    lock.unlink(missing_ok=True)
    lock.mkdir()
    age(log.path, other.path, lock)
    assert (is_live(log), is_live(other)) == (True, False)


def test_a_commit_flushes_the_drives_cache(tmp_path, commands):
    assert Site(tmp_path).commit(record("api")).records == (record("api"),)
    assert F_FULLFSYNC in commands


def test_two_sqlite_stores_see_each_others_sessions(tmp_path):
    async def main(url):
        async with open_store(url) as one, open_store(url) as other:
            async with one.run("s", cwd=tmp_path):
                assert await other.agents.live(["s"]) == {"s"}
            assert await other.agents.live(["s"]) == set()

    anyio.run(main, f"sqlite:///{tmp_path}/host.db")


def test_a_folder_below_private_is_also_looked_for_without_it():
    assert usual_spellings("/private/tmp/shop") == ["/private/tmp/shop", "/tmp/shop"]
    assert usual_spellings("/private/shop") == ["/private/shop"]
