"""One set of changes on its way into memory, and out again. All that the writer knows."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from typing import Any, Self

from coldsnap.journal.changes import Change, inverted
from coldsnap.journal.states import Phase, Trigger, next_phase
from coldsnap.ports.errors import ColdsnapError
from coldsnap.ports.memory import SavedFile, Workspace
from coldsnap.runtime.clock import now


@dataclass(frozen=True)
class Write:
    """A swap of memory whose outcome is not recorded yet. `token` is for the store's ledger."""

    token: str
    expected: str
    changes: tuple[Change, ...]


@dataclass(frozen=True)
class Sighting:
    """A record as somebody left it by hand, at `time`. Without a `record`, it was deleted.

    `record` and `content` are digests. An `observed` one has the very text of an observation.
    """

    time: int | None
    record: str | None = None
    content: str = ""
    description: str = ""
    secret_name: bool = False
    observed: bool = False


@dataclass(frozen=True)
class Promotion:
    """Where a global record came from, so that forgetting finds it, and what was known there."""

    workspace: Workspace
    sessions: tuple[str, ...] = ()
    repeats: int = 0
    secret_name: bool = False


@dataclass(frozen=True, kw_only=True)
class Entry:
    """By itself, a person's edit. Times are in epoch milliseconds.

    `changes` are those that landed, under `token`, at `settled_at`. `dates` says, by name, when
    what each record holds was last said, where that is not simply `settled_at`. `files` are
    those of the changed records beforehand, where they were special; None if nobody looked.

    `order` and `undo_order` place its two writes among the Workspace's. They follow the clock,
    but unlike it they never tie or go back.

    An entry that changes nothing may note, by name, the hand edits that were `seen`, or `pins`.
    `restated` has the records that the person said again, and whether for every Workspace.
    """

    id: str
    workspace: Workspace
    phase: Phase = Phase.NEW
    write: Write | None = None
    token: str | None = None
    changes: tuple[Change, ...] = ()
    dates: Mapping[str, int] = field(default_factory=dict)
    updated_at: int = 0
    settled_at: int | None = None
    completed_at: int | None = None
    files: Mapping[str, SavedFile] | None = None
    seen: Mapping[str, Sighting] = field(default_factory=dict)
    pins: Mapping[str, bool] = field(default_factory=dict)
    restated: Mapping[str, bool] = field(default_factory=dict)
    promotion: Promotion | None = None
    order: int | None = None
    undo_order: int | None = None

    @property
    def time(self) -> int:
        return self.settled_at or self.updated_at

    @property
    def position(self) -> int:
        """In the Workspace's history."""
        return self.order or self.time

    @property
    def undo_position(self) -> int:
        return self.undo_order or max(self.completed_at or 0, self.position)

    @property
    def names(self) -> set[str]:
        """Of every record that it mentions."""
        noted = *self.dates, *self.seen, *self.pins, *self.restated, *(self.files or ())
        return {*noted, *(change.name for change in self.changes)}

    @property
    def is_note(self) -> bool:
        """It only notes hand edits or pins."""
        return self.phase is Phase.NO_CHANGE and bool(self.seen or self.pins)

    def carried_files(self, changes: Iterable[Change]) -> dict[str, SavedFile]:
        """By its new name, the file of each record that is renamed."""
        files = self.files or {}
        renamed = ((c.replaces[0], c.name) for c in changes if len(c.replaces) == 1)
        return {new: files[old] for old, new in renamed if old in files}

    def _after(self, event: Trigger, **fields: Any) -> Self:
        """The only way to another phase."""
        return replace(self, phase=next_phase(self.phase, event), updated_at=now(), **fields)

    def committing(self, write: Write) -> Self:
        return self._after(Trigger.COMMIT, write=write, completed_at=None)

    def undoing(self, expected: str, order: int) -> Self:
        write = Write(f"{self.token}-undo", expected, inverted(self.changes))
        return self._after(Trigger.UNDO, write=write, undo_order=order)

    def landed(self) -> Self:
        assert self.write is not None
        entry = self._after(Trigger.LAND, write=None, completed_at=now())
        if entry.phase is Phase.UNDONE:
            return entry
        write = self.write
        return replace(entry, token=write.token, changes=write.changes, settled_at=now())

    def missed(self, error: ColdsnapError) -> Self:
        """The write is known not to have landed."""
        return self._after(Trigger.FAIL, write=None)

    def lost_track(self) -> Self:
        return self._after(Trigger.LOSE_TRACK, write=None)

    def without(self, names: Set[str]) -> Self:
        """With no trace of these records. What it did to others can still be undone."""
        return replace(
            self,
            changes=tuple(change for change in self.changes if change.name not in names),
            dates={name: time for name, time in self.dates.items() if name not in names},
            seen={name: each for name, each in self.seen.items() if name not in names},
            pins={name: each for name, each in self.pins.items() if name not in names},
            restated={name: each for name, each in self.restated.items() if name not in names},
            files=self.files and {name: f for name, f in self.files.items() if name not in names},
        )

    def forgotten(self) -> Self:
        """With no text at all. It keeps `settled_at` only if it ever changed memory."""
        landed = self.changes or self.phase is Phase.FORGOTTEN
        settled_at = self.settled_at if landed else None
        entry = Entry.without(self, self.names)
        return entry._after(Trigger.FORGET, files=None, promotion=None, settled_at=settled_at)
