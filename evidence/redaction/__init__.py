"""Best-effort removal of credentials from text, in linear time."""

import re
from collections.abc import Iterable

from coldsnap.evidence.redaction.assignments import (
    ASSIGNMENT_HINTS,
    assigned_secrets,
    foreign_secrets,
)
from coldsnap.evidence.redaction.calls import CALLS
from coldsnap.evidence.redaction.languages import FOREIGN_HINTS
from coldsnap.evidence.redaction.shapes import REDACTED, SHAPES, Finder
from coldsnap.ports._internal.text import PRIVATE_TAG, well_formed

# A finder runs, and compiles its pattern, only for text that holds one of its hints.
_FINDERS: tuple[tuple[tuple[str, ...], Finder], ...] = (
    *((shape.hints, shape.find) for shape in (*SHAPES, *CALLS)),
    (ASSIGNMENT_HINTS, assigned_secrets),
    (FOREIGN_HINTS, foreign_secrets),
)
_HINTS = [(hint, index) for index, (hints, _) in enumerate(_FINDERS) for hint in hints]

_MAX_PASSES = 8
_COMMON_FIRST = "etaoinsrhldcumfpgwyb"

# For a name that has outlived its text.
_LABELLED = r"(?:^|-)(?:password|passwd|passphrase|pwd|pin|secret|token|key)(?:-is)?-[a-z]*[0-9]"


def _any_of(hints: Iterable[str]) -> re.Pattern[str]:
    """A pattern that looks for each hint by its rarest character, and so skips most of a text."""
    branches: dict[str, list[str]] = {}
    for hint in sorted(hints):
        rarest = max(hint, key=lambda char: (_COMMON_FIRST + char).index(char))
        head, _, tail = hint.partition(rarest)
        branches.setdefault(rarest, []).append(f"(?<={re.escape(head + rarest)}){re.escape(tail)}")
    return re.compile("|".join(f"{re.escape(c)}(?:{'|'.join(b)})" for c, b in branches.items()))


_any_hint = _any_of({hint for hint, _ in _HINTS}).search


def redact(text: str) -> str:
    """Replace each credential with `[REDACTED]`, and each lone surrogate with U+FFFD.

    Pure and idempotent. It goes by shape and by name, so it can miss a secret that has neither.
    """
    text = well_formed(text)
    # One replacement can uncover another. Text built to do so without end is dropped whole,
    # which keeps the function both linear and idempotent.
    for _ in range(_MAX_PASSES):
        lowered = text.lower()
        if not _any_hint(lowered):
            return text
        before = text
        for index in dict.fromkeys([index for hint, index in _HINTS if hint in lowered]):
            text = _replace(text, _FINDERS[index][1])
        if text == before:
            return text
    return REDACTED


def without_private(text: str) -> str:
    """Less each `<private>` passage. They can nest, and an unclosed one runs to the end."""
    kept, position, depth = [], 0, 0
    for tag in PRIVATE_TAG.finditer(text):
        if not tag[0].startswith("</"):
            if not depth:
                kept.append(text[position : tag.start()])
            depth += 1
        elif depth:
            depth, position = depth - 1, tag.end()
    return "".join(kept if depth else [*kept, text[position:]])


def _replace(text: str, find: Finder) -> str:
    kept, position = [], 0
    for start, end in find(text):
        kept.append(text[position:start])
        position = end
    return REDACTED.join([*kept, text[position:]])


def holds_secret(name: str, text: str) -> bool:
    """Whether a record's name may hold one, as a name that was made from this `text` can."""
    words, shown = name.split("-"), redact(text)
    hidden = ""
    if shown != text:
        visible = set(re.findall("[a-z0-9]+", shown.lower()))
        hidden = " ".join(w for w in re.findall("[a-z0-9]+", text.lower()) if w not in visible)
        words = [word for word in words if word not in visible]
    # A long name was cut, so its last word may be only the start of one.
    holds_one = any(f" {word}" in f" {hidden}" for word in words)
    return holds_one or redact(name) != name or re.search(_LABELLED, name) is not None
