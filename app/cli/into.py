"""`--into NAME` of `consolidate` and `watch`: the instruction files of each Workspace."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from coldsnap.adapters.instruction_file.git_index import checkout_of
from coldsnap.consolidation import Receipt
from coldsnap.journal.review import Review
from coldsnap.memory import GLOBAL, MemoryManager, WorkspaceInfo
from coldsnap.memory.blocks import block_at, left_out_advice, stranded_advice
from coldsnap.memory.git import home_folder, main_checkout, worktrees_of
from coldsnap.memory.reading import promotion_advice, resurrected_advice
from coldsnap.ports import (
    ColdsnapError,
    JournalDamaged,
    Workspace,
    WorkspaceUnavailable,
    workspace_for,
)
from coldsnap.ports._internal.paths import lies_in, names_of, normal_cwd
from coldsnap.runtime.threads import run_blocking
from coldsnap.system.processes import quote
from coldsnap.wiring import Connection


class InstructionFiles:
    """Makes the files right after each commit, and makes up for those that a run missed."""

    def __init__(
        self,
        connection: Connection,
        manager: MemoryManager,
        names: Sequence[str],
        max_bytes: int,
        exclude: Sequence[str] = (),
    ) -> None:
        self._connection, self._names, self._max_bytes = connection, names, max_bytes
        self._exclude = exclude
        self._manager, self._notices = manager, manager.notices
        self._cwds: dict[str, list[str]] = {}
        self._workspaces: dict[str, Workspace] = {}
        self._followed: set[str] = set()

    async def follow(self, receipt: Receipt) -> None:
        committed = receipt.state == "committed"
        if committed or receipt.workspace_id not in self._followed:
            self._followed.add(receipt.workspace_id)
            if receipt.workspace_id not in self._workspaces:
                await self._find_workspaces()
            if workspace := self._workspaces.get(receipt.workspace_id):
                await self._update(workspace, committed=committed)

    async def refresh_others(self) -> None:
        """Every Workspace that has Sessions catches up, also with a person's edits."""
        await self._find_workspaces()
        for workspace in self._workspaces.values():
            await self._update(workspace, committed=False)
        self._followed.clear()

    async def _find_workspaces(self) -> None:
        cwds, workspaces = defaultdict(list), {}
        try:
            for cwd in await _session_cwds(self._connection):
                with suppress(WorkspaceUnavailable):
                    workspace = await self._manager.resolve(cwd)
                    workspaces[workspace.id] = workspace
                    cwds[workspace.id].append(cwd)
        except ColdsnapError as error:
            self._notices.fail(f"cannot tell where {', '.join(self._names)} belongs", error)
        else:
            self._cwds, self._workspaces = cwds, workspaces

    async def _update(self, workspace: Workspace, *, committed: bool) -> None:
        try:
            directories = await self._directories(workspace)
            if committed and not directories:
                cwd, names = self._cwds[workspace.id][0], " or ".join(self._names)
                self._notices.note(f"{cwd} does not exist, so it gets no {names}.")
            blocks = [
                block_at(os.path.join(top, name), workspace, max_bytes=self._max_bytes, inside=top)
                for top in directories
                if not await run_blocking(self._is_excluded, top)
                for name in dict.fromkeys(self._names)
            ]
            if blocks:
                cwds = [cwd for each in self._cwds.values() for cwd in each]
                await self._manager.blocks.write(blocks, directories[0], cwds)
        except (ColdsnapError, OSError) as error:
            self._notices.fail("a block is out of date", error)

    def _is_excluded(self, directory: str) -> bool:
        return lies_in([directory], names_of(self._exclude))

    async def _directories(self, workspace: Workspace) -> list[str]:
        """Agents read from the top of a checkout down, so its subfolders need no file."""
        found: list[str] = []
        for cwd, top, others in await run_blocking(_checkouts, self._cwds[workspace.id]):
            if top and await self._resolves_to(workspace, top):
                found += [each for each in others if await self._resolves_to(workspace, each)]
                found.append(top)
            else:
                found.append(cwd)
        return await run_blocking(_distinct, found)

    async def _resolves_to(self, workspace: Workspace, directory: str) -> bool:
        with suppress(WorkspaceUnavailable):
            return (await self._manager.resolve(directory)).id == workspace.id
        return False


