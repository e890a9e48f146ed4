"""Which turns of a Session have not been reviewed yet."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from anyio.from_thread import check_cancelled

from coldsnap.evidence.projection import Text, TurnTexts, read_turns
from coldsnap.evidence.transcript import TurnSpan
from coldsnap.evidence.values import Turn
from coldsnap.journal.kinds import ForgottenSession
from coldsnap.journal.marks import Mark, digest, text_digest, unpack
from coldsnap.journal.queries import Barriers
from coldsnap.journal.review import Redo, Review
from coldsnap.journal.states import Phase
from coldsnap.memory.forgotten_turns import barred
from coldsnap.ports._internal.dates import to_time
from coldsnap.ports.events import Event, EventLog
from coldsnap.ports.results import FrozenInput
from coldsnap.ports.turns import LearnFrom

Exclusion = Literal["excluded", "unknown-project"]


class MarkedTurn(NamedTuple):
    turn: Turn
    mark: Mark
    texts: Sequence[Text]
    span: TurnSpan

    def keeping(self, texts: Sequence[Text]) -> "MarkedTurn":
        """With only the summaries that are among `texts`."""
        summaries = tuple(text.sent for text in texts if text.role == "summary")
        return self._replace(
            turn=self.turn.model_copy(update={"summaries": summaries}), texts=texts
        )

    def less(self, summaries: Collection[Text]) -> list["MarkedTurn"]:
        """Without those, which are not marked as reviewed. Nothing, if that leaves no text."""
        if not summaries:
            return [self]
        kept = [text for text in self.texts if text not in summaries]
        gone = set(_digests(summaries))
        mark = self.mark._replace(digests=tuple(d for d in self.mark.digests if d not in gone))
        return [self.keeping(kept)._replace(mark=mark)] if kept else []

    def with_new_words(self, fresh: Set[str]) -> "MarkedTurn":
        """Only the `fresh` texts, if all are the user's and the rest was reviewed."""
        texts = [text for text in self.texts if _digest(text) in fresh]
        if fresh >= set(self.mark.digests) or any(t.role not in ("user", "answer") for t in texts):
            return self
        turn = Turn(
            from_seq=self.turn.from_seq,
            to_seq=self.turn.to_seq,
            date=self.turn.date,
            user=tuple(text.sent for text in texts if text.role == "user"),
            answers=tuple(text.answer for text in texts if text.role == "answer"),
        )
        return self._replace(turn=turn, texts=texts)


class Conversation:
    """A Session's turns as they are now, to be compared with the marks of its reviews."""

    def __init__(self, turns: Sequence[TurnTexts], events: Sequence[Event]) -> None:
        self.turns = turns
        self._marks = [_mark(each.turn, each.texts, _start(each.turn, events)) for each in turns]
        self._compacted = any(each.turn.summaries for each in turns)
        self._by_place = {(m.from_seq, m.time): at for at, m in enumerate(self._marks)}
        times = Counter(mark.time for mark in self._marks)
        self._by_time = {m.time: at for at, m in enumerate(self._marks) if times[m.time] == 1}

    def __len__(self) -> int:
        return len(self.turns)

    def marks_in(self, packed: str) -> list[Mark]:
        """Stored marks, with those of format 1 made exact as far as their turns are still here."""
        return [mark if mark.exact else self._made_exact(mark) for mark in unpack(packed)]

    def covered_by(self, packed: str) -> set[int]:
        """The positions of the turns that hold nothing but what these marks stand for."""
        new = _unreviewed(self._marks, self.marks_in(packed), compacted=self._compacted)
        return set(range(len(self))).difference(new)

    def to_send(self, reviewed: str, again: Set[int] = frozenset()) -> list[MarkedTurn]:
        """The new turns and those at the positions `again`, less each summary of reviewed turns."""
        marks = self.marks_in(reviewed)
        known = {each for mark in (*marks, *unpack(reviewed)) for each in mark.digests}
        pairs = zip(self.turns, self._marks, strict=True)
        end = max((mark.to_seq for mark in marks), default=-1)
        present = [_without_old_summaries(*pair, known, end) for pair in pairs]
        new = _unreviewed([each.mark for each in present], marks, compacted=self._compacted)
        return [
            present[at] if at in again else present[at].with_new_words(new[at])
            for at in sorted({*new, *again})
            if present[at].mark.digests
        ]

    def _made_exact(self, mark: Mark) -> Mark:
        """Format 1 knew no answers, and its digest of a redacted text depends on the rules."""
        at = self._by_place.get((mark.from_seq, mark.time))
        if at is None and mark.time:
            at = self._by_time.get(mark.time)
        if at is None:
            return mark
        texts = [text for text in self.turns[at].texts if text.role != "answer"]
        unaltered = [_digest(text) for text in texts if text.without_pastes == text.written]
        if len(texts) > len(mark.digests) or not set(unaltered) <= set(mark.digests):
            return mark
        if not self.turns[at].texts:  # Only tools, whose names were always marked as sent.
            return mark
        return mark._replace(digests=self._marks[at].digests)


