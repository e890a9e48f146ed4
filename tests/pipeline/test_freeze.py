import hashlib
import os
import struct
from datetime import date

import pytest
from pydantic import ValidationError

import coldsnap
from coldsnap import BackendError, CorruptSession, LimitExceeded, Limits, SessionHeader
from coldsnap.pipeline.rules import review_id
from tests.pipeline.world import FREEZE_CALLS, LookupWorld, fail, refused

M = os.path.abspath("/m")  # With a drive, on Windows.

pytestmark = pytest.mark.anyio


def misreport(world, **fields):
    honest = world.inspection_of
    world.inspection_of = lambda session_id: honest(session_id).model_copy(update=fields)


async def test_the_six_steps_run_in_order(world):
    frozen = await world.prepare(consolidator_version="v7")
    assert world.calls == [name for name, _ in FREEZE_CALLS]
    assert (frozen.session_id, frozen.source_revision, frozen.inherited) == ("s", "r1", 0)
    assert (frozen.header, frozen.generation) == (world.snapshots[0].header, world.generation)
    assert [event.to_dict() for event in frozen.events] == [{**world.events["s"][0], "seq": 0}]
    fields = [text.encode() for text in ("v7", "s", "r1", frozen.workspace.key)]
    digest = hashlib.sha256(b"".join(struct.pack(">I", len(f)) + f for f in fields)).hexdigest()
    assert (frozen.review_id, frozen.consolidator_version) == (f"review-{digest}", "v7")


def test_the_review_id_is_the_plugins():
    assert review_id("m3-multistep-global-v5", "session-1", "rev-1", "my-app-4ff4fdd3418883d1") == (
        "review-8b5e9c263f4fd0184c1455a4cc50378c9a8047887e766d726a02631f5f801ec6"
    )


async def test_with_lookup_a_freeze_never_lists():
    world = LookupWorld("s")
    await world.prepare()
    assert world.counts["list"] == 0


@pytest.mark.parametrize(
    ("session_id", "code", "calls"),
    [
        ("absent", "not-found", 1),
        ("twice", "ambiguous", 1),
        ("live", "live", 2),
        ("no-cwd", "missing-cwd", 2),
        ("relative", "workspace-unavailable", 2),
        ("worker", "workspace-unavailable", 2),
        ("gone", "workspace-unavailable", 3),
    ],
)
async def test_a_refusal_stops_all_later_steps(world, session_id, code, calls):
    cwds = {"live": None, "no-cwd": None, "relative": "srv", "worker": f"{M}/ops/", "gone": "/gone"}
    for each, cwd in [*cwds.items(), ("twice", "/a"), ("twice", "/b")]:
        world.add(each, cwd)
    world.running |= {"live", "twice", "absent"}
    world.unavailable.add("/gone")
    async with refused(code):
        await world.prepare(session_id, operational_cwd=f"{M}/ops")
    assert world.calls == ["observe", "live", "resolve"][:calls]


@pytest.mark.parametrize("change", [{"id": "t"}, {"created_at": 2}, {"cwd": "/b"}])
async def test_a_log_with_another_header_is_a_mismatch(world, change):
    misreport(world, header=world.snapshots[0].header.model_copy(update=change))
    async with refused("inspection-mismatch"):
        await world.prepare()
    assert "read" not in world.calls


async def test_a_log_of_another_revision_is_unstable(world):
    misreport(world, revision="other")
    async with refused("unstable"):
        await world.prepare()
    assert "read" not in world.calls


DRIFTS = {
    "append": (lambda world: world.append("s"), "unstable"),
    "delete": (lambda world: world.delete("s"), "unstable"),
    "duplicate": (lambda world: world.snapshots.append(world.snapshots[0]), "unstable"),
    "header": (lambda w: w.change("s", header=SessionHeader(id="s", created_at=9)), "unstable"),
    "start": (lambda world: world.running.add("s"), "live"),
    "start and append": (lambda world: (world.running.add("s"), world.append("s")), "live"),
}
# Every moment after the first observation has looked, and before the second has.
WINDOW = [(*call, phase) for call in FREEZE_CALLS for phase in ("before", "after")][1:11]


@pytest.mark.parametrize("drift", DRIFTS)
@pytest.mark.parametrize(("name", "occurrence", "phase"), WINDOW)
async def test_drift_at_any_await_is_refused(world, drift, name, occurrence, phase):
    action, code = DRIFTS[drift]
    world.at(name, occurrence, lambda: action(world), phase)
    async with refused(code):
        await world.prepare()


async def test_an_agent_that_starts_after_the_second_observation_is_seen(world):
    world.at("observe", 2, lambda: world.running.add("s"), "after")
    async with refused("live"):
        await world.prepare()


async def test_labels_and_the_target_may_change_without_drift(world):
    before = world.generation
    world.at("inspect", 1, lambda: world.change("s", title="t", modified_at=3, archived=True))
    world.at("read", 1, lambda: setattr(world, "generation", None), "after")
    assert (await world.prepare()).generation == before


