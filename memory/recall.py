"""Which records clearly match a prompt. No I/O, and few imports, because a hook uses it.

Search gives the best that there is. This gives nothing in doubt: a record that is only vaguely
alike misleads a model more than it helps.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import log, sqrt

from coldsnap.memory.terms import FUNCTION_WORDS, terms

# A word that only one record has weighs 1. The values were tuned with benchmarks/prompts.py.
_ENOUGH = 0.4
# The more of a prompt that a record leaves unexplained, the likelier that they met by chance.
_CHANCE = 0.45
_IN_NAME = 1.25
_EVERYDAY_WEIGHT = 0.2
# One shared word is mostly chance, unless it is in the record's name.
_ALONE = 0.6
_SHARE_OF_BEST = 0.7
_MOST_RECORDS = 3
# Of a long prompt, the request is at the start or the end, around what was pasted.
_EDGE_CHARACTERS = 1000

# Common in requests of any kind, so being rare in the memory does not make them telling.
_EVERYDAY = """
add after again ago all already also always another answer anything approach ask away back bad
because before begin best better between big bit both break bring broken bug build call case change
check class clean clear code come continue correct create current day delete difference different
done down each easy edit else empty end enough error even every everything example explain fail feel
few field file find fine finish first fix folder follow found four full function get give go good
great half hand handle happen hard help here hour idea implement instead issue just keep know large
last late later least leave left less let like line list little long look lot made make many may
maybe mean message method might minute more morning most move much must name need never new next
nothing now number off ok okay old once one only open option other out over own page part people
person pick place please point print problem put question quick read ready really reason remove
rename replace rest result return right run same say second see seem send set short show side simple
since small something sorry sort split start stay step still stop summary sure take tell test text
thank thing think three through time today tomorrow too top try turn two type under undo until up
update us use value variable version very wait want way week well while whole without word work
write wrong year yes yesterday yet
"""
_PROGRAMMING = """
algorithm api app argument array assert async attribute binary block body boolean branch buffer
button byte character child client column command comment commit compile component condition config
constant context convert copy count data debug default define detail dictionary diff directory
document duplicate element entry event exception exit expression extract filter flag float folder
form format generate handler hash header helper import index input install integer interface item
iterate key label language length level library limit link load local lock log logic loop main map
match memory merge mode model module node null object operation output package parameter parse pass
path pattern performance process profile program project property query queue range record refactor
reference request response review root row rule save scope screen script search select server
service shell size slow source space stack state statement status store string structure style
switch syntax system table task thread tool trace tree typo unit user view warning window wrap
"""
_WEIGHTS = dict.fromkeys(terms(_PROGRAMMING), 0.5) | dict.fromkeys(
    terms(_EVERYDAY), _EVERYDAY_WEIGHT
)
_EMPTY = FUNCTION_WORDS.union(terms("d ll m re ve don doesn didn isn wasn won please"))

Postings = Mapping[str, Sequence[int]]


def index(records: Sequence[tuple[str, str]]) -> dict[str, list[int]]:
    """From names and texts: for each term, the records' positions, as `~position` for a name."""
    postings = defaultdict(list)
    for position, (name, text) in enumerate(records):
        named = set(terms(name))
        for term in named.union(terms(text)) - _EMPTY:
            postings[term].append(~position if term in named else position)
    return dict(postings)


def clear_matches(postings: Postings, total: int, prompt: str) -> list[int]:
    """The positions of a few of the `total` records, best first. Most prompts have none."""
    if len(prompt) > 2 * _EDGE_CHARACTERS:
        prompt = f"{prompt[:_EDGE_CHARACTERS]} {prompt[-_EDGE_CHARACTERS:]}"
    shared: defaultdict[int, list[float]] = defaultdict(list)
    candidates: set[int] = set()
    named, whole = set(), 0.0
    for term in sorted(set(terms(prompt)) - _EMPTY):
        holders = postings.get(term, ())
        weight = log((total + 1) / max(len(holders), 1), total + 1) * _weight_of(term)
        whole += weight
        if _weight_of(term) > _EVERYDAY_WEIGHT:  # Everyday words alone are no match.
            candidates.update(max(each, ~each) for each in holders)
        for each in holders:
            if each < 0:
                named.add(~each)
                shared[~each].append(weight * _IN_NAME)
            else:
                shared[each].append(weight)
    scores = {
        position: sum(weights) * (1 if len(weights) > 1 or position in named else _ALONE)
        for position, weights in shared.items()
        if position in candidates
    }
    least = _SHARE_OF_BEST * max(scores.values(), default=0)
    matches = [
        position
        for position, score in scores.items()
        if score >= max(least, _ENOUGH + _CHANCE * sqrt(max(whole - score, 0)))
    ]
    return sorted(matches, key=lambda position: (-scores[position], position))[:_MOST_RECORDS]


def _weight_of(term: str) -> float:
    return _WEIGHTS.get(term, _EVERYDAY_WEIGHT if term.isdigit() and len(term) < 3 else 1)
