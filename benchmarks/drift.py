"""How long an inspection goes on after its Session has changed."""

import os
import random
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio

import coldsnap
from coldsnap.adapters.dsh import DshHome
from coldsnap.adapters.inmemory import InMemoryAgents, InMemoryMemory, InMemorySessions

DRIFT_INTERVAL = 0.05


async def in_memory(times: int) -> list[float]:
    sessions = InMemorySessions()
    sessions.create("s", cwd="/srv/shop")
    sessions.inspect = lambda session_id: anyio.sleep(5)
    return await _delays(sessions, InMemoryAgents(), "s", lambda: sessions.append("s", []), times)


async def on_disk(home: Path, log: Path, session_id: str, times: int) -> list[float]:
    """Until the thread that was reading the log has stopped."""
    source = DshHome(home, quiet_for=0)
    return await _delays(source, source, session_id, lambda: os.utime(log), times)


async def _delays(
    sessions: Any, agents: Any, session_id: str, change: Callable[[], None], times: int
) -> list[float]:
    delays: list[float] = []
    rng, read = random.Random(0), sessions.inspect

    async def change_soon(moments: list[float]) -> None:
        await anyio.sleep(rng.uniform(0, 2 * DRIFT_INTERVAL))
        change()
        moments.append(time.perf_counter())

    async def inspect(session_id: str) -> Any:
        moments: list[float] = []
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(change_soon, moments)
            try:
                with suppress(coldsnap.BackendError):  # Read to its end before the watcher looked.
                    return await read(session_id)
            finally:
                delays.extend(time.perf_counter() - moment for moment in moments)
                tasks.cancel_scope.cancel()

    sessions.inspect = inspect
    for _ in range(times):
        ports = (sessions, agents, InMemoryMemory())
        async with coldsnap.open_pipeline(*ports, drift_interval=DRIFT_INTERVAL) as pipeline:
            with suppress(coldsnap.SessionRefused):
                await pipeline.consolidator.prepare(session_id)
    return delays
