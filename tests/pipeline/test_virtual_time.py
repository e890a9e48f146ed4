"""What depends on time, on trio's virtual clock: the watcher, sharing and patience."""

import random

import anyio
import pytest

from coldsnap import BackendError, SessionRefused
from coldsnap.runtime.tasks import open_tasks
from tests.pipeline.world import FREEZE_CALLS, LookupWorld, World, fail, refused

pytestmark = pytest.mark.trio

HOUR = 3600


async def later(seconds, action, *arguments):
    await anyio.sleep(seconds)
    if hasattr(result := action(*arguments), "__await__"):
        await result


async def test_a_quick_freeze_costs_exactly_two_observations(world, autojump_clock):
    world.latency["inspect"] = 0.049
    await world.prepare(drift_interval=0.05)
    assert (world.counts["observe"], world.counts["live"]) == (2, 2)


@pytest.mark.parametrize("slow", ["inspect", "read"])
@pytest.mark.parametrize("code", ["unstable", "live"])
async def test_drift_cancels_slow_work_at_the_next_look(world, slow, code, autojump_clock):
    world.latency[slow] = HOUR
    async with world.pipeline(drift_interval=60) as pipeline, open_tasks() as tasks:
        tasks.start_soon(later, 90, world.running.add if code == "live" else world.append, "s")
        async with refused(code):
            await pipeline.consolidator.prepare("s")
        assert (anyio.current_time(), world.cancelled[slow], world.active[slow]) == (120, 1, 0)


async def test_the_watcher_never_replaces_the_last_step(world, autojump_clock):
    world.latency["inspect"] = 130
    async with open_tasks() as tasks, refused("unstable"):
        tasks.start_soon(later, 125, world.append, "s")
        await world.prepare(drift_interval=60)
    assert (anyio.current_time(), world.counts["observe"]) == (130, 4)


async def test_a_failed_look_fails_the_freeze(world, autojump_clock):
    world.latency["inspect"] = HOUR
    world.at("observe", 2, fail(OSError("down")))
    with pytest.raises(BackendError, match="down"):
        await world.prepare(drift_interval=1)
    assert (anyio.current_time(), world.cancelled["inspect"]) == (1, 1)


async def test_a_hung_look_does_not_hold_up_the_last_step(world, autojump_clock):
    world.latency["inspect"] = 10
    world.at("observe", 2, anyio.sleep_forever)
    await world.prepare(drift_interval=1)
    assert (anyio.current_time(), world.cancelled["observe"]) == (10, 1)


@pytest.mark.parametrize("freezes", [1, 40])
async def test_watching_takes_a_tenth_of_a_slow_backends_time(freezes, autojump_clock):
    world = World(*map(str, range(freezes)))
    world.latency.update(observe=1, inspect=1200)
    async with world.pipeline(drift_interval=0.05, max_inspections=40) as pipeline:
        async with open_tasks() as tasks:
            for number in range(freezes):
                tasks.start_soon(later, number * 0.7, pipeline.consolidator.prepare, str(number))
            await anyio.sleep(100)
            before = world.counts["observe"]
            await anyio.sleep(1000)
            assert 50 <= world.counts["observe"] - before <= 101


async def test_drift_is_seen_while_waiting_for_the_inspector(autojump_clock):
    world = LookupWorld("hung", "s")
    world.latency["inspect"] = 60
    async with world.pipeline(drift_interval=1, max_inspections=1) as pipeline:
        async with open_tasks() as tasks:
            tasks.start_soon(pipeline.consolidator.prepare, "hung")
            await anyio.sleep(10)
            tasks.start_soon(later, 2.5, world.append, "s")
            async with refused("unstable"):
                await pipeline.consolidator.prepare("s")
            assert anyio.current_time() == 13
        assert world.counts["inspect"] == 1


@pytest.mark.parametrize(("spacing", "at_most"), [(0, 2), (0.01, 10)])
async def test_a_hundred_freezes_cost_a_handful_of_listings(spacing, at_most, autojump_clock):
    world = World(*map(str, range(100)))
    world.latency["observe"] = 1
    async with world.pipeline(max_inspections=100) as pipeline, open_tasks() as tasks:
        for number in range(100):
            tasks.start_soon(later, number * spacing, pipeline.consolidator.prepare, str(number))
    assert world.counts["inspect"] == 100
    assert world.counts["observe"] <= at_most


async def test_hung_observations_do_not_hold_up_later_ones(world, autojump_clock):
    async with world.pipeline() as pipeline, open_tasks() as tasks:
        for occurrence in range(1, 21):
            world.at("observe", occurrence, anyio.sleep_forever)
            tasks.start_soon(pipeline.consolidator.prepare, "s")
            await anyio.sleep(2)
        assert world.active["observe"] == 20
        with anyio.fail_after(2):
            assert (await pipeline.consolidator.prepare("s")).source_revision == "r1"
        tasks.cancel_scope.cancel()


