"""Upgrading the tables, with a trial step that fails if it is applied twice."""

import os
from contextlib import ExitStack

import anyio
import pytest

from coldsnap.adapters.sql import open_store, schema
from coldsnap.ports import BackendError, UnsupportedFormat
from tests.sql.databases import texts, until, write
from tests.sql.hosts import TRIAL_STEP, heard, host, start_together

pytestmark = pytest.mark.anyio

CURRENT = len(schema.MIGRATIONS)


@pytest.fixture
def anyio_backend():
    return "trio"


@pytest.fixture
def release(monkeypatch):
    released = schema.MIGRATIONS
    return lambda *steps: monkeypatch.setattr(schema, "MIGRATIONS", (*released, *steps))


async def start(url, **options):
    async with open_store(url, **options) as store:
        return await texts(store)


def versions(database):
    return database.sql("SELECT version FROM coldsnap_schema")


async def test_hosts_that_start_at_once_upgrade_once(store, database, release):
    await write(store)
    before = await store.sessions.inspect("s1")
    with ExitStack() as stack:
        processes = [stack.enter_context(host("upgrade", database.url)) for _ in range(3)]
        await start_together(processes)
        assert [await heard(process) for process in processes] == ["opened"] * 3
    assert versions(database) == [(CURRENT + 1,)]
    with pytest.raises(UnsupportedFormat, match="newer coldsnap"):
        await write(store)
    release(TRIAL_STEP)
    assert await store.sessions.inspect("s1") == before


async def test_a_host_that_dies_half_way_leaves_the_old_version(store, database, release):
    await write(store)
    with host("upgrade", database.url, "stall") as process:
        await start_together([process])
        assert await heard(process) == "half-way"
    assert await start(database.url) == ["hello"]
    release(TRIAL_STEP)
    assert await start(database.url) == ["hello"]
    assert versions(database) == [(CURRENT + 1,)]


async def test_a_step_that_fails_takes_the_earlier_ones_back(store, database, release):
    await write(store)
    release(TRIAL_STEP, "DROP TABLE absent")
    with pytest.raises(BackendError, match="absent"):
        await start(database.url)
    assert versions(database) == [(CURRENT,)]
    release(TRIAL_STEP)
    assert await start(database.url) == ["hello"]


async def test_a_reader_upgrades_nothing(store, database, release, monkeypatch):
    await write(store)
    release(TRIAL_STEP)
    assert await start(database.url, create=False) == ["hello"]
    monkeypatch.setattr(schema, "OLDEST_USABLE", CURRENT + 1)
    with pytest.raises(UnsupportedFormat, match="to upgrade it"):
        await start(database.url, create=False)
    assert versions(database) == [(CURRENT,)]


async def test_a_role_that_may_only_read_is_told_who_can_upgrade(pg, release):
    async with open_store(pg.url):
        role = f"reader_{os.urandom(4).hex()}"
    pg.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{role}' IN ROLE pg_read_all_data")
    release(TRIAL_STEP)
    with pytest.raises(UnsupportedFormat, match="a user who may alter it"):
        await start(f"postgres://{role}:{role}@{pg.url.partition('@')[2]}")


async def test_an_old_host_that_waited_for_an_upgrade_reads_nothing(pg):
    async def read():
        with pytest.raises(UnsupportedFormat):
            await store.sessions.list_snapshots()

    async with open_store(pg.url) as store, anyio.create_task_group() as tasks:
        with host("upgrade", pg.url, "stall") as process:
            await start_together([process])
            assert await heard(process) == "half-way"
            tasks.start_soon(read)
            await until(pg.waiting)
            print("go", file=process.stdin, flush=True)
            assert await heard(process) == "opened"
