"""What a `MemoryManager` gives back, or raises."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal

from pydantic import Field

from coldsnap.journal.changes import Change, Citation
from coldsnap.journal.entry import Entry
from coldsnap.journal.kinds import Forgetting
from coldsnap.journal.review import Review
from coldsnap.journal.states import Phase
from coldsnap.ports._internal.dates import to_date, to_time
from coldsnap.ports._internal.values import Value, WireValue
from coldsnap.ports.errors import ColdsnapError
from coldsnap.ports.memory import MemoryRecord, Workspace
from coldsnap.ports.sources import Problem

State = Literal["committed", "undone", "forgotten", "forgetting", "committing", "in-doubt"]

_STATES: dict[Phase, State] = {
    Phase.COMMITTING: "committing",
    Phase.COMMITTED: "committed",
    Phase.UNDOING: "committing",
    Phase.UNDONE: "undone",
    Phase.IN_DOUBT: "in-doubt",
    Phase.FORGOTTEN: "forgotten",
}


class Hit(Value):
    """A record, whose it is, and its date if that is known. A higher `score` is a better match.

    `written_at` is when it was last written, in epoch milliseconds, or 0 if that is not known.
    It is `stated` by the person, who has said it again `repeats` times, or `observed` in work.
    """

    record: MemoryRecord
    scope: Literal["workspace", "global"] = "workspace"
    date: datetime | None = None
    written_at: int = 0
    score: float = 0
    kind: Literal["stated", "observed"] = "stated"
    pinned: bool = False
    repeats: int = 0


class Found(Hit):
    """A record, with the entry that wrote it as it is, if one did.

    `sessions` are all that it was learned from. With `everywhere`, a model suggests promoting it.
    """

    entry_id: str | None = None
    session_id: str | None = None
    evidence: tuple[Citation, ...] = ()
    sessions: tuple[str, ...] = ()
    everywhere: bool = False


class Memory(Value):
    """A Workspace's records by name, then the global ones, and the files that cannot be read."""

    workspace: Workspace
    records: tuple[Found, ...]
    skipped: tuple[Problem, ...] = ()


class LogEntry(WireValue):
    """One change to memory. `forgetting` is under way, or waits for the next write to end it."""

    id: str
    date: str | None
    state: State
    kind: Literal["review", "edit", "tidy", "forget"]
    session_id: str | None
    changes: tuple[Change, ...]
    workspace: Workspace = Field(exclude=True)


def is_logged(entry: Entry) -> bool:
    """Whether it changed memory, or may have."""
    return entry.phase in _STATES and not (entry.phase is Phase.FORGOTTEN and not entry.settled_at)


def log_entry(entry: Entry | Forgetting) -> LogEntry:
    if isinstance(entry, Forgetting):
        return LogEntry(
            id=entry.id,
            date=to_date(entry.time),
            state="forgotten" if entry.stage == "done" else "forgetting",
            kind="forget",
            session_id=None,
            changes=(),
            workspace=entry.workspace,
        )
    review = entry if isinstance(entry, Review) else None
    return LogEntry(
        id=entry.id,
        date=to_date(entry.time),
        state=_STATES[entry.phase],
        kind="review" if review else "tidy" if entry.id.startswith("tidy-") else "edit",
        session_id=review.header.id if review else None,
        changes=entry.changes or (entry.write.changes if entry.write else ()),
        workspace=entry.workspace,
    )


class Forgotten(Value):
    """What was erased, or would be. All but `entries` and `files` are names of records.

    `later` lost versions that others wrote afterwards. `entries` were emptied or trimmed, and
    `files` are the stray copies that were deleted, which a dry run does not look for.
    """

    workspaces: tuple[Workspace, ...] = ()
    removed: tuple[str, ...] = ()
    restored: tuple[str, ...] = ()
    later: tuple[str, ...] = ()
    entries: tuple[str, ...] = ()
    files: tuple[str, ...] = ()


class WorkspaceInfo(Value):
    """`stranded`: it has records, and its directory is gone or now leads to another Workspace."""

    workspace: Workspace
    directory: str | None
    records: int
    stranded: bool


class Moved(Value):
    """`renamed` gives the new name of each record whose own was taken. `skipped` files stay."""

    old: Workspace
    new: Workspace
    records: tuple[str, ...] = ()
    renamed: dict[str, str] = Field(default_factory=dict)
    entries: int = 0
    skipped: tuple[Problem, ...] = ()


def traits_json(found: Found) -> dict[str, object]:
    traits = found.model_dump(include={"kind", "pinned", "repeats", "everywhere"})
    return traits | {"sessionId": found.session_id, "sessions": list(found.sessions)}


def record_json(found: Found) -> dict[str, object]:
    date = to_date(to_time(found.date)) if found.date else None
    return {**found.record.model_dump(), "scope": found.scope, "date": date, **traits_json(found)}


class ReviewNotFound(ColdsnapError):
    """No receipt has that review id."""

    code = "review-not-found"


class NothingToUndo(ColdsnapError):
    """The review never changed memory."""

    code = "nothing-to-undo"


class UndoConflict(ColdsnapError):
    """The records in `names` have changed since the entry, so none of it was undone.

    `later` gives, by name, the id of the entry that changed it. The others were edited by hand.
    """

    code = "undo-conflict"

    def __init__(self, names: tuple[str, ...], later: Mapping[str, str] | None = None) -> None:
        super().__init__(names, later)
        self.names = names
        self.later = dict(later or {})

    def __str__(self) -> str:
        named = (f"{name} (by {self.later.get(name, 'hand')})" for name in self.names)
        first = "undo the later change first, or " if self.later else ""
        return (
            f"nothing was undone, because these records have changed since: "
            f"{', '.join(named)}; {first}edit them yourself"
        )


class RecordNotFound(ColdsnapError):
    """The Workspace has no record of that name."""

    code = "record-not-found"


class RecordExists(ColdsnapError):
    """The Workspace already has a record of that name, or one that says the same."""

    code = "record-exists"


class NothingToMove(ColdsnapError):
    """The old directory has neither records nor history, or is the new one's Workspace."""

    code = "nothing-to-move"
