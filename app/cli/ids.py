"""Ids as people type and read them: any unique prefix, with or without its kind."""

import re
from collections.abc import Iterable

from coldsnap.ports import BackendError, ColdsnapError, SnapshotLookup
from coldsnap.wiring import Connection

_KIND = re.compile(r"(?:claude-code|codex):|[a-z]+-(?=[0-9a-f]{8})")
_SHORTEST = 8
_LISTED = 5


class AmbiguousPrefix(ColdsnapError):
    """Several ids start with what was typed."""

    code = "ambiguous"


def _bare(whole: str) -> str:
    return whole[kind.end() :] if (kind := _KIND.match(whole)) else whole


def complete(text: str, ids: Iterable[str], noun: str) -> str:
    """The one id that `text` starts, or `text` itself if there is none. A whole id wins."""
    known = set(ids)
    if not text or text in known:  # An unset shell variable names nothing.
        return text
    matches = [each for each in known if _bare(each) == text] or [
        each for each in known if _starts(each, text)
    ]
    if len(matches) > 1:
        more = f" and {len(matches) - _LISTED:,} more" if len(matches) > _LISTED else ""
        listed = ", ".join(sorted(matches)[:_LISTED])
        raise AmbiguousPrefix(f"{text!r} starts the id of more than one {noun}: {listed}{more}")
    return matches[0] if matches else text


def _starts(whole: str, text: str) -> bool:
    # Some of the id itself must be typed, or `c` would match all of Claude Code and Codex.
    kind, colon, _ = whole.partition(":")
    only_kind = kind in ("claude-code", "codex") and f"{kind}{colon}".startswith(text)
    return _bare(whole).startswith(text) or (whole.startswith(text) and not only_kind)


async def complete_session(connection: Connection, text: str) -> str:
    """A whole id costs a lookup; only a prefix needs a listing."""
    sessions = connection.sessions
    try:
        if isinstance(sessions, SnapshotLookup) and await sessions.snapshots_of([text]):
            return text
        return complete(
            text, (each.header.id for each in await sessions.list_snapshots()), "Session"
        )
    except BackendError:
        return text  # The freeze reports it, or succeeds if the id is whole and its source works.


def _shared(one: str, other: str) -> int:
    differing = (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def shortened(ids: Iterable[str]) -> dict[str, str]:
    """For each id, a short text that `complete` turns back into it."""
    known = set(ids)
    # Sorted, the text that shares the most with an id is one of its two neighbours.
    texts = sorted((text, whole) for whole in known for text in {whole, _bare(whole)})
    short = {}
    for index, (text, whole) in enumerate(texts):
        if text != _bare(whole):
            continue
        around = [other for other, of in texts[max(index - 2, 0) : index + 3] if of != whole]
        shared = max((_shared(text, other) for other in around), default=0)
        if text in around:
            short[whole] = whole
        elif len(text) <= 2 * _SHORTEST:  # Probably a name that someone chose.
            short[whole] = text
        else:
            short[whole] = text[: max(shared + 1, _SHORTEST)]
    return short
