"""With Workspaces by Git, a repository has one memory, and no turn is paid for twice."""

import shutil
import subprocess

import pytest

from coldsnap.memory import WorkspaceRouter
from coldsnap.ports import workspace_for

pytestmark = pytest.mark.anyio

WORKTREES = """
git init -q main && cd main && mkdir sub && git commit -q --allow-empty -m x
git worktree add -q ../a && git worktree add -q -b b "../b 分支"
"""
OTHERS = """
git init -q library && git -C library commit -q --allow-empty -m x
cd main && git submodule -q add ../library vendor && git commit -q -m x
git -C ../a merge -q "$(git rev-parse HEAD)"
git -C ../a submodule -q update --init && git -C vendor worktree add -q ../../vendor-fix
git init -q sub/nested && cd .. && ln -s main/sub link && mkdir plain
git clone -q --bare library bare.git && git -C bare.git worktree add -q ../one
git -C bare.git worktree add -q ../two
"""


@pytest.fixture
def by():
    return "git"


@pytest.fixture
def top(tmp_path):
    if not shutil.which("git"):
        pytest.skip("needs git")
    run(WORKTREES, tmp_path)
    return tmp_path.resolve()


def run(commands, folder):
    options = "-c user.name=t -c user.email=t@example.com -c protocol.file.allow=always"
    script = f'set -e; git() {{ command git {options} "$@"; }}; {commands}'
    subprocess.run(["sh", "-c", script], cwd=folder, check=True, capture_output=True)


@pytest.mark.parametrize("kind", ["markdown"])
async def test_each_kind_of_checkout_resolves_without_a_write_or_a_program(top, host, monkeypatch):
    run(OTHERS, top)
    monkeypatch.setenv("PATH", "")
    (top / "a/.git").write_bytes(b"gitdir: ../main/.git/worktrees/a\r\n")
    projects = {
        "main": ["main", "main/sub/", "main/deleted/folder", "link", "a", "b 分支", "main/.git"],
        "main/vendor": ["main/vendor", "a/vendor", "vendor-fix"],
        "main/sub/nested": ["main/sub/nested", "link/nested"],
        "bare.git": ["one", "two"],
        "plain": ["plain"],
    }
    for project, cwds in projects.items():
        for cwd in cwds:
            assert await host.manager.resolve(f"{top}/{cwd}") == workspace_for(f"{top}/{project}")
    assert list(host.root.iterdir()) == []


async def test_a_deleted_worktree_is_remembered_and_follows_a_rename(top, host):
    main = workspace_for(f"{top}/main")
    host.start("s", "set db=Postgres;", cwd=f"{top}/a")
    await host.review("s")

    for gone in "a", "b 分支", "main/.git/worktrees":
        shutil.rmtree(top / gone)
    later = WorkspaceRouter(host.memory.store, host.reviews, by="git")
    assert {await later.resolve(f"{top}/{cwd}") for cwd in ("a", "b 分支/src")} == {main}

    (top / "main").rename(top / "renamed")
    await host.manager.move(f"{top}/main", f"{top}/renamed")
    for cwd in "a", "main/sub", "renamed/sub":
        assert await later.resolve(f"{top}/{cwd}") == workspace_for(f"{top}/renamed")
    await host.reviewer().review_all(idle=0)
    assert await host.remembered(f"{top}/renamed") == {"db": "Postgres"}
    assert len(host.model.sent) == 1


@pytest.mark.parametrize("modes", [("directory", "git"), ("git", "directory")], ids="-".join)
async def test_a_change_of_mode_pays_only_for_new_turns(top, host, modes):
    host.start("s", "set db=Postgres;", cwd=f"{top}/a")
    host.memory.by = modes[0]
    await host.reviewer().review_all(idle=0)
    host.memory.by = modes[1]
    await host.reviewer().review_all(idle=0)
    host.say("s", "set ci=Jenkins;")
    await host.reviewer().review_all(idle=0)
    assert host.model.sent == [["set db=Postgres;"], ["set ci=Jenkins;"]]

    host.memory.by = "git"
    await host.manager.move(f"{top}/a", f"{top}/main")
    assert await host.remembered(f"{top}/main") == {"db": "Postgres", "ci": "Jenkins"}
