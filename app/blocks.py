"""The blocks of memory in instruction files: writing them, and keeping track of where they are."""

import os
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from shlex import quote

import anyio
import msgspec
from msgspec.structs import replace

from coldsnap.adapters.instruction_file import USUAL_NAMES, read_block, update_block, warnings_for
from coldsnap.journal.store import Journal
from coldsnap.memory import MemoryManager, WorkspaceInfo
from coldsnap.memory.render import DEFAULT_MAX_BYTES, Rendered, names_in, section_of
from coldsnap.ports import ColdsnapError, Workspace, WorkspaceUnavailable, workspace_for
from coldsnap.ports.reviews import ReviewStore
from coldsnap.ports.sources import Problem
from coldsnap.runtime.guard import PortGuard
from coldsnap.runtime.threads import run_blocking

_NAME = "instruction-blocks"
_STORE = PortGuard("use the review store", ColdsnapError)


class Block(msgspec.Struct, frozen=True):
    """How to write a block again. Paths are bytes, since not every one is valid Unicode."""

    path: bytes
    workspace: dict[str, str]
    max_bytes: int = DEFAULT_MAX_BYTES
    query: bytes | None = None
    inside: bytes | None = None

    @property
    def workspace_id(self) -> str:
        return self.workspace["id"]

    def of(self, workspace: Workspace) -> "Block":
        return replace(self, workspace=workspace.model_dump())


class _Note(msgspec.Struct):
    blocks: list[Block]


def block_at(
    path: str,
    workspace: Workspace,
    *,
    max_bytes: int = DEFAULT_MAX_BYTES,
    query: str | None = None,
    inside: str | None = None,
) -> Block:
    return Block(
        os.fsencode(Path(path).absolute()),
        workspace.model_dump(),
        max_bytes,
        None if query is None else os.fsencode(query),
        None if inside is None else os.fsencode(inside),
    )


def stranded_advice(info: WorkspaceInfo, new_directory: str | None = None) -> str:
    old = quote(info.directory) if info.directory else "OLD_DIR"
    new = quote(new_directory) if new_directory else "NEW_DIR"
    return (
        f"The memory of {info.directory or info.workspace.name} ({info.records:,} "
        f"record{'s' * (info.records != 1)}) is stranded: no agent is given it. "
        "If the project has moved, or this is a worktree or subfolder of one, "
        f"run `coldsnap memory move {old} {new}`."
    )


