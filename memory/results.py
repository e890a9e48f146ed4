"""What a `MemoryManager` gives back."""

from typing import Literal

from pydantic import Field

from coldsnap.journal.changes import Change, Citation
from coldsnap.journal.entry import Entry
from coldsnap.journal.review import Review
from coldsnap.journal.states import Phase
from coldsnap.memory.search import Hit
from coldsnap.ports._internal.dates import to_date
from coldsnap.ports._internal.values import Value, WireValue
from coldsnap.ports.memory import Workspace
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


class Found(Hit):
    """A record, with the entry that wrote it as it is, if one did."""

    entry_id: str | None = None
    session_id: str | None = None
    evidence: tuple[Citation, ...] = ()


class Memory(Value):
    """A Workspace's records by name, then the global ones, and the files that cannot be read."""

    workspace: Workspace
    records: tuple[Found, ...]
    skipped: tuple[Problem, ...] = ()


class LogEntry(WireValue):
    """One change to memory. `forgetting` was interrupted, and is to be run again."""

    id: str
    date: str | None
    state: State
    kind: Literal["review", "edit", "forget"]
    session_id: str | None
    changes: tuple[Change, ...]
    workspace: Workspace = Field(exclude=True)


def is_logged(entry: Entry) -> bool:
    """Whether it changed memory, or may have."""
    return entry.phase in _STATES and not (entry.phase is Phase.FORGOTTEN and not entry.settled_at)


def log_entry(entry: Entry) -> LogEntry:
    review = entry if isinstance(entry, Review) else None
    forgets = entry.is_forgetting
    return LogEntry(
        id=entry.id,
        date=to_date(entry.time),
        state="forgetting" if forgets and not entry.completed_at else _STATES[entry.phase],
        kind="review" if review else "forget" if forgets else "edit",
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
