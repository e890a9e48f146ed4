"""Writing to memory at most once: store the intent, swap, store the outcome.

It knows entries, and nothing of Sessions or models.
"""

import secrets
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import PurePath
from typing import Literal, Protocol, runtime_checkable

from coldsnap.journal import queries
from coldsnap.journal.changes import Change, applied, not_in_effect
from coldsnap.journal.entry import Entry, Sighting, Write
from coldsnap.journal.history import History, fingerprint, sighting_of
from coldsnap.journal.marks import digest
from coldsnap.journal.states import Phase, Trigger, allows
from coldsnap.journal.store import AnyEntry, Journal
from coldsnap.memory.results import NothingToUndo, UndoConflict
from coldsnap.memory.router import WorkspaceRouter
from coldsnap.ports.errors import ColdsnapError, TargetConflict
from coldsnap.ports.memory import (
    CommitLedger,
    Generation,
    MemoryRecord,
    ObservationMarks,
    RecordFiles,
    RecordTimes,
    SavedFile,
    Scrubbing,
    Workspace,
)
from coldsnap.ports.sources import Problem
from coldsnap.runtime.backoff import Busy
from coldsnap.runtime.clock import now
from coldsnap.runtime.guard import PortGuard
from coldsnap.runtime.tasks import finish
from coldsnap.runtime.threads import run_blocking

STORE = PortGuard("use the memory store", ColdsnapError)


@runtime_checkable
class _SkipsFiles(Protocol):
    async def skipped_files(self, workspace: Workspace) -> Sequence[Problem]: ...


