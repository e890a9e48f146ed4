import os
import struct
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

import pytest

from coldsnap.adapters.markdown import reading
from coldsnap.ports import (
    BackendError,
    CommitLedger,
    Limits,
    TargetConflict,
    Workspace,
    WorkspaceUnavailable,
)
from tests.markdown.support import EMPTY, WORKSPACE, Site, record, text, tree

MY_APP = "my-app-4ff4fdd3418883d1"


def plugin_revision(folder):
    digest = sha256()
    for name in sorted(set(os.listdir(folder)) - {"MEMORY.md"}):
        read = (folder / name).read_bytes().decode(errors="replace")
        body = (read.rstrip("\r\n") + "\n").encode()
        digest.update(struct.pack(">II", len(name), len(body)) + name.encode() + body)
    return f"sha256:{digest.hexdigest()}"


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("cwd", "key"),
    [
        ("/srv/demo/My_App", MY_APP),
        ("/srv/demo/My_App/", MY_APP),
        ("/srv/demo/x/../My_App", MY_APP),
        ("//srv/demo/My_App", MY_APP),
        ("/srv/demo/项目", "workspace-75bb172506bddd72"),
        ("/srv/demo/Caf\u00e9", "caf-8bfca6733d74a63d"),
        ("/srv/demo/Cafe\u0301", "cafe-9f10b3f654ae2bb6"),
        ("/", "workspace-8a5edab282632443"),
    ],
)
async def test_keys_are_the_plugins(site, cwd, key):
    workspace = await site.store.resolve(cwd)
    assert (workspace.key, workspace.name) == (key, key[:-17] if cwd.isascii() else cwd[10:])


@pytest.mark.anyio
async def test_ids_are_the_plugins(site):
    assert [(await site.store.resolve(f"/srv/demo/{name}")).id for name in ("My_App", "项目")] == [
        "workspace:d03e0bc44fc24b39a066e76491f4e3c7d6fe80faa3c34210fae1d2ff68cac6b8",
        "workspace:92811d2e8564657419afdb43228a1613dc7fe78df54610748f5a25fa1b4d19f5",
    ]


@pytest.mark.anyio
@pytest.mark.parametrize("cwd", ["", "shop", "~/shop", "/a\0b", "/" + "x" * 239])
async def test_a_cwd_that_can_have_no_folder_is_unavailable(site, cwd):
    with pytest.raises(WorkspaceUnavailable):
        await site.store.resolve(cwd)


@pytest.mark.anyio
async def test_the_longest_key_works(site):
    await site.replace(record("api"))
    workspace = await site.store.resolve("/" + "x" * 238)
    generation = await site.store.commit_once(workspace, [record("a")], expected=EMPTY, token="t")
    assert await site.store.read(workspace) == generation


@pytest.mark.anyio
@pytest.mark.parametrize("key", ["", "..", "../x", "/tmp/x", "a/b", "a\0", "a\n", "a.backup"])
async def test_a_forged_key_reaches_no_file(site, tmp_path, key):
    forged = Workspace(key=key, id="x", name="x")
    with pytest.raises(WorkspaceUnavailable):
        await site.store.read(forged)
    with pytest.raises(WorkspaceUnavailable):
        await site.store.commit(forged, [record("a")], expected=EMPTY)
    with pytest.raises(WorkspaceUnavailable):
        await site.store.landed(forged, "token")
    assert os.listdir(tmp_path) == []


@pytest.mark.anyio
async def test_a_missing_root_is_empty_and_stays_missing(site):
    generation = await site.store.read(await site.store.resolve("/srv/shop"))
    assert (generation.revision, generation.records) == (EMPTY, ())
    assert await site.store.problems() == []
    assert isinstance(site.store, CommitLedger)
    assert not await site.store.landed(WORKSPACE, "token")
    assert not site.root.exists()


@pytest.mark.anyio
async def test_the_revision_sorts_by_file_name_and_the_records_by_name(site):
    site.write("api.md", text("api"))
    keys = text("api-keys", "见 vault", '"Keys: where they live"').replace("project", "reference")
    site.write("api-keys.md", keys)
    site.write("MEMORY.md", "never read")
    before = tree(site.root)
    generation = await site.store.read(WORKSPACE)
    assert generation.revision == (
        "sha256:5e7335692c72e632e0bb4b3874377ee2719b01a1fc49b842867a2f1229aebfbc"
    )
    assert generation.records == (
        record("api"),
        record("api-keys", "见 vault", "Keys: where they live", "reference"),
    )
    assert await site.store.problems() == []
    assert (tree(site.root), os.listdir(site.root)) == (before, ["workspaces"])


