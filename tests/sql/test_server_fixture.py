import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests import postgres

SERVER = "import os, signal; signal.signal(signal.SIGQUIT, lambda *_: os._exit(3)); input('\\n')"
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}


@pytest.mark.parametrize(
    ("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)]
)
def test_a_missing_server_skips_except_in_ci(monkeypatch, ci, outcome):
    def find_nothing():
        raise postgres.PostgresUnavailable("no initdb")

    monkeypatch.setattr(postgres, "find_binaries", find_nothing)
    monkeypatch.setenv("CI", ci)
    outcomes = (pytest.skip.Exception, pytest.fail.Exception)
    with pytest.raises(outcomes, match="no initdb") as caught, postgres.postgres_or_skip():
        pass
    assert caught.type is outcome


def test_a_server_ends_when_the_tests_are_killed(tmp_path):
    tests = """
import os, sys, tests.postgres
with tests.postgres.never_outliving_us(*sys.argv[1:]):
    os.kill(os.getpid(), 9)
"""
    with subprocess.Popen([sys.executable, "-c", SERVER], **PIPES) as server:
        server.stdout.readline()
        (tmp_path / "pid").write_text(f"{server.pid}\nand more\n")
        command = [sys.executable, "-c", tests, tmp_path / "pid", tmp_path / "folder"]
        killed = subprocess.run(command, cwd=Path(__file__).parents[2])
        assert (killed.returncode, server.wait(20)) == (-signal.SIGKILL, 3)
