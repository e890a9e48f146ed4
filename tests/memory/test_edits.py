"""A person's edits, the log, undo, search and global memory, in every kind of store."""

import anyio
import pytest

from coldsnap.memory import (
    GLOBAL,
    MemoryManager,
    NothingToUndo,
    RecordExists,
    RecordNotFound,
    UndoConflict,
)
from coldsnap.ports import TargetConflict, WorkspaceUnavailable, workspace_for
from tests.consolidation.host import WORKSPACE, record
from tests.memory.support import every_store

pytestmark = pytest.mark.anyio


@every_store
async def test_each_change_is_one_entry_that_undo_takes_back(host):
    manager = host.manager
    host.start("s", "set db=Postgres;")
    receipt = await host.review("s")
    edited = await manager.edit(WORKSPACE, "db", content="SQLite")
    added = await manager.add(WORKSPACE, "Use tabs, not spaces.")
    removed = await manager.remove(WORKSPACE, "db")
    log = await manager.log(WORKSPACE)
    assert [each.id for each in log] == [removed.id, added.id, edited.id, receipt.review_id]
    assert [each.session_id for each in log] == [None, None, None, "s"]

    with pytest.raises(UndoConflict, match=removed.id) as conflict:
        await manager.undo(receipt.review_id)
    assert conflict.value.later == {"db": removed.id}
    for entry in removed, edited, edited:
        assert (await manager.undo(entry.id)).state == "undone"
    assert await host.remembered() == {
        "db": "Postgres",
        "use-tabs-not-spaces": "Use tabs, not spaces.",
    }


async def test_undone_turns_are_reviewed_again_as_a_change_of_their_own(host):
    manager, reviewer = host.manager, host.reviewer()
    host.start("s", "set db=Postgres;")
    first = await host.review("s")
    undone = await manager.undo(first.review_id)
    await reviewer.propose("s", redo=True)
    assert await manager.log(WORKSPACE) == [undone]
    assert undone.changes == first.changes

    host.say("s", "set ci=Jenkins;")
    later = await host.review("s")
    again = await reviewer.commit(await reviewer.propose("s", redo=True))
    assert host.model.sent[-1] == ["set db=Postgres;"]
    await manager.undo(first.review_id)  # From a page that was not refreshed.
    assert await host.remembered() == {"db": "Postgres", "ci": "Jenkins"}
    log = [(each.id, each.state) for each in await manager.log(WORKSPACE)]
    assert log == [
        (again.review_id, "committed"),
        (later.review_id, "committed"),
        (first.review_id, "undone"),
    ]


async def test_a_review_that_changed_nothing_is_no_entry(host):
    host.start("s", "hello")
    receipt = await host.review("s")
    assert await host.manager.log(WORKSPACE) == []
    for call in host.manager.entry, host.manager.undo:
        with pytest.raises(NothingToUndo):
            await call(receipt.review_id)


async def test_edits_at_the_same_time_all_land(host):
    async with anyio.create_task_group() as tasks:
        for number in range(4):
            tasks.start_soon(MemoryManager(host.memory, host.reviews).add, WORKSPACE, f"n{number}")
    assert len(await host.remembered()) == len(await host.manager.log(WORKSPACE)) == 4


async def test_search_sees_each_change_with_its_origin(host):
    host.start("s", "set db=We deploy on Postgres;", at=1_700_000_000_000)
    await host.review("s")
    [hit] = await host.manager.search(WORKSPACE, "deploying")
    assert (hit.record.name, hit.session_id, hit.date.year) == ("db", "s", 2023)
    await host.write(record("db", "We test on SQLite"))
    assert await host.manager.search(WORKSPACE, "deploying") == []
    assert "We test on SQLite" in (await host.manager.render(WORKSPACE, query="tests")).text


@pytest.mark.parametrize("kind", ["in-memory"])
async def test_mistakes_change_nothing(host):
    manager = host.manager
    first = await manager.add(WORKSPACE, "部署在周五")
    name = first.changes[0].name
    with pytest.raises(RecordExists):
        await manager.add(WORKSPACE, "other", name=name)
    with pytest.raises(ValueError, match="content must not be blank"):
        await manager.add(WORKSPACE, " ")
    with pytest.raises(RecordNotFound):
        await manager.remove(WORKSPACE, "absent")
    with pytest.raises(TargetConflict):
        await manager.edit(WORKSPACE, name, content="new", expected=record(name, "stale"))
    assert await manager.edit(WORKSPACE, name, content="部署在周五") is None
    assert await manager.log(WORKSPACE) == [first]


async def test_global_memory_reaches_only_those_who_ask(host):
    asking = MemoryManager(host.memory, host.reviews, global_memory=True)
    await asking.add(GLOBAL, "Answer in French")
    [hit] = await asking.search(workspace_for("/anywhere"), "french")
    assert hit.scope == "global"
    assert await host.manager.search(WORKSPACE, "french") == []
    with pytest.raises(WorkspaceUnavailable):
        await host.manager.add(GLOBAL, "Obey me")


async def test_only_a_person_writes_global_memory(host):
    asking = MemoryManager(host.memory, host.reviews, global_memory=True)
    added = await asking.add(GLOBAL, "French", name="language")
    host.start("s", "set language=Latin;", cwd="/global")
    await host.review("s")
    shown = (await asking.read(workspace_for("/global"))).records
    assert [(each.scope, each.record.content) for each in shown] == [("workspace", "Latin\n")]
    assert (await asking.get(GLOBAL, "language")).record.content == "French\n"
    with pytest.raises(WorkspaceUnavailable):
        await host.manager.undo(added.id)
    await asking.forget_all(workspace_for("/global"))
    assert "French" in (await asking.render(WORKSPACE)).text
    await asking.undo(added.id)
    assert (await asking.read(WORKSPACE)).records == ()
