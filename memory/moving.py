"""Moving one Workspace into another. The old one is emptied last, so a run can be repeated."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count

import anyio

from coldsnap.journal.changes import Change
from coldsnap.journal.entry import Entry, Write
from coldsnap.journal.marks import digest
from coldsnap.journal.places import Copy
from coldsnap.journal.review import Review
from coldsnap.journal.states import Phase
from coldsnap.journal.store import Journal
from coldsnap.memory.errors import NothingToMove
from coldsnap.memory.history import read_history
from coldsnap.memory.results import Moved
from coldsnap.memory.router import LEASE, WorkspaceRouter, save_place
from coldsnap.memory.writer import STORE, MemoryWriter
from coldsnap.ports._internal.paths import normal_cwd
from coldsnap.ports.memory import Generation, MemoryRecord, Workspace


async def move(
    router: WorkspaceRouter, journal: Journal, writer: MemoryWriter, old_dir: str, new_dir: str
) -> Moved:
    is_used = partial(_is_used, journal, writer)
    async with STORE:
        same = normal_cwd(old_dir) == normal_cwd(new_dir)
        new = await router.store.resolve(new_dir := await router.directory_of(new_dir))
        # As written first: that is where memory from before `by="git"` is.
        if not await is_used(old := await router.store.resolve(old_dir)):
            old = await router.store.resolve(old_dir := await router.directory_of(old_dir))
    went_to = (await journal.places()).moved.get(old.id)
    if not (went_to and went_to.id == new.id):  # This is no repetition, so nothing is left half.
        await finish_moves(journal, writer, went_to.workspace if went_to else old)
        if await journal.read_note(_note_of(old), Copy):
            await journal.save_note(_note_of(old), Copy())
    if old.id == new.id:
        if not (same and went_to):
            raise NothingToMove(f"{old_dir} and {new_dir} share one Workspace already")
        async with journal.changing_places() as places:
            places.moved.pop(old.id, None)
        await anyio.sleep(LEASE)
        return Moved(old=old, new=new)
    if not (await is_used(old) or (went_to and went_to.id == new.id)):
        where = f"; it was moved to {went_to.directory}" if went_to else ""
        raise NothingToMove(f"{old_dir} has no memory{where}")

    await writer.check(new)
    ends = await save_place(journal, old, old_dir), await save_place(journal, new, new_dir)
    async with journal.changing_places() as places:
        places.move(*ends)
        if router.by == "git":  # Its subfolders follow, though there is no repository any more.
            places.checkouts.setdefault(normal_cwd(old_dir), normal_cwd(old_dir))
    await anyio.sleep(LEASE)
    return await _transfer(journal, writer, old, new)


async def finish_moves(journal: Journal, writer: MemoryWriter, workspace: Workspace) -> None:
    """Bring in what an interrupted or running move has still to bring."""
    for old in (await journal.places()).leading_to(workspace.id):
        if await _is_used(journal, writer, old):
            await _transfer(journal, writer, old, workspace)


async def _is_used(journal: Journal, writer: MemoryWriter, workspace: Workspace) -> bool:
    records = (await writer.read(workspace)).records
    return bool(records or await journal.of_workspace(workspace.id))


async def _transfer(
    journal: Journal, writer: MemoryWriter, old: Workspace, new: Workspace
) -> Moved:
    for entry in await journal.of_workspace(old.id):
        if isinstance(entry, Review) and entry.is_open:  # It is its Session's to write.
            async with journal.session_lock(entry.header.id):
                review = await journal.get(entry.id)
                if isinstance(review, Review) and review.is_open:
                    await journal.save(_placed(review, new, {}))
    first, second = sorted([old.id, new.id])
    async with writer.locked(first), writer.locked(second):
        if refusal := await writer.refusal(new):
            raise refusal
        return await _merge(journal, writer, old, new)


async def _merge(journal: Journal, writer: MemoryWriter, old: Workspace, new: Workspace) -> Moved:
    source = await writer.read(old)
    copy = await journal.read_note(_note_of(old), Copy)
    # Once it has landed, the copies may be edited, and no second look could tell them from others.
    if not (
        copy
        and (copy.revision, copy.target) == (digest(source.revision), new.id)
        and await writer.landed(new, Write(copy.token, "", _additions(source.records, copy)))
    ):
        copy = await _copy(journal, writer, old, new, source)

    # What no entry explains is dated by its file, and would seem to have been written just now.
    loose = [record for record in source.records if digest(record.name) in copy.loose]
    if loose and not await journal.get(copy.token):
        changes, times = _additions(loose, copy), [copy.loose[digest(r.name)] for r in loose]
        dates = {change.name: time for change, time in zip(changes, times, strict=True) if time}
        entry = Entry(
            id=copy.token, workspace=new, phase=Phase.PLANNED, dates=dates, order=copy.order
        )
        await journal.save(entry.committing(Write(copy.token, "", changes)).landed())
    renamed, entries = _renamed(source.records, copy), await journal.of_workspace(old.id)
    for each in entries:
        await journal.save(_placed(each, new, renamed))
    if source.records:
        await writer.put(old, [], expected=source.revision, files={})
    names = tuple(renamed.get(record.name, record.name) for record in source.records)
    return Moved(old=old, new=new, records=names, renamed=renamed, entries=len(entries))


async def _copy(
    journal: Journal, writer: MemoryWriter, old: Workspace, new: Workspace, source: Generation
) -> Copy:
    """Store what is decided, then add the records to the new Workspace."""
    target = await writer.read(new)
    history = await read_history(journal, writer, old, source.records)
    copy = Copy(
        token=f"edit-{secrets.token_hex(16)}",
        revision=digest(source.revision),
        target=new.id,
        order=max([await journal.next_order(each.id) for each in (old, new)]),
        suffixes=_suffixes(source.records, target.records),
        loose={
            digest(record.name): history.time_of(record.name)
            for record in source.records
            if not history.origin_of(record)
        },
    )
    await journal.save_note(_note_of(old), copy)
    renamed, present = _renamed(source.records, copy), {record.name for record in target.records}
    incoming = {record.name: _named(record, renamed) for record in source.records}
    added = {name: record for name, record in incoming.items() if record.name not in present}
    saved = await writer.saved_files(old, added)
    files = {added[name].name: file.text for name, file in saved.items()}
    records = [*target.records, *added.values()]
    await writer.put(new, records, expected=target.revision, files=files, token=copy.token)
    return copy


def _note_of(old: Workspace) -> str:
    return f"move-{digest(old.id)}"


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


def _renamed(records: Sequence[MemoryRecord], copy: Copy) -> dict[str, str]:
    suffixes = ((record.name, copy.suffixes.get(digest(record.name))) for record in records)
    return {name: f"{name}-{number}" for name, number in suffixes if number}


def _additions(records: Sequence[MemoryRecord], copy: Copy) -> tuple[Change, ...]:
    renamed = _renamed(records, copy)
    named = (_named(record, renamed) for record in records)
    return tuple(Change(name=each.name, before=None, after=each, evidence=()) for each in named)


def _named(record: MemoryRecord, renamed: Mapping[str, str]) -> MemoryRecord:
    return record.model_copy(update={"name": renamed.get(record.name, record.name)})


def _placed(entry: Entry, workspace: Workspace, renamed: Mapping[str, str]) -> Entry:
    changes = (
        Change(
            name=renamed.get(each.name, each.name),
            before=each.before and _named(each.before, renamed),
            after=each.after and _named(each.after, renamed),
            evidence=each.evidence,
        )
        for each in entry.changes
    )
    return replace(
        entry,
        workspace=workspace,
        filed_under=entry.filed_under or entry.workspace.id,
        changes=tuple(changes),
        dates={renamed.get(name, name): time for name, time in entry.dates.items()},
        files=entry.files and {renamed.get(name, name): f for name, f in entry.files.items()},
    )
