import json
import os

import pytest

from coldsnap import BackendError, ReceiptSummary, workspace_for
from tests.pipeline.world import World, fail

M = os.path.abspath("/m")  # With a drive, on Windows.
ODD = f"/{M}/./ops" if os.name == "posix" else f"{M.upper()}/./OPS"

pytestmark = pytest.mark.anyio


async def test_it_observes_twice_then_probes_and_reads_nothing(world):
    await world.rows()
    assert world.calls == ["observe", "observe", "resolve", "live"]
    assert world.peak["observe"] == 1


async def test_rows_are_newest_first_then_by_id():
    world = World()
    for session_id, created_at in [("b", 2), ("old", 1), ("a", 2), ("new", 3), ("B", 2)]:
        world.add(session_id, created_at=created_at)
    assert list(await world.reasons()) == ["new", "B", "a", "b", "old"]


async def test_the_first_reason_that_applies_is_given():
    world = World("eligible", "changing")
    world.unavailable.add("/gone")
    cwds = {"live": None, "no-cwd": None, "relative": "srv", "empty": "", "gone": "/gone"}
    for session_id, cwd in cwds.items():
        world.add(session_id, cwd)
    world.running.add("live")
    world.at("observe", 2, lambda: [world.append(each) for each in ["changing", *cwds]])
    rows = await world.rows()
    assert {row.session_id: (row.reason, row.eligible) for row in rows} == {
        "eligible": (None, True),
        "live": ("live", False),
        "no-cwd": ("missing-cwd", False),
        "relative": ("workspace-unavailable", False),
        "empty": ("workspace-unavailable", False),
        "gone": ("workspace-unavailable", False),
        "changing": ("unstable", False),
    }


@pytest.mark.parametrize(("first", "second"), [(1, 0), (1, 2), (2, 1), (2, 2), (3, 3), (2, 0)])
async def test_an_id_must_be_exactly_once_in_each_observation(world, first, second):
    snapshot = world.snapshots[0]
    world.snapshots = [snapshot] * first
    world.at("observe", 2, lambda: setattr(world, "snapshots", [snapshot] * second))
    assert [(row.session_id, row.reason) for row in await world.rows()] == [("s", "unstable")]


async def test_a_session_that_appears_in_the_second_observation_is_left_out(world):
    world.at("observe", 2, lambda: world.add("late"))
    assert await world.reasons() == {"s": None}


async def test_an_agent_that_starts_during_the_second_observation_is_seen(world):
    world.at("observe", 2, lambda: world.running.add("s"), "after")
    assert await world.reasons() == {"s": "live"}


async def test_a_port_that_reuses_its_list_cannot_hide_a_change():
    class Reusing(World):
        async def list_snapshots(self):
            return await self._call("observe", lambda: self.snapshots)

    world = Reusing("s")
    world.at("observe", 2, lambda: world.append("s"))
    assert await world.reasons() == {"s": "unstable"}


async def test_titles_times_and_archive_flags_decide_nothing(world):
    world.change("s", archived=True)
    world.at("observe", 2, lambda: world.change("s", title="new", modified_at=5, archived=False))
    [row] = await world.rows()
    assert (row.eligible, row.archived, row.title) == (True, True, None)


@pytest.mark.parametrize("spelling", [f"{M}/ops", f"{M}/ops/", ODD, f"{M}/x/../ops"])
async def test_the_operational_cwd_is_omitted_however_it_is_spelled(world, spelling):
    world.add("worker", spelling)
    world.add("neighbour", f"{M}/ops2")
    for option in (f"{M}/ops", spelling):
        assert await world.reasons(operational_cwd=option) == {"s": None, "neighbour": None}


async def test_occurrences_are_counted_before_that_omission():
    world = World()
    world.add("s", f"{M}/ops")
    world.add("s", "/srv/shop")
    [row] = await world.rows(operational_cwd=f"{M}/ops")
    assert (row.reason, row.workspace_name) == ("unstable", "shop")


async def test_the_wire_form_holds_no_cwd_or_revision(world):
    world.change("s", title="key: " + "ghp_" + "a1B2" * 9 + " \ud800", modified_at=7)
    async with world.pipeline() as pipeline:
        catalog = await pipeline.catalog.list()
    assert json.loads(catalog.model_dump_json(by_alias=True)) == {
        "sessions": [
            {
                "sessionId": "s",
                "title": "key: [REDACTED] \ufffd",
                "createdAt": 1,
                "workspaceId": workspace_for("/srv/shop").id,
                "workspaceName": "shop",
                "modifiedAt": 7,
                "subagent": False,
                "archived": False,
                "automated": False,
                "eligible": True,
                "reason": None,
                "latestReceipt": None,
                "source": "host",
            }
        ],
        "unavailable": [],
    }


@pytest.mark.parametrize("call", [("observe", 1), ("observe", 2), ("resolve", 2), ("live", 1)])
async def test_a_failed_port_fails_the_call(world, call):
    world.add("other", "/srv/blog")
    error = OSError("down")
    world.at(*call, fail(error))
    with pytest.raises(BackendError) as caught:
        await world.rows()
    assert caught.value.__cause__ is error


async def test_each_cwd_is_resolved_once():
    world = World()
    for number in range(1000):
        world.add(f"s{number}", f"/srv/{number % 50}", created_at=number)
    rows = await world.rows()
    assert [row.workspace_name for row in rows] == [str(n % 50) for n in reversed(range(1000))]
    assert world.counts["resolve"] == 50


async def test_a_repeated_catalog_follows_every_change(world):
    class Receipts(dict):
        async def latest_receipts(self, revisions):
            return {key: self[revision] for key, revision in revisions.items() if revision in self}

    receipts = Receipts()
    async with world.pipeline(receipts=receipts) as pipeline:

        async def row():
            return (await pipeline.catalog.list()).sessions[0]

        assert (await row()).eligible
        world.running.add("s")
        assert (await row()).reason == "live"
        world.unavailable.add("/srv/shop")
        assert (await row()).workspace_id is None
        receipts["r1"] = ReceiptSummary(review_id="x", state="committed", attempt=1, current=True)
        assert (await row()).latest_receipt == receipts["r1"]
        world.change("s", title="Renamed")
        assert (await row()).title == "Renamed"
        world.delete("s")
        assert (await pipeline.catalog.list()).sessions == ()
