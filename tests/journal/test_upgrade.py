"""From the reviews of an earlier release to the journal, whenever the process dies."""

import os
import shutil
import signal
import sqlite3
import sys
from contextlib import closing
from itertools import count

import anyio
import pytest

from coldsnap.adapters.markdown import MarkdownMemory, MarkdownReviews
from coldsnap.adapters.sql import open_store
from coldsnap.memory import MemoryManager
from coldsnap.ports import JournalDamaged, workspace_for
from tests.forks import forked
from tests.released.support import DATA

pytestmark = pytest.mark.anyio

SHOP = workspace_for("/srv/shop")
_CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "shutil.rmtree", "sqlite3.connect")


def released(tmp_path, name="memory"):
    return shutil.copytree(DATA / "dsh/memory", tmp_path / name)


def manager_of(root):
    return MemoryManager(MarkdownMemory(root), MarkdownReviews(root))


async def upgrade(root):
    await MarkdownReviews(root).write(lambda sql: None)


def upgrade_and_die(root, steps):
    calls = count()

    def audit(event, arguments):
        changes = event in _CHANGES or (event == "open" and arguments[2] & os.O_CREAT)
        # The files of the old folder go one by one, and a few of those moments stand for all.
        if changes and not str(arguments[0]).startswith("review-") and next(calls) == steps:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(audit)
    anyio.run(upgrade, root)


async def test_a_kill_at_any_step_loses_nothing_and_leaves_no_old_copy(tmp_path):
    expected = await manager_of(released(tmp_path)).log(SHOP)
    for steps in count():
        root = released(tmp_path, str(steps))
        with forked(upgrade_and_die, root, steps) as child:
            status = child.wait()
        assert await manager_of(root).log(SHOP) == expected
        # An earlier release finds all its reviews, or a file at which it fails.
        old = root / "coldsnap/reviews"
        assert old.is_file() or not (root / "coldsnap/journal.sqlite").exists()
        assert old.is_file() or len(list(old.glob("*.jsonl"))) == 19
        await upgrade(root)
        assert await manager_of(root).log(SHOP) == expected
        assert {path.name for path in (root / "coldsnap").iterdir()} == {
            *("commit", "journal.sqlite", "landed-v1", "locks", "reviews")
        }
        if status == 0:
            break
    assert expected
    assert steps > 15


@pytest.mark.parametrize("keep", [0, 100, -20])
async def test_a_damaged_old_review_stops_the_upgrade_until_it_is_mended(tmp_path, keep):
    root = released(tmp_path)
    path = next(root.glob("coldsnap/reviews/*.jsonl"))
    path.write_bytes((whole := path.read_bytes())[:keep])
    with pytest.raises(JournalDamaged, match=path.name):
        await manager_of(root).forget_all(SHOP)
    assert (await manager_of(root).read(SHOP)).records
    path.write_bytes(whole)
    assert (await manager_of(root).forget_all(SHOP)).removed


async def test_old_reviews_that_come_back_stop_every_write(tmp_path):
    await upgrade(root := released(tmp_path))
    (root / "coldsnap/reviews").unlink()
    shutil.copytree(DATA / "dsh/memory/coldsnap/reviews", root / "coldsnap/reviews")
    with pytest.raises(JournalDamaged, match="earlier release"):
        await manager_of(root).forget_all(SHOP)
    shutil.rmtree(root / "coldsnap/reviews")
    await manager_of(root).forget_all(SHOP)
    assert (root / "coldsnap/reviews").is_file()


async def test_a_damaged_old_row_stops_only_the_journal(tmp_path):
    path = shutil.copy(DATA / "store.sqlite", tmp_path)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE coldsnap_reviews SET document = x'7b' WHERE rowid = 1")
    async with open_store(f"sqlite:///{path}") as store:
        manager = MemoryManager(store.memory, store.reviews)
        assert await store.sessions.list_snapshots()
        assert (await manager.read(SHOP)).records
        with pytest.raises(JournalDamaged, match="coldsnap_reviews whose digest"):
            await manager.add(SHOP, "Anything")
