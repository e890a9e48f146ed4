import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import anyio
import pytest

from coldsnap import Limits, connect
from coldsnap.adapters.markdown import MarkdownMemory
from coldsnap.adapters.sql import open_store
from coldsnap.ports import (
    BackendError,
    LimitExceeded,
    MemoryRecord,
    TargetConflict,
    WorkspaceUnavailable,
    workspace_for,
)
from tests.loops import anyio_backend, on_both_loops  # noqa: F401 - for pytest to find
from tests.sql.databases import CWD, until, write

pytestmark = pytest.mark.anyio

SHOP = workspace_for(CWD)


def record(name="tabs", content="Use tabs."):
    return MemoryRecord(name=name, description="Indent\0ation", type="project", content=content)


async def put(store, records, workspace=SHOP, token=None):
    expected = (await store.memory.read(workspace)).revision
    if token is None:
        return await store.memory.commit(workspace, records, expected=expected)
    return await store.memory.commit_once(workspace, records, expected=expected, token=token)


async def test_workspaces_are_those_of_the_markdown_store(store, tmp_path):
    for cwd in (CWD, "/srv//shop/", "/", "/见/Été 2"):
        assert await store.memory.resolve(cwd) == await MarkdownMemory(tmp_path).resolve(cwd)
    with pytest.raises(WorkspaceUnavailable):
        await store.memory.resolve("shop")


async def test_long_names_fit(store):
    name = "".join(f"{number**7:x}" for number in range(1000))
    workspace = workspace_for(f"/{name}")
    await put(store, [record(name)], workspace, token=name)
    assert (await store.memory.read(workspace)).records == (record(name),)
    assert await store.memory.landed(workspace, name)


async def test_a_revision_moves_with_the_records_and_never_returns(store):
    empty = await store.memory.read(SHOP)
    first = await put(store, [record()])
    assert await put(store, [record()], token="same") == first
    assert await store.memory.landed(SHOP, "same")
    assert (await put(store, [])).revision not in (empty.revision, first.revision)
    with pytest.raises(TargetConflict):
        await store.memory.commit(workspace_for("/srv/blog"), [record()], expected=empty.revision)


async def test_a_commit_and_its_token_land_together_or_not_at_all(store, database):
    before = await put(store, [record()])
    database.sql("DROP TABLE coldsnap_commits")
    with pytest.raises(BackendError, match="coldsnap_commits"):
        await put(store, [record("other")], token="token")
    with pytest.raises(ValueError, match="same name"):
        await put(store, [record(), record(content="Use spaces.")])
    assert await store.memory.read(SHOP) == before


@on_both_loops
async def test_landed_waits_for_a_commit_that_is_still_running(pg):
    answers = []

    async def ask():
        answers.append(await store.memory.landed(SHOP, "token"))

    async with open_store(pg.url) as store, anyio.create_task_group() as tasks:
        expected = (await store.memory.read(SHOP)).revision
        with pg.locked("coldsnap_records"):
            tasks.start_soon(
                lambda: store.memory.commit_once(SHOP, [record()], expected=expected, token="token")
            )
            await until(pg.waiting)
            tasks.start_soon(ask)
            await until(lambda: pg.waiting() == 2 or answers)
    assert answers == [True]


async def test_a_record_is_bounded(store, database):
    large = record(content="x" * 100)
    async with open_store(database.url, limits=Limits(max_record_bytes=100)) as bounded:
        with pytest.raises(LimitExceeded, match=r"record 'tabs' .*max_record_bytes"):
            await put(bounded, [large])
        await put(store, [large])
        with pytest.raises(LimitExceeded, match="max_record_bytes"):
            await bounded.memory.read(SHOP)


async def test_a_damaged_record_fails_the_read(store, database):
    await put(store, [record()])
    database.sql("UPDATE coldsnap_records SET type = ?", b"gossip")
    with pytest.raises(BackendError, match="damaged"):
        await store.memory.read(SHOP)


async def test_any_source_pairs_with_any_memory(store, database, tmp_path):
    await write(store)
    await put(store, [record(content="Its own.")])
    other_url = f"sqlite:///{tmp_path}/memory.db"
    async with open_store(other_url) as other:
        await put(other, [record(content="Another's.")])
    found = []
    for memory in (None, other_url, tmp_path / "markdown"):
        async with connect(database.url, memory=memory) as pipeline:
            frozen = await pipeline.consolidator.prepare("s1")
            found.append([each.content for each in frozen.generation.records])
    assert found == [["Its own.\n"], ["Another's.\n"], []]


@on_both_loops
async def test_waiting_for_a_review_lock_uses_up_no_connection(database):
    turns = []

    async def wait(number):
        async with store.reviews.lock("name"):
            turns.append(number)

    async with open_store(database.url, max_connections=4) as store:
        async with anyio.create_task_group() as tasks, store.reviews.lock("name"):
            for number in range(6):
                tasks.start_soon(wait, number)
            await anyio.wait_all_tasks_blocked()
            await write(store)
            await put(store, [record()])
            assert turns == []
        assert sorted(turns) == list(range(6))


async def test_a_full_disk_is_a_problem(lite, monkeypatch):
    async with open_store(lite.url) as store:
        assert await store.memory.problems() == []
        monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=40_000))
        [problem] = await store.memory.problems()
    assert "No space left" in problem.cause


async def test_a_server_that_takes_no_writes_is_a_problem(pg):
    async with open_store(pg.url) as store:
        assert await store.memory.problems() == []
    options = f"{'&' if '?' in pg.url else '?'}options=-c%20default_transaction_read_only%3Don"
    async with open_store(pg.url + options) as store:
        [problem] = await store.memory.problems()
    assert "read-only" in problem.cause


async def test_erasing_keeps_the_rowids_and_the_schema_of_a_hosts_own_tables(tmp_path):
    def own():
        queries = "SELECT sql FROM sqlite_master ORDER BY name", f"SELECT rowid, * FROM {table}"
        return [host.execute(query).fetchall() for query in queries]

    path, table = tmp_path / "host.db", '"odd ""? name"'
    async with open_store(f"sqlite:///{path}") as store:
        with closing(sqlite3.connect(path, isolation_level=None)) as host:
            host.executescript(f"CREATE TABLE {table} (text); CREATE TABLE other (text)")
            host.execute(f"INSERT INTO {table} (rowid, text) VALUES (7, 'a'), (99, 'b')")
            before = own()
            host.execute("CREATE INDEX coldsnap_rowids_killed ON other ((0)) WHERE 0")
            await put(store, [record(content="zebra " * 2000)])
            host.execute("PRAGMA secure_delete = OFF")  # As in most builds.
            host.execute("DELETE FROM coldsnap_records WHERE 1")
            await store.memory.scrub(SHOP, None)
            assert own() == before
            assert [each for each in tmp_path.iterdir() if b"zebra" in each.read_bytes()] == []
