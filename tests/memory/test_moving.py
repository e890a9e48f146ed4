"""Moves: one memory for one project, and no turn paid for twice."""

import pytest

from coldsnap.memory import NothingToMove
from coldsnap.ports import workspace_for
from tests.consolidation.host import CWD, WORKSPACE, record
from tests.memory.support import NEW, every_store

pytestmark = pytest.mark.anyio


@every_store
async def test_a_merge_keeps_both_memories_and_their_history(host):
    host.start("old", "set db=Postgres; set ci=Jenkins;")
    host.start("new", "set db=SQLite;", cwd=NEW)
    first, _ = await host.review("old"), await host.review("new")
    moved = await host.manager.move(CWD, NEW)
    assert moved.renamed == {"db": "db-2"}
    assert await host.remembered(NEW) == {"ci": "Jenkins", "db": "SQLite", "db-2": "Postgres"}
    assert (await host.remembered(), await host.manager.log(WORKSPACE)) == ({}, [])

    host.say("old", "set os=Linux;")
    await host.review("old")
    assert host.model.sent[2:] == [["set os=Linux;"]]
    await host.manager.undo(first.review_id)
    assert await host.remembered(NEW) == {"db": "SQLite", "os": "Linux"}

    await host.manager.move(NEW, CWD)
    assert await host.remembered() == {"db": "SQLite", "os": "Linux"}
    assert len(await host.manager.log(WORKSPACE)) == 3
    await host.manager.move(NEW, NEW)
    assert await host.manager.resolve(NEW) == workspace_for(NEW)
    with pytest.raises(NothingToMove):
        await host.manager.move("/srv/typo", CWD)


@pytest.mark.parametrize("kind", ["markdown", "sqlite", "postgresql", "in-memory"])
async def test_a_workspace_is_listed_by_name_without_sessions(host):
    await host.manager.add(await host.manager.resolve(NEW), "A note")
    [info] = await host.manager.workspaces()
    assert info.workspace.key.startswith("workspace-")
    assert (info.workspace.name, info.directory, info.stranded) == ("数据 管道", NEW, True)
    await host.manager.move(NEW, CWD)
    assert [each.workspace for each in await host.manager.workspaces()] == [WORKSPACE]


async def test_dates_and_removals_move_too(host):
    host.start("older", "set db=MySQL; set ci=Travis; set os=BSD;", at=1_600_000_000_000)
    host.start("newer", "set db=Postgres; set ci=Jenkins;", at=1_700_000_000_000)
    await host.review("newer")
    await host.manager.remove(WORKSPACE, "ci")
    await host.write(record("db", "Postgres"), record("by-hand", "Mine"))
    before = await host.manager.read(WORKSPACE)
    moved = await host.manager.move(CWD, NEW)
    assert (await host.manager.get(moved.new, "db")).date == before.records[1].date
    assert (await host.review("older")).held_back == ("ci", "db")
    assert await host.remembered(NEW) == {"by-hand": "Mine", "db": "Postgres", "os": "BSD"}


async def test_the_same_records_can_go_back_and_forth(host):
    await host.manager.add(WORKSPACE, "Postgres", name="db")
    for old, new in [(CWD, NEW), (NEW, CWD)] * 2:
        await host.manager.move(old, new)
        assert (await host.remembered(old), await host.remembered(new)) == ({}, {"db": "Postgres"})
