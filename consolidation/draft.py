"""Building a draft from answers, old and new, under the rules of time. No I/O.

Places are counted through all the turns to send, in the units of `packing.length`, so that an
answer about a piece of a long turn has a place too.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate

from coldsnap.consolidation.novelty import Conversation, MarkedTurn
from coldsnap.consolidation.packing import Packer, Part, length, piece
from coldsnap.consolidation.support import SupportFinder
from coldsnap.evidence.values import Turn
from coldsnap.journal.changes import Change, Citation, merged
from coldsnap.journal.marks import pack
from coldsnap.journal.review import Cause, Draft, Reply
from coldsnap.memory.history import History, Support
from coldsnap.ports._internal.dates import to_date
from coldsnap.ports.memory import MemoryRecord
from coldsnap.runtime.clock import now


class DraftBuilder:
    """Moves through the turns in order. Each stretch gets a stored reply, or needs a new one."""

    def __init__(
        self, turns: Sequence[MarkedTurn], records: Iterable[MemoryRecord], history: History
    ) -> None:
        self._turns = turns
        self._history = history
        self._starts = [0, *accumulate(length(each.turn) for each in turns)]
        self._by_seq = {each.turn.from_seq: each.turn for each in turns}
        self._support = SupportFinder(turns)
        self._records = {record.name: record for record in records}
        self._place = 0
        self._taken: list[Reply] = []
        self._stored: dict[int, tuple[int, Reply]] = {}  # By where each starts, with its end.
        self._changes: tuple[Change, ...] = ()
        self._dates: dict[str, int] = {}
        self._held_back: set[str] = set()

    @property
    def complete(self) -> bool:
        return self._place == self._starts[-1]

    @property
    def done(self) -> int:
        """A turn that is sent in pieces is done only with its last one."""
        return bisect_right(self._starts, self._place) - 1

    @property
    def records(self) -> list[MemoryRecord]:
        """Memory as the replies so far would leave it."""
        return [self._records[name] for name in sorted(self._records)]

    def _date_of(self, name: str) -> str | None:
        times = self._dates.get(name), self._history.time_of(name)
        return to_date(max((time for time in times if time is not None), default=None))

    def reuse(self, replies: Iterable[Reply], conversation: Conversation) -> None:
        """Keep each reply whose turns are still to be sent, unchanged and next to each other."""
        keys = [(each.mark.from_seq, each.mark.digests) for each in self._turns]
        positions = {key: at for at, key in enumerate(keys)}
        for reply in replies:
            about = [(m.from_seq, m.digests) for m in conversation.marks_in(reply.turns)]
            first = positions.get(about[0]) if about else None
            if first is not None and keys[first : first + len(about)] == about:
                last = first + len(about) - 1
                start = self._starts[first] + reply.start
                end = self._starts[last] + reply.end if reply.end else self._starts[last + 1]
                if start < end <= self._starts[last + 1]:
                    self._stored[start] = end, reply
        self._catch_up()

    def unsent(self) -> list[Turn]:
        """What to ask about next: all that lies before the next stored reply."""
        end = min(self._stored, default=self._starts[-1])
        turns = []
        for at in range(self.done, bisect_right(self._starts, end - 1)):
            start = self._starts[at]
            turns.append(piece(self._turns[at].turn, max(self._place - start, 0), end - start))
        return turns

    def next_part(self, packer: Packer) -> Part:
        return packer.next_part(self.unsent(), self.records, self._date_of)

    def add(self, turns: Iterable[Turn], changes: Iterable[Change]) -> None:
        """Take the reply about the first of the `unsent` turns, and the stored ones that follow."""
        end = self._place + sum(map(length, turns))
        first, last = self.done, bisect_right(self._starts, end - 1) - 1
        reply = Reply(
            turns=pack(each.mark for each in self._turns[first : last + 1]),
            start=self._place - self._starts[first],
            end=0 if end == self._starts[last + 1] else end - self._starts[last],
            changes=tuple(changes),
        )
        self._take(end, reply)
        self._catch_up()

    def draft(self, plan_id: str, expected: str, *, cause: Cause | None, redo: bool) -> Draft:
        return Draft(
            plan_id=plan_id,
            turns=pack(each.mark for each in self._turns),
            total=len(self._turns),
            done=self.done,
            expected=expected,
            replies=(*self._taken, *(reply for _, reply in self._stored.values())),
            changes=self._changes,
            dates=dict(self._dates),
            held_back=tuple(sorted(self._held_back)),
            cause=cause,
            redo=redo,
        )

    def _catch_up(self) -> None:
        while stored := self._stored.pop(self._place, None):
            if not all(map(self._still_fits, stored[1].changes)):
                break
            self._take(*stored)
        self._stored = {start: each for start, each in self._stored.items() if start > self._place}

    def _still_fits(self, change: Change) -> bool:
        """Whether the record is as the model saw it, or the model's view of it does not matter."""
        current = self._records.get(change.name)
        if current in (change.before, change.after):
            return True
        return self._forbids(
            change.model_copy(update={"before": current}), self._support.of(change)
        )

    def _forbids(self, change: Change, support: Support) -> bool:
        """An earlier part can be the newer one: a summary follows the turns that it spared."""
        said = self._dates.get(change.name)
        if support.time is not None and said is not None and support.time < said <= now():
            return True
        return self._history.forbids(change, support)

    def _take(self, end: int, reply: Reply) -> None:
        allowed, stored = [], list(reply.changes)
        for proposed in reply.changes:
            name, support = proposed.name, self._support.of(proposed)
            cited = tuple(map(self._as_it_is_now, proposed.evidence))
            change = Change(
                name=name, before=self._records.get(name), after=proposed.after, evidence=cited
            )
            if self._forbids(change, support):
                if self._history.is_forgotten(change):
                    stored.remove(proposed)
                elif change.before != change.after:
                    self._held_back.add(name)
                continue
            # To say again what a record says changes only its date.
            if support.time is not None:
                self._dates[name] = max(support.time, self._dates.get(name, support.time))
            if change.before != change.after:
                allowed.append(change)
                self._held_back.discard(name)
                self._records.pop(name, None)
                self._records.update({name: change.after} if change.after else {})
        self._changes = merged(self._changes, allowed)
        self._taken.append(replace(reply, changes=tuple(stored)))
        self._place = end

    def _as_it_is_now(self, cited: Citation) -> Citation:
        """A turn can gain events without gaining a text."""
        turn = self._by_seq.get(cited.from_seq)
        return Citation(from_seq=turn.from_seq, to_seq=turn.to_seq) if turn else cited
