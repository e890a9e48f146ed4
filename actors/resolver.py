"""The Workspace resolver, and the reader of a Workspace's generation."""

import anyio.lowlevel

from coldsnap.actors.boundary import expect, port_call
from coldsnap.ports import Generation, MemoryStore, Workspace, WorkspaceUnavailable
from coldsnap.ports.tasks import open_tasks

_LANES = 8


async def resolve(memory: MemoryStore, cwds: frozenset[str]) -> dict[str, Workspace]:
    """The Workspace of each cwd that has one."""
    workspaces: dict[str, Workspace] = {}
    remaining = iter(cwds)

    @port_call("resolve a Workspace")
    async def lane() -> None:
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


@port_call("read the Workspace's memory")
async def read_generation(memory: MemoryStore, workspace: Workspace) -> Generation | None:
    """None if the Workspace has become unavailable since it was resolved."""
    try:
        return expect(await memory.read(workspace), Generation)
    except WorkspaceUnavailable:
        return None
