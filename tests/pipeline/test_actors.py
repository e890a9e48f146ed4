"""Sharing, backpressure, isolation and no residue, on both loops, with controlled schedules."""

import asyncio
import contextvars
import gc
import weakref

import anyio
import pytest

from coldsnap import BackendError, ColdsnapError, PipelineClosed, SessionRefused
from coldsnap.runtime.tasks import open_tasks
from tests.pipeline.world import FREEZE_CALLS, Gate, World, fail, refused

pytestmark = pytest.mark.anyio

on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])
at_every_await = pytest.mark.parametrize("call", FREEZE_CALLS, ids=str)


async def record(outcomes, call, *arguments):
    try:
        outcomes.append(await call(*arguments))
    except ColdsnapError as error:
        outcomes.append(error)


async def test_concurrent_calls_share_listings():
    world, outcomes = World(*map(str, range(100))), []
    async with world.pipeline(max_inspections=100) as pipeline, open_tasks() as tasks:
        for number in range(100):
            tasks.start_soon(record, outcomes, pipeline.consolidator.prepare, str(number))
            tasks.start_soon(pipeline.catalog.list)
    assert {each.events[0].data["of"] == each.session_id for each in outcomes} == {True}
    assert world.counts["observe"] <= 8


@pytest.mark.parametrize("port", ["observe", "live"])
async def test_a_request_is_never_served_by_a_call_that_began_before_it(world, port):
    outcomes = []
    async with world.pipeline() as pipeline:
        frozen = await pipeline.consolidator.prepare("s")
        world.at(port, 3, stale := Gate(), "after")
        async with open_tasks() as tasks:
            tasks.start_soon(pipeline.consolidator.recheck, frozen)
            await stale.reached.wait()
            world.append("s") if port == "observe" else world.running.add("s")
            tasks.start_soon(record, outcomes, pipeline.consolidator.recheck, frozen)
            await anyio.wait_all_tasks_blocked()
            stale.opened.set()
    assert outcomes[0].code == {"observe": "unstable", "live": "live"}[port]


@at_every_await
async def test_a_hung_call_does_not_hold_up_another_freeze(world, call):
    world.at(*call, hung := Gate())
    async with world.pipeline() as pipeline, open_tasks() as tasks:
        tasks.start_soon(pipeline.consolidator.prepare, "s")
        await hung.reached.wait()
        assert (await pipeline.consolidator.prepare("s")).session_id == "s"
        assert (await pipeline.catalog.list()).sessions[0].eligible
        hung.opened.set()


async def test_drift_cancels_a_hung_inspection(world):
    world.at("inspect", 1, lambda: world.append("s"))
    world.at("inspect", 1, anyio.sleep_forever, "after")
    async with world.pipeline(drift_interval=0.001) as pipeline:
        async with refused("unstable"):
            await pipeline.consolidator.prepare("s")
        assert (world.cancelled["inspect"], world.active["inspect"]) == (1, 0)


@at_every_await
@pytest.mark.parametrize(
    "make_error",
    [
        lambda: OSError("down"),
        asyncio.CancelledError,
        TimeoutError,
        lambda: ExceptionGroup("several", [OSError(), ValueError()]),
        lambda: SessionRefused("live", "s"),
    ],
)
async def test_a_failure_at_any_await_is_one_backend_error(world, call, make_error):
    world.at(*call, fail(error := make_error()))
    async with world.pipeline() as pipeline:
        with pytest.raises(BackendError) as caught:
            await pipeline.consolidator.prepare("s")
        assert caught.value.__cause__ is error
        assert (await pipeline.consolidator.prepare("s")).session_id == "s"


async def test_a_shared_failure_reaches_each_caller_as_its_own_error(world):
    world.at("observe", 1, fail(error := OSError("down")))
    outcomes = []
    async with world.pipeline() as pipeline, open_tasks() as tasks:
        for session_id in "sst":
            tasks.start_soon(record, outcomes, pipeline.consolidator.prepare, session_id)
    assert [(type(each), each.__cause__) for each in outcomes] == [(BackendError, error)] * 3
    assert len(set(map(id, outcomes))) == 3


async def test_one_workspaces_failure_spares_the_others(world):
    world.add("t", "/srv/blog")
    world.at("resolve", 1, fail(OSError("down")))
    outcomes = []
    async with world.pipeline() as pipeline, open_tasks() as tasks:
        for session_id in "st":
            tasks.start_soon(record, outcomes, pipeline.consolidator.prepare, session_id)
    assert sorted(type(each).__name__ for each in outcomes) == ["BackendError", "FrozenInput"]


@at_every_await
@pytest.mark.parametrize("other", ["s", "t"])
async def test_a_cancelled_caller_disturbs_nobody(world, call, other):
    world.add("t")
    world.at(*call, gate := Gate())
    outcomes = []
    async with world.pipeline() as pipeline, open_tasks() as staying:
        async with open_tasks() as leaving:
            staying.start_soon(record, outcomes, pipeline.consolidator.prepare, other)
            leaving.start_soon(pipeline.consolidator.prepare, "s")
            await gate.reached.wait()
            leaving.cancel_scope.cancel()
        await anyio.wait_all_tasks_blocked()
        gate.opened.set()
    assert outcomes[0].session_id == other


