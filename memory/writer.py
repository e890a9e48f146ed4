"""Writing to memory at most once: store the intent, swap, store the outcome.

It knows entries, and nothing of Sessions or models.
"""

from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import PurePath
from typing import Protocol, runtime_checkable

from coldsnap.journal.changes import applied, not_in_effect
from coldsnap.journal.entry import Entry, Write
from coldsnap.journal.states import Event, Phase, allows
from coldsnap.journal.store import AnyEntry, Journal
from coldsnap.memory.errors import NothingToUndo, UndoConflict, was_moved
from coldsnap.memory.router import WorkspaceRouter
from coldsnap.ports.errors import ColdsnapError, TargetConflict
from coldsnap.ports.memory import (
    CommitCheck,
    CommitLedger,
    Generation,
    MemoryRecord,
    MemoryStore,
    RecordFiles,
    RecordTimes,
    SavedFile,
    Workspace,
)
from coldsnap.ports.sources import Problem
from coldsnap.runtime.guard import PortGuard
from coldsnap.runtime.tasks import finish

STORE = PortGuard("use the memory store", ColdsnapError)


@runtime_checkable
class _SkipsFiles(Protocol):
    async def skipped_files(self, workspace: Workspace) -> Sequence[Problem]: ...


class MemoryWriter:
    """`commit` and `undo` are for use inside `locked`. A cancellation waits for their outcome."""

    def __init__(self, memory: MemoryStore, journal: Journal) -> None:
        self._memory = memory
        self._ledger = memory if isinstance(memory, CommitLedger) else None
        self._journal = journal

    async def read(self, workspace: Workspace) -> Generation:
        async with STORE:
            return await self._memory.read(workspace)

    async def skipped_files(self, workspace: Workspace) -> Sequence[Problem]:
        if not isinstance(self._memory, _SkipsFiles):
            return ()
        async with STORE:
            return await self._memory.skipped_files(workspace)

    async def unreadable(self, workspace: Workspace) -> set[str]:
        """The names of the records whose files are there, but were skipped."""
        paths = (PurePath(file.path) for file in await self.skipped_files(workspace))
        return {path.stem for path in paths if path.suffix == ".md"}

    async def modified_times(
        self, workspace: Workspace, names: Collection[str]
    ) -> Mapping[str, int]:
        if not isinstance(self._memory, RecordTimes):
            return {}
        async with STORE:
            return await self._memory.modified_times(workspace, names)

    async def saved_files(
        self, workspace: Workspace, names: Collection[str]
    ) -> Mapping[str, SavedFile]:
        if not (names and isinstance(self._memory, RecordFiles)):
            return {}
        async with STORE:
            return await self._memory.saved_files(workspace, names)

    async def put(
        self,
        workspace: Workspace,
        records: Sequence[MemoryRecord],
        *,
        expected: str,
        files: Mapping[str, str],
        token: str | None = None,
    ) -> None:
        """The swap alone. Without a `token`, only for a write that is harmless to repeat."""
        async with STORE:
            if files and isinstance(self._memory, RecordFiles):
                await self._memory.commit_files(
                    workspace, records, expected=expected, token=token, files=files
                )
            elif token and self._ledger:
                await self._ledger.commit_once(workspace, records, expected=expected, token=token)
            else:
                await self._memory.commit(workspace, records, expected=expected)

    async def check(self, workspace: Workspace) -> None:
        """Raises BackendError if the store knows that no commit could land."""
        if isinstance(self._memory, CommitCheck):
            async with STORE:
                await self._memory.check_commit(workspace)

    @asynccontextmanager
    async def locked(self, workspace_id: str) -> AsyncIterator[list[Entry]]:
        """Hold the Workspace's lock. Gives the interrupted writes, which it has finished first.

        The lock proves that their processes have gone.
        """
        async with self._journal.workspace_lock(workspace_id):
            recovered: list[Entry] = []
            for stored in await self._journal.unfinished():
                if stored.workspace_id == workspace_id:
                    entry = await self._journal.get(stored.review_id)
                    if entry and entry.write:
                        recovered.append(await finish(self._resume, entry, entry.write))
            yield recovered

    async def recover(self, workspace_id: str) -> list[Entry]:
        async with self.locked(workspace_id) as recovered:
            return recovered

    async def refusal(self, workspace: Workspace) -> TargetConflict | None:
        """Nobody would read a write to a Workspace that was moved since it was resolved."""
        if not isinstance(self._memory, WorkspaceRouter):
            return None
        moved = (await self._journal.places()).moved.get(workspace.id)
        return was_moved(workspace, moved.workspace) if moved else None

    async def commit(self, entry: AnyEntry, write: Write) -> tuple[AnyEntry, ColdsnapError | None]:
        """The entry as it is now stored, and why the write did not land if it did not."""
        if refusal := await self.refusal(entry.workspace):
            return await self._journal.save(entry.committing(write).missed(refusal)), refusal
        # Read after `expected`, so an edit since then fails the swap.
        replaced = [change.name for change in write.changes if change.before]
        files = await self.saved_files(entry.workspace, replaced)
        order = await self._journal.next_order(entry.workspace.id)
        entry = replace(entry, files=files, order=order)
        return await finish(self._begin, entry.committing(write))

    async def undo(self, entry: AnyEntry) -> AnyEntry:
        """Raises NothingToUndo, UndoConflict, or the store's error."""
        if entry.phase is Phase.UNDONE:
            return entry
        if entry.phase is Phase.FORGOTTEN:
            raise NothingToUndo(f"{entry.id} was forgotten, which cannot be undone")
        if not (allows(entry.phase, Event.UNDO) and entry.changes):
            raise NothingToUndo(f"{entry.id} changed nothing")
        if refusal := await self.refusal(entry.workspace):
            raise refusal
        generation = await self.read(entry.workspace)
        changed = not_in_effect(generation.records, entry.changes)
        if names := tuple(sorted({*changed, *await self._with_other_extras(entry)})):
            raise UndoConflict(names, await self._later_entries(entry, changed))
        order = await self._journal.next_order(entry.workspace.id)
        entry, failure = await finish(self._begin, entry.undoing(generation.revision, order))
        if failure:
            raise failure
        return entry

    async def _with_other_extras(self, entry: Entry) -> list[str]:
        """The records whose comments or extra keys were edited since. No commit changes those."""
        known = entry.files is not None
        names = [each.name for each in entry.changes if each.after and (known or not each.before)]
        before, after = entry.files or {}, await self.saved_files(entry.workspace, names)
        plain = SavedFile("", "")
        return [n for n in names if before.get(n, plain).extras != after.get(n, plain).extras]

    async def _later_entries(self, entry: Entry, names: Collection[str]) -> dict[str, str]:
        """By name, the last entry in effect that changed the record after this one."""
        later = [
            each
            for each in await self._journal.of_workspace(entry.workspace.id)
            if each.phase is Phase.COMMITTED
            and each.id != entry.id
            and each.position >= entry.position
        ]
        later.sort(key=lambda each: each.position)
        return {c.name: each.id for each in later for c in each.changes if c.name in names}

    async def _begin(self, entry: AnyEntry) -> tuple[AnyEntry, ColdsnapError | None]:
        assert entry.write is not None
        return await self._swap(await self._journal.save(entry), entry.write)

    async def _resume(self, entry: Entry, write: Write) -> Entry:
        if self._ledger:
            return (await self._swap(entry, write))[0]
        if await self.landed(entry.workspace, write):
            return await self._journal.save(entry.landed())
        # It may have landed and been taken back since, and the revision would not show that.
        return await self._journal.save(entry.lost_track())

    async def _swap(self, entry: AnyEntry, write: Write) -> tuple[AnyEntry, ColdsnapError | None]:
        """Raises, and leaves the write stored, only if its outcome cannot be learned or stored."""
        failure = None
        if not (self._ledger and await self.landed(entry.workspace, write)):
            try:
                await self._compare_and_swap(entry, write)
            except ColdsnapError as error:
                # Only the answer may have been lost. Or our lock was, and the conflict is with
                # another process's recovery of this very write, which only a ledger can tell.
                can_tell = self._ledger or not isinstance(error, TargetConflict)
                if not (can_tell and await self.landed(entry.workspace, write)):
                    failure = error
        # That process's outcome stands, and so does all that has happened to the entry since.
        stored = await self._journal.get(entry.id)
        if isinstance(stored, type(entry)) and stored.write != write:
            undone = entry.phase is Phase.UNDOING and stored.phase is Phase.UNDONE
            if undone or (stored.token == write.token and stored.phase is not Phase.IN_DOUBT):
                return stored, None
            if failure:
                return stored, failure
        return await self._journal.save(
            entry.missed(failure) if failure else entry.landed()
        ), failure

    async def _compare_and_swap(self, entry: Entry, write: Write) -> None:
        generation = await self.read(workspace := entry.workspace)
        if generation.revision != write.expected:
            raise TargetConflict(f"the memory of {workspace.name!r} has changed since it was read")
        records = applied(generation.records, write.changes)
        restored = entry.files if entry.files and entry.phase is Phase.UNDOING else {}
        files = {name: file.text for name, file in restored.items()}
        await self.put(workspace, records, expected=write.expected, files=files, token=write.token)

    async def landed(self, workspace: Workspace, write: Write) -> bool:
        """Without a ledger, only whether its changes are in effect."""
        if self._ledger:
            async with STORE:
                return await self._ledger.landed(workspace, write.token)
        return not not_in_effect((await self.read(workspace)).records, write.changes)
