"""Reading needs nothing that Windows lacks."""

import subprocess
import sys

import anyio
import pytest

from coldsnap.adapters.markdown import MarkdownMemory
from coldsnap.ports import MemoryRecord
from tests.dsh.homes import Home

HIDE = """
import os, runpy, sys
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))
for name in "fork register_at_fork fchown fchmod O_NOFOLLOW O_NONBLOCK O_DIRECTORY".split():
    delattr(os, name)
os.supports_dir_fd.clear()
"""
COMMAND = "runpy.run_module('coldsnap', run_name='__main__')"
COMMIT = """
import anyio
from coldsnap.adapters.markdown import MarkdownMemory
async def main():
    memory = MarkdownMemory(sys.argv[1])
    await memory.commit(await memory.resolve("/srv/shop"), [], expected="")
anyio.run(main)
"""


def run(script, *arguments, cwd):
    command = [sys.executable, "-c", HIDE + script, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)


async def remember(root, cwd):
    memory = MarkdownMemory(root)
    workspace = await memory.resolve(str(cwd))
    record = MemoryRecord(name="tabs", description="Style", type="project", content="Use tabs.")
    await memory.commit(workspace, [record], expected=(await memory.read(workspace)).revision)


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [(["list"], "s1"), (["prepare", "s1"], "s1"), (["doctor"], "1 listed"), (["memory"], "tabs")],
)
def test_a_command_that_reads_works(tmp_path, arguments, shown):
    home, root = Home(tmp_path / "dsh"), tmp_path / "memory"
    home.write("s1", cwd=str(tmp_path))
    anyio.run(remember, root, tmp_path)
    where = ["--source", home.path, "--memory", root, "--quiet-for", 0]
    done = run(COMMAND, *arguments, *where, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert shown in done.stdout


def test_a_commit_says_what_it_needs_and_makes_nothing(tmp_path):
    done = run(COMMIT, tmp_path / "memory", cwd=tmp_path)
    assert "BackendError: changing Markdown memory needs Linux or macOS" in done.stderr
    assert list(tmp_path.iterdir()) == []
