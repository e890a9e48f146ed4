import shutil
import threading
from contextlib import AsyncExitStack, suppress

import anyio
import pytest

from coldsnap.adapters.sql import open_store
from coldsnap.ports import ClaimLost, SessionRefused
from tests.loops import on_one_loop
from tests.sql.databases import is_live, note, texts, until, write

pytestmark = pytest.mark.anyio


async def test_a_second_run_is_refused_and_disturbs_nobody(store, database):
    async with open_store(database.url) as other, store.run("s1") as session:
        for rival in (store, other):
            with pytest.raises(SessionRefused) as caught:
                await write(rival)
            assert caught.value.code == "live"
            assert await is_live(rival)
        await session.append(note("mine"))
    assert await texts(store) == ["mine"]


async def test_one_of_many_racing_runs_wins(store, database):
    outcomes, settled = [], anyio.Event()

    def record(outcome):
        outcomes.append(outcome)
        if len(outcomes) == 12:
            settled.set()

    async def race(racer):
        try:
            async with racer.run("s1"):
                record("won")
                await settled.wait()
        except SessionRefused:
            record("refused")

    async with open_store(database.url) as other, anyio.create_task_group() as tasks:
        for racer in [store, other] * 6:
            tasks.start_soon(race, racer)
    assert outcomes.count("won") == 1


async def test_many_runs_at_once_need_few_threads(store):
    before = threading.active_count()
    async with anyio.create_task_group() as tasks:
        for number in range(100):
            tasks.start_soon(write, store, f"s{number}")
    assert threading.active_count() - before <= 16  # Idle workers linger for seconds.


async def test_blocks_may_end_in_any_order(store):
    first, second = AsyncExitStack(), AsyncExitStack()
    await first.enter_async_context(store.run("s1"))
    await second.enter_async_context(store.run("s2"))
    await first.aclose()
    assert await store.agents.live(["s1", "s2"]) == {"s2"}
    await second.aclose()


async def test_an_error_of_the_body_comes_out_as_itself(database):
    error = OSError("the Host's own")
    with pytest.raises(OSError, match="own") as caught:
        async with open_store(database.url) as store, store.run("s1"):
            raise error
    assert caught.value is error


@on_one_loop
async def test_a_review_lock_is_not_a_session(store):
    async with store.reviews.lock("s1"):
        assert await store.agents.live([f"s{n}" for n in range(200)] + ["review:s1"]) == set()
        await write(store)


async def test_a_writer_that_lost_its_claim_cannot_append(lite):
    async with open_store(lite.url) as store, open_store(lite.url) as other:
        async with AsyncExitStack() as stack:
            async with store.run("s1") as old:
                await old.append(note("old"))
                lite.cut_claims()
                assert not await is_live(other)
                with pytest.raises(ClaimLost):
                    await old.append(note("with nobody else there"))
                new = await stack.enter_async_context(other.run("s1"))
                async with store.run("s2"):  # A new claim of the same store revives no old one.
                    assert await is_live(other, "s2")
                    with pytest.raises(ClaimLost):
                        await old.append(note("beside a successor"))
            assert await is_live(store)  # Nor does the old writer's exit release its successor.
            await new.append(note("new"))
        assert await texts(store) == ["old", "new"]


@pytest.mark.usefixtures("late_keeper")
async def test_a_claim_that_was_taken_over_is_not_taken_back(pg):
    async with open_store(pg.url) as store, open_store(pg.url) as other:
        async with store.run("s1") as old, store.run("s2"):
            pg.cut_claims()
            assert await store.agents.live(["s1", "s2"]) == {"s1", "s2"}  # It knows its own.
            async with other.run("s1") as new:
                with pytest.raises(ClaimLost):
                    await old.append(note("beside a successor"))
                await new.append(note("new"))
            assert not await is_live(other)
        assert await texts(store) == ["new"]


@pytest.mark.usefixtures("late_keeper")
async def test_an_append_lands_only_once_its_lost_claim_is_seen_again(pg):
    async with open_store(pg.url) as store, open_store(pg.url) as other:
        async with store.run("s1") as session:
            async with anyio.create_task_group() as tasks:
                with pg.locked("coldsnap_events"):
                    tasks.start_soon(session.append, note())
                    await until(pg.waiting)
                    pg.cut_claims()
                    assert not await is_live(other)
            assert await is_live(other)
        assert await texts(store) == ["hello"]


async def test_a_session_that_is_stored_elsewhere_can_be_marked_live(store, database):
    many = ["t1", *map(str, range(200))]
    async with open_store(database.url) as other, AsyncExitStack() as stack:
        async with store.agents.running("t1"):
            await stack.enter_async_context(other.agents.running("t1"))
        assert await store.agents.live(["t1", "t", "t11"]) == {"t1"}
        assert await store.agents.live(many) == {"t1"}
        assert await store.sessions.list_snapshots() == []
        await write(store, "t1")
        with pytest.raises(SessionRefused, match="is live"):
            await store.delete("t1")
        await stack.aclose()
        assert await store.agents.live(many) == set()


