"""Judges accepted freezes by the writers' own history. It imports nothing of coldsnap.

Times are `time.monotonic()`, which all processes of a machine share.
"""

import math
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


def checksum(texts: Iterable[str], start: int = 0) -> int:
    return zlib.crc32("".join(f"{text}\n" for text in texts).encode(), start)


class Accepted(NamedTuple):
    session_id: str
    revision: str
    checksum: int
    began: float
    ended: float


@dataclass(slots=True)
class History:
    """One Session as its writer knows it."""

    # Revision: (checksum, from, until). From before its write began to after the next one ended.
    versions: dict[str, tuple[int, float, float]] = field(default_factory=dict)
    # Times throughout which it was certainly live, or certainly stored twice.
    barred: tuple[tuple[float, float], ...] = ()

    def wrote(self, revision: str | None, content: int, began: float, ended: float) -> None:
        """`revision` is None for a deletion."""
        if self.versions:
            latest = next(reversed(self.versions))
            held, since, until = self.versions[latest]
            self.versions[latest] = (held, since, min(until, ended))
        if revision is not None:
            if revision in self.versions:
                raise AssertionError(f"the backend repeated the revision {revision}")
            self.versions[revision] = (content, began, math.inf)


def fault(freeze: Accepted, histories: Mapping[str, History]) -> str | None:
    """What is wrong with this freeze, if anything."""
    history = histories[freeze.session_id]
    if freeze.revision not in history.versions:
        return "its revision was never a finished write"
    content, since, until = history.versions[freeze.revision]
    if freeze.checksum != content:
        return "its events are not those of its revision"
    start, end = max(since, freeze.began), min(until, freeze.ended)
    if start > end:
        return "its revision was not the present one during the call"
    if any(first <= start and end <= last for first, last in history.barred):
        return "the Session was live, or stored twice, all the while"
    return None
