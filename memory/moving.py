"""Moving one Workspace into another. A move is stored first, so that anybody can finish it.

1. Store the move, from when on the old directory leads to the new Workspace.
2. Under each Session's lock, take its open reviews over.
3. Under both Workspaces' locks: copy the records, take the history over, and empty the old one.
4. Take the blocks over, and delete the move.
"""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import TypeVar

import anyio

from coldsnap.journal import queries
from coldsnap.journal.changes import Change
from coldsnap.journal.entry import Entry, Write
from coldsnap.journal.kinds import Checkout, Move, Place, RecordCopy
from coldsnap.journal.marks import digest
from coldsnap.journal.review import Review
from coldsnap.journal.store import Journal
from coldsnap.journal.tables import CHECKOUTS, ENTRIES, FORGETTINGS, MOVES, PLACES
from coldsnap.memory.blocks import Blocks
from coldsnap.memory.results import Moved, NothingToMove
from coldsnap.memory.router import LEASE, WorkspaceRouter
from coldsnap.memory.writer import STORE, MemoryWriter
from coldsnap.ports._internal.paths import normal_cwd
from coldsnap.ports.memory import Generation, MemoryRecord, Workspace
from coldsnap.ports.reviews import Transaction

Item = TypeVar("Item")


@dataclass(frozen=True)
class Mover:
    router: WorkspaceRouter
    journal: Journal
    writer: MemoryWriter
    blocks: Blocks

    async def move(self, old_dir: str, new_dir: str) -> Moved:
        same = normal_cwd(old_dir) == normal_cwd(new_dir)
        new = await self._place(await self.router.directory_of(new_dir))
        # As written first: that is where memory from before `by="git"` is.
        if not await self._is_used((old := await self._place(old_dir)).workspace):
            old = await self._place(await self.router.directory_of(old_dir))
        await self._require_work(old, new, same)  # So that a mistake creates nothing.
        async with self.journal.lock("move"):
            for move in await self.journal.read(MOVES.where):
                await self._finish(move)
            await self._require_work(old, new, same)
            if old.workspace.id == new.workspace.id:
                await self.journal.write(_lead, old.workspace, None)
                await anyio.sleep(LEASE)
                return Moved(old=old.workspace, new=new.workspace)
            await self.writer.check(new.workspace)
            await self.journal.write(_begin, move := Move(old, new), self.router.by == "git")
            await anyio.sleep(LEASE)
            return await self._finish(move)

    async def finish(self, old: Workspace, *, wait: bool) -> Moved | None:
        """Unless it may `wait` for whoever is moving something now, raises Busy."""
        async with self.journal.lock("move", wait=wait):
            move = await self.journal.read(MOVES.get, old.id)
            return await self._finish(move) if move else None

    async def _place(self, directory: str) -> Place:
        async with STORE:
            return Place(await self.router.store.resolve(directory), directory)

    async def _require_work(self, old: Place, new: Place, same: bool) -> None:
        went_to = await self.journal.read(queries.moved_to, old.workspace.id)
        if old.workspace.id == new.workspace.id:
            if not (same and went_to):
                raise NothingToMove(
                    f"{old.directory} and {new.directory} share one Workspace already"
                )
        elif not (went_to and went_to.id == new.workspace.id) and not await self._is_used(
            old.workspace
        ):
            place = await self.journal.read(PLACES.get, went_to.id) if went_to else None
            where = f"; it was moved to {place.directory}" if place else ""
            raise NothingToMove(f"{old.directory} has no memory{where}")

    async def _is_used(self, workspace: Workspace) -> bool:
        return bool(
            (await self.writer.read(workspace)).records
            or await self.journal.read(ENTRIES.last_place, workspace.id)
            or await self.journal.read(queries.forgettings_of, workspace.id)
        )

    async def _finish(self, move: Move) -> Moved:
        old, new = move.old.workspace, move.new.workspace
        for entry in await self.journal.entries_of(old.id):
            if isinstance(entry, Review) and entry.is_open:  # It is its Session's to write.
                async with self.journal.session_lock(entry.header.id):
                    review = await self.journal.get(entry.id)
                    if isinstance(review, Review) and review.is_open:
                        await self.journal.save(replace(review, workspace=new))
        first, second = sorted([old.id, new.id])
        locked = partial(self.writer.locked, despite=["forgetting"] if move.copy else [])
        async with locked(first), locked(second):
            moved = await self._merge(move)
        await self.blocks.follow(move)
        await self.journal.write(lambda sql: MOVES.delete(sql, id=old.id))
        return moved

    async def _merge(self, move: Move) -> Moved:
        old, new, copy = move.old.workspace, move.new.workspace, move.copy
        source = await self.writer.read(old)
        # Once it has landed, the copies may be edited, and no second look could tell them apart.
        if source.records and not (
            copy
            and copy.revision == digest(source.revision)
            and await self.writer.landed(new, Write(copy.token, "", _additions(source, copy)))
        ):
            copy = await self._copy(move, source)
        renamed = _renamed(source.records, copy) if copy else {}
        entries = await self.journal.write(_take_history_over, old, new, renamed)
        if source.records:
            await self.writer.put(old, [], expected=source.revision, files={})
        names = tuple(renamed.get(record.name, record.name) for record in source.records)
        skipped = tuple(await self.writer.skipped(old))
        return Moved(
            old=old, new=new, records=names, renamed=renamed, entries=entries, skipped=skipped
        )

    async def _copy(self, move: Move, source: Generation) -> RecordCopy:
        """Store what is decided, then add the records to the new Workspace."""
        old, new = move.old.workspace, move.new.workspace
        # Or a copy would be dated by its file. Later on, part of the history may have left.
        for workspace in (old, new) if move.copy is None else ():
            await self.writer.note_hand_edits(workspace)
        target = await self.writer.read(new)
        copy = RecordCopy(
            token=f"move-{secrets.token_hex(16)}",
            revision=digest(source.revision),
            suffixes=_suffixes(source.records, target.records),
        )
        await self.journal.write(MOVES.put, replace(move, copy=copy))
        renamed, present = _renamed(source.records, copy), {each.name for each in target.records}
        incoming = {record.name: _named(record, renamed) for record in source.records}
        added = {name: record for name, record in incoming.items() if record.name not in present}
        saved = await self.writer.saved_files(old, added)
        files = {added[name].name: file.text for name, file in saved.items()}
        records = [*target.records, *added.values()]
        await self.writer.put(new, records, expected=target.revision, files=files, token=copy.token)
        return copy


