"""`Task.cancel()` at every turn of an asyncio loop, whatever else happens in that turn.

A cancel scope that is cancelled in the same turn can absorb it, and asyncio never repeats it.
anyio guards against that from version 4.16.
"""

import asyncio
import selectors
import threading
from contextlib import suppress

import anyio
import pytest

from coldsnap import BackendError, ColdsnapError, open_pipeline
from coldsnap.pipeline import CombinedSources, Source
from coldsnap.runtime.threads import run_blocking
from tests.pipeline.world import LookupWorld, World, fail


class SteppedLoop(asyncio.SelectorEventLoop):
    """Each turn takes 50 ms of virtual time, and begins with the action that is set for it."""

    def __init__(self):
        self.turn, self.actions = 0, {}
        selector = selectors.DefaultSelector()
        select = selector.select

        def begin_turn(timeout):
            self.turn += 1
            self.actions.pop(self.turn, lambda: None)()
            return select(0)

        selector.select = begin_turn
        super().__init__(selector)

    def time(self):
        return self.turn * 0.05


async def cancelled_in(turns, late, call):
    """Whether the call was still running then. If so, it must have ended as cancelled."""
    loop, task, hit = asyncio.get_running_loop(), asyncio.create_task(call), []

    def cancel():
        hit.append(task.cancel())

    loop.actions[loop.turn + turns] = (lambda: loop.call_soon(cancel)) if late else cancel
    await asyncio.wait([task])
    loop.actions.clear()
    if any(hit):
        assert task.cancelled(), f"lost after {turns} turns"
    else:
        with suppress(ColdsnapError):
            task.result()
    return any(hit)


def at_every_turn(attempt):
    """Before and after the callbacks that were ready, until the call outruns the cancellation."""

    async def attempts():
        turns = 1
        while any([await attempt(turns, late) for late in (False, True)]):
            turns += 1
        return turns

    with asyncio.Runner(loop_factory=SteppedLoop) as runner:
        assert runner.run(attempts()) > 3


TROUBLE = {
    "none": lambda world, close: None,
    "drift": lambda world, close: world.append("s") or anyio.sleep_forever(),
    "failure": lambda world, close: fail(OSError("down"))(),
    "closing": lambda world, close: close.set() or anyio.sleep_forever(),
}


@pytest.mark.parametrize("other", [None, "quick", "silent"])
@pytest.mark.parametrize(
    ("method", "call", "trouble"),
    [
        *[("prepare", "inspect", trouble) for trouble in TROUBLE],
        *[("prepare", "observe", trouble) for trouble in ("failure", "closing")],
        ("observe", "observe", "closing"),
        ("list", "observe", "closing"),
    ],
)
def test_no_call_to_a_pipeline_loses_one(method, call, trouble, other):
    async def attempt(turns, late):
        worlds, close = [World("s"), LookupWorld("t")][: 2 if other else 1], asyncio.Event()
        worlds[0].at(call, 1, lambda: TROUBLE[trouble](worlds[0], close))
        if other == "silent":
            worlds[1].latency["observe"] = 3600
        each = (Source(kind="kind", sessions=world, agents=world) for world in worlds)
        sources, opened = CombinedSources(each, timeout=0.3), asyncio.Future()

        async def host():
            async with open_pipeline(sources, sources, worlds[0]) as pipeline:
                opened.set_result(pipeline)
                await close.wait()

        hosting, pipeline = asyncio.create_task(host()), await opened
        calls = {
            "prepare": lambda: pipeline.consolidator.prepare("s"),
            "observe": pipeline.consolidator.observe,
            "list": pipeline.catalog.list,
        }
        hit = await cancelled_in(turns, late, calls[method]())
        close.set()
        await hosting
        assert len(asyncio.all_tasks()) == 1
        assert not any(+world.active for world in worlds)
        return hit

    at_every_turn(attempt)


def test_waiting_for_a_thread_loses_none():
    async def attempt(turns, late):
        loop, answered = asyncio.get_running_loop(), threading.Event()
        loop.call_later(0.9, answered.set)
        return await cancelled_in(turns, late, run_blocking(answered.wait)) and turns < 20

    at_every_turn(attempt)


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("then", [fail(asyncio.CancelledError()), anyio.sleep_forever])
async def test_what_one_call_does_to_its_task_does_not_reach_the_next(world, then):
    async def time_out_without_uncancel():  # As libraries from before Python 3.11 do.
        asyncio.current_task().cancel()
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0)

    world.at("observe", 1, time_out_without_uncancel)
    world.at("observe", 2, then)
    async with world.pipeline() as pipeline:
        first = asyncio.create_task(pipeline.consolidator.prepare("s"))
        await anyio.wait_all_tasks_blocked()
        assert first.cancel() or isinstance(first.exception(), BackendError)
        await anyio.wait_all_tasks_blocked()
        assert (await pipeline.consolidator.prepare("s")).session_id == "s"
