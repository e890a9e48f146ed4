"""Which Workspace a cwd belongs to, given Git's files and the moves that were made."""

import math
import os
from collections.abc import Sequence
from typing import Any, Literal

import anyio

from coldsnap.journal.marks import digest
from coldsnap.journal.places import Place, Places
from coldsnap.journal.store import Journal
from coldsnap.memory.git import main_checkout, worktrees_of
from coldsnap.ports._internal.paths import normal_cwd
from coldsnap.ports.errors import ColdsnapError
from coldsnap.ports.memory import CommitCheck, Generation, MemoryRecord, MemoryStore, Workspace
from coldsnap.ports.reviews import ReviewStore
from coldsnap.runtime.threads import run_blocking

# The seconds for which one reading of the moves serves. A move waits this long for all to see it.
LEASE = 0.25


class WorkspaceRouter:
    """A `MemoryStore` over `store`, with all of its methods, whose `resolve` follows moves.

    With `by="git"`, a cwd first resolves to its repository's main checkout.
    """

    def __init__(
        self,
        store: MemoryStore,
        reviews: ReviewStore,
        *,
        by: Literal["directory", "git"] = "directory",
    ) -> None:
        if by not in ("directory", "git"):
            raise ValueError(f"Workspaces are by 'directory' or by 'git', not by {by!r}")
        self.store = store
        self.by = by
        self._journal = Journal(reviews)
        self._places, self._read_at, self._reading = Places(), -math.inf, anyio.Lock()
        self._checkouts: dict[str, str] = {}  # Seen, but not stored yet.
        self._directories: dict[str, str] = {}  # By Workspace id, likewise.
        # From Python 3.12, a check for an optional protocol does not ask `__getattr__`.
        for name in dir(type(store)):
            method = getattr(type(store), name, None)
            if not name.startswith("_") and not hasattr(type(self), name) and callable(method):
                setattr(self, name, getattr(store, name))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "store"), name)

    async def resolve(self, cwd: str) -> Workspace:
        """Writes nothing. Raises WorkspaceUnavailable."""
        directory = await self.directory_of(cwd)
        workspace = await self.store.resolve(directory)
        if moved := (await self._current()).moved.get(workspace.id):
            return moved.workspace
        self._directories[workspace.id] = directory
        return workspace

    async def directory_of(self, cwd: str) -> str:
        """The main checkout if Workspaces are by Git and there is one, else `cwd`."""
        if self.by != "git" or not os.path.isabs(cwd) or "\0" in cwd:
            return cwd
        stored = (await self._current()).checkouts
        known = stored | self._checkouts
        main, seen = await run_blocking(main_checkout, normal_cwd(cwd), known)
        self._checkouts.update({at: to for at, to in seen.items() if stored.get(at) != to})
        return main

    async def remember(self) -> None:
        """Store the checkouts seen so far, so that they resolve the same once they are deleted."""
        if seen := dict(self._checkouts):
            mains = set(seen.values())
            others = await run_blocking(lambda: {at: to for to in mains for at in worktrees_of(to)})
            async with self._journal.changing_places() as places:
                places.checkouts.update(others | seen)
            self._read_at = -math.inf
            self._checkouts = dict(self._checkouts.items() - seen.items())

    async def read(self, workspace: Workspace) -> Generation:
        return await self.store.read(workspace)

    async def commit(
        self, workspace: Workspace, records: Sequence[MemoryRecord], *, expected: str
    ) -> Generation:
        return await self.store.commit(workspace, records, expected=expected)

    async def check_commit(self, workspace: Workspace) -> None:
        """The Workspace is about to be written, so this is when its directory is stored."""
        if isinstance(self.store, CommitCheck):
            await self.store.check_commit(workspace)
        await self.remember()
        directory = self._directories.get(workspace.id)
        if directory and not await read_place(self._journal, workspace):
            await save_place(self._journal, workspace, directory)

    async def _current(self) -> Places:
        oldest = anyio.current_time() - LEASE
        if self._read_at <= oldest:
            async with self._reading:
                if self._read_at <= oldest:
                    began = anyio.current_time()
                    try:
                        self._places = await self._journal.places()
                    except ColdsnapError:
                        if self._read_at > -math.inf:
                            raise
                        # Sessions can be listed without reviews, and no review can start.
                        return self._places
                    self._read_at = began
        return self._places


async def read_place(journal: Journal, workspace: Workspace) -> Place | None:
    return await journal.read_note(_note_of(workspace), Place)


async def save_place(journal: Journal, workspace: Workspace, directory: str) -> Place:
    await journal.save_note(
        _note_of(workspace), place := Place(workspace.key, workspace.id, workspace.name, directory)
    )
    return place


def _note_of(workspace: Workspace) -> str:
    return f"place-{digest(workspace.id)}"
