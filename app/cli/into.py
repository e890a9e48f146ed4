"""`consolidate --into NAME`: the instruction file in each Workspace's directory."""

import argparse
from collections.abc import Set
from pathlib import PurePath

import anyio

from coldsnap.adapters.instruction_file import update_block
from coldsnap.cli import output
from coldsnap.consolidation import render_memory
from coldsnap.ports import ColdsnapError, WorkspaceUnavailable
from coldsnap.ports.identity import normal_cwd
from coldsnap.wiring import Connection


def file_name(text: str) -> str:
    path = PurePath(text)
    if path.is_absolute() or ".." in path.parts or not path.parts or text.startswith("~"):
        raise argparse.ArgumentTypeError(
            f"{text!r} must name a file inside each Workspace's directory, such as AGENTS.local.md"
        )
    return text


async def update_files(
    connection: Connection, name: str, changed: Set[str], *, refresh_others: bool, max_bytes: int
) -> bool:
    """Whether the file of each `changed` Workspace whose directory exists is now up to date.

    With `refresh_others`, blocks that exist elsewhere catch up too, as after an undo or a crash.
    """
    snapshots = await connection.sessions.list_snapshots()
    succeeded = True
    for cwd in sorted({normal_cwd(s.header.cwd) for s in snapshots if s.header.cwd}):
        try:
            workspace = await connection.memory.resolve(cwd)
        except WorkspaceUnavailable:
            continue
        path, is_changed = anyio.Path(cwd, name), workspace.id in changed
        try:
            if is_changed and not await anyio.Path(cwd).is_dir():
                output.note(f"{cwd} does not exist, so it gets no {name}.")
            elif is_changed or (refresh_others and await path.is_file()):
                records = (await connection.memory.read(workspace)).records
                text = render_memory(records, max_bytes=max_bytes)
                if await update_block(path, text, inside=cwd, create=is_changed):
                    output.note(f"Updated {path}.")
        except (ColdsnapError, OSError) as error:
            output.note(f"coldsnap: {error}")
            succeeded = succeeded and not is_changed
    return succeeded