def _digest(text: Text) -> str:
    return text_digest(text.role, text.written)


def _digests(texts: Iterable[Text]) -> list[str]:
    """A mere note that something is missing has none, so it makes no turn new."""
    return [_digest(text) for text in texts if text.written]


def _start(turn: Turn, events: Sequence[Event]) -> str:
    first = events[turn.from_seq] if 0 <= turn.from_seq < len(events) else None
    return str(first.time or "") if first and first.seq == turn.from_seq else ""


def _mark(turn: Turn, texts: Sequence[Text], start: str) -> Mark:
    # Tools count only where there is no text: closing an interrupted turn changes their status.
    digests = _digests(texts) or [digest(f"tool:{tool.name}") for tool in turn.tools]
    return Mark(turn.from_seq, turn.to_seq, start, tuple(digests))


def _without_old_summaries(each: TurnTexts, mark: Mark, known: Set[str], end: int) -> MarkedTurn:
    whole = MarkedTurn(each.turn, mark, each.texts, each.span)
    kept = [text for text in each.texts if not _retells_only(text, known, end)]
    if len(kept) == len(each.texts):
        return whole
    return whole.keeping(kept)._replace(mark=mark._replace(digests=tuple(_digests(kept))))


def _retells_only(text: Text, known: Set[str], end: int) -> bool:
    """Whether this is a summary, and all that the user said in what it retells was reviewed.

    The reviewed turns end at the seq `end`, so a known text after that is a repetition.
    """
    if text.retells is None:
        return False
    pending = list(text.retells)
    while pending:  # Not by recursion: each of a thousand summaries may retell the one before.
        retold = pending.pop()
        if retold.turn_seq <= end and (
            _digest(retold) in known or text_digest(retold.role, retold.without_pastes) in known
        ):
            continue
        if retold.retells is None:
            return False
        pending += retold.retells
    return True


