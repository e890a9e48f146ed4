"""The Workspace resolver, and the reader of a Workspace's generation."""

import math

import anyio.lowlevel

from coldsnap.ports import BackendError, Generation, MemoryStore, Workspace, WorkspaceUnavailable
from coldsnap.runtime.guard import PortGuard, expect
from coldsnap.runtime.tasks import open_tasks
from coldsnap.runtime.telemetry import logger

_LANES = 8
_SECONDS_FOR_ONE = 30.0
_log = logger("memory")


async def resolve(memory: MemoryStore, cwds: frozenset[str]) -> dict[str, Workspace]:
    """The Workspace of each cwd that has one. One that hangs among several has none."""
    workspaces: dict[str, Workspace] = {}
    remaining, late = iter(cwds), 0
    seconds = _SECONDS_FOR_ONE if len(cwds) > 1 else math.inf

    async def lane() -> None:
        nonlocal late
        async with PortGuard("resolve a Workspace"):
            for count, cwd in enumerate(remaining, 1):
                try:  # Not suppress(): from Python 3.12, it swaps a port's group for a copy.
                    with anyio.move_on_after(seconds) as waiting:
                        workspaces[cwd] = expect(await memory.resolve(cwd), Workspace)
                    late += waiting.cancelled_caught
                except WorkspaceUnavailable:
                    pass
                if count % 16 == 0:  # A port that does no I/O never yields by itself.
                    await anyio.lowlevel.checkpoint()

    if len(cwds) <= 1:
        await lane()
    else:
        async with open_tasks() as tasks:
            for _ in range(min(len(cwds), _LANES)):
                tasks.start_soon(lane)
    if late and not workspaces:
        raise BackendError(f"the memory resolved no Workspace within {seconds:g} s")
    if late:
        _log.warning("%d Workspaces were not resolved within %g s", late, seconds)
    return workspaces


async def read_generation(memory: MemoryStore, workspace: Workspace) -> Generation | None:
    """None if the Workspace has become unavailable since it was resolved."""
    async with PortGuard("read the Workspace's memory"):
        try:
            return expect(await memory.read(workspace), Generation)
        except WorkspaceUnavailable:
            return None