@pytest.mark.parametrize("data", [text("odd", "a\r\nb\r\n\r\n"), text("odd").rstrip()])
def test_the_revision_is_the_plugins_whatever_the_line_ends(site, data):
    site.write("api.md", text("api"))
    site.write("odd.md", data)
    assert site.read().revision == plugin_revision(site.folder)


def test_a_store_with_higher_limits_does_not_delete_what_a_reader_skipped(site):
    site.write("big.md", text("big", "x" * 200))
    seen = Site(site.root, limits=Limits(max_record_bytes=200)).read()
    assert (seen.records, seen.revision) == ((), EMPTY)
    with pytest.raises(TargetConflict):
        site.commit_once([record("new")], seen.revision, "token")
    assert (site.folder / "big.md").exists()


def test_what_is_no_record_is_skipped_and_reported(site, tmp_path):
    site.write("api.md", text("api"))
    alone = site.read()
    (tmp_path / "outside.md").write_text(text("link"))
    (site.folder / "link.md").symlink_to(tmp_path / "outside.md")
    os.mkfifo(site.folder / "pipe.md")
    site.write("folder.md/inner.md", text("inner"))
    site.write("README.md", text("README"))
    site.write(os.fsdecode(b"caf\xe9.md"), "")
    os.truncate(site.write("huge.md", text("huge")), 1 << 40)
    site.write("notes.txt", "not Markdown, so no problem")
    assert site.read() == alone
    causes = {Path(problem.path).name: problem.cause for problem in site.problems()}
    expected = {
        "link.md": "symbolic link",
        "pipe.md": "not a regular file",
        "folder.md": "not a regular file",
        "README.md": "file name",
        "caf\\xe9.md": "file name",
        "huge.md": "--max-record-bytes",
    }
    assert causes.keys() == expected.keys()
    assert all(expected[name] in cause for name, cause in causes.items())


def test_the_size_limit_is_exact(site):
    size = site.write("api.md", text("api")).stat().st_size
    assert Site(site.root, limits=Limits(max_record_bytes=size)).read().records == (record("api"),)
    assert Site(site.root, limits=Limits(max_record_bytes=size - 1)).read().records == ()


@pytest.mark.parametrize("make", [Path.touch, os.mkfifo, lambda path: path.symlink_to("nowhere")])
def test_a_workspace_that_is_no_folder_fails_and_hides_no_other_problem(site, make):
    site.write("../zoo-0123456789abcdef/bad.md", "")
    site.folder.rmdir()
    make(site.folder)
    with pytest.raises(BackendError, match=WORKSPACE.key):
        site.read()
    assert [Path(problem.path).name for problem in site.problems()] == [WORKSPACE.key, "bad.md"]


def test_a_root_that_is_a_file_is_not_an_empty_memory(site):
    site.root.touch()
    with pytest.raises(BackendError, match="Not a directory"):
        site.read()
    assert site.problems()[0].path == str(site.folder.parent)


def test_the_plugins_backup_stands_in_for_a_missing_folder(site):
    generation = site.commit(record("api"))
    site.folder.rename(site.backup)
    assert site.read() == generation
    [problem] = site.problems()
    assert (problem.path, "only copy" in problem.cause) == (str(site.backup), True)
    assert not site.folder.exists()


def test_the_plugins_leftovers_are_reported_and_not_read(site):
    site.commit(record("old"))
    site.folder.rename(site.backup)
    site.write("api.md", text("api"))
    (stage := site.folder.with_name(f"{WORKSPACE.key}.stage-1234")).mkdir()
    (copy := site.folder.with_name(f"{WORKSPACE.key} (copy)")).mkdir()
    assert site.read().records == (record("api"),)
    assert {problem.path for problem in site.problems()} == set(
        map(str, [site.backup, stage, copy])
    )


@pytest.mark.parametrize("commits", [1, 2])
def test_a_read_that_a_commit_overtakes_starts_again(site, monkeypatch, commits):
    """Each commit has begun and ended between two looks at its note."""
    site.commit(record("a", "old"), record("b", "old"))
    real = reading._read_record

    def read_after_commits(path, *rest):
        if path.endswith("b.md"):
            monkeypatch.undo()
            for number in reversed(range(commits)):
                site.commit(record("a", f"new {number}"), record("b", f"new {number}"))
        return real(path, *rest)

    monkeypatch.setattr(reading, "_read_record", read_after_commits)
    assert site.read().records == (record("a", "new 0"), record("b", "new 0"))


def test_reading_an_absent_workspace_loads_nothing_heavy(tmp_path):
    script = f"""
import sys, anyio
from coldsnap.adapters.markdown import MarkdownMemory
async def main():
    store = MarkdownMemory({str(tmp_path)!r})
    await store.read(await store.resolve("/srv/shop"))
anyio.run(main)
print(sorted(sys.modules.keys() & {{"yaml", "ctypes", "coldsnap.adapters.markdown.commit"}}))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
