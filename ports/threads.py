"""Blocking work, off the Host's loop."""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

import anyio
import anyio.to_thread

from coldsnap.ports.tasks import open_tasks

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")


async def run_blocking(
    work: Callable[[*Arguments], Result],
    *arguments: *Arguments,
    limiter: anyio.CapacityLimiter | None = None,
) -> Result:
    """Run `work` in a worker thread, and never return or raise before that thread has ended.

    Work that may stop early calls `anyio.from_thread.check_cancelled()` between batches.
    Without a `limiter` the call gets one of its own: the actors already bound the calls, and
    so a hung one starves neither the Host's threads nor our next call.
    """
    results: list[Result] = []

    async def wait_for_thread() -> None:
        own = limiter or anyio.CapacityLimiter(1)
        results.append(await anyio.to_thread.run_sync(work, *arguments, limiter=own))

    # In a child task, because a native asyncio cancellation would abandon the thread.
    async with open_tasks() as tasks:
        tasks.start_soon(wait_for_thread)
    if not results:  # Cancelled before the thread began.
        await anyio.lowlevel.checkpoint()
    return results.pop()
