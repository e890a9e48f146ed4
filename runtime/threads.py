"""Blocking work, off the Host's loop."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar, TypeVarTuple

import anyio
import anyio.to_thread

from coldsnap.runtime.gil import Worker
from coldsnap.runtime.tasks import run_in_child

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")


async def run_blocking(
    work: Callable[[*Arguments], Result],
    *arguments: *Arguments,
    limiter: anyio.CapacityLimiter | None = None,
    on_cancel: Callable[[], Awaitable[None]] | None = None,
) -> Result:
    """Run `work` in a worker thread, and never return or raise before that thread has ended.

    Work that may stop early calls `anyio.from_thread.check_cancelled()` between batches, or is
    stopped by `on_cancel`, which runs from a cancellation until the thread ends.
    Without a `limiter` the call gets one of its own: the actors already bound the calls, and
    so a hung one starves neither the Host's threads nor our next call.
    """
    call = partial(work, *arguments)
    if limiter is None:
        return await _in_thread(call, on_cancel)
    # Taken here, so that the loop does not give way to a call that has no thread yet.
    try:
        limiter.acquire_on_behalf_of_nowait(call)
    except anyio.WouldBlock:
        await limiter.acquire_on_behalf_of(call)
    try:
        return await _in_thread(call, on_cancel)
    finally:
        limiter.release_on_behalf_of(call)


async def _in_thread(
    work: Callable[[], Result], on_cancel: Callable[[], Awaitable[None]] | None
) -> Result:
    worker = Worker()

    def run() -> Result:
        with worker:
            return work()

    step = partial(anyio.to_thread.run_sync, run, limiter=anyio.CapacityLimiter(1))
    return await run_in_child(step, on_cancel, worker.attend)
