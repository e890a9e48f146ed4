"""Where there is no sign of an open Session, one is live while a process could hold it."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from hashlib import sha256

import pytest

from coldsnap.adapters.homes import holders
from coldsnap.adapters.homes.holders import Candidate, PossibleHolders
from coldsnap.system.processes import _names_of

HOUR = 3600


@pytest.fixture(autouse=True)
def all_is_visible(monkeypatch, tmp_path):
    monkeypatch.setattr(holders, "why_processes_may_be_hidden", lambda _: None)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
def program():
    return f"toy-agent-{os.getpid()}"


@contextmanager
def running(program, cwd):
    arguments = [program, "-c", "print(flush=True); input()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(arguments, executable=sys._base_executable, cwd=cwd, **pipes) as process:
        process.stdout.readline()
        yield
        process.communicate(b"\n")


def is_live(program, quiet, cwd=None, **options):
    session = Candidate("toy:1", time.time() - quiet, cwd and str(cwd))
    return PossibleHolders([program], ".", quiet_for=600).live([session], **options) == {"toy:1"}


def report(tmp_path, ended_at):
    path = tmp_path / "state/coldsnap/a/sessions" / sha256(b"toy:1").hexdigest()[:32]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"directory": "/", "ended_at": ended_at}))


def test_it_is_live_while_a_process_could_hold_it_for_some_hours(program, tmp_path):
    with running(program, tmp_path):
        assert is_live(program, 2 * HOUR)
        assert is_live(program, 2 * HOUR, cwd=tmp_path)
        assert not is_live(program, 0, cwd=tmp_path / "another")
        assert not is_live(program, 4 * HOUR)
        assert "(1 running)" in PossibleHolders([program], ".", quiet_for=0).describe("Toy")
    assert not is_live(program, 0)


def test_a_hook_reports_the_end_and_a_resume(program, tmp_path):
    with running(program, tmp_path):
        report(tmp_path, int(time.time() - 60) * 1000)
        assert not is_live(program, 58)
        assert is_live(program, 5)  # Written since, by a process that runs no hook.
        report(tmp_path, None)
        assert is_live(program, 4 * HOUR)


def test_where_processes_are_hidden_a_recent_write_counts(program):
    assert is_live(program, 500, hidden=True)
    assert not is_live(program, 700, hidden=True)


@pytest.mark.parametrize(
    ("arguments", "found"),
    [
        (["/opt/bin/toy"], True),
        ([r"C:\Tools\Toy.exe", "resume"], True),
        (["node", "--max-old-space-size=4096", "/opt/bundle/toy.js"], True),
        (["node.exe", r"C:\npm\node_modules\@maker\toy\dist\index.js"], True),
        (["vim", "toy"], False),
        (["node", "/home/toy/server.js"], False),
    ],
)
def test_a_program_is_known_however_it_was_started(arguments, found):
    assert ("toy" in _names_of("", arguments)) == found
