"""Building a draft from answers, old and new, under the rules of time. No I/O.

Places are counted through all the turns to send, in the units of `packing.length`, so that an
answer about a piece of a long turn has a place too.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from coldsnap.consolidation.novelty import Conversation, MarkedTurn
from coldsnap.consolidation.packing import Background, Packer, Part, length, piece
from coldsnap.evidence.projection import Text
from coldsnap.evidence.values import Turn
from coldsnap.journal.changes import Change, Citation, merged
from coldsnap.journal.history import History, RecordState, Support, is_bare
from coldsnap.journal.marks import pack
from coldsnap.journal.review import Cause, Draft, Redo, Reply, Withheld
from coldsnap.memory.terms import FUNCTION_WORDS, terms
from coldsnap.ports._internal.dates import to_date, to_time
from coldsnap.ports.memory import MemoryRecord
from coldsnap.runtime.clock import now


class Surroundings(NamedTuple):
    """What the model is shown and cannot change: `removed` records, `shared` global ones, and by
    the first seq of a turn, the reply that came before it. Global `secret_names` are hidden.
    """

    removed: Sequence[RecordState]
    shared: Sequence[MemoryRecord]
    contexts: Mapping[int, str]
    secret_names: Set[str] = frozenset()


class DraftBuilder:
    """Moves through the turns in order. Each stretch gets a stored reply, or needs a new one."""

    def __init__(
        self,
        turns: Sequence[MarkedTurn],
        records: Iterable[MemoryRecord],
        history: History,
        around: Surroundings,
        redo: Redo,
    ) -> None:
        self._redo, self._around = redo, around
        self._turns = turns
        self._history = history
        self._starts = [0, *accumulate(length(each.turn) for each in turns)]
        self._by_seq = {each.turn.from_seq: each.turn for each in turns}
        self._support = SupportFinder(turns)
        self._records = {record.name: record for record in records}
        # A global record counts too, or an observation would stand against it under its name.
        self._stated = {each.name for each in around.shared} - self._records.keys()
        self._stated |= {name for name in self._records if not history.traits_of(name).observed}
        self._restated: dict[str, bool] = {}
        self._place = 0
        self._taken: list[Reply] = []
        self._stored: dict[int, tuple[int, Reply]] = {}  # By where each starts, with its end.
        self._changes: tuple[Change, ...] = ()
        self._dates: dict[str, int] = {}
        self._withheld: dict[str, Withheld] = {}
        self._dropped = False  # Something was held back that may not even be shown.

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
        turns = self.unsent()
        # A turn that is later than a removal may bring the record back.
        oldest = min((to_time(turn.date) if turn.date else 0 for turn in turns), default=0)
        removed = [
            state
            for state in self._around.removed
            if state.gone_at >= max(oldest, 1)
            and state.name not in self._records
            and not self._redo
        ]
        secret = {name for name, state in self._history.states.items() if state.secret_name}
        observed = self._records.keys() - self._stated
        hiding = self._records.keys() - observed
        begins_a_turn = self._place == self._starts[self.done]
        background = Background(
            removed=removed,
            secret_names=secret | self._around.secret_names,
            observed=observed,
            shared=[each for each in self._around.shared if each.name not in hiding],
            context=self._around.contexts.get(turns[0].from_seq, "") if begins_a_turn else "",
        )
        return packer.next_part(turns, self.records, self._date_of, background)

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

    def draft(
        self, plan_id: str, expected: str, *, cause: Cause | None, redo: Redo, asks: bool | str
    ) -> Draft:
        return Draft(
            plan_id=plan_id,
            turns=pack(each.mark for each in self._turns),
            total=len(self._turns),
            done=self.done,
            expected=expected,
            replies=(*self._taken, *(reply for _, reply in self._stored.values())),
            changes=self._changes,
            dates=dict(self._dates),
            held_back=tuple(sorted(self._withheld)),
            withheld=tuple(self._withheld[name] for name in sorted(self._withheld)),
            cause=cause or ("held-back" if self._withheld or self._dropped else None),
            asks=asks,
            restated=dict(self._restated),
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
        if change.observed:
            if change.name in self._stated:
                return True
            support = support._replace(spoken=False)  # What a person took out stays out.
        said = self._dates.get(change.name)
        if support.time is not None and said is not None and support.time < said <= now():
            return True
        return self._history.forbids(change, support, redo=self._redo)

    def _take(self, end: int, reply: Reply) -> None:
        allowed, stored = [], list(reply.changes)
        # Deletions first, so that a record's text can go to another name.
        for proposed in sorted(reply.changes, key=lambda change: change.after is not None):
            name, support = proposed.name, self._support.of(proposed)
            cited = tuple(map(self._as_it_is_now, proposed.evidence))
            change = proposed.model_copy(
                update={"before": self._records.get(name), "evidence": cited}
            )
            if change.observed and not (change.before or change.after):
                continue  # Only a person can withdraw what is not there.
            if self._forbids(change, support):
                if self._history.is_forgotten(change):
                    stored.remove(proposed)
                    self._dropped = True
                elif change.before != change.after:
                    self._withheld[name] = Withheld(change, support.time)
                continue
            if twin := self._twin_of(change):
                if change.before:  # Its old text would be lost, and nothing gained.
                    self._withheld[name] = Withheld(change, support.time)
                    continue
                if change.observed and twin.name in self._stated:
                    continue
                name = twin.name
                change = change.model_copy(update={"name": name, "before": twin, "after": twin})
            # To say again what a record says changes only what is known of it.
            if support.time is not None:
                self._dates[name] = max(support.time, self._dates.get(name, support.time))
            if change.before != change.after:
                allowed.append(change)
                self._withheld.pop(name, None)
                self._records.pop(name, None)
                self._records.update({name: change.after} if change.after else {})
                self._stated.update(() if change.observed else [name])
            elif change.after and support.spoken and not change.observed:
                self._stated.add(name)
                if any(each.name == name for each in self._changes):
                    allowed.append(change)
                else:
                    self._restated[name] = change.everywhere or self._restated.get(name, False)
        self._changes = merged(self._changes, allowed)
        self._taken.append(replace(reply, changes=tuple(stored)))
        self._place = end

    def _twin_of(self, change: Change) -> MemoryRecord | None:
        """Another record that says the same."""
        before, after = change.before, change.after
        if after is None or (before and before.content == after.content):
            return None
        words = after.content.casefold().split()
        bare = is_bare(after.content)
        for other in self._records.values():
            same = other.name != after.name and other.content.casefold().split() == words
            if same and (not bare or other.description == after.description):
                return other
        return None

    def _as_it_is_now(self, cited: Citation) -> Citation:
        """A turn can gain events without gaining a text."""
        turn = self._by_seq.get(cited.from_seq)
        return Citation(from_seq=turn.from_seq, to_seq=turn.to_seq) if turn else cited


def newest(turns: Iterable[Turn]) -> int | None:
    return max((to_time(turn.date) for turn in turns if turn.date), default=None)


class SupportFinder:
    """When the user said what a change rests on. It splits each text into words at most once.

    A model cites whole turns, and a summary in one repeats statements of many dates. So a change
    that may come from a summary is traced, by its words, to the user's own messages.
    """

    def __init__(self, turns: Iterable[MarkedTurn]) -> None:
        self._by_seq = {each.turn.from_seq: each for each in turns}
        self._words = cache(_words)

    def of(self, change: Change) -> Support:
        cited = [turn for each in change.evidence if (turn := self._by_seq.get(each.from_seq))]
        texts = [text for each in cited for text in each.texts]
        own = [text for text in texts if text.role in ("user", "answer")]
        summaries = [text for text in texts if text.role == "summary"]
        stated = _stated_by(change) if summaries else frozenset()
        if any(stated & self._words(each.written) for each in summaries):
            sources = self._sources(stated, [*own, *_retold(summaries)]) or summaries
            spoken = [text for text in own if text in sources]
            return Support(_latest(sources), bool(spoken), _latest(spoken))
        turns = [each.turn for each in cited]
        return Support(newest(turns), bool(own), newest(t for t in turns if t.user or t.answers))

    def _sources(self, stated: frozenset[str], texts: Sequence[Text]) -> list[Text]:
        """Those with half as many of the words as the best match, or with one that it lacks."""
        shared = {text: words for text in texts if (words := stated & self._words(text.written))}
        best = max(shared.values(), key=len, default=frozenset())
        return [
            text for text, words in shared.items() if words - best or 2 * len(words) >= len(best)
        ]


def _words(text: str) -> frozenset[str]:
    return frozenset(terms(text)) - FUNCTION_WORDS


def _stated_by(change: Change) -> frozenset[str]:
    """The words that it adds to the record, or else all of the record's."""
    before, after = (
        _words(f"{record.name} {record.content}" if record else "")
        for record in (change.before, change.after)
    )
    return after - before or before


def _retold(summaries: Iterable[Text]) -> Iterator[Text]:
    """The user's messages behind them. An earlier summary stands in where the log has none."""
    pending = [text for summary in summaries for text in summary.retells or ()]
    while pending:
        if (text := pending.pop()).retells:
            pending += text.retells
        else:
            yield text


def _latest(texts: Iterable[Text]) -> int | None:
    return max((to_time(text.date) for text in texts if text.date), default=None)
