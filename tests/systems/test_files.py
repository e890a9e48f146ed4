"""Reading agents' homes, on whichever system this is."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import anyio
import pytest
import yaml

from benchmarks.agent_logs import ClaudeCodeLog, CodexLog
from coldsnap.adapters.dsh import DshHome
from coldsnap.adapters.dsh.connector import CONNECTOR as DSH
from coldsnap.adapters.homes import holders
from coldsnap.adapters.homes.connector import Commands
from coldsnap.adapters.homes.lines import open_log
from coldsnap.adapters.homes.settings import SettingsFiles
from coldsnap.system.files import open_regular, rename_new
from coldsnap.system.processes import (
    RunningProgram,
    arguments_of,
    command_line,
    command_of,
    running_programs,
)
from coldsnap.system.stamps import is_settled, stat_of
from tests.agents.support import age, is_live, snapshots
from tests.dsh.homes import Home
from tests.postgres import wait_for


def test_a_log_that_is_being_read_can_be_renamed_and_deleted(tmp_path):
    (path := tmp_path / "log").write_bytes(b"one")
    with open_regular(path) as file:
        path.rename(tmp_path / "archived")
        (tmp_path / "archived").unlink()
        assert file.read() == b"one"


def test_a_rewrite_that_keeps_size_and_time_changes_the_revision(tmp_path):
    (log := ClaudeCodeLog(tmp_path, tmp_path)).turn("One")
    [before], status = snapshots(log), log.path.stat()
    with open_log(str(log.path)) as (_, opened):
        assert opened.st_ctime_ns == stat_of(log.path).st_ctime_ns
    wait_for(lambda: is_settled(stat_of(log.path), time.time_ns()), "the clock's next tick")
    log.path.write_bytes(log.path.read_bytes().replace(b"One", b"Two"))
    os.utime(log.path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert snapshots(log)[0].revision != before.revision


def test_a_rename_to_a_new_name_replaces_nothing(tmp_path):
    for name in "one", "other":
        (tmp_path / name).write_text(name)
    with pytest.raises(FileExistsError):
        rename_new(tmp_path / "one", tmp_path / "other")
    assert [(tmp_path / name).read_text() for name in ("one", "other")] == ["one", "other"]


def test_a_quiet_claude_code_session_is_live_while_that_very_process_runs(tmp_path):
    (log := ClaudeCodeLog(tmp_path, tmp_path)).turn("One")
    age(log.path)
    with log.held():
        assert is_live(log)
    with log.held(procStart="1") as entry:
        os.utime(entry, (10**9, 10**9))  # An earlier process with this pid wrote it.
        assert not is_live(log)


def test_a_quiet_codex_session_is_live_while_codex_holds_it(tmp_path, monkeypatch):
    monkeypatch.setattr(holders, "running_programs", lambda _: [RunningProgram(1, None)])
    open_, closed = CodexLog(tmp_path, tmp_path), CodexLog(tmp_path, tmp_path)
    with open_.held() as lock:
        age(open_.path, closed.path, lock)
        assert (is_live(open_), is_live(closed)) == (True, False)
    assert not is_live(open_)


def test_a_quiet_dsh_session_is_live_while_dsh_holds_it(tmp_path):
    home = Home(tmp_path)
    for name in "open", "closed":
        home.write(name)
    source = DshHome(tmp_path, quiet_for=0)
    with home.holding("open"):
        assert anyio.run(source.live, ["open", "closed"]) == {"open"}
    assert anyio.run(source.live, ["open"]) == set()


def test_outside_the_desktop_a_quiet_dsh_session_is_live_while_dsh_runs(tmp_path, monkeypatch):
    running = [RunningProgram(1, None)]
    monkeypatch.setattr(holders, "running_programs", lambda _: running)
    monkeypatch.setattr("coldsnap.adapters.dsh.home.why_semaphores_may_be_hidden", lambda: "SSH")
    Home(tmp_path).write("s")
    age(*(path for path in tmp_path.glob("sessions/**/*") if path.is_file()))
    assert anyio.run(DshHome(tmp_path).live, ["s"]) == {"s"}
    running.clear()
    assert anyio.run(DshHome(tmp_path).live, ["s"]) == set()


def test_a_running_program_is_found_with_its_directory(tmp_path):
    command = [sys.executable, "-c", "print(flush=True); input()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        process.stdout.readline()
        found = dict(running_programs([Path(sys.executable).stem.lower(), "python"]))
        assert tmp_path.samefile(found[process.pid])
        process.communicate(b"\n")
    assert running_programs(["no-such-agent"]) == []


NPM = r"""@ECHO off
IF EXIST "%dp0%\node.exe" (
  SET "_prog=%dp0%\node.exe"
)
endLocal & title %COMSPEC% & "%_prog%"  "%dp0%\node_modules\@maker\toy\cli.js" %*
"""


def test_a_batch_file_is_passed_by_or_refused(tmp_path):
    (node := tmp_path / "node.exe").touch()
    (launcher := tmp_path / "toy.cmd").write_text(NPM)
    script = tmp_path / r"node_modules\@maker\toy\cli.js"
    assert command_of(str(launcher)) == [str(node), str(script)]
    launcher.write_text("%TOOLS%\\toy.exe %*")
    with pytest.raises(OSError, match="put the program itself on the PATH"):
        command_of(str(launcher))


@pytest.mark.parametrize(
    ("program", "written"),
    [
        (r"C:\Users\ann\python.exe", "C:/Users/ann/python.exe"),
        (r"C:\Users\Ann O'Lee\python.exe", 'C:"/Users/Ann O\'Lee/python.exe"'),
        (r"\\server\my tools\python.exe", '/"/server/my tools/python.exe"'),
    ],
)
def test_a_windows_command_starts_with_no_quote_which_powershell_would_not_run(
    monkeypatch, program, written
):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        line = command_line([program, "-m", r"C:\my state"])
    assert line == f'{written} -m "C:/my state"'
    assert arguments_of(line) == [program.replace("\\", "/"), "-m", "C:/my state"]


def test_dsh_is_given_its_plugin_by_url(tmp_path):
    (home := tmp_path / "my #1").mkdir()
    Home(home).write("s")
    DSH.install(files := SettingsFiles(), home, Commands(["hook"], None))
    [patch] = yaml.safe_load(files.read(home / "cordis.patch.yml"))
    assert re.fullmatch(r"file:///.*/my%20%231/coldsnap\.mjs", patch["insert"][0]["name"])
    assert DSH.installed(files, home) == ["hook"]
