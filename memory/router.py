"""Which Workspace a cwd belongs to, given Git's files and the moves that were made."""

import math
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import anyio

from coldsnap.journal import queries
from coldsnap.journal.kinds import Checkout, Place
from coldsnap.journal.store import Journal
from coldsnap.journal.tables import CHECKOUTS, PLACES
from coldsnap.memory.git import checkouts_of, main_checkout, worktrees_of
from coldsnap.ports._internal.paths import folded, has_many_spellings, normal_cwd
from coldsnap.ports.errors import ColdsnapError, JournalDamaged
from coldsnap.ports.memory import (
    CommitCheck,
    Generation,
    MemoryRecord,
    MemoryStore,
    Workspace,
    WorkspaceListing,
)
from coldsnap.ports.reviews import ReviewStore, Transaction
from coldsnap.runtime.threads import run_blocking
from coldsnap.system.spelling import could_be_a_folder, true_spelling, usual_spellings

# The seconds for which one reading of the moves serves. A move waits this long for all to see it.
LEASE = 0.25


class _Routes(NamedTuple):
    moved: dict[str, Workspace]  # By Workspace id, where its memory went.
    checkouts: dict[str, str]  # By a checkout's directory, that of the main one.
    places: dict[str, Place]  # By Workspace id. Only where a folder has many spellings.


class WorkspaceRouter:
    """A `MemoryStore` over `store`, with all of its methods, whose `resolve` follows moves.

    With `by="git"`, a cwd first resolves to its repository's main checkout. On macOS and Windows,
    all spellings of a folder lead to the one that has memory, or else to the disk's own.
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
        self.has_surveyed = False  # Whether it was given the cwds of all Sessions.
        self._journal = Journal(reviews)
        self._routes, self._read_at, self._reading = _Routes({}, {}, {}), -math.inf, anyio.Lock()
        self._keys, self._listed_at = frozenset[str](), -math.inf
        self._checkouts: dict[str, str] = {}  # Seen, but not stored yet.
        self._directories: dict[str, str] = {}  # By Workspace id, likewise.
        self._targets: dict[str, str] = {}  # By a place's directory, where its links lead.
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
            return moved
        self._directories[workspace.id] = directory
        return workspace

    async def directory_of(self, cwd: str) -> str:
        """The main checkout if Workspaces are by Git and there is one, else `cwd`."""
        if not os.path.isabs(cwd) or "\0" in cwd:
            return cwd
        directory = await self._checkout_of(cwd) if self.by == "git" else cwd
        return await self._spelling_of(directory) if has_many_spellings() else directory

    async def _checkout_of(self, cwd: str) -> str:
        stored = (await self._current()).checkouts
        known = stored | self._checkouts
        main, seen = await run_blocking(main_checkout, normal_cwd(cwd), known)
        self._checkouts.update({at: to for at, to in seen.items() if stored.get(at) != to})
        return main

    async def _spelling_of(self, directory: str) -> str:
        """One that is in use keeps its Workspace, and so what was stored and forgotten there."""
        places = (await self._current()).places
        if (await self.store.resolve(directory)).id in places:
            return directory
        spellings = await run_blocking(_spellings, directory, places.values(), self._targets)
        workspaces = {each: await self.store.resolve(each) for each in (directory, *spellings)}
        known = {each: places[w.id] for each, w in workspaces.items() if w.id in places}
        for each, place in known.items():
            if place.forgotten_until is not None:
                return each
        for each, workspace in workspaces.items():
            if each in known or await self._was_written(workspace):
                return each
        return spellings[0]

    async def _was_written(self, workspace: Workspace) -> bool:
        if not isinstance(self.store, WorkspaceListing):
            return bool((await self.store.read(workspace)).records)
        if self._listed_at <= (now := anyio.current_time()) - LEASE:
            self._keys, self._listed_at = frozenset(await self.store.workspace_keys()), now
        return workspace.key in self._keys

    async def checkouts(self) -> dict[str, str]:
        """By directory, the main checkout of each that was ever seen."""
        return (await self._current()).checkouts | self._checkouts

    async def is_lost(self, cwd: str) -> bool:
        """Whether it is gone, and neither its checkout nor any memory of it is known."""
        if self.by != "git" or await run_blocking(os.path.isdir, cwd):
            return False
        if await self._checkout_of(cwd) != normal_cwd(cwd):
            return False
        workspace = await self.store.resolve(await self.directory_of(cwd))
        return await self._journal.read(PLACES.get, workspace.id) is None

    async def adopt(self, cwd: str, repository: str) -> None:
        """Resolve a removed worktree to the known checkout of its repository, if there is one."""
        mains = set((await self.checkouts()).values())
        if len(found := await run_blocking(checkouts_of, repository, mains)) == 1:
            self._checkouts[normal_cwd(cwd)] = found[0]

    async def remember(self) -> None:
        """Store the checkouts seen so far, so that they resolve the same once they are deleted."""
        if seen := dict(self._checkouts):
            mains = set(seen.values())
            others = await run_blocking(lambda: {at: to for to in mains for at in worktrees_of(to)})
            await self._journal.write(_store_checkouts, others | seen)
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
        await self._store_directory(workspace)

    async def remember_spelling(self, workspace: Workspace) -> None:
        """So that the folder's other spellings lead to it, and to what is forgotten there."""
        if has_many_spellings():
            await self._store_directory(workspace)

    async def _store_directory(self, workspace: Workspace) -> None:
        directory = self._directories.get(workspace.id)
        place = await self._journal.read(PLACES.get, workspace.id)
        if directory and not (place and place.directory):
            await self._journal.write(queries.note_place, workspace, directory)
            self._read_at = -math.inf

    async def directory_for(self, workspace: Workspace) -> str | None:
        """The way back from a Workspace, if it was ever resolved here or written."""
        if directory := self._directories.get(workspace.id):
            return directory
        return (
            place.directory
            if (place := await self._journal.read(PLACES.get, workspace.id))
            else None
        )

    async def _current(self) -> _Routes:
        oldest = anyio.current_time() - LEASE
        if self._read_at <= oldest:
            async with self._reading:
                if self._read_at <= oldest:
                    began = anyio.current_time()
                    try:
                        self._routes = await self._journal.read(_routes)
                    except ColdsnapError as error:
                        if self._read_at > -math.inf and not isinstance(error, JournalDamaged):
                            raise
                        # Sessions can be listed without reviews, and no review can start.
                        return self._routes
                    self._read_at = began
        return self._routes


