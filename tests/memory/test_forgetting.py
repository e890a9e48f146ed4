"""After forgetting, no byte of the store holds the text, and no old turn brings it back."""

from itertools import count
from types import SimpleNamespace

import pytest

from coldsnap.adapters.inmemory import InMemoryMemory
from coldsnap.memory import MemoryManager, NothingToUndo, RecordNotFound
from coldsnap.runtime import clock
from coldsnap.runtime.clock import now
from tests.consolidation.host import CWD, WORKSPACE, delete, obey, proposal, put, record
from tests.memory.support import every_store, live_a_little, traces

pytestmark = pytest.mark.anyio


@every_store
async def test_a_session_goes_with_all_later_versions(host):
    _, secret, after = await live_a_little(host)
    host.say("secret", "set unreviewed=zebra three;")
    planned = await host.manager.forget_session(WORKSPACE, "secret", dry_run=True)
    assert await traces(host)

    done = await host.manager.forget_session(WORKSPACE, "secret")
    for each in planned, done:
        assert (each.removed, each.restored, each.later) == (("zebra-plan",), ("db",), ("db",))
    assert await host.remembered() == {"db": "Postgres", "ci": "Jenkins"}
    assert await traces(host) == []
    with pytest.raises(NothingToUndo):
        await host.manager.undo(secret.review_id)
    await host.manager.undo(after.review_id)
    assert await host.remembered() == {"db": "Postgres"}

    host.model.requests.clear()
    await host.reviewer().propose("secret", redo="all")
    await host.compact("secret", "set summary=zebra four;")
    host.say("secret", "set os=Linux;", at=now() + 1)
    await host.review("secret")
    assert host.model.sent == [["set os=Linux;"]]
    assert await traces(host) == []


async def test_a_record_comes_back_only_from_a_later_turn(host):
    host.start("one", "set zebra-plan=zebra; set ci=Jenkins;")
    host.start("older", "set zebra-plan=again; set other-name=zebra;")
    await host.review("one")
    await host.manager.remove(WORKSPACE, "zebra-plan")
    await host.manager.forget_record(WORKSPACE, "zebra-plan")
    await host.review("older")
    assert await host.remembered() == {"ci": "Jenkins"}
    assert await traces(host) == []

    host.say("older", "set zebra-plan=wanted;", at=now() + 1)
    await host.review("older")
    assert (await host.remembered())["zebra-plan"] == "wanted"
    with pytest.raises(RecordNotFound):
        await host.manager.forget_record(WORKSPACE, "typo")


async def test_a_user_is_forgotten_and_no_other(host):
    await live_a_little(host)
    host.start("unreviewed", "set more=zebra;")
    host.start("other", "set db=Oracle;", cwd="/srv/other")
    await host.review("other")
    await host.manager.forget_all(WORKSPACE, unreviewed=True)
    host.model.requests.clear()
    await host.reviewer().review_all(idle=0)
    assert (host.model.sent, await host.remembered(), await traces(host)) == ([], {}, [])
    assert await host.remembered("/srv/other") == {"db": "Oracle"}


@pytest.mark.parametrize("kind", ["in-memory"])
async def test_renamed_and_moved_text_goes_and_a_removal_stands(host):
    def rename(data):
        return proposal(delete("a", turn := data["turns"][0]), put("b", "A zebra, and more", turn))

    host.start("before", "set db=Postgres;")
    host.start("secret", "set a=zebra; set db=zebra;")
    host.start("renames", "tidy up")
    host.model.script = [obey, obey, rename]
    for each in "before", "secret", "renames":
        await host.review(each)
    await host.manager.remove(WORKSPACE, "db")
    await host.manager.move(CWD, "/srv/new")
    await host.manager.forget_session(WORKSPACE, "secret")
    assert (await host.remembered("/srv/new"), await traces(host)) == ({}, [])