def _unreviewed(
    present: Sequence[Mark], reviewed: Iterable[Mark], *, compacted: bool
) -> dict[int, set[str]]:
    """By position in `present`, the turns that hold something new, with the digests of that.

    A turn is old if all its texts were reviewed at its place in the log. So it may lose texts to
    a compaction, while one that was open and has gained a text is new, and so is a repetition.
    A turn is also old if the very same one has left another place, as when a log is renumbered.
    One that reads otherwise than it did is known by the time when it began.
    """
    marks = list(dict.fromkeys(reviewed))
    places: dict[str, list[Mark]] = defaultdict(list)
    for mark in sorted(marks, key=lambda mark: mark.from_seq):
        for text in mark.digests:
            places[text].append(mark)

    def reviewed_here(turn: Mark, text: str) -> bool:
        starts_by_its_end = bisect_left(places[text], turn.to_seq + 1, key=lambda m: m.from_seq)
        return starts_by_its_end > 0 and places[text][starts_by_its_end - 1].to_seq >= turn.from_seq

    displaced = [
        position
        for position, turn in enumerate(present)
        if not all(reviewed_here(turn, text) for text in turn.digests)
    ]

    # A compaction also makes turns leave, and a later repetition must not pass for one of those.
    def identity(mark: Mark) -> tuple[tuple[str, ...], str]:
        return mark.digests, mark.time if compacted else ""

    left: dict[object, int] = defaultdict(int)
    for mark in marks:
        left[identity(mark)] += 1
    for position in set(range(len(present))).difference(displaced):
        left[identity(present[position])] -= 1
    new = {}
    for position in displaced:
        left[identity(present[position])] -= 1
        if left[identity(present[position])] < 0:
            new[position] = set(present[position].digests)

    # Each earlier reading stands for one turn, since a coarse clock gives several the same time.
    readings = defaultdict(list)
    for mark in marks:
        if mark.time and left[identity(mark)] > 0:
            readings[mark.time].append(mark)
    for position, fresh in new.items():
        if same_time := readings.get(present[position].time):
            closest = max(same_time, key=lambda mark: len(fresh.intersection(mark.digests)))
            if not fresh.isdisjoint(closest.digests):
                fresh.difference_update(closest.digests)
                same_time.remove(closest)
    return {position: fresh for position, fresh in new.items() if fresh}


@dataclass(frozen=True)
class NewTurns:
    """`reviews` are all of the Session's, oldest first. `own` are those of this revision."""

    frozen: FrozenInput
    conversation: Conversation
    turns: Sequence[MarkedTurn]
    reviews: Sequence[Review]
    own: Sequence[Review]
    redo: Redo
    excluded: Exclusion | None = None
    """Why some that are new are not among the `turns`."""
    said_after: int | None = None
    """Set if earlier turns were left out, and are still to review."""

    @property
    def settled(self) -> Review | None:
        """The review that has left nothing to do, if there is one."""
        closed = [review for review in self.own if not review.is_open]
        return closed[-1] if closed and not self.turns else None

    def only_after(self, time: int | None) -> "NewTurns":
        dates = (each.turn.date for each in self.turns)
        if time is None or all(date and to_time(date) > time for date in dates):
            return self
        return replace(self._without(None, time), said_after=time)

    def not_forgotten(self, barriers: Barriers) -> "NewTurns":
        new = self._without_cited(barriers) if barriers.cited or barriers.uncited_until else self
        # A fork does not say whose turns it inherited, so any forgetting may have been of those.
        forked = self.frozen.inherited and barriers.forgettings
        if barriers.session is None and barriers.forgotten_until is None and not forked:
            return new
        return new._without(barriers.session, barriers.forgotten_until)

    def _without_cited(self, barriers: Barriers) -> "NewTurns":
        """Without the turns of forgotten records, and the summaries that may retell those.

        A new turn with the same words stays: the user has said it again. A redo cannot tell.
        """
        reviewed = {mark for review in self.reviews for mark in unpack(review.reviewed)}
        cited = self.conversation.marks_in(packed := barriers.cited)
        own = [mark for mark, kept in zip(cited, unpack(packed), strict=True) if kept in reviewed]
        # A compaction may have left nothing of the turn but a summary.
        may_be_cited = (r.reviewed and r.time <= barriers.uncited_until for r in self.reviews)
        was_cited, turns = bool(own) or any(may_be_cited), []
        for each in self.turns:
            texts = set(_digests(each.texts))
            if any(_stands_at(mark, each.mark, texts) for mark in own) or (
                self.redo and any(_is_copy(mark, each.mark) for mark in cited)
            ):
                was_cited = True
            else:
                summaries = [text for text in each.texts if text.role == "summary"]
                turns += each.less(summaries if was_cited else ())
        return replace(self, turns=turns)

    def _without(self, session: ForgottenSession | None, until: int | None) -> "NewTurns":
        """Without the Session's barred turns, and those that may have been said `until` then.

        Summaries go too, since they may retell those.
        """
        every = self.conversation.turns
        seqs = {every[at].turn.from_seq for at in barred(session, every)} if session else set()
        later = [
            each.keeping([text for text in each.texts if text.role != "summary"])
            for each in self.turns
            if (turn := each.turn).from_seq not in seqs
            if until is None or (turn.date and to_time(turn.date) > until)
            if turn.user or turn.answers or turn.assistant_final or not turn.summaries
        ]
        return replace(self, turns=later)


