"""Services on one real database."""

from contextlib import AsyncExitStack

import anyio
import pytest

from coldsnap import open_pipeline, turn_events
from coldsnap.adapters.sql import open_store
from coldsnap.consolidation import Reviewer, open_service
from tests.consolidation.host import ScriptedModel, obey
from tests.sql.databases import until, write
from tests.sql.pooler import pooler_or_skip

pytestmark = pytest.mark.trio


async def replica(stack, url, model, direct_url=None, **options):
    store = await stack.enter_async_context(open_store(url, direct_url=direct_url))
    opening = open_pipeline(store.sessions, store.agents, store.memory)
    reviewer = Reviewer(
        await stack.enter_async_context(opening), store.memory, model, store.reviews
    )
    return await stack.enter_async_context(open_service(reviewer, idle=0, interval=0.2, **options))


async def chat(url, sessions):
    async with open_store(url) as store:
        for n in range(sessions):
            events = turn_events(user=f"set a={n};", assistant="Noted.")
            await write(store, f"s{n}", events, cwd=f"/srv/{n}")


async def test_replicas_share_one_budget(database):
    await chat(database.url, 4)
    model = ScriptedModel()
    async with AsyncExitStack() as stack:
        both = [await replica(stack, database.url, model, daily_tokens=200) for _ in range(2)]
        await until(lambda: all(each.status().paused == "daily-budget" for each in both))
        assert [each.status().tokens for each in both] == [220, 220]
    assert len(model.requests) == 2


async def test_an_answer_that_comes_while_the_server_is_down_is_not_bought_again(pg):
    async def answer_in_an_outage(data):
        await down.wait()
        return obey(data)

    await chat(pg.url, 1)
    model, down = ScriptedModel(), anyio.Event()
    model.script.append(answer_in_an_outage)
    async with AsyncExitStack() as stack:
        both = [await replica(stack, pg.url, model) for _ in range(2)]
        await until(lambda: model.requests)
        pg.server.stop()
        down.set()
        await until(lambda: all(each.status().paused == "store-failing" for each in both))
        pg.server.start()
        await until(lambda: any(each.status().done for each in both))
        await until(lambda: not any(each.status().waiting or each.status().paused for each in both))
    assert len(model.requests) == 1


async def test_replicas_behind_a_pooler_share_the_work_and_leave_no_lock(pg):
    await chat(pg.url, 4)
    model, options = ScriptedModel(), {"direct_url": pg.url, "daily_tokens": 10**6}
    with pooler_or_skip(pg) as urls:
        async with AsyncExitStack() as stack:
            both = [await replica(stack, urls["transaction"], model, **options) for _ in range(2)]
            await until(lambda: sum(each.status().done for each in both) == 4)
            await until(lambda: [each.status().tokens for each in both] == [440, 440])
        await until(lambda: not pg.sql("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'"))
    assert len(model.requests) == 4
