"""Ports that live in this process: for embedding, the demo and your own tests.

Use them from the thread of the event loop.
"""

import os
from collections import Counter
from collections.abc import (
    AsyncIterator,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
    Set,
)
from contextlib import asynccontextmanager, contextmanager
from itertools import count
from typing import Any
from uuid import UUID
from weakref import WeakValueDictionary

import anyio
from anyio.lowlevel import checkpoint

from coldsnap.journal.heads import Heads
from coldsnap.journal.sqlite import SqliteJournal
from coldsnap.ports import (
    BackendError,
    Event,
    EventLog,
    Generation,
    Inspection,
    MemoryRecord,
    SessionHeader,
    SessionRefused,
    Snapshot,
    TargetConflict,
    Workspace,
    workspace_for,
)
from coldsnap.ports.events import event_json, numbered
from coldsnap.ports.memory import in_name_order
from coldsnap.ports.results import ReceiptSummary
from coldsnap.ports.reviews import Result, Transaction
from coldsnap.ports.sources import Problem
from coldsnap.runtime.clock import now
from coldsnap.runtime.threads import run_blocking

__all__ = ["InMemoryAgents", "InMemoryMemory", "InMemoryReviews", "InMemorySessions"]

Events = Iterable[Event | Mapping[str, Any]]


def _revisions() -> Iterator[str]:
    """Tokens that never repeat, in this store or between two."""
    source = os.urandom(8).hex()
    return (f"{source}:{number}" for number in count(1))


class InMemorySessions:
    """A `SessionPersistence` with lookup. Each write is all or nothing, and copies its events."""

    def __init__(self) -> None:
        self._snapshots: dict[str, Snapshot] = {}
        self._logs: dict[str, list[bytes]] = {}
        self._revisions = _revisions()

    def create(
        self,
        session_id: str,
        *,
        cwd: str | None,
        events: Events = (),
        title: str | None = None,
        created_at: int | None = None,
        subagent: bool = False,
    ) -> None:
        """Raises ValueError if the id is taken."""
        if session_id in self._snapshots:
            raise ValueError(f"Session {session_id!r} already exists")
        created_at = now() if created_at is None else created_at
        header = SessionHeader(id=session_id, created_at=created_at, cwd=cwd, subagent=subagent)
        lines = _lines(events, 0)
        self._publish(header, title)
        self._logs[session_id] = lines

    def append(self, session_id: str, events: Events) -> None:
        """Add events, giving each its `seq`, and a `time` if it has none."""
        snapshot = self._existing(session_id)
        self._logs[session_id] += _lines(events, len(self._logs[session_id]))
        self._publish(snapshot.header, snapshot.title)

    def replace(self, session_id: str, events: Events) -> None:
        """Put another log in place of the Session's."""
        snapshot = self._existing(session_id)
        self._logs[session_id] = _lines(events, 0)
        self._publish(snapshot.header, snapshot.title)

    def delete(self, session_id: str) -> None:
        self._existing(session_id)
        del self._snapshots[session_id], self._logs[session_id]

    async def list_snapshots(self) -> Sequence[Snapshot]:
        return list(self._snapshots.values())

    async def snapshots_of(self, session_ids: Collection[str]) -> Sequence[Snapshot]:
        return [self._snapshots[key] for key in set(session_ids) if key in self._snapshots]

    async def inspect(self, session_id: str) -> Inspection:
        if (snapshot := self._snapshots.get(session_id)) is None:
            raise BackendError(f"Session {session_id!r} does not exist")
        events = EventLog(self._logs[session_id])
        return Inspection(header=snapshot.header, events=events, revision=snapshot.revision)

    def _existing(self, session_id: str) -> Snapshot:
        if session_id not in self._snapshots:
            raise SessionRefused("not-found", session_id)
        return self._snapshots[session_id]

    def _publish(self, header: SessionHeader, title: str | None) -> None:
        self._snapshots[header.id] = Snapshot(
            header=header, revision=next(self._revisions), modified_at=now(), title=title
        )


def _lines(events: Events, start: int) -> list[bytes]:
    moment = now()
    return [
        event_json({"time": moment, **numbered(event, seq)}, seq)
        for seq, event in enumerate(events, start)
    ]


class InMemoryAgents:
    """An `AgentRegistry` for a Host whose Agents all run in this process."""

    def __init__(self) -> None:
        self._running = Counter[str]()

    @contextmanager
    def running(self, session_id: str | UUID) -> Iterator[None]:
        """The Session is live until every block that was entered for it has ended."""
        session_id = str(session_id)
        self._running[session_id] += 1
        try:
            yield
        finally:
            self._running[session_id] -= 1
            if not self._running[session_id]:
                del self._running[session_id]

    async def live(self, session_ids: Collection[str]) -> Set[str]:
        return frozenset(session_ids).intersection(self._running)


class InMemoryMemory:
    """A `MemoryStore` with a `CommitLedger`. Nothing outlives the process."""

    def __init__(self) -> None:
        self._revisions = _revisions()
        self._empty = Generation(revision=next(self._revisions))
        self._generations: dict[str, Generation] = {}
        self._landed: set[tuple[str, str]] = set()

    async def resolve(self, cwd: str) -> Workspace:
        return workspace_for(cwd)

    async def read(self, workspace: Workspace) -> Generation:
        return self._generations.get(workspace.key, self._empty)

    async def commit(
        self, workspace: Workspace, records: Sequence[MemoryRecord], *, expected: str
    ) -> Generation:
        ordered = in_name_order(records)
        current = self._generations.get(workspace.key, self._empty)
        if current.revision != expected:
            raise TargetConflict(f"the memory of {workspace.name!r} has changed since it was read")
        if ordered != current.records:
            current = Generation(revision=next(self._revisions), records=ordered)
            self._generations[workspace.key] = current
        return current

    async def commit_once(
        self, workspace: Workspace, records: Sequence[MemoryRecord], *, expected: str, token: str
    ) -> Generation:
        generation = await self.commit(workspace, records, expected=expected)
        self._landed.add((workspace.key, token))
        return generation

    async def workspace_keys(self) -> Sequence[str]:
        return list(self._generations)

    async def landed(self, workspace: Workspace, token: str) -> bool:
        return (workspace.key, token) in self._landed


class InMemoryReviews:
    """For tests, and for Hosts whose memory does not outlive the process either."""

    def __init__(self) -> None:
        self._journal = SqliteJournal.in_memory()
        self._heads = Heads()
        self._locks: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()

    async def read(self, work: Callable[[Transaction], Result]) -> Result:
        return await run_blocking(lambda: self._journal.transact(work, write=False))

    async def write(self, work: Callable[[Transaction], Result]) -> Result:
        return await run_blocking(lambda: self._journal.transact(work, write=True))

    async def compact(self) -> None:
        await checkpoint()  # Nothing is on a disk.

    async def latest_receipts(self, revisions: Mapping[str, str]) -> Mapping[str, ReceiptSummary]:
        return await self._heads.latest_receipts(self, revisions)

    async def problems(self) -> Sequence[Problem]:
        return ()

    @asynccontextmanager
    async def lock(self, name: str) -> AsyncIterator[None]:
        lock = self._locks.setdefault(name, anyio.Lock())
        async with lock:
            yield

    @asynccontextmanager
    async def try_lock(self, name: str) -> AsyncIterator[bool]:
        lock = self._locks.setdefault(name, anyio.Lock())
        if lock.locked():
            yield False
        else:
            async with lock:
                yield True
