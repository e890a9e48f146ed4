"""The blocks of memory in instruction files: writing them, and keeping track of where they are."""

import os
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import replace
from pathlib import Path

import anyio

from coldsnap.adapters.instruction_file import USUAL_NAMES, read_block, update_block, warnings_for
from coldsnap.journal import queries
from coldsnap.journal.kinds import Block, Move
from coldsnap.journal.store import Journal
from coldsnap.journal.tables import BLOCKS
from coldsnap.memory.notices import Notices
from coldsnap.memory.reading import GLOBAL, MemoryReader
from coldsnap.memory.render import DEFAULT_MAX_BYTES, Rendered, names_in, section_of
from coldsnap.memory.results import WorkspaceInfo
from coldsnap.ports import ColdsnapError, Workspace
from coldsnap.ports.reviews import Transaction
from coldsnap.ports.sources import Problem
from coldsnap.runtime.threads import run_blocking
from coldsnap.system.processes import quote


def block_at(
    path: str,
    workspace: Workspace,
    *,
    max_bytes: int = DEFAULT_MAX_BYTES,
    query: str | None = None,
    inside: str | None = None,
) -> Block:
    return Block(str(Path(path).absolute()), workspace, max_bytes, query, inside)


def moved_advice(old: str, new: str) -> str:
    command = f"coldsnap memory move {quote(old)} {quote(old)}"
    return f"{old} shares the memory of {new} since a move. If it is another project: `{command}`"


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
    """Nothing here raises for one file: the `notices` say what happened.

    Memory is read and the file written under one lock, so the last writer has the latest memory.
    """

    def __init__(self, reader: MemoryReader, journal: Journal, notices: Notices) -> None:
        self._reader, self._journal, self._notices = reader, journal, notices
        self._rendered: dict[tuple[str, int, str | None], Rendered] = {}
        self._turn = anyio.Lock()
        self.stale: set[str] = set()
        """The ids of the Workspaces whose blocks could not be refreshed."""

    async def write(self, blocks: Iterable[Block], here: str, cwds: Sequence[str] = ()) -> int:
        """Make or update one Workspace's blocks, unless that would drop memory that is elsewhere.

        Gives the number of files that now hold the memory.

        Args:
            here: The Workspace's directory.
            cwds: Those of all Sessions, as for `MemoryManager.workspaces`.
        """
        if not (wanted := [each for each in blocks if await self._is_wanted(each)]):
            return 0
        written = []
        async with self._locked():
            for block in wanted:
                known = await self._known()
                if not await self._is_free(block, known, here, cwds):
                    continue
                if known.get(block.path) != block:
                    await self._remember(block)
                if await self._update(block, create=True) and (await self._render(block)).text:
                    written.append(block)
                elif block.path not in known and await read_block(block.path) is None:
                    await self._drop(block)  # Or every later change would fail on it too.
        for block in written:  # Afterwards, since one file can hide another.
            self._notices.warn(*(f"warning: {each}" for each in await warnings_for(block.path)))
        return len(written)

    async def refresh(self, workspace_id: str) -> bool:
        """Update each known block that shows this memory and is still there. False if one fails.

        Those that failed earlier are tried again too.
        """
        for each in {workspace_id, *self.stale}:
            if await self._refresh(each):
                self.stale.discard(each)
            else:
                self.stale.add(each)
        return workspace_id not in self.stale

    async def _refresh(self, workspace_id: str) -> bool:
        which = {} if workspace_id == GLOBAL.id else {"workspace": workspace_id}

        async def concerned() -> list[Block]:
            return await self._journal.read(lambda sql: BLOCKS.where(sql, **which))

        try:
            if not await concerned():
                return True
            async with self._locked():
                updated = [await self._update(each, create=False) for each in await concerned()]
        except ColdsnapError as error:
            self._notices.fail("instruction files may be out of date", error)
            return False
        return all(updated)

    async def adopt(self, workspace: Workspace, directory: str) -> None:
        """Keep track of each unknown block in the Workspace's directory that shows our records.

        The first release kept no list of its blocks, and a block moves with its project.
        """
        for name in USUAL_NAMES:
            block = block_at(os.path.join(directory, name), workspace, inside=directory)
            if not (shown := await read_block(block.path)) or block.path in await self._known():
                continue
            if owner := await self._stranded_owner(shown, workspace, ()):
                block = replace(block, workspace=owner.workspace)
            elif not await self._ever_held(workspace, names_in(shown)):
                continue
            size = max(block.max_bytes, len(shown.encode()))
            await self._remember(replace(block, max_bytes=size))

    async def follow(self, move: Move) -> None:
        """Give one Workspace's blocks to another, also where they went with their directory."""
        old_dir, new_dir, new = str(move.old.directory), str(move.new.directory), move.new.workspace

        def moved(path: str) -> str:
            inside = Path(path).is_relative_to(old_dir)
            return str(new_dir / Path(path).relative_to(old_dir)) if inside else path

        def take_over(sql: Transaction) -> None:
            for block in BLOCKS.where(sql, workspace=move.old.workspace.id):
                BLOCKS.put(sql, block := replace(block, workspace=new))
                if not BLOCKS.get(sql, path := moved(block.path)):
                    inside = block.inside and moved(block.inside)
                    BLOCKS.put(sql, replace(block, path=path, inside=inside))

        await self._journal.write(take_over)
        await self.adopt(new, new_dir)
        await self.refresh(new.id)

    async def _is_wanted(self, block: Block) -> bool:
        """Asked before the lock, which would create a store that has nothing to give."""
        if await read_block(block.path) is not None:
            return True
        memory = await self._reader.read(block.workspace, shared=True)
        return bool(memory.records or memory.skipped)

    async def _is_free(
        self, block: Block, known: dict[str, Block], here: str, cwds: Sequence[str]
    ) -> bool:
        path, workspace = block.path, block.workspace
        if path in known and known[path].workspace.id == workspace.id:
            return True
        shown = await read_block(path) or ""
        if owner := await self._stranded_owner(shown, workspace, cwds):
            # So that forgetting reaches it.
            await self._remember(replace(block, workspace=owner.workspace))
            self._notices.warn(f"{path} keeps its block. {stranded_advice(owner, here)}")
            return False
        if block.inside and (other := await run_blocking(_alias_of, block, known.values())):
            self._notices.warn(
                f"{path} keeps its block, since it is also {other.path} of another Workspace. "
                "Give the two directories one memory with `coldsnap memory move`."
            )
            return False
        names, rendered = names_in(shown), await self._render(block)
        if names and not names_in(rendered.text) and not await self._ever_held(workspace, names):
            self._notices.warn(
                f"{path} keeps its block, since {here} has no memory to put there. Name the "
                "right store with --memory, use `coldsnap memory move`, or delete the block."
            )
            return False
        return True

    async def _ever_held(self, workspace: Workspace, names: set[str]) -> bool:
        """Whether the Workspace has, or once had, a record with one of the names."""
        records = await self._reader.records(workspace, shared=False)
        if any(each.record.name in names for each in records):
            return True
        history = await self._journal.read(queries.history_of, workspace.id, names)
        return any(state.record for state in history.states.values())

    async def _stranded_owner(
        self, shown: str, workspace: Workspace, cwds: Sequence[str]
    ) -> WorkspaceInfo | None:
        """The Workspace, out of every agent's reach, whose records a block shows."""

        async def shown_of(owner: Workspace) -> set[str]:
            found = await self._reader.records(owner, shared=False)
            return {each.record.name for each in found if section_of(each) in shown}

        if foreign := names_in(shown) - await shown_of(workspace):
            for info in await self._reader.workspaces(cwds):
                lost = info.workspace.id != workspace.id and (info.stranded or not info.directory)
                if lost and foreign & await shown_of(info.workspace):
                    return info
        return None

    async def _update(self, block: Block, *, create: bool) -> bool:
        """False if that failed."""
        try:
            exists = create or await anyio.Path(block.path).exists()
            rendered = await self._render(block) if exists else Rendered(text="")
            if await update_block(block.path, rendered.text, inside=block.inside, create=create):
                self._notices.note(f"Updated {block.path}.")
        except (ColdsnapError, OSError) as error:
            self._notices.fail("a block is out of date", error)
            return False
        if create and rendered.left_out:
            self._notices.warn(f"{block.path}: {left_out_advice(rendered)}")
        return True

    async def _render(self, block: Block) -> Rendered:
        workspace, query = block.workspace, block.query or None
        if (key := (workspace.id, block.max_bytes, query)) not in self._rendered:
            rendered = await self._reader.render(workspace, query, block.max_bytes, shared=True)
            self._rendered[key] = rendered
            if rendered.skipped:
                skipped = await self._reader.skipped(workspace, shared=True)
                self._notices.warn(*skipped_advice(skipped))
        return self._rendered[key]

    @asynccontextmanager
    async def _locked(self) -> AsyncIterator[None]:
        async with self._turn, AsyncExitStack() as held:
            with self._tracking():
                await held.enter_async_context(self._journal.lock("blocks"))
            self._rendered = {}
            yield

    async def _known(self) -> dict[str, Block]:
        with self._tracking():
            return {block.path: block for block in await self._journal.read(BLOCKS.where)}
        return {}

    async def _remember(self, block: Block) -> None:
        """Before the file is written, so that no crash leaves a block unknown."""
        with self._tracking():
            await self._journal.write(BLOCKS.put, block)

    async def _drop(self, block: Block) -> None:
        with self._tracking():
            await self._journal.write(lambda sql: BLOCKS.delete(sql, id=block.path))

    @contextmanager
    def _tracking(self) -> Iterator[None]:
        """A store that is read-only, or whose journal is damaged, can still give memory."""
        try:
            yield
        except ColdsnapError as error:
            self._notices.warn(f"warning: undo and forget may not find this block: {error}")


def _alias_of(block: Block, known: Iterable[Block]) -> Block | None:
    """Another Workspace's block in the same file, as when one directory links to the other."""
    file = os.path.realpath(block.path)
    for other in known:
        is_another = other.path != block.path and other.workspace.id != block.workspace.id
        if is_another and os.path.realpath(other.path) == file:
            return other
    return None


def left_out_advice(rendered: Rendered) -> str:
    count = len(rendered.left_out)
    return (
        f"{count:,} record{'s' * (count != 1)} left out for lack of room. "
        "Use `coldsnap memory search` or `coldsnap mcp`, raise --max-memory-bytes, "
        "or merge repeats with `coldsnap memory tidy`."
    )


def skipped_advice(problems: Iterable[Problem]) -> list[str]:
    return [
        f"warning: skipped {each.path}: {each.cause.split(' is skipped: ', 1)[-1]}"
        for each in problems
    ]