class MemoryWriter:
    """`commit` and `undo` are for use inside `locked`. A cancellation waits for their outcome."""

    def __init__(self, router: WorkspaceRouter, journal: Journal) -> None:
        self._router, self._memory = router, (memory := router.store)
        self._ledger = memory if isinstance(memory, CommitLedger) else None
        self._journal = journal

    async def read(self, workspace: Workspace) -> Generation:
        async with STORE:
            return await self._memory.read(workspace)

    async def skipped(self, workspace: Workspace) -> Sequence[Problem]:
        if not isinstance(self._memory, _SkipsFiles):
            return ()
        async with STORE:
            return await self._memory.skipped_files(workspace)

    async def unreadable(self, workspace: Workspace) -> set[str]:
        """The names of the records whose files are there, but were skipped."""
        paths = (PurePath(file.path) for file in await self.skipped(workspace))
        return {path.stem for path in paths if path.suffix == ".md"}

    async def history(self, workspace: Workspace, records: Sequence[MemoryRecord]) -> History:
        """That of `records`, with the hand edits that the journal does not know yet."""
        history, seen = await self._compare(workspace, records)
        await run_blocking(history.see, seen)
        return history

    async def current(self, workspace: Workspace) -> tuple[dict[str, MemoryRecord], str]:
        """The records that count, by name, and the revision."""
        generation = await self.read(workspace)
        hidden = (await self._compare(workspace, generation.records))[0].resurrected
        return {r.name: r for r in generation.records if r.name not in hidden}, generation.revision

    async def note_hand_edits(self, workspace: Workspace) -> None:
        """Before a write, which could hide when they were made. Copying a file later cannot."""
        records = (await self.read(workspace)).records
        _, seen = await self._compare(workspace, records)
        if seen:
            await run_blocking(_flag_secret_names, seen, records)
            await self.note(
                Entry(id=f"seen-{secrets.token_hex(16)}", workspace=workspace, seen=seen)
            )

    async def note(self, entry: Entry) -> None:
        """Store an entry that changes no record."""
        order = await self._journal.read(queries.next_order, entry.workspace.id)
        await self._journal.save(
            replace(entry, phase=Phase.NO_CHANGE, settled_at=now(), order=order)
        )

    async def _compare(
        self, workspace: Workspace, records: Sequence[MemoryRecord]
    ) -> tuple[History, dict[str, Sighting]]:
        present = {record.name: record for record in records}
        history = await self._journal.read(queries.history_of_records, workspace.id, present)
        if not (edited := await run_blocking(history.unexplained, records)):
            return history, {}
        # A file that cannot be read was not removed. A change to it fails, and waits for a repair.
        edited -= await self.unreadable(workspace)
        contents = {name: digest(present[name].content) for name in edited & present.keys()}
        history.include(
            await self._journal.read(queries.history_of, workspace.id, (), contents.values())
        )
        # As when another machine's copy of the folder is merged into this one.
        history.resurrected = {name for name, key in contents.items() if history.was_erased(key)}
        edited -= history.resurrected
        times: Mapping[str, int] = {}
        if isinstance(self._memory, RecordTimes):
            async with STORE:
                times = await self._memory.modified_times(workspace, edited)
        seen = await run_blocking(
            lambda: {name: sighting_of(present.get(name), times.get(name)) for name in edited}
        )
        # A journal that has lost a commit takes its records for hand edits, and so for orders.
        if isinstance(self._memory, ObservationMarks):
            async with STORE:
                marked = await self._memory.marked_observed(
                    {each.record for each in seen.values() if each.record}
                )
            seen |= {n: replace(s, observed=True) for n, s in seen.items() if s.record in marked}
        return history, seen

    async def _mark_observed(self, workspace: Workspace, changes: Sequence[Change]) -> None:
        if not isinstance(self._memory, ObservationMarks):
            return
        observed = [change.after for change in changes if change.observed]
        if sources := {name for change in changes for name in change.replaces}:
            history = await self._journal.read(queries.history_of, workspace.id, sources)
            stated = {name for name in sources if not history.traits_of(name).observed}
            observed += [c.after for c in changes if c.replaces and stated.isdisjoint(c.replaces)]
        if digests := {fingerprint(record) for record in observed if record}:
            async with STORE:
                await self._memory.mark_observed(digests)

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
        async with STORE:
            await self._router.check_commit(workspace)

    async def scrub(self, workspace: Workspace, names: Collection[str] | None) -> list[str]:
        """Erase old copies of these records, or of all, also where they were moved from."""
        files: list[str] = []
        if isinstance(self._memory, Scrubbing):
            former = await self._journal.read(queries.moved_into, workspace.id)
            for each in workspace, *(place.workspace for place in former):
                async with STORE:
                    files += await self._memory.scrub(each, names)
        return files

    @asynccontextmanager
    async def locked(
        self, workspace_id: str, *, despite: Collection[Literal["forgetting", "move"]] = ()
    ) -> AsyncIterator[list[Entry]]:
        """Hold the Workspace's lock. It first finishes interrupted writes, and gives the commits.

        The lock proves that their processes have gone. A forgetting or a move needs other locks,
        so callers finish those beforehand. One that has died half-way since is a TargetConflict.
        """
        async with self._journal.lock("workspace", workspace_id):
            writes, moves, forgettings = await self._journal.read(queries.unfinished)
            commits = []
            for entry in writes:
                if entry.write and entry.workspace.id == workspace_id:
                    resumed = await finish(self._resume, entry, entry.write)
                    commits += [resumed] if entry.phase is Phase.COMMITTING else []
            for each in () if "forgetting" in despite else forgettings:
                if each.stage == "records" and each.workspace.id == workspace_id:
                    await self._require_held("forgetting", each.run)
            for move in () if "move" in despite else moves:
                if move.copy and workspace_id in (move.old.workspace.id, move.new.workspace.id):
                    await self._require_held("move")
            yield commits

    async def _require_held(self, kind: str, identity: str = "") -> None:
        with suppress(Busy):
            async with self._journal.lock(kind, identity, wait=False):
                raise TargetConflict(f"a {kind} was interrupted just now; try again")

    async def require_unmoved(self, workspace: Workspace) -> None:
        if refusal := await self._refusal(workspace):
            raise refusal

    async def _refusal(self, old: Workspace) -> TargetConflict | None:
        """Nobody would read a write to a Workspace that was moved since it was resolved."""
        if (new := await self._journal.read(queries.moved_to, old.id)) is None:
            return None
        return TargetConflict(
            f"the memory of {old.name!r} was moved to {new.name!r}; try again there"
        )

    async def commit(
        self, entry: AnyEntry, on_end: Callable[[AnyEntry], None] = lambda entry: None
    ) -> tuple[AnyEntry, ColdsnapError | None]:
        """Make its `write`. Gives the entry as it is now stored, and why that failed if it did.

        `on_end` gets that entry even if a cancellation keeps it from the caller.
        """

        async def write() -> tuple[AnyEntry, ColdsnapError | None]:
            ended = await self._begin(replace(entry, files=files, order=order))
            on_end(ended[0])
            return ended

        assert entry.write is not None
        if refusal := await self._refusal(entry.workspace):
            on_end(missed := await self._journal.save(entry.missed(refusal)))
            return missed, refusal
        # Read after `expected`, so an edit since then fails the swap.
        replaced = [change.name for change in entry.write.changes if change.before]
        files = await self.saved_files(entry.workspace, replaced)
        order = await self._journal.read(queries.next_order, entry.workspace.id)
        return await finish(write)

    async def undo(self, entry: AnyEntry) -> AnyEntry:
        """Raises NothingToUndo, UndoConflict, or the store's error."""
        if entry.phase is Phase.UNDONE:
            return entry
        if entry.phase is Phase.FORGOTTEN:
            raise NothingToUndo(f"{entry.id} was forgotten, which cannot be undone")
        if not (allows(entry.phase, Trigger.UNDO) and entry.changes):
            raise NothingToUndo(f"{entry.id} changed nothing")
        await self.require_unmoved(entry.workspace)
        generation = await self.read(entry.workspace)
        changed = not_in_effect(generation.records, entry.changes)
        if names := tuple(sorted({*changed, *await self._with_other_extras(entry)})):
            raise UndoConflict(names, await self._later_entries(entry, changed))
        order = await self._journal.read(queries.next_order, entry.workspace.id)
        entry, failure = await finish(self._begin, entry.undoing(generation.revision, order))
        if failure:
            raise failure
        return entry

    async def _with_other_extras(self, entry: Entry) -> list[str]:
        """The records whose comments or extra keys were edited since. No commit changes those."""
        known = entry.files is not None
        names = [each.name for each in entry.changes if each.after and (known or not each.before)]
        before = {**(entry.files or {}), **entry.carried_files(entry.changes)}
        after = await self.saved_files(entry.workspace, names)
        plain = SavedFile("", "")
        return [n for n in names if before.get(n, plain).extras != after.get(n, plain).extras]

    async def _later_entries(self, entry: Entry, names: Collection[str]) -> dict[str, str]:
        """By name, the last entry in effect that changed the record after this one."""
        later = [
            each
            for each in await self._journal.entries_of(entry.workspace.id)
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
        undoing = entry.phase is Phase.UNDOING
        start = (entry.files or {}) if undoing else entry.carried_files(write.changes)
        files = {name: file.text for name, file in start.items()}
        if not undoing:
            await self._mark_observed(workspace, write.changes)
        await self.put(workspace, records, expected=write.expected, files=files, token=write.token)

    async def landed(self, workspace: Workspace, write: Write) -> bool:
        """Without a ledger, only whether its changes are in effect."""
        if self._ledger:
            async with STORE:
                return await self._ledger.landed(workspace, write.token)
        return not not_in_effect((await self.read(workspace)).records, write.changes)


def _flag_secret_names(seen: dict[str, Sighting], records: Sequence[MemoryRecord]) -> None:
    from coldsnap.evidence.redaction import holds_secret  # Readers need not load its patterns.

    for each in records:
        if each.name in seen and holds_secret(each.name, f"{each.description}\n{each.content}"):
            seen[each.name] = replace(seen[each.name], secret_name=True)
