"""PostgreSQL behind PgBouncer."""

import anyio
import pytest

from coldsnap import open_pipeline
from coldsnap.adapters.sql import open_store
from coldsnap.consolidation import Reviewer
from coldsnap.ports import BackendError
from coldsnap.ports.turns import turn_events
from tests.consolidation.endpoint import serve_model
from tests.consolidation.host import ScriptedModel
from tests.consolidation.sites import Site
from tests.sql.databases import is_live, texts, write
from tests.sql.pooler import pooler_or_skip


@pytest.fixture
def pools(pg):
    with pooler_or_skip(pg) as urls:
        yield urls


@pytest.mark.parametrize("pool", ["transaction", "single"])
@pytest.mark.trio
async def test_without_a_direct_url_it_reads_and_refuses_to_lock(pg, pools, pool):
    with pytest.raises(BackendError, match=r"behind a transaction pooler.*--direct-url") as caught:
        async with open_store(pools[pool]):
            pass
    assert caught.value.code == "transaction-pooler"
    async with open_store(pg.url) as host, host.run("s1"):
        async with open_store(pools[pool], create=False) as store:
            assert await is_live(store)
            [problem] = await store.problems()
            assert "--direct-url" in problem.remedy
            assert "exact" not in await store.liveness()
            for block in store.run("s2"), store.agents.running("s2"), store.reviews.lock("a"):
                with pytest.raises(BackendError, match="transaction pooler"):
                    await block.__aenter__()
    assert pg.sql("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND classid > 0") == []


@pytest.mark.trio
async def test_with_a_direct_url_a_batch_works_and_leaves_no_setting_behind(pg, pools):
    async with (
        open_store(pools["transaction"], direct_url=pg.url) as store,
        open_pipeline(store.sessions, store.agents, store.memory) as pipeline,
    ):
        assert await store.problems() == []
        async with anyio.create_task_group() as tasks:
            for n in range(8):
                events = turn_events(user=f"set a={n};", assistant="Noted.")
                tasks.start_soon(lambda n=n, e=events: write(store, f"s{n}", e, cwd=f"/srv/{n}"))
        reviewer = Reviewer(pipeline, store.memory, ScriptedModel(), store.reviews)
        async with store.run("s0"):
            batch = await reviewer.review_all(idle=0)
    assert [receipt.state for receipt in batch.receipts] == ["committed"] * 7
    assert [skipped.reason for skipped in batch.skipped] == ["live"]
    with pg.server.connect(pools["transaction"]) as neighbour:
        assert neighbour.execute("SHOW lock_timeout").fetchall() == [("0",)]


@pytest.mark.trio
async def test_the_timeout_holds_behind_a_pooler(pg, pools):
    async with open_store(pools["transaction"], direct_url=pg.url, timeout=0.05) as store:
        with pg.locked("coldsnap_sessions"), pytest.raises(BackendError, match="stayed locked"):
            await store.sessions.list_snapshots()


@pytest.mark.trio
async def test_a_pool_of_sessions_needs_no_direct_url(pools):
    async with open_store(pools["session"]) as store:
        await write(store)
        assert await texts(store) == ["hello"]
        assert await store.problems() == []


@pytest.mark.trio
async def test_a_wrong_direct_url_is_refused(pg, pools, lite):
    wrong = {
        pools["single"]: "direct URL leads to a transaction pooler",
        pg.server.url(): "not lead to the same server, database and schema",
        pg.url.replace(pg.server.password, "misspelt"): "password authentication failed",
    }
    for url, message in wrong.items():
        with pytest.raises(BackendError, match=message) as caught:
            async with open_store(pools["transaction"], direct_url=url):
                pass
        assert "misspelt" not in str(caught.value)
    with pytest.raises(ValueError, match="postgresql://"):
        async with open_store(lite.url, direct_url=pg.url):
            pass


def test_the_commands_name_the_pooler_and_work_past_it(pg, pools, capfd, tmp_path):
    site = Site(tmp_path, capfd, pg.url)
    site.say("s1", "set a=1;")
    site.say("s2", "set b=1;")
    with serve_model() as model:
        site.where = ["--source", pools["transaction"]]
        report = site.run("doctor", "--json").json
        assert "exact" not in report["liveness"]
        assert [each["remedy"] for each in report["problems"] if "--direct-url" in each["remedy"]]
        site.where += ["--base-url", model.url, "--model", "scripted", "--idle", "0"]
        refused = site.consolidate("--all")
        assert (refused.status, refused.err.count("--direct-url")) == (1, 1), refused.err
        refused = site.run("watch")
        assert (refused.status, refused.err.count("--direct-url")) == (1, 1), refused.err
        assert site.consolidate("--all", "--direct-url", pg.url).status == 0
    assert site.remembered() == {"a": "1", "b": "1"}
