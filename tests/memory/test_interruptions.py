"""The power fails before each write in turn, and the call is made again."""

from itertools import count

import pytest

from coldsnap.memory import MemoryManager
from coldsnap.ports import workspace_for
from tests.memory.support import live_a_little, power_cut, traces

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("kind", "target", "left"),
    [
        *(
            (kind, "session", {"db": "Postgres", "ci": "Jenkins"})
            for kind in ("markdown", "sqlite", "in-memory", "plain")
        ),
        ("in-memory", "record", {"ci": "Jenkins"}),
        ("in-memory", "all", {}),
    ],
)
async def test_forgetting(host, target, left):
    async def forget(manager):
        if target == "record":
            for name in "db", "zebra-plan":
                await manager.forget_record(workspace, name)
        elif target == "session":
            await manager.forget_session(workspace, f"{writes}secret")
        else:
            await manager.forget_all(workspace)

    for writes in count():
        workspace = workspace_for(cwd := f"/srv/{writes}")
        await live_a_little(host, cwd, prefix=str(writes))
        with power_cut(host, after=writes) as cut:
            await forget(host.manager)
        if cut:
            await forget(MemoryManager(host.memory, host.reviews))
        assert (await host.remembered(cwd), await traces(host, cwd)) == (left, []), writes
        log = await host.manager.log(workspace)
        assert {each.state for each in log if each.kind == "forget"} == {"forgotten"}
        if not cut:
            break
    assert writes > 5


async def two_projects(host, old, new):
    host.start(f"{old} first", "set db=Postgres;", cwd=old)
    host.start(f"{old} secret", "set plan=zebra;", cwd=old)
    for each in "first", "secret":
        await host.review(f"{old} {each}")
    await host.manager.add(workspace_for(new), "SQLite", name="db")


async def test_moving(host):
    for writes in count():
        await two_projects(host, old := f"/srv/old{writes}", new := f"/srv/new{writes}")
        with power_cut(host, after=writes) as cut:
            await host.manager.move(old, new)
        await host.manager.move(old, new)
        assert await host.remembered(new) == {"db": "SQLite", "db-2": "Postgres", "plan": "zebra"}
        assert await host.remembered(old) == {}
        log = await host.manager.log(workspace_for(new))
        assert [[c.name for c in each.changes] for each in log] == [["db"], ["plan"], ["db-2"]]
        if not cut:
            break
    assert writes > 5


@pytest.mark.parametrize("kind", ["in-memory", "plain"])
async def test_forgetting_after_half_a_move(host):
    for writes in count():
        await two_projects(host, old := f"/srv/old{writes}", new := f"/srv/new{writes}")
        with power_cut(host, after=writes) as cut:
            await host.manager.move(old, new)
        await host.manager.forget_session(await host.manager.resolve(old), f"{old} secret")
        assert await traces(host, old, new) == [], writes
        if not cut:
            break


async def test_an_edit_is_one_entry(host):
    for writes in count():
        workspace = workspace_for(cwd := f"/srv/{writes}")
        with power_cut(host, after=writes) as cut:
            await host.manager.add(workspace, "Postgres", name="db", description="About db")
        await host.manager.add(workspace, "Jenkins", name="ci")  # Any write finishes it.
        if "db" not in await host.remembered(cwd):
            await host.manager.add(workspace, "Postgres", name="db")
        log = [each for each in await host.manager.log(workspace) if each.state == "committed"]
        assert sorted(each.changes[0].name for each in log) == ["ci", "db"]
        if not cut:
            break
    assert writes > 2


@pytest.mark.parametrize("kind", ["in-memory"])
async def test_a_copy_that_is_edited_after_half_a_move_stays_one_record(host):
    for writes in count():
        await two_projects(host, old := f"/srv/old{writes}", new := f"/srv/new{writes}")
        with power_cut(host, after=writes) as cut:
            await host.manager.move(old, new)
        if "plan" in await host.remembered(new):
            await host.manager.edit(workspace_for(new), "plan", content="edited")
            await host.manager.move(old, new)
            expected = {"db": "SQLite", "db-2": "Postgres", "plan": "edited"}
            assert await host.remembered(new) == expected
        if not cut:
            break
