"""The surface of a Session: the messages that its model still sees."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

Item = TypeVar("Item")


@dataclass(slots=True, eq=False)
class _SurfaceSlot(Generic[Item]):
    seq: int
    item: Item
    next_place: int


class Surface(Generic[Item]):
    """A list of messages in which a stretch can be replaced, in amortized constant time.

    Each append makes a new place, and a replacement takes the first place of its stretch. So
    places stay in list order, and an entry is walked over only once: when it is removed.
    """

    def __init__(self) -> None:
        self._entries: list[_SurfaceSlot[Item] | None] = []
        self._place_of: dict[int, int] = {}

    def __iter__(self) -> Iterator[Item]:
        return (entry.item for entry in self._entries if entry is not None)

    def get(self, seq: int) -> Item | None:
        place = self._place_of.get(seq)
        entry = None if place is None else self._entries[place]
        return None if entry is None else entry.item

    def append(self, seq: int, item: Item) -> None:
        self._place_of[seq] = len(self._entries)
        self._entries.append(_SurfaceSlot(seq, item, len(self._entries) + 1))

    def replace(self, start_seq: int, end_seq: int, seq: int, item: Item) -> list[Item]:
        """Put `item` in place of an inclusive stretch, and give that. Without one, append it."""
        first, last = self._place_of.get(start_seq), self._place_of.get(end_seq)
        if first is None or last is None or first > last:
            self.append(seq, item)
            return []
        place, removed = first, []
        while place <= last and (entry := self._entries[place]) is not None:
            if self._place_of.get(entry.seq) == place:
                del self._place_of[entry.seq]
            removed.append(entry.item)
            self._entries[place], place = None, entry.next_place
        self._place_of[seq] = first
        self._entries[first] = _SurfaceSlot(seq, item, place)
        return removed
