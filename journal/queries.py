"""What is asked of several tables, or changes several, in one transaction. All of it blocks."""

from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from coldsnap.journal.changes import Change
from coldsnap.journal.entry import Entry
from coldsnap.journal.history import History, RecordState, digests_in, has_effect
from coldsnap.journal.kinds import Forgetting, ForgottenSession, Move, Place, TakenTurn
from coldsnap.journal.marks import digest
from coldsnap.journal.review import Review
from coldsnap.journal.states import Phase, is_settled
from coldsnap.journal.tables import (
    ENTRIES,
    FORGETTINGS,
    FORGOTTEN_SESSIONS,
    MOVES,
    PLACES,
    RECORD_STATES,
    REMOVALS,
    TAKEN_TURNS,
    key_in,
)
from coldsnap.ports.errors import WorkspaceUnavailable
from coldsnap.ports.memory import Workspace, workspace_for
from coldsnap.ports.reviews import Transaction
from coldsnap.runtime.clock import now


def save_entry(sql: Transaction, entry: Entry) -> None:
    """With what it means for its Workspace's history."""
    before = ENTRIES.head(sql, entry.id)
    ENTRIES.put(sql, entry)
    if before is None:
        note_workspace_of(sql, entry)
    if before and (is_settled(before.phase) or before.phase is Phase.UNDOING):
        if {before.phase, entry.phase} != {Phase.COMMITTED, Phase.UNDOING}:
            replay_history(sql, entry.workspace.id)
    elif has_effect(entry):
        history = _history_around(sql, entry)
        history.apply(entry)
        _store(sql, history)


def replay_history(sql: Transaction, workspace_id: str) -> None:
    """After a change to the past: an undo, a forgetting or a move."""
    entries = ENTRIES.where(sql, workspace=workspace_id)
    forgettings = forgettings_of(sql, workspace_id)
    RECORD_STATES.delete(sql, workspace=workspace_id)
    REMOVALS.delete(sql, workspace=workspace_id)
    _store(sql, History.replayed(workspace_id, entries, forgettings))


def history_of_records(sql: Transaction, workspace_id: str, names: Collection[str]) -> History:
    """Of the records that should be there, and of these."""
    history = History(workspace_id)
    present = RECORD_STATES.where(sql, workspace=workspace_id, present=True)
    history.states = {state.name: state for state in present}
    history.include(history_of(sql, workspace_id, set(names) - history.states.keys()))
    return history


def secret_names(sql: Transaction, workspace_id: str) -> set[str]:
    """Of the records that are there, those that were made from a secret."""
    states = RECORD_STATES.where(sql, workspace=workspace_id, present=True)
    return {state.name for state in states if state.secret_name}


def history_of_changes(sql: Transaction, workspace_id: str, changes: Collection[Change]) -> History:
    return history_of(sql, workspace_id, {each.name for each in changes}, digests_in(changes))


def history_of(
    sql: Transaction, workspace_id: str, names: Iterable[str], digests: Iterable[str] = ()
) -> History:
    """Of these names, with every removal of them, of their contents, or under these digests."""
    history, names = History(workspace_id), set(names)
    states = RECORD_STATES.get_each(sql, [key_in(workspace_id, name) for name in names])
    history.states = {state.name: state for state in states}
    keys = {*digests, *map(digest, names), *(state.content for state in history.states.values())}
    removals = REMOVALS.get_each(sql, [key_in(workspace_id, key) for key in keys])
    history.removals = {removal.digest: removal for removal in removals}
    return history


def _history_around(sql: Transaction, entry: Entry) -> History:
    declined = [each.change for each in entry.declined] if isinstance(entry, Review) else []
    digests = digests_in([*entry.changes, *declined]) | {
        seen.content for seen in entry.seen.values()
    }
    return history_of(sql, entry.workspace.id, entry.names, digests)


def _store(sql: Transaction, history: History) -> None:
    for state in history.states.values():
        RECORD_STATES.put(sql, state)
    for removal in history.removals.values():
        REMOVALS.put(sql, removal)


def next_order(sql: Transaction, workspace_id: str) -> int:
    """After all that has happened in the Workspace."""
    orders = (each.order for each in forgettings_of(sql, workspace_id))
    return max(now(), max([ENTRIES.last_place(sql, workspace_id), *orders]) + 1)


def reviews_of(sql: Transaction, session_id: str) -> list[Review]:
    """In every Workspace, oldest first."""
    reviews = [each for each in ENTRIES.where(sql, session=session_id) if isinstance(each, Review)]
    return sorted(reviews, key=lambda review: (review.ordinal, review.updated_at))


def forgettings_of(sql: Transaction, workspace_id: str) -> list[Forgetting]:
    return sorted(FORGETTINGS.where(sql, workspace=workspace_id), key=lambda each: each.order)


