"""`consolidate --into NAME`: the instruction file in each Workspace's directory."""

import argparse
from contextlib import suppress
from pathlib import PurePath

import anyio

from coldsnap.adapters.instruction_file import update_block
from coldsnap.cli import output
from coldsnap.consolidation import Receipt, render_memory
from coldsnap.ports import ColdsnapError, Workspace, WorkspaceUnavailable
from coldsnap.ports.identity import normal_cwd
from coldsnap.wiring import Connection


def file_name(text: str) -> str:
    path = PurePath(text)
    if path.is_absolute() or ".." in path.parts or not path.parts or text.startswith("~"):
        raise argparse.ArgumentTypeError(
            f"{text!r} must name a file inside each Workspace's directory, such as AGENTS.local.md"
        )
    return text


class InstructionFiles:
    """Updates a file right after each commit, so that a batch which is cut short owes none."""

    def __init__(self, connection: Connection, name: str, max_bytes: int) -> None:
        self._connection, self._name, self._max_bytes = connection, name, max_bytes
        self._workspaces: dict[str, Workspace] = {}
        self._notes: list[str] = []
        self._changed: set[str] = set()
        self.failed = False

    async def follow(self, receipt: Receipt) -> None:
        if receipt.state != "committed":
            return
        self._changed.add(receipt.workspace_id)
        if not any(each.id == receipt.workspace_id for each in self._workspaces.values()):
            await self._find_workspaces()
        for cwd, workspace in list(self._workspaces.items()):
            if workspace.id == receipt.workspace_id:
                await self._update(cwd, workspace, changed=True)

    async def refresh_others(self) -> None:
        """Blocks that exist in unchanged Workspaces catch up too, as after an undo."""
        await self._find_workspaces()
        for cwd, workspace in self._workspaces.items():
            if workspace.id not in self._changed:
                await self._update(cwd, workspace, changed=False)

    def report(self) -> None:
        for note in dict.fromkeys(self._notes):
            output.note(note)

    async def _find_workspaces(self) -> None:
        try:
            snapshots = await self._connection.sessions.list_snapshots()
            cwds = {normal_cwd(each.header.cwd) for each in snapshots if each.header.cwd}
            for cwd in sorted(cwds.difference(self._workspaces)):
                with suppress(WorkspaceUnavailable):
                    self._workspaces[cwd] = await self._connection.memory.resolve(cwd)
        except ColdsnapError as error:
            self._notes.append(f"coldsnap: cannot tell where {self._name} belongs: {error}")
            self.failed = True

    async def _update(self, cwd: str, workspace: Workspace, *, changed: bool) -> None:
        path = anyio.Path(cwd, self._name)
        try:
            if changed and not await anyio.Path(cwd).is_dir():
                self._notes.append(f"{cwd} does not exist, so it gets no {self._name}.")
            elif changed or await path.is_file():
                records = (await self._connection.memory.read(workspace)).records
                text = render_memory(records, max_bytes=self._max_bytes)
                if await update_block(path, text, inside=cwd, create=changed):
                    self._notes.append(f"Updated {path}.")
        except (ColdsnapError, OSError) as error:
            self._notes.append(f"coldsnap: {error}")
            self.failed |= changed
