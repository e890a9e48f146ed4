"""When the user said what a change rests on.

A model cites whole turns, and a summary in one repeats statements of many dates. So a change that
may come from a summary is traced, by its words, to the user's own messages.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from coldsnap.consolidation.novelty import MarkedTurn
from coldsnap.evidence.projection import Text
from coldsnap.evidence.values import Turn
from coldsnap.journal.changes import Change
from coldsnap.memory.history import Support
from coldsnap.memory.terms import FUNCTION_WORDS, terms
from coldsnap.ports._internal.dates import to_time


def newest(turns: Iterable[Turn]) -> int | None:
    return max((to_time(turn.date) for turn in turns if turn.date), default=None)


class SupportFinder:
    """Splits each text into words at most once."""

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