def forget_turns(sql: Transaction, session: ForgottenSession) -> None:
    """What an earlier forgetting of the Session has barred stays barred."""
    if known := FORGOTTEN_SESSIONS.get(sql, session.session_id):
        texts = Counter(known.texts) | Counter(session.texts)
        dates = [time for time in (known.until, session.until) if time is not None]
        session = replace(session, texts=tuple(texts.elements()), until=max(dates, default=None))
    note_taken(sql, session.session_id, session.turn_ids)
    FORGOTTEN_SESSIONS.put(sql, replace(session, turn_ids=()))


def note_taken(sql: Transaction, session_id: str, turn_ids: Collection[str]) -> None:
    """So that a copy finds what became of this Session, also once its log is gone."""
    known = {each.turn_id: each.session_ids for each in TAKEN_TURNS.get_each(sql, turn_ids)}
    for turn_id in turn_ids:
        if session_id not in (session_ids := known.get(turn_id, ())):
            TAKEN_TURNS.put(sql, TakenTurn(turn_id, (*session_ids, session_id)))


def forget_turns_in(sql: Transaction, workspace: Workspace, until: int) -> None:
    """Also of the directories that lead there."""
    for place in note_place(sql, workspace, None), *moved_into(sql, workspace.id):
        PLACES.put(sql, replace(place, forgotten_until=max(until, place.forgotten_until or 0)))


def set_back_bars(sql: Transaction, workspace_ids: Collection[str]) -> None:
    """Those of a clock that was ahead, which would bar every turn until that time came."""
    for place in list(PLACES.get_each(sql, workspace_ids)):
        if place.forgotten_until and place.forgotten_until > now():
            PLACES.put(sql, replace(place, forgotten_until=now()))


def waiting_reviews(sql: Transaction) -> list[Review]:
    """Oldest first."""
    reviews = [each for each in ENTRIES.where(sql, waiting=True) if isinstance(each, Review)]
    return sorted(reviews, key=lambda review: review.updated_at)


def removed_records(sql: Transaction, workspace_id: str, count: int) -> list[RecordState]:
    """The last ones that were removed, withdrawn, undone or declined. None that was forgotten."""
    return RECORD_STATES.last(sql, count, "gone_at", workspace=workspace_id, present=False)


def note_place(sql: Transaction, workspace: Workspace, directory: str | None) -> Place:
    """The first directory that is known stays."""
    place = PLACES.get(sql, workspace.id)
    if place is None or (directory and not place.directory):
        PLACES.put(sql, place := replace(place or Place(workspace), directory=directory))
    return place


def note_workspace_of(sql: Transaction, entry: Entry) -> None:
    directory = None
    if isinstance(entry, Review) and (cwd := entry.header.cwd):
        with suppress(WorkspaceUnavailable):
            directory = cwd if workspace_for(cwd).id == entry.workspace.id else None
    note_place(sql, entry.workspace, directory)


def moved_to(sql: Transaction, workspace_id: str) -> Workspace | None:
    return place.moved_to if (place := PLACES.get(sql, workspace_id)) else None


def moved_into(sql: Transaction, workspace_id: str) -> list[Place]:
    moved = PLACES.where(sql, moved=True)
    return [place for place in moved if place.moved_to and place.moved_to.id == workspace_id]


class Barriers(NamedTuple):
    """All that forgettings and moves mean for a review.

    No turn of the Workspace that was said until `forgotten_until` may be sent. `blocked`: its
    records are about to be erased, or were moved. `cited` marks the turns of forgotten records.
    Of what was forgotten `uncited_until` then, the turns are not known.
    """

    forgotten_until: int | None
    session: ForgottenSession | None
    forgettings: frozenset[str]
    blocked: bool
    places: frozenset[str]
    cited: str
    uncited_until: int

    def have_risen_since(self, earlier: "Barriers") -> bool:
        then, at = (each.session and each.session.at for each in (earlier, self))
        return self.blocked or self.forgettings != earlier.forgettings or at != then


def barriers(
    sql: Transaction, workspace_id: str, session_id: str, unmoved: Collection[str] = ()
) -> Barriers:
    """`unmoved` has the ids that the Session's Workspace would have if nothing had been moved."""
    places = PLACES.get_each(sql, {workspace_id, *unmoved})
    forgettings = forgettings_of(sql, workspace_id)
    return Barriers(
        max((each.forgotten_until for each in places if each.forgotten_until), default=None),
        FORGOTTEN_SESSIONS.get(sql, session_id),
        frozenset(each.id for each in forgettings),
        any(each.stage == "records" for each in forgettings) or bool(moved_to(sql, workspace_id)),
        frozenset({workspace_id, *unmoved}),
        "".join(each.cited or "" for each in forgettings),
        max((each.time for each in forgettings if each.cited is None), default=0),
    )


class Unfinished(NamedTuple):
    """What is under way, or was interrupted."""

    writes: list[Entry]
    moves: list[Move]
    forgettings: list[Forgetting]


def unfinished(sql: Transaction) -> Unfinished:
    writes, moves = ENTRIES.where(sql, unfinished=True), MOVES.where(sql)
    return Unfinished(writes, moves, FORGETTINGS.where(sql, unfinished=True))
