"""Instruction files that share memory, or hide it from an agent."""

import os

import pytest

from coldsnap.adapters.instruction_file import update_block, warnings_for
from tests.recall.repositories import git, repository

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def warned(path):
    await update_block(path, "memory\n")
    return " ".join(await warnings_for(str(path)))


@pytest.mark.parametrize(
    ("options", "index"),
    [
        ((), "--index-version=2"),
        ((), "--index-version=4"),
        ((), "--split-index"),
        (("--object-format=sha256",), "--index-version=2"),
    ],
)
async def test_a_tracked_file_is_told_from_an_untracked_one(tmp_path, options, index):
    repository(tmp_path, *options)
    git(tmp_path, "worktree", "add", tree := tmp_path / "tree")
    (tree / "sub").mkdir()
    for name in "a" * 200, "planned", "sub/A.md", "sub/AGENTS.md":
        (tree / name).write_text("ours\n")
    git(tree, "add", "--intent-to-add", "planned")
    git(tree, "add", "a" * 200, "sub")
    git(tree, "update-index", index)
    assert "is tracked by Git" in await warned(tree / "sub/AGENTS.md")
    assert await warned(tree / "AGENTS.md") == ""
    for link in os.symlink, os.link:
        link(tree / "sub/A.md", tree / link.__name__)
        assert "A.md, which is tracked by Git" in await warned(tree / link.__name__)


@pytest.mark.parametrize(
    ("files", "name", "words"),
    [
        ({"AGENTS.md": "x" * 33_000}, "AGENTS.md", "Codex's budget"),
        ({"AGENTS.md": "x" * 33_000}, "sub/AGENTS.md", "Codex's budget"),
        ({"AGENTS.md": "x" * 33_000}, "AGENTS.local.md", None),
        ({"CLAUDE.md": "x" * 66_000}, "AGENTS.local.md", "DSH's budget"),
        ({"AGENTS.override.md": "x"}, "AGENTS.md", "not read by Codex"),
        ({"AGENTS.md": "x"}, "AGENTS.override.md", "replaces AGENTS.md"),
        ({"CLAUDE.md": "x"}, "AGENTS.md", "not read by Claude Code"),
        ({"CLAUDE.md": "@AGENTS.md"}, "AGENTS.md", None),
        ({"AGENTS.md": "x"}, "CLAUDE.local.md", "stops Claude Code"),
        ({"AGENTS.md": "x", "CLAUDE.md": "x"}, "CLAUDE.local.md", None),
    ],
)
async def test_what_an_agent_would_not_read_is_named(tmp_path, files, name, words):
    for folder in ".git", "sub":
        (tmp_path / folder).mkdir()
    for file, text in files.items():
        (tmp_path / file).write_text(text)
    warning = await warned(tmp_path / name)
    assert words in warning if words else warning == ""
