"""Ports in memory that take as long as a database across a network would."""

import random
from collections.abc import Collection, Sequence, Set
from itertools import count

import anyio

from benchmarks.load.writer import cwd, session_id
from coldsnap import BackendError, Inspection, SessionHeader, Snapshot

CONNECTIONS = 32
QUERY_SECONDS = 0.001
LISTING_SECONDS = 0.02
# Most logs are short, and one in twenty is long.
READING_SECONDS, READING_WEIGHTS = (0.003, 0.2), (19, 1)


class ListOnly:
    """Its inspections name no revision, so only the second observation can tell what they read."""

    can_duplicate = True

    def __init__(self, seed: int) -> None:
        self.reading_planned = self.reading_saved = 0.0
        self._snapshots: dict[str, Snapshot] = {}
        self._copies: dict[str, Snapshot] = {}
        self._logs: dict[str, tuple[str, ...]] = {}
        self._running: set[str] = set()
        self._revisions = map(str, count())
        self._connections = anyio.Semaphore(CONNECTIONS, fast_acquire=True)
        self._rng = random.Random(seed)

    async def put(self, number: int, texts: Sequence[str]) -> str:
        header = SessionHeader(id=session_id(number), created_at=number, cwd=cwd(number))
        return self._publish(header, tuple(texts))

    async def append(self, number: int, first_seq: int, texts: Sequence[str]) -> str:
        key = session_id(number)
        return self._publish(self._snapshots[key].header, (*self._logs[key], *texts))

    def _publish(self, header: SessionHeader, texts: tuple[str, ...]) -> str:
        self._logs[header.id] = texts
        self._snapshots[header.id] = Snapshot(header=header, revision=next(self._revisions))
        return self._snapshots[header.id].revision

    async def delete(self, number: int) -> None:
        del self._snapshots[session_id(number)], self._logs[session_id(number)]

    async def set_duplicated(self, number: int, duplicated: bool) -> None:
        key = session_id(number)
        if duplicated:
            self._copies[key] = self._snapshots[key]
        else:
            del self._copies[key]

    async def start(self, number: int) -> bool:
        self._running.add(session_id(number))
        return True

    async def stop(self, number: int) -> None:
        self._running.remove(session_id(number))

    async def _query(self, seconds: float) -> None:
        async with self._connections:
            await anyio.sleep(seconds)

    async def list_snapshots(self) -> Sequence[Snapshot]:
        await self._query(LISTING_SECONDS)
        return [*self._snapshots.values(), *self._copies.values()]

    async def live(self, session_ids: Collection[str]) -> Set[str]:
        await self._query(QUERY_SECONDS)
        return self._running.intersection(session_ids)

    async def inspect(self, key: str) -> Inspection:
        [seconds] = self._rng.choices(READING_SECONDS, READING_WEIGHTS)
        async with self._connections:
            self.reading_planned += seconds
            due = anyio.current_time() + seconds
            try:
                await anyio.sleep(seconds)
            finally:
                self.reading_saved += max(due - anyio.current_time(), 0)
        if key not in self._logs:
            raise BackendError(f"{key} does not exist")
        events = [{"type": "note", "data": text} for text in self._logs[key]]
        return Inspection(header=self._snapshots[key].header, events=events)


class WithLookup(ListOnly):
    async def snapshots_of(self, session_ids: Collection[str]) -> Sequence[Snapshot]:
        await self._query(QUERY_SECONDS)
        places = (self._snapshots, self._copies)
        return [place[key] for place in places for key in session_ids if key in place]
