"""What Markdown files hold beyond their records."""

import os

import pytest

from coldsnap.adapters.markdown import reading, records
from coldsnap.memory import MemoryManager, UndoConflict
from coldsnap.runtime.clock import now
from tests.consolidation.host import CWD, WORKSPACE

pytestmark = pytest.mark.anyio

BY_HAND = "---\n# Ask Ann\nname: db\nowner: ann\n"
BY_HAND += "description: 'Why'\nmetadata:\n  type: project\n---\nv1\n"


@pytest.fixture
def kind():
    return "markdown"


@pytest.fixture
def file(host):
    (home := host.root / "workspaces" / WORKSPACE.key).mkdir(parents=True)
    return home / "db.md"


async def test_undo_and_move_keep_comments_and_extra_keys(host, file):
    file.write_text(BY_HAND)
    edited = await host.manager.edit(WORKSPACE, "db", description="Rule: two", content="v2")
    removed = await host.manager.remove(WORKSPACE, "db")
    for entry in removed, edited:
        await host.manager.undo(entry.id)
    assert file.read_text() == BY_HAND

    await host.manager.add(new := await host.manager.resolve("/srv/new"), "other", name="db")
    await host.manager.move(CWD, "/srv/new")
    moved = (file.parent.with_name(new.key) / "db-2.md").read_text()
    assert "# Ask Ann\nname: db-2\nowner: ann\n" in moved


async def test_a_comment_is_an_edit_and_new_line_ends_are_not(host, file):
    added = await host.manager.add(WORKSPACE, "Postgres", name="db")
    text = file.read_text()
    file.write_text(text.replace("name:", "# Keep this\nname:"))
    with pytest.raises(UndoConflict, match=r"db \(by hand\)"):
        await host.manager.undo(added.id)
    file.write_bytes(text.replace("\n", "\r\n").encode())
    await host.manager.undo(added.id)
    assert not file.exists()


async def test_a_turn_from_before_a_deletion_by_hand_does_not_undo_it(host, file):
    host.start("first", "set db=Postgres;")
    await host.review("first")
    host.start("second", "set db=SQLite;", at=now() + 1000)
    file.unlink()
    os.utime(file.parent, (now() / 1000 + 2,) * 2)
    assert (await host.review("second")).held_back == ("db",)


@pytest.mark.parametrize(
    ("newline", "encoding"), [("\n", "utf-8"), ("\r", "utf-8-sig"), ("\r\n", "utf-16")]
)
async def test_the_global_page_is_read_and_skipped_files_are_named(host, file, newline, encoding):
    page = host.root / "GLOBAL.md"
    text = "# Global Memory\n\n## User Profile\n\n## User Preferences\nShort answers\n"
    page.write_text(text, encoding, newline=newline)
    file.write_text("no frontmatter")
    manager = MemoryManager(host.memory, host.reviews, global_memory=True)
    [found] = (await manager.read(WORKSPACE)).records
    assert (found.record.name, found.scope) == ("global-user-preferences", "global")
    assert found.record.content == "Short answers\n"
    page.write_bytes(b"caf\xe9")
    assert (await manager.render(WORKSPACE)).skipped == ("db.md", "GLOBAL.md")
    await manager.forget_record(WORKSPACE, "db")
    assert not file.exists()


async def test_an_unchanged_file_is_parsed_once_and_an_edit_is_seen(host, file, monkeypatch):
    parsed, parse = [], records.parse_record
    monkeypatch.setattr(records, "parse_record", lambda *a: parsed.append(a[0]) or parse(*a))
    file.write_text(BY_HAND)
    host.start("s", "set ci=Jenkins;")
    await host.review("s")
    assert parsed.count("db") == 1

    before = file.stat()
    while not reading.is_settled(before, now() * 10**6):
        await host.remembered()
    await host.remembered()
    file.write_text(BY_HAND.replace("v1", "v2"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (await host.remembered())["db"] == "v2"
