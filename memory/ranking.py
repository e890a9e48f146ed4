"""Which records bear on a text: BM25 over names, descriptions and contents. No I/O."""

import threading
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from math import log
from operator import itemgetter

from coldsnap.memory.terms import FUNCTION_WORDS, terms
from coldsnap.ports.memory import MemoryRecord

# The defaults of Anserini, which suit short passages.
_K1, _B = 0.9, 0.4
# "postgres" also finds "postgresql", and the reverse, at half the weight.
_PREFIX_LENGTHS, _PREFIX_WEIGHT = range(4, 32), 0.5
# A record is compared with so many others at most, of which the best few are its neighbours.
_COMPARED, _NEIGHBOURS = 200, 4


def beginnings(term: str) -> list[str]:
    """The shorter words that it also finds."""
    if len(term) not in _PREFIX_LENGTHS or not term.isalpha():
        return []
    return [term[:length] for length in range(_PREFIX_LENGTHS.start, len(term))]


class _Document:
    __slots__ = ("counts", "damping", "length")

    def __init__(self, record: MemoryRecord) -> None:
        found = terms(f"{record.name} {record.description} {record.content}")
        self.counts, self.length, self.damping = Counter(found), len(found), _K1


class Index:
    """Ranks the records that it is given, and analyses only those that the last call lacked.

    It holds nothing of a record that the last call did not give. Threads may share it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._records: list[MemoryRecord] = []
        self._in_order: list[_Document] = []
        self._postings: dict[str, dict[_Document, int]] = {}
        self._vocabulary: list[str] = []

    def matches(self, records: Sequence[MemoryRecord], query: str) -> list[tuple[int, float]]:
        """The position and score of each record that matches, best first. Ties keep their order."""
        wanted = dict.fromkeys(terms(query))
        telling = [term for term in wanted if term not in FUNCTION_WORDS] or list(wanted)
        with self._lock:
            if (records := list(records)) != self._records:
                self._update(records)
            documents, scores = self._in_order, self._scores(telling)
        found = [(at, scores[each]) for at, each in enumerate(documents) if each in scores]
        return sorted(found, key=itemgetter(1), reverse=True)

    def by_relevance(self, records: Sequence[MemoryRecord], query: str) -> list[MemoryRecord]:
        """Every record: those that match, best first, and then the others in their order."""
        order = [position for position, _ in self.matches(records, query)]
        return [records[position] for position in dict.fromkeys([*order, *range(len(records))])]

    def neighbours(self, records: Sequence[MemoryRecord]) -> Iterator[list[tuple[int, float]]]:
        """For each record, the positions of those most like it, and how alike they are, up to 1.

        It goes by a record's rarest terms, so the time is in step with the number of records.
        Until the last is taken, the index must get no other call.
        """
        self._update(list(records))
        positions = {document: at for at, document in enumerate(self._in_order)}
        for document in self._in_order:
            scores: defaultdict[int, float] = defaultdict(float)
            left, whole = _COMPARED, 0.0
            for term in sorted(document.counts, key=lambda term: len(self._postings[term])):
                holders = self._postings[term]
                whole += (rarity := log((len(records) + 1) / (len(holders) + 0.5)))
                if len(holders) > 1 and left > 0:
                    for other in islice(holders, _COMPARED):
                        scores[positions[other]] += rarity
                    left -= len(holders)
            scores.pop(positions[document], None)
            best = sorted(scores, key=scores.__getitem__, reverse=True)[:_NEIGHBOURS]
            yield [(at, scores[at] / whole) for at in best]

    def _update(self, records: list[MemoryRecord]) -> None:
        before = dict(zip(self._records, self._in_order, strict=True))
        now = {record: before.get(record) or _Document(record) for record in records}
        documents = [now[record] for record in records]
        kept, had = set(documents), set(self._in_order)
        for document in had - kept:
            for term in document.counts:
                del self._postings[term][document]
                if not self._postings[term]:
                    del self._postings[term]
        for document in (each for each in documents if each not in had):
            for term, count in document.counts.items():
                self._postings.setdefault(term, {})[document] = count
        total_length = sum(each.length for each in documents) or 1
        for document in documents:
            document.damping = _K1 * (1 - _B + _B * document.length * len(documents) / total_length)
        self._records, self._in_order = records, documents
        self._vocabulary = sorted(self._postings)

    def _scores(self, query: Sequence[str]) -> dict[_Document, float]:
        total = len(self._in_order)
        scores: defaultdict[_Document, float] = defaultdict(float)
        for term in query:
            exact = self._postings.get(term, {})
            near: dict[_Document, int] = {}
            for other in self._near(term):
                near |= self._postings[other]
            near |= exact
            # A near term is as common as all of them together, so it never beats the term itself.
            rarity, near_rarity = (log((total + 1) / (len(each) + 0.5)) for each in (exact, near))
            for document, count in near.items():
                weight = rarity if document in exact else near_rarity * _PREFIX_WEIGHT
                scores[document] += weight * count / (count + document.damping)
        return scores

    def _near(self, term: str) -> Iterator[str]:
        """The known words that begin with the term, or with which it begins. No numbers."""
        if len(term) in _PREFIX_LENGTHS and term.isalpha():
            yield from (start for start in beginnings(term) if start in self._postings)
            words = self._vocabulary
            later = (words[at] for at in range(bisect_left(words, term), len(words)))
            yield from takewhile(lambda word: word.startswith(term), later)