@pytest.mark.parametrize("drift", DRIFTS)
async def test_a_log_caught_mid_write_is_drift_not_corruption(world, drift):
    action, code = DRIFTS[drift]
    world.at("inspect", 1, lambda: action(world))
    world.inspection_of = lambda _: fail(CorruptSession("torn"))()
    async with refused(code):
        await world.prepare()


async def test_a_corrupt_log_stays_the_answer_if_the_look_for_drift_fails(world):
    world.at("inspect", 1, fail(CorruptSession("bad checksum")))
    world.at("observe", 2, fail(OSError("down")))
    with pytest.raises(CorruptSession, match="bad checksum"):
        await world.prepare()


async def test_a_workspace_that_goes_away_is_refused(world):
    world.at("read", 1, fail(coldsnap.WorkspaceUnavailable("gone")))
    async with refused("workspace-unavailable"):
        await world.prepare()


@pytest.mark.parametrize("drift", DRIFTS)
async def test_recheck_repeats_the_last_step(world, drift):
    action, code = DRIFTS[drift]
    async with world.pipeline() as pipeline:
        frozen = await pipeline.consolidator.prepare("s")
        world.calls.clear()
        await pipeline.consolidator.recheck(frozen)
        assert world.calls == ["observe", "live"]
        action(world)
        async with refused(code):
            await pipeline.consolidator.recheck(frozen)


async def test_a_catalog_authorizes_nothing(world):
    async with world.pipeline() as pipeline:
        [row] = (await pipeline.catalog.list()).sessions
        world.running.add("s")
        async with refused("live"):
            await pipeline.consolidator.prepare(row.session_id)
        with pytest.raises(TypeError, match="Session id"):
            await pipeline.consolidator.prepare(row)


async def test_nothing_changes_a_frozen_input(world):
    stored = {"type": "a", "time": 1, "data": {"list": [1]}, "extra": {"odd": "\0\u2028\ud800"}}
    world.events["s"] = [stored]
    world.at("read", 1, lambda: stored["data"]["list"].append(2))
    frozen = await world.prepare()
    world.events["s"].clear()
    [event] = frozen.events
    event.data["list"].append(3)
    event.to_dict()["extra"].clear()
    for target, name in [(frozen, "events"), (frozen.header, "cwd"), (event, "seq")]:
        with pytest.raises((ValidationError, AttributeError)):
            setattr(target, name, None)
    assert [each.to_dict() for each in frozen.events] == [
        {"type": "a", "seq": 0, "time": 1, "data": {"list": [1]}, "extra": stored["extra"]}
    ]


async def test_events_may_be_given_as_events_or_dicts(world):
    given = coldsnap.Event(seq=7, type="a", time=1, data=10**30, surfaceOp="append")
    world.events["s"] = [given, {"type": "b"}, {"type": "c", "seq": 40}, *[{"type": "d"}] * 500]
    misreport(world, inherited=2)
    frozen = await world.prepare()
    assert (frozen.events[0], frozen.inherited) == (given, 2)
    assert [event.seq for event in frozen.events] == [7, 1, 40, *range(3, 503)]


@pytest.mark.parametrize(
    "event",
    [
        "text",
        {"data": {}},
        {"type": "a", "seq": "1"},
        {"type": "a", "time": "noon"},
        {"type": "a", "data": float("nan")},
        {"type": "a", "data": {1, 2}},
        {"type": "a", "data": date(2026, 1, 1)},
    ],
)
async def test_what_is_not_an_event_is_named(world, event):
    world.events["s"].append(event)
    with pytest.raises(CorruptSession, match="'s', event 1: "):
        await world.prepare()


@pytest.mark.parametrize("name", ["max_session_bytes", "max_event_bytes", "max_depth"])
async def test_limits_hold_for_a_hosts_dicts(world, name):
    with pytest.raises(LimitExceeded, match=name):
        await world.prepare(limits=Limits(**{name: 1}))


async def test_nesting_past_the_interpreters_own_limit_is_a_limit_too(world):
    deep = []
    for _ in range(20_000):
        deep = [deep]
    world.events["s"] = [{"type": "a", "data": deep}]
    with pytest.raises(LimitExceeded, match="max_depth"):
        await world.prepare()


@pytest.mark.parametrize(
    ("method", "wrong"),
    [
        ("list_snapshots", [{"id": "s"}]),
        ("live", None),
        ("live", "s"),
        ("live", [("s",)]),
        ("resolve", "shop"),
        ("inspect", []),
        ("read", None),
    ],
)
async def test_a_port_that_gives_the_wrong_kind_of_thing_fails_clearly(world, method, wrong):
    async def port(*arguments):
        return wrong

    world.snapshots_of = None
    setattr(world, method, port)
    with pytest.raises(BackendError, match="TypeError"):
        await world.prepare()


@pytest.mark.parametrize(
    "option",
    [
        {"max_inspections": 0},
        {"drift_interval": 0},
        {"drift_interval": float("nan")},
        {"consolidator_version": ""},
    ],
)
async def test_a_bad_option_is_named(world, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        await world.prepare(**option)


async def test_a_port_without_its_method_is_named(world):
    with pytest.raises(TypeError, match=r"`agents` needs a live\(\)"):
        async with coldsnap.open_pipeline(world, object(), world):
            pass
