"""What a Workspace's entries say about each record: its date, its origin, and who may change it.

Two rules hold whatever a model says. A change that rests only on turns older than a record neither
replaces nor deletes it. What a person took away comes back only if the user says it again later.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from coldsnap.journal.changes import Change, inverted
from coldsnap.journal.entry import Entry
from coldsnap.journal.marks import digest
from coldsnap.journal.review import Review
from coldsnap.journal.states import Phase
from coldsnap.journal.store import Journal
from coldsnap.memory.writer import MemoryWriter
from coldsnap.ports.memory import MemoryRecord, Workspace
from coldsnap.runtime.clock import now
from coldsnap.runtime.threads import run_blocking

# How far the clocks of two machines may honestly differ.
_SKEW_MS = 24 * 3600 * 1000


class Support(NamedTuple):
    """The turns that a change cites: the newest, and the newest in which the user spoke."""

    time: int | None
    spoken: bool = True
    spoken_time: int | None = None


@dataclass
class _Standing:
    """All that is known of one name. `record` is what should be there, as of `written_at`."""

    record: MemoryRecord | None = None
    written_at: int = 0
    origin: Entry | None = None
    by_person: bool = False
    claimed: int | None = None
    # As `claimed`, but a clock that was far ahead must not make a record immune for that long.
    trusted: int | None = None

    def stated(self, time: int | None, *, known_at: int) -> None:
        if time is not None:
            self.claimed = max(time, self.claimed or time)
            if (time := min(time, known_at + _SKEW_MS)) <= now() + _SKEW_MS:
                self.trusted = max(time, self.trusted or time)

    def is_newer_than(self, time: int | None) -> bool:
        if time is None:
            return False
        own = self.claimed if time > now() + _SKEW_MS else self.trusted
        return own is not None and time < own


class History:
    """Times are in epoch milliseconds."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._standings: dict[str, _Standing] = {}
        # By content, so that a model cannot bring a record back under another name.
        self._taken_away: dict[str, _Standing] = {}
        # By the digest of a name or a content, since the text itself is gone.
        self._erased: dict[str, _Standing] = {}
        self.barred_until: int | None = None
        """No turn of the Workspace that was said until then may be sent."""
        self.forgettings: set[tuple[str, int]] = set()
        steps = []
        for entry in entries:
            steps += _steps(entry)
            if (until := entry.forgotten_until) is not None:
                for erased in entry.erased:
                    self._erased.setdefault(erased, _Standing()).stated(until, known_at=until)
                if entry.is_forgetting:
                    self.forgettings.add((entry.id, entry.position))
                    if entry.bars_turns:
                        self.barred_until = max(until, self.barred_until or until)
        for _, undoing, moment, entry in sorted(steps, key=lambda step: step[:2]):
            by_person = undoing or not isinstance(entry, Review)
            for change in inverted(entry.changes) if undoing else entry.changes:
                standing = self._changed(change.name, change.before, change.after, by_person)
                standing.written_at, standing.origin = moment, None if undoing else entry
                if (by_person and change.name not in entry.dates) or undoing:
                    standing.stated(moment, known_at=moment)
            for name, time in () if undoing else entry.dates.items():
                self._standing(name).stated(time, known_at=moment)

    def unexplained(self, records: Iterable[MemoryRecord]) -> list[str]:
        """The names of the records that are not as the entries left them, or are gone."""
        present = {record.name: record for record in records}
        names = {*present, *self._standings}
        return [name for name in names if self._standing(name).record != present.get(name)]

    def meet(
        self, records: Iterable[MemoryRecord], edited: Iterable[str], modified: Mapping[str, int]
    ) -> None:
        """Take the difference in each of the `edited` records as a person's edit.

        One whose time is not in `modified` is at least as new as the write that it followed.
        """
        present = {record.name: record for record in records}
        for name in edited:
            standing = self._standing(name)
            self._changed(name, standing.record, present.get(name), by_person=True).origin = None
            for time in standing.written_at or None, modified.get(name):
                standing.stated(time, known_at=time or 0)

    def time_of(self, name: str) -> int | None:
        """That of the newest turn that the record rests on, or of a person's edit."""
        return standing.trusted if (standing := self._standings.get(name)) else None

    def written_at(self, name: str) -> int:
        """When an entry last wrote it, or 0."""
        return standing.written_at if (standing := self._standings.get(name)) else 0

    def origin_of(self, record: MemoryRecord) -> Entry | None:
        """The entry that wrote the record as it is, if one did and still stands."""
        standing = self._standings.get(record.name)
        return standing.origin if standing and standing.record == record else None

    def forbids(self, change: Change, support: Support) -> bool:
        standing = self._standings.get(change.name, _Standing())
        if standing.is_newer_than(support.time):
            return True
        if change.after is None or change.after == change.before:
            return False
        removals = [standing] if standing.by_person and standing.record is None else []
        if removal := self._taken_away.get(change.after.content):
            removals.append(removal)
        removals += self._erasures(change)
        return any(
            not support.spoken or each.is_newer_than(support.spoken_time) for each in removals
        )

    def is_forgotten(self, change: Change) -> bool:
        """Whether it holds a name or a content that was erased, and so must not be stored."""
        return bool(self._erasures(change))

    def _erasures(self, change: Change) -> list[_Standing]:
        texts = [change.name, change.after.content] if change.after and self._erased else []
        return [self._erased[key] for key in map(digest, texts) if key in self._erased]

    def _standing(self, name: str) -> _Standing:
        return self._standings.get(name) or self._standings.setdefault(name, _Standing())

    def _changed(
        self, name: str, before: MemoryRecord | None, after: MemoryRecord | None, by_person: bool
    ) -> _Standing:
        standing = self._standing(name)
        standing.record, standing.by_person = after, by_person
        if before and by_person:
            self._taken_away[before.content] = standing
        if after:
            self._taken_away.pop(after.content, None)
        return standing