async def test_one_long_hang_is_not_taken_for_the_usual_speed(world, autojump_clock):
    world.at("observe", 2, lambda: anyio.sleep(HOUR))
    world.at("observe", 3, anyio.sleep_forever)
    async with world.pipeline() as pipeline, open_tasks() as tasks:
        await pipeline.consolidator.prepare("s")
        tasks.start_soon(pipeline.catalog.list)
        await anyio.sleep(0.01)
        with anyio.fail_after(0.5):
            assert len((await pipeline.catalog.list()).sessions) == 1
        tasks.cancel_scope.cancel()


async def test_inspections_run_side_by_side_up_to_the_limit(autojump_clock):
    world = LookupWorld(*map(str, range(600)))
    world.latency["inspect"] = 10
    async with world.pipeline(max_inspections=3) as pipeline, open_tasks() as tasks:
        for number in range(600):
            tasks.start_soon(pipeline.consolidator.prepare, str(number))
        await anyio.sleep(1)
        await pipeline.catalog.list()
        with pytest.raises(SessionRefused):
            await pipeline.consolidator.prepare("absent")
        assert anyio.current_time() == 1
    assert (world.peak["inspect"], anyio.current_time()) == (3, 2000)


async def test_the_workers_of_a_burst_leave_and_the_next_burst_gets_as_many(autojump_clock):
    world, rng = LookupWorld(*map(str, range(20))), random.Random(0)
    for occurrence in range(1, 41):
        world.at("inspect", occurrence, lambda: anyio.sleep(rng.uniform(0.01, 0.5)))
    async with world.pipeline(max_inspections=20) as pipeline:
        standing = len(anyio.get_running_tasks())
        for _ in range(2):
            world.peak.clear()
            async with open_tasks() as tasks:
                for number in range(20):
                    tasks.start_soon(pipeline.consolidator.prepare, str(number))
            await anyio.sleep(0.11)
            assert (world.peak["inspect"], len(anyio.get_running_tasks())) == (20, standing)


@pytest.mark.parametrize("moment", range(len(FREEZE_CALLS)))
async def test_a_deadline_at_any_await_stops_the_work(world, moment, autojump_clock):
    world.latency.update({name: 1 for name, _ in FREEZE_CALLS})
    async with world.pipeline() as pipeline:
        with pytest.raises(TimeoutError), anyio.fail_after(moment + 0.5):
            await pipeline.consolidator.prepare("s")
        await anyio.sleep(HOUR)
        assert anyio.current_time() == pytest.approx(HOUR + moment + 0.5)
        assert world.calls == [name for name, _ in FREEZE_CALLS[: moment + 1]]
        assert world.cancelled == {FREEZE_CALLS[moment][0]: 1}


async def test_a_hung_look_is_replaced(world, autojump_clock):
    world.latency["inspect"] = HOUR
    world.at("observe", 2, lambda: world.append("s") or anyio.sleep_forever())
    async with refused("unstable"):
        await world.prepare(drift_interval=0.05)
    assert anyio.current_time() == pytest.approx(1.1)


async def test_a_hung_look_costs_the_next_freeze_nothing(world, autojump_clock):
    world.latency["inspect"] = 0.9
    world.at("observe", 2, anyio.sleep_forever)
    world.at("inspect", 2, lambda: world.running.add("s"))
    async with world.pipeline(drift_interval=0.05) as pipeline, refused("live"):
        await pipeline.consolidator.prepare("s")
        await pipeline.consolidator.prepare("s")
    assert anyio.current_time() == pytest.approx(0.95)


async def test_freezes_that_finish_reading_one_by_one_still_share_listings(autojump_clock):
    world, rng = World(*map(str, range(100))), random.Random(0)
    for occurrence in range(1, 101):
        world.at("inspect", occurrence, lambda: anyio.sleep(rng.uniform(0, 0.02)))
    async with world.pipeline(drift_interval=0.05) as pipeline, open_tasks() as tasks:
        for number in range(100):
            tasks.start_soon(pipeline.consolidator.prepare, str(number))
    assert world.counts["observe"] <= 8


async def test_a_stuck_backend_collects_only_so_many_calls(world, autojump_clock):
    async def stuck():
        with anyio.CancelScope(shield=True):
            await anyio.sleep_until(HOUR)

    for occurrence in range(1, 101):
        world.at("observe", occurrence, stuck)
    async with world.pipeline() as pipeline:
        for _ in range(100):
            with anyio.move_on_after(5):
                await pipeline.catalog.list()
        assert (await pipeline.catalog.list()).sessions[0].eligible
    assert world.peak["observe"] == 32


@pytest.mark.parametrize("slow_looks", [1, 2])
async def test_slow_looks_do_not_blind_a_later_freeze(world, slow_looks, autojump_clock):
    world.latency["inspect"] = slow_looks + 0.4
    for look in range(slow_looks):
        world.at("observe", 2 + look, lambda: anyio.sleep(0.9))
    world.at("inspect", 2, lambda: world.append("s"))
    async with world.pipeline(drift_interval=0.05) as pipeline:
        await pipeline.consolidator.prepare("s")
        began = anyio.current_time()
        async with refused("unstable"):
            await pipeline.consolidator.prepare("s")
    assert anyio.current_time() - began <= 0.26
