"""A PostgreSQL server that restarts, stays down, falls silent or is a replica."""

import itertools
import os
import signal
import socket
import threading
import time
from contextlib import contextmanager, suppress

import anyio
import psycopg
import pytest

from coldsnap import open_pipeline
from coldsnap.adapters.sql import advisory, open_store
from coldsnap.ports import BackendError, SessionRefused
from tests.loops import on_one_loop
from tests.postgres import free_port, postgres_or_skip
from tests.sql.databases import is_live, note, texts, until, until_nobody_is_live, write

pytestmark = pytest.mark.anyio


@contextmanager
def silenced(pg):
    """The server's processes for the store's present connections answer nothing."""
    query = "SELECT pid FROM pg_stat_activity WHERE application_name = 'coldsnap' AND datname = ?"
    pids = [pid for (pid,) in pg.sql(query, pg.name)]
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize("crash", [False, True])
async def test_a_restart_in_mid_freeze_fails_clearly_and_loses_nothing(pg, crash):
    async def freeze():
        with pytest.raises(BackendError, match=f"PostgreSQL database '{pg.name}'") as caught:
            await pipeline.consolidator.prepare("s1")
        assert pg.server.password not in str(caught.value)

    async with (
        open_store(pg.url) as store,
        open_pipeline(store.sessions, store.agents, store.memory) as pipeline,
    ):
        await write(store)
        before = await pipeline.consolidator.prepare("s1")
        async with anyio.create_task_group() as tasks:
            with pg.locked("coldsnap_records"):  # The inspection is done, the freeze is not.
                tasks.start_soon(freeze)
                await until(pg.waiting)
                pg.server.stop(crash=crash)
        pg.server.start()
        assert await pipeline.consolidator.prepare("s1") == before


async def test_after_a_restart_claims_are_taken_again_though_the_loop_is_blocked(pg, monkeypatch):
    monkeypatch.setattr(advisory, "_DOUBT_AFTER_RESTART", 0)
    async with open_store(pg.url) as store, open_store(pg.url) as other:
        async with store.run("s1") as session, store.agents.running("marked"):
            async with store.run("ended"):
                pg.server.stop()
            pg.server.start()
            deadline = time.monotonic() + 20
            while not pg.sql("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'"):
                assert time.monotonic() < deadline
            assert await other.agents.live(["s1", "marked", "ended"]) == {"s1", "marked"}
            await session.append(note("again"))
        assert await texts(store) == ["again"]
    assert "coldsnap claims" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.usefixtures("late_keeper")
@pytest.mark.parametrize("by_crash_of_a_backend", [False, True])
async def test_the_gap_after_a_restart_reads_as_live_for_everybody(
    pg, monkeypatch, by_crash_of_a_backend
):
    def is_back():
        with suppress(psycopg.Error):
            return not pg.sql("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'")

    async with open_store(pg.url) as store, store.run("s1"), store.reviews.lock("held"):
        if by_crash_of_a_backend:
            [(pid,)] = pg.sql("SELECT pid FROM pg_locks WHERE locktype = 'advisory'")
            os.kill(pid, signal.SIGKILL)
        else:
            pg.server.restart()
        await until(is_back)
        async with open_store(pg.url) as other, open_store(pg.url) as third:
            assert await is_live(other)
            with pytest.raises(SessionRefused):
                await write(other)
            async with other.reviews.try_lock("held") as won:
                assert not won
            async with third.run("since"):  # A claim that is lost after the restart is in no doubt.
                pg.cut_claims()
                assert not await is_live(other, "since")
            monkeypatch.setattr(advisory, "_DOUBT_AFTER_RESTART", 0)
            assert not await is_live(other)


async def test_a_server_that_is_down_is_an_error_and_never_an_answer(pg):
    async with open_store(pg.url) as store:
        async with store.run("s1") as session:
            pg.server.stop()
            for call in (is_live(store), session.append(note()), write(store, "s2")):
                with pytest.raises(BackendError, match="Connection refused"):
                    await call
        pg.server.start()
        await write(store, cwd=None)


async def test_connecting_to_a_silent_server_can_be_cancelled_or_times_out():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"postgresql://me@127.0.0.1:{listener.getsockname()[1]}/db?connect_timeout="
        with anyio.move_on_after(0.1) as deadline:
            async with open_store(f"{url}100000"):
                pass
        assert deadline.cancelled_caught
        with pytest.raises(BackendError, match="connect_timeout of 2 s"):
            async with open_store(f"{url}2"):
                pass


@on_one_loop
async def test_the_next_host_of_a_url_is_tried(pg):
    async with open_store(pg.url.replace("@", f"@127.0.0.1:{free_port()},")) as store:
        await write(store)
        assert await texts(store) == ["hello"]


async def test_a_silent_server_counts_as_gone_though_there_are_claims(pg, monkeypatch):
    async with open_store(pg.url) as store, store.run("other") as other:
        with silenced(pg), monkeypatch.context() as patch:
            patch.setattr(advisory, "_TIMEOUT", 0.1)
            with pytest.raises(BackendError, match="did not answer"):
                await write(store)
        await other.append(note())
        assert await store.agents.live(["s1", "other"]) == {"other"}


async def test_a_silent_server_cannot_hold_a_cancelled_caller(pg, monkeypatch):
    monkeypatch.setattr(advisory, "_TIMEOUT", 100_000)
    async with open_store(pg.url) as store:
        await write(store)
        with silenced(pg), anyio.move_on_after(0.05) as deadline:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(store.sessions.inspect, "s1")
                tasks.start_soon(write, store)
        assert deadline.cancelled_caught
        await write(store)
        assert await texts(store) == ["hello"] * 2


async def test_a_blocked_loop_is_not_taken_for_a_silent_server(pg, monkeypatch):
    run, late = advisory.run_interruptibly, itertools.cycle([True, False])

    async def every_other_time_too_late(work, limiter):
        if next(late):
            await anyio.sleep_forever()  # The patience runs out before the thread can start.
        return await run(work, limiter)

    monkeypatch.setattr(advisory, "run_interruptibly", every_other_time_too_late)
    monkeypatch.setattr(advisory, "_TIMEOUT", 0.5)
    monkeypatch.setattr(advisory, "_LAST_RELEASE_TIMEOUT", 0.1)
    async with open_store(pg.url) as store:
        await write(store)
        await until_nobody_is_live(store)


@on_one_loop
async def test_a_replica_does_not_pass_for_a_place_where_nobody_is_live():
    with postgres_or_skip() as server:
        async with open_store(server.url()) as store:
            await write(store)
            server.stop()
            (server.data / "standby.signal").touch()
            server.start()
            assert await texts(store) == ["hello"]
            with pytest.raises(BackendError, match="is a replica"):
                await is_live(store)
