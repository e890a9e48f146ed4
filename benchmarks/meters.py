"""Measuring: the loop's stalls, the process's memory, and a clean process to do it in."""

import gc
import multiprocessing
import re
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import anyio

Result = TypeVar("Result")

LOOPS = ("trio", "asyncio")
# Each process is new to the work, but has its imports done.
SPAWN = multiprocessing.get_context("forkserver")
SPAWN.set_forkserver_preload(["benchmarks.suite", "benchmarks.report", "rich.progress", "trio"])
_TICK = 0.001


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[min(int(len(values) * share), len(values) - 1)] if values else 0.0


@asynccontextmanager
async def watch_stalls(stalls: list[float]) -> AsyncIterator[None]:
    """Stand in for the Host: sleep a millisecond at a time, and note how late each waking is."""

    async def tick() -> None:
        while True:
            due = time.perf_counter() + _TICK
            try:
                await anyio.sleep(_TICK)
            finally:  # The last stall counts too.
                stalls.append(max(time.perf_counter() - due, 0))

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(tick)
        await anyio.lowlevel.checkpoint()
        yield
        tasks.cancel_scope.cancel()


@contextmanager
def watch_collections(pauses: dict[int, float], stalls: list[float]) -> Iterator[None]:
    """Note how long each full garbage collection takes, by the index of its stall."""
    began = 0.0

    def note(phase: str, details: dict[str, int]) -> None:
        nonlocal began
        if phase == "start":
            began = time.perf_counter()
        elif details["generation"] == 2:
            pauses[len(stalls)] = time.perf_counter() - began

    gc.callbacks.append(note)
    try:
        yield
    finally:
        gc.callbacks.remove(note)


def stall_summary(stalls: Sequence[float]) -> dict[str, float]:
    return {
        "stall_p99_ms": percentile(stalls, 0.99) * 1e3,
        "stall_worst_ms": max(stalls, default=0) * 1e3,
    }


def resident_bytes(*, peak: bool = False) -> int:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{'VmHWM' if peak else 'VmRSS'}:\s+(\d+)", status)[0]) * 1024


def reset_peak() -> int:
    Path("/proc/self/clear_refs").write_text("5")
    return resident_bytes()


def _run(loop: str, work: Callable[..., Any], *arguments: object) -> Any:
    return anyio.run(work, *arguments, backend=loop)


def in_processes(loop: str, work: Callable[..., Any], *each: Sequence[object]) -> list[Any]:
    """Run an async function in one new process for each list of arguments, all at once."""
    with ProcessPoolExecutor(len(each), SPAWN) as pool:
        futures = [pool.submit(_run, loop, work, *arguments) for arguments in each]
        return [future.result() for future in futures]


def in_process(loop: str, work: Callable[..., Any], *arguments: object) -> Any:
    return in_processes(loop, work, arguments)[0]