@on_asyncio
@at_every_await
async def test_native_cancellation_at_any_await_stops_the_work(world, call):
    world.at(*call, gate := Gate())
    async with world.pipeline() as pipeline:
        task = asyncio.create_task(pipeline.consolidator.prepare("s"))
        await gate.reached.wait()
        task.cancel()
        await anyio.wait_all_tasks_blocked()
        assert task.cancelled()
        assert (world.cancelled, +world.active) == ({call[0]: 1}, {})
        assert (await pipeline.consolidator.prepare("s")).session_id == "s"


@on_asyncio
@pytest.mark.parametrize("session_id", ["s", "absent"])
async def test_native_cancellation_is_never_swallowed_at_any_tick(session_id):
    """From before the pipeline opens to after it has closed, once and twice over."""
    before = asyncio.all_tasks()
    for ticks in range(1000):
        world = World("s")
        task = asyncio.create_task(world.prepare(session_id))
        for _ in range(ticks):
            await asyncio.sleep(0)
        if not task.cancel():
            task.exception()
            break
        if ticks % 2:
            await asyncio.sleep(0)
            task.cancel()
        await asyncio.wait([task])
        assert task.cancelled(), ticks
        assert (asyncio.all_tasks(), +world.active) == (before, {}), ticks
    assert 10 < ticks < 999


@at_every_await
async def test_leaving_the_block_fails_calls_in_flight_and_leaves_nothing(world, call):
    world.at(*call, gate := Gate())
    outcomes, before = [], len(anyio.get_running_tasks())
    async with open_tasks() as tasks:
        async with world.pipeline() as pipeline:
            tasks.start_soon(record, outcomes, pipeline.consolidator.prepare, "s")
            await gate.reached.wait()
        assert +world.active == {}
    await record(outcomes, pipeline.catalog.list)
    await record(outcomes, pipeline.consolidator.prepare, "s")
    assert [type(each) for each in outcomes] == [PipelineClosed] * 3
    assert len(anyio.get_running_tasks()) == before


async def test_callers_held_back_by_a_full_channel_learn_of_the_close(world):
    world.at("observe", 1, gate := Gate())
    outcomes = []
    async with open_tasks() as tasks, world.pipeline() as pipeline:
        tasks.start_soon(record, outcomes, pipeline.catalog.list)
        await gate.reached.wait()
        for _ in range(600):
            tasks.start_soon(record, outcomes, pipeline.catalog.list)
        for _ in range(3):
            await anyio.lowlevel.checkpoint()
    assert [type(each) for each in outcomes] == [PipelineClosed] * 601


@pytest.mark.parametrize(
    "error", [KeyError("mine"), ExceptionGroup("mine", [OSError()]), SystemExit(3)], ids=repr
)
@pytest.mark.parametrize("cancelled", [False, True])
async def test_an_exception_from_the_block_comes_out_as_itself(world, error, cancelled):
    with anyio.CancelScope() as scope, pytest.raises(type(error)) as caught:  # noqa: PT012
        async with world.pipeline():
            if cancelled:
                scope.cancel()
            raise error
    assert caught.value is error
    assert (error.__context__, getattr(error, "__notes__", None)) == (None, None)


async def test_the_pipeline_serves_a_shielded_clean_up(world):
    with anyio.CancelScope() as scope:
        async with world.pipeline() as pipeline:
            scope.cancel()
            with anyio.CancelScope(shield=True):
                frozen = await pipeline.consolidator.prepare("s")
    assert frozen.session_id == "s"


async def test_ports_do_not_see_a_callers_context(world):
    user, seen = contextvars.ContextVar("user", default=None), []
    for call in FREEZE_CALLS:
        world.at(*call, lambda: seen.append(user.get()))
    async with world.pipeline() as pipeline:
        user.set("caller")
        await pipeline.consolidator.prepare("s")
    assert seen == [None] * len(FREEZE_CALLS)


async def test_an_idle_pipeline_keeps_no_result_alive(world):
    async with world.pipeline() as pipeline:
        gc.disable()
        try:
            frozen = weakref.ref(await pipeline.consolidator.prepare("s"))
            await anyio.wait_all_tasks_blocked()
            assert frozen() is None
        finally:
            gc.enable()


def test_a_host_that_cancels_all_other_tasks_closes_the_pipeline_and_goes_on(world):
    async def host():
        async with world.pipeline() as pipeline:
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.wait(others)
            with pytest.raises(PipelineClosed):
                await pipeline.catalog.list()
            return "reached"

    assert asyncio.run(host()) == "reached"


async def test_quick_freezes_start_no_task_and_make_no_cycle(world):
    tasks = set()
    for occurrence in range(1, 41):
        for name in {name for name, _ in FREEZE_CALLS}:
            world.at(
                name, occurrence, lambda: tasks.update(t.id for t in anyio.get_running_tasks())
            )
    async with world.pipeline() as pipeline:
        await pipeline.consolidator.prepare("s")
        standing = set(tasks)
        gc.collect(1)
        gc.disable()
        try:
            for _ in range(10):
                await pipeline.consolidator.prepare("s")
            assert (gc.collect(0), tasks) == (0, standing)
        finally:
            gc.enable()
