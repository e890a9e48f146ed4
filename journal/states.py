"""The life of a review, as one table of phase, event and next phase. No I/O.

    NEW ─► DRAFTING ─► PLANNED ─► COMMITTING ─► COMMITTED ─► UNDOING ─► UNDONE
                          │             └─► IN_DOUBT
                          └─► NO_CHANGE, NO_EVIDENCE, DECLINED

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
from enum import Enum, StrEnum, auto
from typing import Literal, NamedTuple


class Phase(StrEnum):
    NEW = auto()  # No draft: none was begun, or a forgetting took it.
    DRAFTING = auto()  # Some turns have no answer yet.
    PLANNED = auto()  # All have, and the plan awaits a commit.
    COMMITTING = auto()
    COMMITTED = auto()
    UNDOING = auto()
    UNDONE = auto()
    NO_CHANGE = auto()
    NO_EVIDENCE = auto()  # The Session had no turns.
    DECLINED = auto()  # A person said no.
    IN_DOUBT = auto()  # A commit was interrupted, and the store cannot say whether it landed.
    FORGOTTEN = auto()  # Its text is erased, and its turns are never sent again.


class Trigger(Enum):
    DRAFT = auto()  # A draft is begun, taken up again, or gains an answer.
    PLAN = auto()  # The draft is complete.
    FAIL = auto()  # The attempt ends, and memory is as it was.
    DISCARD = auto()
    DECLINE = auto()
    KEEP_NOTHING = auto()
    FIND_NO_TURNS = auto()
    COMMIT = auto()
    UNDO = auto()
    LAND = auto()  # The write is known to be in memory.
    LOSE_TRACK = auto()  # Nobody can tell whether it is.
    FORGET = auto()


# What a batch does with a Session: work on it, finish its write, or skip it for this reason.
BatchStep = Literal[
    "review",
    "recover",
    "already-reviewed",
    "no-evidence",
    "undone",
    "declined",
    "in-doubt",
    "forgotten",
]


class PhaseRule(NamedTuple):
    batch: BatchStep
    on: Mapping[Trigger, Phase]


_FORGET = {Trigger.FORGET: Phase.FORGOTTEN}
_BEGIN = {**_FORGET, Trigger.DRAFT: Phase.DRAFTING, Trigger.PLAN: Phase.PLANNED}

TABLE: Mapping[Phase, PhaseRule] = {
    Phase.NEW: PhaseRule("review", _BEGIN),
    Phase.DRAFTING: PhaseRule(
        "review", {**_BEGIN, Trigger.FAIL: Phase.DRAFTING, Trigger.DISCARD: Phase.NEW}
    ),
    Phase.PLANNED: PhaseRule(
        "review",
        {
            **_BEGIN,
            Trigger.FAIL: Phase.PLANNED,
            Trigger.DISCARD: Phase.NEW,
            Trigger.DECLINE: Phase.DECLINED,
            Trigger.KEEP_NOTHING: Phase.NO_CHANGE,
            Trigger.FIND_NO_TURNS: Phase.NO_EVIDENCE,
            Trigger.COMMIT: Phase.COMMITTING,
        },
    ),
    Phase.COMMITTING: PhaseRule(
        "recover",
        {
            Trigger.LAND: Phase.COMMITTED,
            Trigger.FAIL: Phase.PLANNED,
            Trigger.LOSE_TRACK: Phase.IN_DOUBT,
        },
    ),
    Phase.COMMITTED: PhaseRule("already-reviewed", {**_FORGET, Trigger.UNDO: Phase.UNDOING}),
    # An undo in doubt is safe to repeat, since it first checks that the changes are in effect.
    Phase.UNDOING: PhaseRule(
        "recover",
        {
            Trigger.LAND: Phase.UNDONE,
            Trigger.FAIL: Phase.COMMITTED,
            Trigger.LOSE_TRACK: Phase.COMMITTED,
        },
    ),
    Phase.UNDONE: PhaseRule("undone", _FORGET),
    Phase.DECLINED: PhaseRule("declined", _FORGET),
    Phase.IN_DOUBT: PhaseRule("in-doubt", _FORGET),
    Phase.NO_CHANGE: PhaseRule("already-reviewed", _FORGET),
    Phase.NO_EVIDENCE: PhaseRule("no-evidence", _FORGET),
    Phase.FORGOTTEN: PhaseRule("forgotten", _FORGET),
}


def next_phase(phase: Phase, event: Trigger) -> Phase:
    try:
        return TABLE[phase].on[event]
    except KeyError:
        raise RuntimeError(f"{event.name} cannot happen in the phase {phase.name}") from None


def allows(phase: Phase, event: Trigger) -> bool:
    return event in TABLE[phase].on


def is_settled(phase: Phase) -> bool:
    """Nothing is left to ask or to write. Its turns are not sent again unless a person asks."""
    return TABLE[phase].batch not in ("review", "recover")
