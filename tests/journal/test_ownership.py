"""Routing, unfinished work and blocks are right, whoever makes the change and with what stores."""

from itertools import count

import pytest

from coldsnap.consolidation import Reviewer
from coldsnap.journal import queries
from coldsnap.journal.tables import RECORD_STATES, REMOVALS
from coldsnap.memory import MemoryManager
from coldsnap.memory.blocks import block_at
from coldsnap.pipeline import open_pipeline
from coldsnap.ports import workspace_for
from tests.consolidation.host import CWD, WORKSPACE, record
from tests.memory.support import NEW, live_a_little, power_cut, traces

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("kind", ["in-memory"])]

JANUARY, MARCH = 1_735_689_600_000, 1_740_787_200_000


async def test_a_reviewer_without_the_router_follows_a_move(host):
    store = host.memory.store
    await MemoryManager(store, host.reviews).add(WORKSPACE, "Jenkins", name="ci")
    await MemoryManager(store, host.reviews).move(CWD, NEW)
    host.start("s", "set db=Postgres;")
    async with open_pipeline(host.sessions, host.agents, store) as pipeline:
        [receipt] = (
            await Reviewer(pipeline, store, host.model, host.reviews).review_all(idle=0)
        ).receipts
    assert (receipt.state, receipt.workspace_id) == ("committed", workspace_for(NEW).id)
    assert await host.remembered(NEW) == {"ci": "Jenkins", "db": "Postgres"}


async def test_a_released_directory_does_not_overwrite_the_review_that_left_it(host):
    host.start("s", "set db=Postgres;")
    first = await host.review("s")
    await host.manager.move(CWD, NEW)
    await host.manager.move(CWD, CWD)
    assert (await host.review("s")).cause == "nothing-new"
    assert (await host.manager.entry(first.review_id)).changes == first.changes


async def test_a_batch_finishes_a_move_before_it_reviews(host):
    for writes in count():
        old, new = f"/srv/old{writes}", f"/srv/new{writes}"
        host.start(f"{writes} march", "set db=Postgres; set plan=zebra;", cwd=old, at=MARCH)
        await host.review(f"{writes} march")
        await host.manager.forget_record(workspace_for(old), "plan")
        host.start(f"{writes} january", "set db=MySQL; set plan=zebra;", cwd=old, at=JANUARY)
        with power_cut(host, after=writes) as cut:
            await host.manager.move(old, new)
        await host.reviewer().review_all(idle=0)
        assert await host.manager.recovery.unfinished() == {}
        await host.manager.move(old, new)
        assert await host.remembered(new) == {"db": "Postgres"}, writes
        if not cut:
            break
    assert writes > 5


@pytest.mark.parametrize("target", ["session", "record"])
async def test_any_next_write_finishes_a_forgetting_and_its_block(host, target, tmp_path):
    for writes in count(1):  # With none, nothing has begun.
        workspace, file = workspace_for(cwd := f"/srv/{writes}"), tmp_path / f"{writes}.md"
        host.start(f"{writes}", "set plan=zebra;", cwd=cwd)
        await host.review(f"{writes}")
        await host.manager.blocks.write([block_at(str(file), workspace)], cwd)
        assert "zebra" in file.read_text()
        with power_cut(host, after=writes) as cut:
            if target == "session":
                await host.manager.forget_session(workspace, f"{writes}")
            else:
                await host.manager.forget_record(workspace, "plan")
        await MemoryManager(host.memory, host.reviews).add(WORKSPACE, f"Elsewhere {writes}")
        assert (await traces(host, cwd), "zebra" in file.read_text()) == ([], False), writes
        assert (await host.manager.log(workspace))[0].state == "forgotten"
        if not cut:
            break
    assert writes > 4


async def test_a_forgetting_is_not_done_until_its_block_is_written(host, tmp_path):
    await host.manager.add(WORKSPACE, "zebra", name="plan")
    await host.manager.blocks.write([block_at(str(file := tmp_path / "AGENTS.md"), WORKSPACE)], CWD)
    file.write_text((whole := file.read_text()) * 2)
    await host.manager.forget_record(WORKSPACE, "plan")
    assert (await host.manager.log(WORKSPACE))[0].state == "forgetting"
    file.write_text(whole)
    await MemoryManager(host.memory, host.reviews).add(workspace_for(NEW), "Elsewhere")
    assert (await host.manager.log(WORKSPACE))[0].state == "forgotten"
    assert "zebra" not in file.read_text()


async def test_a_block_follows_a_review_and_its_undo(host, tmp_path):
    await host.manager.add(WORKSPACE, "Jenkins", name="ci")
    await host.manager.blocks.write([block_at(str(file := tmp_path / "AGENTS.md"), WORKSPACE)], CWD)
    host.start("s", "set db=Postgres;")
    receipt = await host.review("s")
    assert "Postgres" in file.read_text()
    await host.reviewer().undo(receipt.review_id)
    assert "Postgres" not in file.read_text()


async def test_the_stored_sums_are_what_a_replay_gives(host):
    def sums(sql):
        return set(RECORD_STATES.where(sql)), set(REMOVALS.where(sql))

    await live_a_little(host)
    await host.manager.remove(WORKSPACE, "ci")
    await host.write(record("db", "By hand"), record("mine", "Mine"))
    await host.manager.edit(WORKSPACE, "mine", content="Edited")
    await host.manager.add(WORKSPACE, "Jenkins", name="ci")
    host.start("again", "set db=By hand; drop mine;")
    await host.review("again")
    stored = await host.manager.journal.read(sums)
    await host.manager.journal.write(queries.replay_history, WORKSPACE.id)
    assert await host.manager.journal.read(sums) == stored
    assert all(stored)
