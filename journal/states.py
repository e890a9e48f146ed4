"""The life of a review, as one table of phase, event and next phase. No I/O.

    NEW ─► DRAFTING ─► PLANNED ─► COMMITTING ─► COMMITTED ─► UNDOING ─► UNDONE
                          └─► NO_CHANGE, NO_EVIDENCE   └─► IN_DOUBT

A person's edit has no model to ask, and begins at PLANNED. Whatever is not being written can be
FORGOTTEN.

Three rules hold it together:

1. A failure leaves the phase as it is, and so keeps every answer that was paid for.
2. Memory is only written in COMMITTING and UNDOING. Both are stored before the write and left
   after it, so whoever finds one while holding the Workspace's lock has found an interrupted write.
3. No event leads back from a settled phase, so an entry lands at most once, and its id names that
   one change. To review the same turns again is to make another review.

A receipt's `state` is not the phase. It tells how the latest attempt ended.
"""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Literal, NamedTuple


class Phase(Enum):
    NEW = auto()  # No draft: none was begun, or it was discarded.
    DRAFTING = auto()  # Some turns have no answer yet.
    PLANNED = auto()  # All have, and the plan awaits a commit.
    COMMITTING = auto()
    COMMITTED = auto()
    UNDOING = auto()
    UNDONE = auto()
    NO_CHANGE = auto()
    NO_EVIDENCE = auto()  # The Session had no turns.
    IN_DOUBT = auto()  # A commit was interrupted, and the store cannot say whether it landed.
    FORGOTTEN = auto()  # Its text is erased, and its turns are never sent again.


class Event(Enum):
    DRAFT = auto()  # A draft is begun, taken up again, or gains an answer.
    PLAN = auto()  # The draft is complete.
    FAIL = auto()  # The attempt ends, and memory is as it was.
    DISCARD = auto()
    KEEP_NOTHING = auto()
    FIND_NO_TURNS = auto()
    COMMIT = auto()
    UNDO = auto()
    LAND = auto()  # The write is known to be in memory.
    LOSE_TRACK = auto()  # Nobody can tell whether it is.
    FORGET = auto()


# What a batch does with a Session: work on it, finish its write, or skip it for this reason.
BatchStep = Literal[
    "review", "recover", "already-reviewed", "no-evidence", "undone", "in-doubt", "forgotten"
]


class Row(NamedTuple):
    batch: BatchStep
    on: Mapping[Event, Phase]


_FORGET = {Event.FORGET: Phase.FORGOTTEN}
_BEGIN = {**_FORGET, Event.DRAFT: Phase.DRAFTING, Event.PLAN: Phase.PLANNED}

TABLE: Mapping[Phase, Row] = {
    Phase.NEW: Row("review", _BEGIN),
    Phase.DRAFTING: Row("review", {**_BEGIN, Event.FAIL: Phase.DRAFTING, Event.DISCARD: Phase.NEW}),
    Phase.PLANNED: Row(
        "review",
        {
            **_BEGIN,
            Event.FAIL: Phase.PLANNED,
            Event.DISCARD: Phase.NEW,
            Event.KEEP_NOTHING: Phase.NO_CHANGE,
            Event.FIND_NO_TURNS: Phase.NO_EVIDENCE,
            Event.COMMIT: Phase.COMMITTING,
        },
    ),
    Phase.COMMITTING: Row(
        "recover",
        {Event.LAND: Phase.COMMITTED, Event.FAIL: Phase.PLANNED, Event.LOSE_TRACK: Phase.IN_DOUBT},
    ),
    Phase.COMMITTED: Row("already-reviewed", {**_FORGET, Event.UNDO: Phase.UNDOING}),
    # An undo in doubt is safe to repeat, since it first checks that the changes are in effect.
    Phase.UNDOING: Row(
        "recover",
        {Event.LAND: Phase.UNDONE, Event.FAIL: Phase.COMMITTED, Event.LOSE_TRACK: Phase.COMMITTED},
    ),
    Phase.UNDONE: Row("undone", _FORGET),
    Phase.IN_DOUBT: Row("in-doubt", _FORGET),
    Phase.NO_CHANGE: Row("already-reviewed", _FORGET),
    Phase.NO_EVIDENCE: Row("no-evidence", _FORGET),
    Phase.FORGOTTEN: Row("forgotten", _FORGET),
}

# The receipt states that tell the phase by themselves, which spares a batch the document.
PHASE_OF_STATE: Mapping[str, Phase] = {
    "committed": Phase.COMMITTED,
    "undone": Phase.UNDONE,
    "forgotten": Phase.FORGOTTEN,
}


def next_phase(phase: Phase, event: Event) -> Phase:
    try:
        return TABLE[phase].on[event]
    except KeyError:
        raise RuntimeError(f"{event.name} cannot happen in the phase {phase.name}") from None


def allows(phase: Phase, event: Event) -> bool:
    return event in TABLE[phase].on