class _Step(NamedTuple):
    position: int
    undoing: bool
    time: int
    entry: Entry


def _steps(entry: Entry) -> list[_Step]:
    """When the entry took effect, and when it was undone."""
    if entry.settled_at is None or entry.phase is Phase.IN_DOUBT:
        return []
    steps = [_Step(entry.position, False, entry.settled_at, entry)]
    if entry.phase is Phase.UNDONE:
        undone_at = max(entry.completed_at or 0, entry.settled_at)
        steps.append(_Step(entry.undo_position, True, undone_at, entry))
    return steps


async def forgotten_since(
    history: History, revision: str, journal: Journal, writer: MemoryWriter, workspace: Workspace
) -> bool:
    """Whether something may have been forgotten since the history and that revision were read.

    A forgetting writes, then looks for open reviews. A review is stored, then asks this. So one
    of them sees the other.
    """
    entries = await journal.of_workspace(workspace.id)
    forgettings = {(each.id, each.position) for each in entries if each.is_forgetting}
    if forgettings != history.forgettings:
        return True
    return bool(forgettings) and (await writer.read(workspace)).revision != revision


async def read_history(
    journal: Journal,
    writer: MemoryWriter,
    workspace: Workspace,
    records: Sequence[MemoryRecord],
    *,
    ignoring: Callable[[Entry], bool] = lambda entry: False,
) -> History:
    """The history that led to `records`. Writes nothing."""
    entries = [each for each in await journal.of_workspace(workspace.id) if not ignoring(each)]

    def replay() -> tuple[History, list[str]]:
        history = History(entries)
        return history, history.unexplained(records)

    history, unexplained = await run_blocking(replay)
    if unexplained:
        # A file that cannot be read was not removed. A change to it fails, and waits for a repair.
        edited = set(unexplained) - await writer.unreadable(workspace)
        modified = await writer.modified_times(workspace, edited)
        await run_blocking(history.meet, records, edited, modified)
    return history