async def test_text_that_was_merged_into_another_record_goes(host):
    def merge(data):
        return proposal(delete("a", turn := data["turns"][0]), put("db", "Postgres, zebra", turn))

    host.start("before", "set db=Postgres;")
    host.start("secret", "set a=zebra;")
    host.start("merges", "tidy up")
    host.model.script = [obey, obey, merge]
    for each in "before", "secret", "merges":
        await host.review(each)
    assert (await host.manager.forget_session(WORKSPACE, "secret")).later == ("a", "db")
    assert (await host.remembered(), await traces(host)) == ({"db": "Postgres"}, [])


async def test_undone_discarded_and_hand_edited_text_goes(host):
    host.start("before", "set db=Postgres; set ci=Jenkins;")
    host.start("secret", "set ci=zebra;")
    await host.review("before")
    await host.manager.undo((await host.review("secret")).review_id)
    host.say("secret", "set db=zebra;", at=now() + 1)
    await host.review("secret")
    await host.reviewer().discard(await host.reviewer().propose("secret", redo=True))
    await host.write(record("db", "zebra, by hand"), record("ci", "Jenkins"))
    assert (await host.manager.forget_session(WORKSPACE, "secret")).later == ("db",)
    assert await host.remembered() == {"db": "Postgres", "ci": "Jenkins"}
    assert await traces(host) == []


@pytest.mark.parametrize("step", [0, -1000], ids=["stands", "goes back"])
async def test_the_order_of_entries_holds_whatever_the_clock_does(host, step, monkeypatch):
    times = count(now(), step)
    monkeypatch.setattr(clock, "time", SimpleNamespace(time_ns=lambda: next(times) * 10**6))
    first = await host.manager.add(WORKSPACE, "Postgres", name="db")
    host.start("secret", "set db=zebra;", at=now() + 3_600_000)
    second = await host.review("secret")
    third = await host.manager.edit(WORKSPACE, "db", content="zebra, edited")
    log = await host.manager.log(WORKSPACE)
    assert [each.id for each in log] == [third.id, second.review_id, first.id]
    await host.manager.forget_session(WORKSPACE, "secret")
    assert (await host.remembered(), await traces(host)) == ({"db": "Postgres"}, [])


@pytest.mark.parametrize("kind", ["sqlite"])
async def test_sqlite_is_rewritten_when_it_holds_only_the_entries(host):
    manager = MemoryManager(InMemoryMemory(), host.reviews)
    await manager.add(WORKSPACE, "zebra " * 5000, name="db")
    await manager.forget_record(WORKSPACE, "db")
    assert await traces(host) == []


@pytest.mark.parametrize("kind", ["markdown"])
async def test_a_directory_that_went_to_another_project_is_left_alone(host):
    await host.manager.add(WORKSPACE, "zebra", name="db")
    moved = await host.manager.move(CWD, "/srv/new")
    await host.manager.move(CWD, CWD)
    (draft := host.root / "workspaces" / WORKSPACE.key / "db.md").write_text("half written")
    await host.manager.forget_all(moved.new)
    assert (draft.read_text(), await traces(host)) == ("half written", [])


@pytest.mark.parametrize("kind", ["markdown"])
async def test_stray_copies_go_and_other_files_stay(host):
    await live_a_little(host)
    home = host.root / "workspaces" / WORKSPACE.key
    text = (home / "db.md").read_text()
    (home / "db.md").write_text(text.replace("name:", "# zebra comment\nname:"))
    (home / "notes.txt").write_text("mine")
    for path in (
        home / "db.md~",
        home / "db (conflicted copy).md",
        home.with_suffix(".backup") / "db.md",
        home.with_suffix(".stage-1") / "db.md",
        host.root / "coldsnap/kept" / WORKSPACE.key / "20260101/db.md",
        host.root / "coldsnap/commit/stage/db.md",
    ):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert len((await host.manager.forget_session(WORKSPACE, "secret")).files) == 5
    assert await traces(host) == []
    assert sorted(p.name for p in home.iterdir()) == ["MEMORY.md", "ci.md", "db.md", "notes.txt"]
