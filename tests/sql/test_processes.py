"""Several Host processes on one database. The loop plays no part, so these run on one."""

from contextlib import ExitStack, suppress

import anyio
import pytest

from coldsnap import open_pipeline
from coldsnap.adapters.sql import open_store
from coldsnap.ports import SessionRefused
from tests.sql.databases import CWD, is_live, revision, texts, until_nobody_is_live, write
from tests.sql.hosts import heard, host, start_together

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "trio"


async def test_a_thousand_sessions_need_few_descriptors_and_end_with_their_host(store, database):
    ids = [f"s{number}" for number in range(1, 1001)]
    with host("hold", database.url, 1000) as process:  # Which may open 128 files.
        assert await heard(process) == "holding"
        assert await store.agents.live([*ids, "s0"]) == set(ids)
        with pytest.raises(SessionRefused):
            await write(store)
        with anyio.move_on_after(0.1) as waiting:
            async with store.reviews.lock("name"):
                pass
        assert waiting.cancelled_caught
        if hasattr(database, "connections"):
            assert database.connections() <= 4
    await until_nobody_is_live(store, ids)
    async with store.reviews.lock("name"):
        await write(store)
    async with open_store(database.url) as successor, successor.run("s1"):
        assert database.sql("SELECT count(*) FROM coldsnap_claims") == [(1,)]


async def test_a_forked_child_does_not_keep_its_dead_parent_live(store, database):
    with host("hold_and_fork", database.url) as process:
        assert await heard(process) == "forked"
        assert await is_live(store)
        process.kill()
        await until_nobody_is_live(store)
        print(file=process.stdin, flush=True)
        assert await heard(process) == "the child lived on"


async def test_a_forked_childs_own_store_loses_nothing_when_its_parent_leaves(database):
    with host("fork_and_leave", database.url) as process:
        assert await anyio.to_thread.run_sync(process.wait) == 0
        print("go", file=process.stdin, flush=True)
        assert await heard(process) == ""  # The child has ended too.
    async with open_store(database.url) as store:
        assert await texts(store, "child") == ["with parent", "alone"]


async def test_a_child_that_was_forked_during_a_sqlite_query_is_refused(lite):
    with host("fork_during_a_query", lite.url) as process:
        process.stdin.close()
        assert "was in use when this process was forked" in await heard(process)


async def test_a_killed_writer_leaves_whole_batches_and_loses_none_that_returned(store, database):
    with host("append_for_ever", database.url) as process:
        for _ in range(10):
            acknowledged = int(await heard(process))
    await until_nobody_is_live(store)
    await write(store)
    count = len(await texts(store)) - 1
    assert count >= acknowledged
    assert count % 50 == 0


async def test_hosts_that_start_at_once_share_one_session_and_one_memory(database):
    with ExitStack() as stack:
        hosts = [stack.enter_context(host("compete", database.url, name, 10)) for name in "abcd"]
        await start_together(hosts)
        assert [await heard(process) for process in hosts] == ["done"] * 4
    async with open_store(database.url, create=False) as store:
        found = await texts(store)
        assert found[::2] == found[1::2]  # Nobody wrote during another's run.
        assert sorted(found[::2]) == [f"{name}-{lap}" for name in "abcd" for lap in range(10)]
        [record] = (await store.memory.read(await store.memory.resolve(CWD))).records
        assert record.content == "40\n"


async def test_no_freeze_holds_half_of_another_hosts_run(store, database):
    accepted = {}
    with ExitStack() as stack:
        hosts = [stack.enter_context(host("compete", database.url, name, 15)) for name in "ab"]
        await start_together(hosts)
        async with open_pipeline(store.sessions, store.agents, store.memory) as pipeline:
            finished = False
            while not finished:
                finished = all(process.poll() is not None for process in hosts)
                with suppress(SessionRefused):
                    frozen = await pipeline.consolidator.prepare("s1")
                    events = accepted.setdefault(frozen.source_revision, frozen.events)
                    assert events == frozen.events
    assert len(accepted[await revision(store)]) == 60
    assert [len(events) for events in accepted.values() if len(events) % 2] == []
