"""What commit 9884861 stored keeps its meaning. `generate.py` tells each Session's story."""

import shutil

import pytest

from coldsnap import turn_events
from coldsnap.adapters.instruction_file import update_block
from coldsnap.adapters.sql import open_store
from tests.released.support import DATA, contents, differences, recorded, wire

pytestmark = pytest.mark.anyio

either_way = pytest.mark.parametrize("in_place", [True, False], ids=["upgraded", "restored"])


async def test_everything_reads_back(copy):
    async with copy.open() as host:
        found = await contents(host.connection, host.reviewer)
        assert differences(copy.released["contents"], found) == []
        assert found["sessions"].keys() == copy.released["contents"]["sessions"].keys()
        for session_id, events in recorded("events")["events"].items():
            log = (await host.connection.sessions.inspect(session_id)).events
            assert differences(events, [each.to_dict() for each in log], session_id) == []
        for receipt in copy.receipts().values():
            assert (
                differences(receipt, wire(await host.reviewer.receipt(receipt["reviewId"]))) == []
            )


@either_way
async def test_the_catalog_shows_each_latest_receipt(copy, in_place):
    async with copy.open(in_place=in_place) as host:
        rows = (await host.pipeline.catalog.list()).sessions
    shown = {row.session_id: row.latest_receipt for row in rows if row.latest_receipt}
    assert {name: (each.review_id, each.state, each.current) for name, each in shown.items()} == {
        name: (each["reviewId"], each["state"], in_place and name != "grown")
        for name, each in copy.receipts().items()
    }
    # Those that crashed were live, and their claims are still in the data.
    assert {row.session_id: row.reason for row in rows if not row.eligible} == {
        "no-cwd": "missing-cwd"
    }


@either_way
async def test_a_batch_pays_only_for_what_is_left(copy, in_place):
    async with copy.open(in_place=in_place) as host:
        shop = await host.remembered("shop")
        batch = await host.reviewer.review_all(idle=0)
        assert [each for each in batch.skipped if each.failed] == []
        left = ["set discarded=1", "set last=1", "set left=1", "set third=3"]
        assert [each.session_id for each in batch.skipped if each.reason == "waiting"] == [
            "planned"
        ]
        await host.review("planned")
        assert sorted(host.model.orders) == left

        expected = {
            "shop": shop,
            "grown": {"first": "1", "second": "2", "third": "3"},
            "half-drafted": {"paid": "1", "left": "1", "last": "1"},
            "planned": {"planned": "1"},
            "undone": {},
            "in-doubt": {},
            "before-swap": {"port": "8080"},
            "mid-swap": {"port": "8080"},
            "after-swap": {"port": "8080"},
            "undo-after-swap": {"port": "80"},
        }
        assert {folder: await host.remembered(folder) for folder in expected} == expected
        assert not await host.reviewer.manager.recovery.unfinished()


@either_way
async def test_interrupted_writes_finish(copy, in_place):
    # A write that never landed expects a revision that no restored database has. It is refused.
    may_land = in_place or copy.kind == "markdown"
    expected = {
        "after-swap": ("committed", "8080"),
        "mid-swap": ("committed", "8080"),
        "undo-after-swap": ("undone", "80"),
        "before-swap": ("committed", "8080") if may_land else ("target-conflict", "80"),
        "undo-before-swap": ("undone", "80") if may_land else ("committed", "8080"),
    }
    async with copy.open(in_place=in_place) as host:
        assert set((await host.reviewer.manager.recovery.unfinished()).values()) == {*expected}
        await host.reviewer.review_all(idle=0, limit=0)
        for name, outcome in expected.items():
            receipt = await host.reviewer.receipt(copy.review_id(name))
            assert (receipt.state, (await host.remembered(name))["port"]) == outcome, name
        assert not await host.reviewer.manager.recovery.unfinished()
        assert host.model.turns == []

        await host.reviewer.undo(copy.review_id("undo-before-swap"))
        assert await host.remembered("undo-before-swap") == {"port": "80"}


async def test_a_write_that_landed_is_not_repeated_after_a_person_took_it_back(copy):
    """Memory is then as it was before the write, so only the ledger can tell."""
    async with copy.open(in_place=True) as host:
        for name, content in ("after-swap", "80\n"), ("undo-after-swap", "8080\n"):
            workspace = await host.memory.resolve(f"/srv/{name}")
            generation = await host.memory.read(workspace)
            edited = generation.records[0].model_copy(update={"content": content})
            await host.memory.commit(workspace, [edited], expected=generation.revision)
        await host.reviewer.review_all(idle=0, limit=0)
        for name, state, port in (
            ("after-swap", "committed", "80"),
            ("undo-after-swap", "undone", "8080"),
        ):
            assert (await host.reviewer.receipt(copy.review_id(name))).state == state
            assert await host.remembered(name) == {"port": port}


async def test_naming_a_reviewed_session_gives_its_receipt(copy):
    names = ["committed", "no-change", "tools-only", "summarized", "secret", "missed-secret"]
    async with copy.open(in_place=True) as host:
        for name in [*names, "undone"]:
            assert differences(copy.receipts()[name], wire(await host.review(name))) == []
        assert host.model.turns == []


async def test_undo_takes_back_a_released_review_and_keeps_the_rest(copy):
    async with copy.open() as host:
        by_hand = (await host.remembered("shop"))["by-hand"]
        assert (await host.reviewer.undo(copy.review_id("committed"))).state == "undone"
        assert await host.remembered("shop") == {
            "by-hand": by_hand,
            "database": "Ask the admin",
            "obsolete": "Gone soon",
            "port": "80",
        }
        await host.review("committed")
        assert host.model.turns == []


async def test_turns_that_were_set_aside_are_sent_when_asked_for(copy):
    async with copy.open(in_place=True) as host:
        for name in "undone", "in-doubt":
            await host.reviewer.propose(name, redo=True)
        assert host.model.orders == ["set mistake=1", "set doubtful=1"]


@pytest.mark.parametrize("copy", ["sqlite", "postgres"], indirect=True)
async def test_a_released_session_can_be_resumed(copy):
    async with open_store(copy.source) as store, store.run("committed") as session:
        await session.append(turn_events(user="set resumed=1;", assistant="Noted."))
    async with copy.open() as host:
        assert (await host.review("committed")).state == "committed"
        assert host.model.orders == ["set resumed=1"]


async def test_the_block_in_an_instruction_file_is_replaced(tmp_path):
    path = tmp_path / "AGENTS.md"
    shutil.copy(DATA / "instructions.txt", path)
    assert await update_block(path, "The port is 8080.\n")
    text = path.read_text()
    assert text.startswith("Written by a person.\n")
    assert ("The port is 80." in text, text.count("The port is 8080.")) == (False, 1)