async def test_a_delete_never_lands_under_a_running_agent(store, database):
    async def run_often():
        for _ in range(15):
            async with store.run("s1") as session:
                stored = await session.append(note())
                assert len(await texts(store)) == stored[0].seq + 1
        tasks.cancel_scope.cancel()

    async with open_store(database.url) as other, anyio.create_task_group() as tasks:
        tasks.start_soon(run_often)
        while True:
            with suppress(SessionRefused):
                await other.delete("s1")


async def test_a_run_that_meets_a_delete_starts_afresh(pg):
    async with open_store(pg.url) as store:
        await write(store, events=note("old"))
        async with anyio.create_task_group() as tasks:
            with pg.locked("coldsnap_events"):
                tasks.start_soon(store.delete, "s1")
                await until(pg.waiting)
                tasks.start_soon(write, store, "s1", note("new"))
                await until(lambda: pg.waiting() == 2)
        assert await texts(store) == ["new"]


@on_one_loop
async def test_the_rows_of_ended_claims_do_not_pile_up(store, database):
    for number in range(80):
        async with store.run(f"s{number}"):
            pass
    assert database.sql("SELECT count(*) FROM coldsnap_claims")[0][0] < 20


@on_one_loop
async def test_every_name_of_a_sqlite_file_sees_one_liveness(lite, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/link.db").symlink_to(lite.path)
    monkeypatch.chdir(tmp_path)
    async with open_store("sqlite:///host.db") as store, store.run("s1"):
        monkeypatch.chdir("elsewhere")
        async with open_store("sqlite:///link.db") as linked:
            assert await is_live(linked)
        assert await is_live(store)


@on_one_loop
async def test_other_code_may_open_and_close_the_lock_file(lite, tmp_path):
    async with open_store(lite.url) as store, store.run("s1"):
        copy = lite.copy()
        shutil.copy(f"{lite.path}-live", f"{copy.path}-live")
        async with open_store(copy.url) as copied:
            assert not await is_live(copied)
        assert await is_live(store)


@on_one_loop
async def test_the_lock_file_is_as_open_as_the_database(lite):
    async with open_store(lite.url) as store:
        lite.path.chmod(0o660)
        await write(store)
    assert lite.path.with_name("host.db-live").stat().st_mode & 0o777 == 0o660


@on_one_loop
async def test_stores_on_one_server_do_not_meet(pg, postgres):
    pg.sql("CREATE SCHEMA other")
    neighbours = [f"{pg.url}?options=-csearch_path%3Dother", postgres.create_database()]
    async with open_store(pg.url) as store, store.run("s1"):
        async with open_store(neighbours[0]):  # As a dump taken now would restore it.
            pg.sql("INSERT INTO other.coldsnap_claims SELECT * FROM public.coldsnap_claims")
        for url in neighbours:
            async with open_store(url) as neighbour:
                assert not await is_live(neighbour)
                await write(neighbour)
        assert await texts(store) == []


@on_one_loop
async def test_an_idle_agent_outlasts_the_servers_timeouts(pg):
    pg.sql(f"ALTER DATABASE {pg.name} SET idle_session_timeout = '300ms'")
    async with open_store(pg.url) as store, store.run("s1") as session:
        await until(lambda: pg.connections() == 1)  # The server has closed the pooled ones.
        await anyio.sleep(0.4)
        assert await is_live(store)
        await session.append(note())


@on_one_loop
async def test_the_server_watches_for_a_vanished_host(pg):
    async with open_store(pg.url) as store, store.run("s1"):
        link = store._database.engine.claim_locks._connection
        shown = [link.rows(f"SHOW tcp_keepalives_{each}") for each in ("idle", "interval", "count")]
    assert shown == [[("10",)], [("5",)], [("3",)]]


@on_one_loop
async def test_a_stricter_default_isolation_changes_nothing(pg):
    pg.sql(f"ALTER DATABASE {pg.name} SET default_transaction_isolation = serializable")
    async with open_store(pg.url) as store:
        async with anyio.create_task_group() as tasks:
            for number in range(20):
                tasks.start_soon(write, store, f"s{number}")
        assert await store.agents.live([f"s{number}" for number in range(20)]) == set()


async def test_a_release_that_is_blocked_is_made_up_for(pg):
    async with open_store(pg.url) as store, store.run("other") as other, AsyncExitStack() as stack:
        await stack.enter_async_context(store.run("s1"))
        with pg.locked("coldsnap_claims"):
            await stack.aclose()
        await other.append(note())
        await write(store, cwd=None)
        assert await store.agents.live(["s1", "other"]) == {"other"}
