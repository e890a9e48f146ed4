import asyncio
import threading
from functools import partial

import anyio
import pytest

from coldsnap import open_pipeline
from coldsnap.adapters.sql import open_store, sessions, sqlite
from coldsnap.ports import BackendError, SessionRefused
from tests.sql.databases import is_live, note, revision, texts, until, write

postgres = pytest.importorskip("coldsnap.adapters.sql.postgres")

pytestmark = pytest.mark.anyio


class Cancellable:
    """A task that is cancelled by its scope, or again and again by `asyncio.Task.cancel()`."""

    def __init__(self, native):
        self._native = native

    async def run(self, work, when):
        """Whether the work ended by the cancellation."""
        if self._native:
            task = asyncio.create_task(work())
            await when()
            while task.cancel():  # noqa: ASYNC110
                await asyncio.sleep(0.001)
            return task.cancelled() or bool(task.result())
        finished = []

        async def run():
            finished.append(await work())

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(run)
            await when()
            tasks.cancel_scope.cancel()
        return not finished


@pytest.fixture(params=["trio", "asyncio", "native"])
def way(request):
    return request.param


@pytest.fixture
def anyio_backend(way):
    return "trio" if way == "trio" else "asyncio"


@pytest.fixture
def cancel(way):
    return Cancellable(native=way == "native").run


@pytest.fixture
def statements(monkeypatch):
    """Every statement that any store has started."""
    started = []
    for connection in (sqlite.SqliteConnection, postgres.PostgresConnection):

        def start(self, query, values, original=connection._start):
            started.append(query)
            return original(self, query, values)

        monkeypatch.setattr(connection, "_start", start)
    return started


def make_reading_events_endless(database):
    database.sql("ALTER TABLE coldsnap_events RENAME TO kept")
    database.sql(
        "CREATE VIEW coldsnap_events AS SELECT * FROM kept WHERE seq < ("
        " WITH RECURSIVE up (n) AS (SELECT 1 UNION ALL SELECT n FROM up) SELECT count(*) FROM up)"
    )


async def test_cancelling_an_inspection_stops_its_query(store, database, cancel, statements):
    await write(store)
    make_reading_events_endless(database)
    reading = partial(until, lambda: "FROM coldsnap_events" in statements[-1])
    assert await cancel(partial(store.sessions.inspect, "s1"), reading)
    if hasattr(database, "connections"):
        await until(lambda: not database.connections("state = 'active'"))
    assert len(await store.sessions.list_snapshots()) == 1


async def test_drift_stops_an_inspection(store, database, statements):
    async def freeze():
        with pytest.raises(SessionRefused, match="is live"):
            await pipeline.consolidator.prepare("s1")

    await write(store)
    make_reading_events_endless(database)
    async with open_pipeline(store.sessions, store.agents, store.memory) as pipeline:
        running = store.run("s1")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(freeze)
            await until(lambda: any("FROM coldsnap_events" in each for each in statements))
            await running.__aenter__()
        await running.__aexit__(None, None, None)


async def test_a_cancelled_listing_stops_between_batches(store, database, cancel, monkeypatch):
    for number in range(4):
        await write(store, f"s{number}")
    built, resume = [], threading.Event()

    def build_slowly(identity, row, original=sessions.snapshot_of):
        built.append(row)
        resume.wait(20)
        return original(identity, row)

    def interrupt(self, *, force):
        resume.set()

    with monkeypatch.context() as patch:
        patch.setattr(sessions, "snapshot_of", build_slowly)
        for module, connection in (
            (sqlite, sqlite.SqliteConnection),
            (postgres, postgres.PostgresConnection),
        ):
            patch.setattr(module, "BATCH_ROWS", 1)
            patch.setattr(connection, "interrupt", interrupt)
        assert await cancel(store.sessions.list_snapshots, partial(until, lambda: built))
    assert len(built) == 1
    database.sql("DELETE FROM coldsnap_sessions")
    assert await store.sessions.list_snapshots() == []


async def test_a_blocked_append_is_cancelled_and_keeps_its_claim(
    store, database, cancel, statements
):
    async with store.run("s1") as session:
        before = await revision(store)
        statements.clear()
        with database.locked("coldsnap_events"):
            started = getattr(database, "waiting", lambda: statements)
            assert await cancel(partial(session.append, note("cancelled")), partial(until, started))
        assert await revision(store) == before
        await session.append(note("kept"))
    assert await texts(store) == ["kept"]


async def test_a_blocked_run_is_cancelled_and_disturbs_no_other(
    store, database, cancel, statements
):
    async with store.run("other") as other:
        statements.clear()
        with database.locked("coldsnap_sessions"):
            started = getattr(database, "waiting", lambda: statements)
            assert await cancel(partial(write, store), partial(until, started))
        assert await store.agents.live(["s1", "other"]) == {"other"}
        assert await store.sessions.snapshots_of(["s1"]) == []
        await other.append(note())


async def test_a_run_that_is_cancelled_at_any_statement_is_released(store, cancel, statements):
    async def run(ended):
        try:
            await write(store, events=note() * 2)
        finally:
            ended.append(True)

    async def after(count, ended):
        while len(statements) < count and not ended:
            await anyio.lowlevel.checkpoint()

    await write(store, events=[])
    async with store.run("other") as other:
        for count in range(20):
            statements.clear()
            ended = []
            await cancel(partial(run, ended), partial(after, count, ended if count else [True]))
            assert not await is_live(store)
            assert len(await texts(store)) % 2 == 0
        await other.append(note())


async def test_a_cancelled_host_leaves_no_claim_and_no_connection(store, database, cancel):
    running = anyio.Event()

    async def host():
        async with open_store(database.url) as own, own.run("s1"):
            running.set()
            await anyio.sleep_forever()

    assert await cancel(host, running.wait)
    assert not await is_live(store)
    if hasattr(database, "connections"):
        await until(lambda: database.connections() == 1)


async def test_a_write_gives_up_after_the_timeout(database):
    async with open_store(database.url, timeout=0.05) as store, store.run("s1") as session:
        with database.locked("coldsnap_events"), pytest.raises(BackendError, match=r"of 0\.05 s"):
            await session.append(note())
        await session.append(note())


async def test_hung_inspections_and_writes_hold_up_no_listing(pg):
    async with open_store(pg.url, max_connections=8) as store:
        await write(store)
        async with anyio.create_task_group() as tasks:
            with pg.locked("coldsnap_events"):
                for number in range(10):
                    tasks.start_soon(store.sessions.inspect, "s1")
                    tasks.start_soon(write, store, f"other-{number}")
                await until(lambda: pg.waiting() == 6)
                assert len(await store.sessions.snapshots_of(["s1"])) == 1
                assert not await is_live(store)
                assert pg.connections() == 8
