"""Which turns of a Session have not been reviewed yet."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import Annotated, NamedTuple

from pydantic import Field

from coldsnap.ports.events import Event
from coldsnap.ports.evidence import Turn

# One string, because a review is stored again after each part, and may have 20,000 turns.
PackedMarks = Annotated[str, Field(pattern=r"^(-?[0-9]+ -?[0-9]+ [^ ;]*( [0-9a-f]+)*;)*$")]


class Mark(NamedTuple):
    """What is remembered of a reviewed turn: where and when it was, and a digest of each text."""

    from_seq: int
    to_seq: int
    time: str
    digests: tuple[str, ...]


def pack(marks: Iterable[Mark]) -> str:
    return "".join(f"{m.from_seq} {m.to_seq} {m.time} {' '.join(m.digests)};" for m in marks)


def unpack(packed: str) -> list[Mark]:
    rows = (row.split(" ") for row in packed.split(";")[:-1])
    return [Mark(int(start), int(end), time, tuple(rest)) for start, end, time, *rest in rows]


def digest(text: str) -> str:
    return sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:24]


def mark_of(turn: Turn, events: Sequence[Event]) -> Mark:
    texts = [f"user:{text}" for text in turn.user] + [f"summary:{text}" for text in turn.summaries]
    if turn.assistant_final:
        texts.append(f"assistant:{turn.assistant_final}")
    # Tools count only where there is no text: closing an interrupted turn changes their status.
    texts = texts or [f"tool:{tool.name}" for tool in turn.tools]
    first = events[turn.from_seq] if 0 <= turn.from_seq < len(events) else None
    return Mark(
        from_seq=turn.from_seq,
        to_seq=turn.to_seq,
        time=str(first.time or "") if first and first.seq == turn.from_seq else "",
        digests=tuple(map(digest, texts)),
    )


def unreviewed(present: Sequence[Mark], reviewed: Iterable[Mark], *, compacted: bool) -> list[int]:
    """The positions in `present` of the turns that hold something new.

    A turn is old if all its texts were reviewed at its place in the log. So it may lose texts to
    a compaction, while one that was open and has gained a text is new, and so is a repetition.
    A turn is also old if the very same one has left another place, as when a log is renumbered.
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
    new = []
    for position in displaced:
        left[identity(present[position])] -= 1
        if left[identity(present[position])] < 0:
            new.append(position)
    return new