def _stands_at(then: Mark, present: Mark, texts: Set[str]) -> bool:
    """Whether it is the same turn of one log, which may have gained or lost a text since."""
    in_place = (then.from_seq, then.time) == (present.from_seq, present.time)
    return in_place and not texts.isdisjoint(then.digests)


def _is_copy(then: Mark, present: Mark) -> bool:
    """As in a fork, or a renumbered log. Another's turn may have the same time and answer."""
    opening = set(present.digests[:1])
    return set(present.digests).issuperset(then.digests) or _stands_at(then, present, opening)


def find_new_turns(
    frozen: FrozenInput, reviews: Sequence[Review], redo: Redo, learn_from: LearnFrom = "words"
) -> NewTurns:
    """Takes time in step with the log, and must run in a thread."""
    interruptible = frozen.model_copy(update={"events": _Interruptible(frozen.events.lines)})
    conversation = Conversation(read_turns(interruptible, learn_from), frozen.events)
    reviewed = "".join(review.reviewed for review in reviews)
    # Only a dry run meets an unfinished commit. A real run would finish it, and send nothing.
    reviewed += "".join(each.draft.turns for each in reviews if each.write and each.draft)
    turns = conversation.to_send(reviewed)
    again: set[int] = set()
    if redo == "all":
        again = set(range(len(conversation)))
    elif redo and not turns:
        for review in reviews:
            if review.set_aside or again:
                covered = conversation.covered_by(review.reviewed)
                again = again | covered if review.set_aside else again - covered
    if again:
        forgotten = "".join(each.reviewed for each in reviews if each.phase is Phase.FORGOTTEN)
        again -= conversation.covered_by(forgotten)
        turns = conversation.to_send(reviewed, again)
    this = (frozen.source_revision, frozen.consolidator_version, frozen.workspace.id)
    own = [
        review
        for review in reviews
        if (review.source_revision, review.consolidator_version, review.workspace.id) == this
    ]
    return NewTurns(frozen, conversation, turns, reviews, own, redo=bool(again) and redo)


class _Interruptible(EventLog):
    """Lets a cancellation stop the projection of a long log."""

    def __iter__(self) -> Iterator[Event]:
        for position, event in enumerate(super().__iter__()):
            if position % 256 == 0:
                check_cancelled()
            yield event


def cited_turns(review: Review, frozen: FrozenInput, learn_from: LearnFrom) -> list[Turn]:
    """Those that the Session still holds, under the seqs that they were cited by.

    A turn is found by its texts: after a rewrite of the log, another may stand in its place.
    """
    conversation = Conversation(read_turns(frozen, learn_from), frozen.events)
    present = conversation.to_send("")
    marks = {mark.from_seq: mark for mark in conversation.marks_in(review.reviewed)}
    citations = {each for change in review.changes for each in change.evidence}
    turns = []
    for cited in sorted(citations, key=lambda each: each.from_seq):
        texts = set(marks[cited.from_seq].digests) if cited.from_seq in marks else set()
        same = [each.turn for each in present if texts and texts.issubset(each.mark.digests)]
        if same:
            nearest = min(same, key=lambda turn: abs(turn.from_seq - cited.from_seq))
            turns.append(nearest.model_copy(update=dict(cited)))
    return turns