def _routes(sql: Transaction) -> _Routes:
    moved = {p.workspace.id: p.moved_to for p in PLACES.where(sql, moved=True) if p.moved_to}
    checkouts = {each.directory: each.main for each in CHECKOUTS.where(sql)}
    places = {p.workspace.id: p for p in PLACES.where(sql)} if has_many_spellings() else {}
    return _Routes(moved, checkouts, places)


def _spellings(directory: str, places: Iterable[Place], targets: dict[str, str]) -> list[str]:
    """The true one first, then the usual ones, and those that the journal has met."""
    if not could_be_a_folder(directory):
        return [directory]
    true, exists = true_spelling(directory), os.path.isdir(directory)
    names = {folded(os.path.basename(each)) for each in (normal_cwd(directory), true)}
    met = sorted(p.directory for p in places if p.directory)
    for each in set(met).difference(targets):
        with suppress(OSError):
            targets[each] = os.path.realpath(each)
    # The disk no longer knows the case of a folder that is gone.
    same = [
        each
        for each in met
        if folded(os.path.basename(targets.get(each, each))) in names
        and could_be_a_folder(each)
        and (other := true_spelling(each))
        and (other == true if exists else folded(other) == folded(true))
    ]
    return [*usual_spellings(true), *same]


def _store_checkouts(sql: Transaction, checkouts: dict[str, str]) -> None:
    for directory, main in checkouts.items():
        CHECKOUTS.put(sql, Checkout(directory, main))
