"""An observation as columns, so that thousands of Sessions are compared in bulk."""

from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from itertools import compress
from operator import attrgetter, is_, ne

import anyio.lowlevel

from coldsnap.actors.observer import Observation

_RUN = 128  # Rows built between two checkpoints: a millisecond or two.


class Runs(AsyncIterator[slice]):
    """Slices that cover `length` items, with a checkpoint between them.

    Not an async generator: one that is left half-way is finalized late, by the event loop.
    """

    def __init__(self, length: int, size: int = _RUN) -> None:
        self._length, self._size, self._start = length, size, 0

    async def __anext__(self) -> slice:
        start, self._start = self._start, self._start + self._size
        if start >= self._length:
            raise StopAsyncIteration
        if start:
            await anyio.lowlevel.checkpoint()
        return slice(start, self._start)


@dataclass(frozen=True)
class Columns:
    snapshots: Observation = ()
    ids: list[str] = field(default_factory=list)
    revisions: list[str] = field(default_factory=list)
    cwds: list[str | None] = field(default_factory=list)

    async def of_next(self, observation: Observation) -> "Columns":
        """The columns of a later observation. A run of the very same objects is not read again."""
        later = Columns(observation)
        async for run in Runs(len(observation), 16 * _RUN):
            snapshots, before = observation[run], self.snapshots[run]
            if len(snapshots) == len(before) and all(map(is_, snapshots, before)):
                later.ids.extend(self.ids[run])
                later.revisions.extend(self.revisions[run])
                later.cwds.extend(self.cwds[run])
            else:
                later.ids.extend(map(attrgetter("header.id"), snapshots))
                later.revisions.extend(map(attrgetter("revision"), snapshots))
                later.cwds.extend(map(attrgetter("header.cwd"), snapshots))
        return later


async def unstable_ids(first: Columns, second: Columns, *, distinct: int) -> set[str]:
    """The ids that are not once in each, with one revision. `first` has `distinct` ids."""
    if first.ids == second.ids and distinct == len(first.ids):  # As nearly always.
        return set(compress(first.ids, map(ne, first.revisions, second.revisions)))
    later = dict(zip(second.ids, second.revisions, strict=True))
    unstable = set(compress(first.ids, map(ne, first.revisions, map(later.get, first.ids))))
    for ids, count in ((first.ids, distinct), (second.ids, len(later))):
        if count < len(ids):
            await anyio.lowlevel.checkpoint()
            unstable.update([key for key, times in Counter(ids).items() if times > 1])
    return unstable