async def stranded_memory(connection: Connection, max_bytes: int) -> list[str]:
    """A sentence for each Workspace whose records agents are not all given."""
    cwds: list[str] = []
    with suppress(ColdsnapError):  # They only fill in directories; a failing source is told apart.
        cwds = await _session_cwds(connection)
    manager = MemoryManager(connection.memory, connection.reviews, global_memory=True)
    infos = await manager.workspaces(cwds)
    sentences = [stranded_advice(info) for info in infos if info.stranded]
    with suppress(JournalDamaged):  # That is a problem of its own.
        for workspace in GLOBAL, *(info.workspace for info in infos if info.records):
            if names := await manager.resurrected(workspace):
                sentences.append(f"Some {resurrected_advice(workspace, names)}")
        sentences += await _kept_for_the_home(manager)
        for info in infos:
            sentences += [] if info.stranded else await _upkeep(manager, info, max_bytes)
    return sentences


async def _upkeep(manager: MemoryManager, info: WorkspaceInfo, max_bytes: int) -> list[str]:
    if not info.records:
        return []
    place, records = (
        info.directory or info.workspace.name,
        (await manager.read(info.workspace)).records,
    )
    sentences = [promotion_advice(each.record.name) for each in records if each.everywhere]
    if (rendered := await manager.render(info.workspace, max_bytes=max_bytes)).left_out:
        sentences.append(left_out_advice(rendered))
    return [f"In {place}: {each}" for each in sentences]


async def _kept_for_the_home(manager: MemoryManager) -> list[str]:
    """With a repository in the home folder, 0.2 kept one memory for every plain folder below."""
    home = str(await run_blocking(home_folder))
    workspace, learned_in = await manager.resolve(home), defaultdict(list)
    if workspace.id != workspace_for(home).id:  # It was moved.
        return []
    for found in (await manager.read(workspace)).records:
        review = await manager.journal.get(found.entry_id) if found.entry_id else None
        cwd = review.header.cwd if isinstance(review, Review) else None
        if cwd and (await manager.resolve(cwd)).id != workspace.id:
            learned_in[cwd].append(found.record.name)
    return [
        f"The memory of {home} holds what was learned in {cwd}, where no agent is given it: "
        f"{', '.join(names)}. Read it with `coldsnap memory --cwd ~`. To move all of it, run "
        f"`coldsnap memory move ~ {quote(cwd)}`; for a part, `memory add` it there and `memory "
        "remove` it here."
        for cwd, names in learned_in.items()
    ]


async def _session_cwds(connection: Connection) -> list[str]:
    snapshots = await connection.sessions.list_snapshots()
    cwds = {normal_cwd(each.header.cwd) for each in snapshots if each.header.cwd}
    # The plugin's own reviews run there, and must not be given memory.
    return sorted(cwd for cwd in cwds if os.path.basename(cwd) != "consolidator-workspace")


def _checkouts(cwds: list[str]) -> list[tuple[str, str | None, list[str]]]:
    """Each cwd that exists, with the top of its checkout and that repository's worktrees."""
    tops = {cwd: checkout_of(Path(cwd).resolve()) for cwd in cwds if os.path.isdir(cwd)}
    return [
        (cwd, str(top), _siblings(top)) if top else (cwd, None, []) for cwd, top in tops.items()
    ]


def _siblings(top: Path) -> list[str]:
    main, _ = main_checkout(str(top), {})
    return [each for each in (main, *worktrees_of(main)) if os.path.exists(f"{each}/.git")]


def _distinct(directories: list[str]) -> list[str]:
    return list({os.path.realpath(each): each for each in directories}.values())
