"""The Workspace resolver, and the reader of a Workspace's generation."""

import anyio.lowlevel

from coldsnap.ports import Generation, MemoryStore, Workspace, WorkspaceUnavailable
from coldsnap.runtime.guard import PortGuard, expect
from coldsnap.runtime.tasks import open_tasks

_LANES = 8


async def resolve(memory: MemoryStore, cwds: frozenset[str]) -> dict[str, Workspace]:
    """The Workspace of each cwd that has one."""
    workspaces: dict[str, Workspace] = {}
    remaining = iter(cwds)

    async def lane() -> None:
        async with PortGuard("resolve a Workspace"):
            for count, cwd in enumerate(remaining, 1):
                try:  # noqa: SIM105 - From Python 3.12, suppress() swaps a port's group for a copy.
                    workspaces[cwd] = expect(await memory.resolve(cwd), Workspace)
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
    return workspaces


async def read_generation(memory: MemoryStore, workspace: Workspace) -> Generation | None:
    """None if the Workspace has become unavailable since it was resolved."""
    async with PortGuard("read the Workspace's memory"):
        try:
            return expect(await memory.read(workspace), Generation)
        except WorkspaceUnavailable:
            return None
