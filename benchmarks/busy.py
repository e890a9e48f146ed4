"""Calls beside a task that computes for a millisecond, yields, and repeats."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from statistics import median

import anyio
import anyio.lowlevel

import coldsnap
from benchmarks.speed import QUIET_FOR
from coldsnap.adapters.sql import open_store

GIVE_UP_SECONDS = 15


@asynccontextmanager
async def busy_host() -> AsyncIterator[None]:
    async def compute() -> None:
        while True:
            until = time.perf_counter() + 0.001
            while time.perf_counter() < until:
                pass
            await anyio.lowlevel.checkpoint()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(compute)
        yield
        tasks.cancel_scope.cancel()


async def _idle_and_busy(call: Callable[[], Awaitable[object]], times: int) -> dict[str, float]:
    async def seconds() -> float:
        began = time.perf_counter()
        with anyio.move_on_after(GIVE_UP_SECONDS):
            await call()
        return time.perf_counter() - began

    await call()
    idle, busy = [], []
    for _ in range(times):
        idle.append(await seconds())
        async with busy_host():
            busy.append(await seconds())
    return {"idle": median(idle), "busy": median(busy), "busy_worst": max(busy)}


async def catalog(home: Path, times: int) -> dict[str, float]:
    async with coldsnap.connect(home, quiet_for=QUIET_FOR) as pipeline:
        return await _idle_and_busy(pipeline.catalog.list, times)


async def freeze(source: Path | str, session_id: str, times: int) -> dict[str, float]:
    async with coldsnap.connect(source, quiet_for=QUIET_FOR) as pipeline:
        return await _idle_and_busy(lambda: pipeline.consolidator.prepare(session_id), times)


async def freeze_in_database(url: str, session_id: str, times: int) -> dict[str, float]:
    async with open_store(url) as store, store.run(session_id, cwd="/srv/shop") as session:
        for _ in range(10):
            await session.append(coldsnap.turn_events(user="Use tabs.", assistant="Noted."))
    return await freeze(url, session_id, times)
