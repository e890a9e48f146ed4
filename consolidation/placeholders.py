"""Putting back what redaction hid from the model, so that no placeholder replaces a user's text."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from coldsnap.evidence.redaction import redact
from coldsnap.evidence.redaction.shapes import REDACTED
from coldsnap.ports._internal.text import shared_start

# A placeholder is recognized by the text around it. Less than this in common is chance.
_LEAST_CONTEXT = 4
_CONTEXT = 400


class Hidden(NamedTuple):
    """One secret, and the text that the model saw before it (reversed) and after it."""

    secret: str
    before: str
    after: str


def hidden_in(text: str) -> list[Hidden]:
    shown = redact(text)
    first, *kept = shown.split(REDACTED)
    secrets, start = [], len(first)
    for count, following in enumerate(kept, 1):
        last = count == len(kept)
        end = len(text) - len(following) if last else text.find(following, start + 1)
        secrets.append(text[start:end])
        start = end + len(following)
    places = zip(secrets, _surroundings(shown), strict=True)
    return [Hidden(secret, *around) for secret, around in places]


def restored(text: str, hidden: Iterable[Hidden]) -> tuple[str, int]:
    """The text with each placeholder filled whose secret is certain, and how many are left.

    A secret goes back only where redaction hides it again, or the next request would show it.
    """
    first, *kept = text.split(REDACTED)
    candidates = list(hidden)
    fills = [REDACTED] * len(kept)
    left = len(kept)

    def joined() -> str:
        return first + "".join(fill + rest for fill, rest in zip(fills, kept, strict=True))

    for at, (before, after) in enumerate(_surroundings(text) if candidates else ()):
        scores: dict[str, int] = {}
        for each in candidates:
            score = shared_start(before, each.before) + shared_start(after, each.after)
            scores[each.secret] = max(score, scores.get(each.secret, 0))
        best, *others = sorted(scores, key=scores.__getitem__, reverse=True)
        if scores[best] >= _LEAST_CONTEXT and all(scores[each] < scores[best] for each in others):
            fills[at] = best
            if redact(joined()) == text:
                left -= 1
            else:
                fills[at] = REDACTED
    return joined(), left


def _surroundings(text: str) -> Iterator[tuple[str, str]]:
    """The text's two ends count as context too, which recognizes a secret that stands alone."""
    padded = "\n" * _LEAST_CONTEXT + text + "\n" * _LEAST_CONTEXT
    start = padded.find(REDACTED)
    while start >= 0:
        end = start + len(REDACTED)
        yield padded[max(start - _CONTEXT, 0) : start][::-1], padded[end : end + _CONTEXT]
        start = padded.find(REDACTED, end)
