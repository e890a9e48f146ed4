"""What is remembered of a reviewed turn. It holds none of the turn's text."""

from collections.abc import Iterable
from hashlib import sha256
from typing import NamedTuple


class Mark(NamedTuple):
    """Where and when a turn was, and a digest of each of its texts.

    `exact` digests are of the text as it was written, so no rule of redaction can change them.
    Those of format 1 are of the text as it was sent.
    """

    from_seq: int
    to_seq: int
    time: str
    digests: tuple[str, ...]
    exact: bool = True


def digest(text: str) -> str:
    return sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:24]


def text_digest(role: str, text: str) -> str:
    return digest(f"{role}:{text}")


def pack(marks: Iterable[Mark]) -> str:
    """One string, because a review is stored again after each part, and may have 20,000 turns."""
    return "".join(
        f"{m.from_seq} {m.to_seq} {'@' * m.exact}{m.time} {' '.join(m.digests)};" for m in marks
    )


def unpack(packed: str) -> list[Mark]:
    rows = (row.split(" ") for row in packed.split(";")[:-1])
    return [
        Mark(int(start), int(end), time.removeprefix("@"), tuple(rest), time.startswith("@"))
        for start, end, time, *rest in rows
    ]
