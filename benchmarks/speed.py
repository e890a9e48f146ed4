"""Single calls on a DSH home. Each function runs in a new process, as a Host's first call would."""

import compileall
import gc
import os
import random
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any

import anyio

import coldsnap
from benchmarks.meters import reset_peak, resident_bytes, stall_summary, watch_stalls

# Not 0, which would spare the probe some work; and short, since the homes are new.
QUIET_FOR = 0.001
# One model, one loop, one thread: the least that any program on these libraries does.
_LEAST_PROGRAM = """
import anyio, pydantic
class Row(pydantic.BaseModel):
    id: str
anyio.run(anyio.to_thread.run_sync, int)
"""


async def timed(
    call: Callable[[], Awaitable[Any]], watched: bool, times: int = 1, rest: float = 0
) -> Any:
    """The median time and the growth of the process at its peak; or, if `watched`, the stalls.

    Never both: the task that watches for stalls takes turns at the interpreter's lock.
    """
    stalls: list[float] = []
    seconds, before = [], reset_peak()
    for _ in range(times):
        await anyio.sleep(rest)
        async with watch_stalls(stalls) if watched else nullcontext():
            began = time.perf_counter()
            await call()
            seconds.append(time.perf_counter() - began)
    if watched:
        return stall_summary(stalls)
    return {"seconds": median(seconds), "peak_bytes": resident_bytes(peak=True) - before}


async def catalog(source: Path | str, sessions: int, watched: bool) -> dict[str, Any]:
    async with coldsnap.connect(source, quiet_for=QUIET_FOR) as pipeline:

        async def listing() -> None:
            rows = (await pipeline.catalog.list()).sessions
            if len(rows) != sessions or not (rows[-1].eligible and rows[-1].title):
                raise AssertionError("the catalog is wrong")

        async def collecting() -> None:
            gc.collect()

        return {
            "first": await timed(listing, watched),
            "repeated": await timed(listing, watched, 3),
            # The stall in any call that a full collection happens to fall in.
            "collection": await timed(collecting, watched, 3),
        }


async def freeze(home: Path, session_id: str, events: int, small: bool, watched: bool) -> Any:
    async with coldsnap.connect(home, quiet_for=QUIET_FOR) as pipeline:

        async def freezing() -> None:
            if len((await pipeline.consolidator.prepare(session_id)).events) != events:
                raise AssertionError("the freeze is wrong")

        if not small:
            return {"long": await timed(freezing, watched)}
        # /proc/locks is slow to read unless it was read a moment ago, so both cases are timed.
        return {
            "small": await timed(freezing, watched, 51),
            "small_rested": await timed(freezing, watched, 9, rest=0.1),
        }


async def endurance(home: Path, calls: int) -> dict[str, list[int]]:
    """What the process holds after a fifth of the calls, and after all of them."""
    held: dict[str, list[int]] = {}
    rng = random.Random(0)
    async with coldsnap.connect(home, quiet_for=0) as pipeline:
        ids = [row.session_id for row in (await pipeline.catalog.list()).sessions] + ["absent"]

        async def caller(turns: Any) -> None:
            for _ in turns:
                patience = rng.uniform(0, 0.02) if rng.random() < 0.05 else None
                with anyio.move_on_after(patience), suppress(coldsnap.SessionRefused):
                    if rng.random() < 0.01:
                        await pipeline.catalog.list()
                    else:
                        await pipeline.consolidator.prepare(rng.choice(ids))

        for share in (calls // 5, calls - calls // 5):
            turns = iter(range(share))
            async with anyio.create_task_group() as tasks:
                for _ in range(128):
                    tasks.start_soon(caller, turns)
            await anyio.sleep(0.5)
            gc.collect()
            for name, value in {
                "resident_bytes": resident_bytes(),
                "blocks": sys.getallocatedblocks(),
                "tasks": len(anyio.get_running_tasks()),
                "descriptors": len(os.listdir("/proc/self/fd")),
            }.items():
                held.setdefault(name, []).append(value)
    return held


def start_up(home: Path, times: int) -> dict[str, float]:
    # As pip does when it installs; an editable install may have no bytecode yet.
    for package in ("", ".actors", ".adapters", ".pipeline", ".ports"):
        compileall.compile_dir(import_module(f"coldsnap{package}").__path__[0], quiet=1)
    commands = {
        "floor": [sys.executable, "-c", _LEAST_PROGRAM],
        "list": [sys.executable, "-m", "coldsnap", "list", "--source", str(home)],
        "imports": [sys.executable, "-c", "import anyio, pydantic.main"],
    }
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(times):
        for name, command in commands.items():
            began = time.perf_counter()
            subprocess.run(command, capture_output=True, check=True)
            seconds[name].append(time.perf_counter() - began)
    return {name: median(values) for name, values in seconds.items()}