class Blocks:
    """Nothing here raises for one file: `notes` say what happened, and `failed` that one is stale.

    Memory is read and the file written under one lock, so the last writer has the latest memory.
    """

    def __init__(self, manager: MemoryManager, reviews: ReviewStore) -> None:
        self._manager, self._reviews, self._journal = manager, reviews, Journal(reviews)
        self._known: dict[bytes, Block] = {}
        self._rendered: dict[tuple[str, int, bytes | None], Rendered] = {}
        self._turn = anyio.Lock()
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.failed = False

    async def write(self, blocks: Iterable[Block], here: str, cwds: Sequence[str] = ()) -> int:
        """Make or update one Workspace's blocks, unless that would drop memory that is elsewhere.

        Gives the number of files that now hold the memory.

        Args:
            here: The Workspace's directory.
            cwds: Those of all Sessions, as for `located`.
        """
        if not (wanted := [each for each in blocks if await self._is_wanted(each)]):
            return 0
        written = []
        async with self._tracked():
            for block in wanted:
                if await self._is_free(block, here, cwds):
                    is_new = block.path not in self._known
                    await self._remember(block)
                    if await self._update(block, create=True):
                        written.append(block)
                    elif is_new and await read_block(_path(block)) is None:
                        del self._known[block.path]  # Or every later change would fail on it too.
                        await self._save()
        for block in written:  # Afterwards, since one file can hide another.
            self.warnings += [f"warning: {each}" for each in await warnings_for(_path(block))]
        return len(written)

    async def refresh(self, workspaces: Collection[Workspace] | None = None) -> None:
        """Update each known block of these Workspaces, or of all, that is still there."""
        if not await self._stored():
            return
        ids = None if workspaces is None else {each.id for each in workspaces}
        async with self._tracked():
            for block in self._known.values():
                if ids is None or block.workspace_id in ids:
                    await self._update(block, create=False)

    async def adopt(self, workspace: Workspace, directory: str) -> None:
        """Keep track of each unknown block in the Workspace's directory that shows our records.

        The first release kept no list of its blocks, and a block moves with its project.
        """
        known = await self._stored()
        for name in USUAL_NAMES:
            block = block_at(os.path.join(directory, name), workspace, inside=directory)
            if block.path in known or not (shown := await read_block(_path(block))):
                continue
            if owner := await self._stranded_owner(shown, workspace, ()):
                block = block.of(owner.workspace)
            elif not await self._ever_held(workspace, names_in(shown)):
                continue
            size = max(block.max_bytes, len(shown.encode()))
            async with self._tracked():
                await self._remember(replace(block, max_bytes=size))

    async def move(self, old: Workspace, new: Workspace, old_dir: str, new_dir: str) -> None:
        """Give one Workspace's blocks to another, also where they went with their directory."""

        def moved(path: bytes) -> bytes:
            if (before := Path(os.fsdecode(path))).is_relative_to(old_dir):
                return os.fsencode(new_dir / before.relative_to(old_dir))
            return path

        if await self._stored():
            async with self._tracked():
                for block in list(self._known.values()):
                    if block.workspace_id == old.id:
                        await self._remember(block := block.of(new))
                        path, inside = moved(block.path), block.inside and moved(block.inside)
                        if path not in self._known:
                            await self._remember(replace(block, path=path, inside=inside))
        await self.adopt(new, new_dir)
        await self.refresh([new])

    async def _is_wanted(self, block: Block) -> bool:
        """Asked before the lock, which would create a store that has nothing to give."""
        if await read_block(_path(block)) is not None:
            return True
        memory = await self._manager.read(_workspace(block))
        return bool(memory.records or memory.skipped)

    async def _is_free(self, block: Block, here: str, cwds: Sequence[str]) -> bool:
        path, workspace = _path(block), _workspace(block)
        known = self._known.get(block.path)
        if known and known.workspace_id == workspace.id:
            return True
        shown = await read_block(path) or ""
        if owner := await self._stranded_owner(shown, workspace, cwds):
            await self._remember(block.of(owner.workspace))  # So that forgetting reaches it.
            self.warnings.append(f"{path} keeps its block. {stranded_advice(owner, here)}")
            return False
        if block.inside and (other := await run_blocking(self._alias_of, block)):
            self.warnings.append(
                f"{path} keeps its block, since it is also {_path(other)} of another Workspace. "
                "Give the two directories one memory with `coldsnap memory move`."
            )
            return False
        names, rendered = names_in(shown), await self._render(block)
        if names and not names_in(rendered.text) and not await self._ever_held(workspace, names):
            self.warnings.append(
                f"{path} keeps its block, since {here} has no memory to put there. Name the "
                "right store with --memory, use `coldsnap memory move`, or delete the block."
            )
            return False
        return True

    def _alias_of(self, block: Block) -> Block | None:
        """Another Workspace's block in the same file, as when one directory links to the other."""
        file = os.path.realpath(block.path)
        for other in self._known.values():
            is_another = other.path != block.path and other.workspace_id != block.workspace_id
            if is_another and os.path.realpath(other.path) == file:
                return other
        return None

    async def _ever_held(self, workspace: Workspace, names: set[str]) -> bool:
        """Whether the Workspace has, or once had, a record with one of the names."""
        memory, log = await self._manager.read(workspace), await self._manager.log(workspace)
        held = {each.record.name for each in memory.records if each.scope == "workspace"}
        return bool(names & held.union(change.name for entry in log for change in entry.changes))

    async def _stranded_owner(
        self, shown: str, workspace: Workspace, cwds: Sequence[str]
    ) -> WorkspaceInfo | None:
        """The Workspace, out of every agent's reach, whose records a block shows."""

        async def shown_of(owner: Workspace) -> set[str]:
            found = (await self._manager.read(owner)).records
            return {
                each.record.name
                for each in found
                if each.scope == "workspace" and section_of(each.record) in shown
            }

        if foreign := names_in(shown) - await shown_of(workspace):
            for info in await located(self._manager, cwds):
                lost = info.workspace.id != workspace.id and (info.stranded or not info.directory)
                if lost and foreign & await shown_of(info.workspace):
                    return info
        return None

    async def _update(self, block: Block, *, create: bool) -> bool:
        """Whether the file now has the block."""
        path, inside = _path(block), block.inside and os.fsdecode(block.inside)
        try:
            if not (create or await anyio.Path(path).exists()):
                return False
            rendered = await self._render(block)
            if await update_block(path, rendered.text, inside=inside or None, create=create):
                self.notes.append(f"Updated {path}.")
        except (ColdsnapError, OSError) as error:
            self.notes.append(f"coldsnap: {error}")
            self.failed = True
            return False
        if create and rendered.left_out:
            self.warnings.append(f"{path}: {left_out_advice(rendered)}")
        return bool(rendered.text)

    async def _render(self, block: Block) -> Rendered:
        if (key := (block.workspace_id, block.max_bytes, block.query)) not in self._rendered:
            workspace, query = _workspace(block), block.query and os.fsdecode(block.query)
            self._rendered[key] = await self._manager.render(
                workspace, query=query or None, max_bytes=block.max_bytes
            )
            if self._rendered[key].skipped:
                self.warnings += skipped_advice(await self._manager.skipped(workspace))
        return self._rendered[key]

    @asynccontextmanager
    async def _tracked(self) -> AsyncIterator[None]:
        async with self._turn, AsyncExitStack() as held:
            try:
                async with _STORE:
                    await held.enter_async_context(self._reviews.lock(_NAME))
            except ColdsnapError as error:  # A store that is read-only can still give memory.
                self._untracked(error)
            self._known, self._rendered = await self._stored(), {}
            yield

    async def _stored(self) -> dict[bytes, Block]:
        note = await self._journal.read_note(_NAME, _Note)
        return {block.path: block for block in note.blocks} if note else {}

    async def _remember(self, block: Block) -> None:
        """Before the file is written, so that no crash leaves a block unknown."""
        if self._known.get(block.path) != block:
            self._known[block.path] = block
            await self._save()

    async def _save(self) -> None:
        try:
            await self._journal.save_note(_NAME, _Note(list(self._known.values())))
        except ColdsnapError as error:
            self._untracked(error)

    def _untracked(self, error: ColdsnapError) -> None:
        self.warnings.append(f"warning: undo and forget may not find this block: {error}")