def _begin(sql: Transaction, move: Move, by_git: bool) -> None:
    old, new = move.old.workspace, move.new.workspace
    for place in move.old, move.new:
        queries.note_place(sql, place.workspace, place.directory)
    for workspace in old, *(place.workspace for place in queries.moved_into(sql, old.id)):
        _lead(sql, workspace, new)
    _lead(sql, new, None)
    MOVES.put(sql, move)
    # Its subfolders follow, though there is no repository any more.
    if by_git and not CHECKOUTS.get(sql, directory := normal_cwd(str(move.old.directory))):
        CHECKOUTS.put(sql, Checkout(directory, directory))


def _lead(sql: Transaction, workspace: Workspace, to: Workspace | None) -> None:
    PLACES.put(sql, replace(queries.note_place(sql, workspace, None), moved_to=to))


def _take_history_over(
    sql: Transaction, old: Workspace, new: Workspace, renamed: Mapping[str, str]
) -> int:
    entries = ENTRIES.where(sql, workspace=old.id)
    for entry in entries:
        ENTRIES.put(sql, _placed(entry, new, renamed))
    for forgetting in queries.forgettings_of(sql, old.id):
        FORGETTINGS.put(sql, replace(forgetting, workspace=new))
    for workspace in old, new:
        queries.replay_history(sql, workspace.id)
    return sum(not entry.is_note for entry in entries)


def _suffixes(incoming: Sequence[MemoryRecord], present: Sequence[MemoryRecord]) -> dict[str, int]:
    """For each name that both use for different records, the number that makes it free."""
    there, own = {record.name: record for record in present}, {record.name for record in incoming}
    suffixes = {}
    for record in incoming:
        if there.get(record.name, record) != record:
            for number in count(2):
                moved = _named(record, {record.name: f"{record.name}-{number}"})
                if moved.name not in own and there.get(moved.name, moved) == moved:
                    suffixes[digest(record.name)] = number
                    break
    return suffixes


def _renamed(records: Sequence[MemoryRecord], copy: RecordCopy) -> dict[str, str]:
    suffixes = ((record.name, copy.suffixes.get(digest(record.name))) for record in records)
    return {name: f"{name}-{number}" for name, number in suffixes if number}


def _additions(source: Generation, copy: RecordCopy) -> tuple[Change, ...]:
    renamed = _renamed(source.records, copy)
    named = (_named(record, renamed) for record in source.records)
    return tuple(Change(name=each.name, before=None, after=each, evidence=()) for each in named)


def _named(record: MemoryRecord, renamed: Mapping[str, str]) -> MemoryRecord:
    return record.model_copy(update={"name": renamed.get(record.name, record.name)})


def _placed(entry: Entry, workspace: Workspace, renamed: Mapping[str, str]) -> Entry:
    def by_new_name(items: Mapping[str, Item]) -> dict[str, Item]:
        return {renamed.get(name, name): item for name, item in items.items()}

    def placed(each: Change) -> Change:
        fields = {
            "name": renamed.get(each.name, each.name),
            "before": each.before and _named(each.before, renamed),
            "after": each.after and _named(each.after, renamed),
            "replaces": tuple(renamed.get(name, name) for name in each.replaces),
        }
        return each.model_copy(update=fields)

    if isinstance(entry, Review):
        entry = replace(
            entry,
            held_back=tuple(renamed.get(name, name) for name in entry.held_back),
            withheld=tuple(replace(e, change=placed(e.change)) for e in entry.withheld),
            declined=tuple(replace(e, change=placed(e.change)) for e in entry.declined),
        )
    return replace(
        entry,
        workspace=workspace,
        changes=tuple(map(placed, entry.changes)),
        dates=by_new_name(entry.dates),
        seen=by_new_name(entry.seen),
        pins=by_new_name(entry.pins),
        restated=by_new_name(entry.restated),
        files=entry.files and by_new_name(entry.files),
    )