async def located(manager: MemoryManager, cwds: Sequence[str]) -> list[WorkspaceInfo]:
    """Each Workspace. The first release stored no directory, but its Sessions show it."""
    directories = {}
    for cwd in cwds:
        with suppress(WorkspaceUnavailable):
            directories[workspace_for(cwd).id] = cwd
    infos = []
    for info in await manager.workspaces():
        if info.directory is None and (directory := directories.get(info.workspace.id)):
            reached = await anyio.Path(directory).is_dir() and (
                (await manager.resolve(directory)).id == info.workspace.id
            )
            stranded = bool(info.records) and not reached
            info = info.model_copy(update={"directory": directory, "stranded": stranded})
        infos.append(info)
    return infos


def left_out_advice(rendered: Rendered) -> str:
    count = len(rendered.left_out)
    return (
        f"{count:,} record{'s' * (count != 1)} left out for lack of room. "
        "Use `coldsnap memory search` or `coldsnap mcp`, or raise --max-memory-bytes."
    )


def skipped_advice(problems: Iterable[Problem]) -> list[str]:
    return [
        f"warning: skipped {each.path}: {each.cause.split(' is skipped: ', 1)[-1]}"
        for each in problems
    ]


def _path(block: Block) -> str:
    return os.fsdecode(block.path)


def _workspace(block: Block) -> Workspace:
    return Workspace(**block.workspace)
