"""How to write to the store behind each of our adapters."""

import os
from contextlib import asynccontextmanager

import anyio

from coldsnap.adapters.dsh import DshHome
from coldsnap.adapters.handles import HandleSessions
from coldsnap.adapters.inmemory import InMemoryAgents, InMemorySessions
from tests.dsh import homes

CWD = "/srv/shop"


def note(text):
    return [{"type": "note", "data": {"text": text}}]


class InMemoryHarness:
    def __init__(self, store=None):
        self.sessions = self.store = store or InMemorySessions()
        self.agents = InMemoryAgents()

    async def append(self, session_id, text):
        if await InMemorySessions.snapshots_of(self.store, [session_id]):
            self.store.append(session_id, note(text))
        else:
            self.store.create(session_id, cwd=CWD, events=note(text))

    async def replace(self, session_id, text):
        self.store.replace(session_id, note(text))

    async def delete(self, session_id):
        self.store.delete(session_id)

    @asynccontextmanager
    async def running(self, session_id):
        with self.agents.running(session_id):
            yield


class TwoStepHarness(InMemoryHarness):
    """Each text is pending for a while before it is appended."""

    async def append_pending(self, session_id, text):
        self.store.pending = note(text)

    async def append(self, session_id, text):
        await self.append_pending(session_id, text)
        await anyio.sleep(0.01)
        self.store.pending = ()
        await super().append(session_id, text)


class Handle:
    def __init__(self, inspection):
        self.header, self.revision = inspection.header, inspection.revision
        self._events = [event.to_dict() for event in inspection.events]

    async def read(self):
        return self._events

    async def close(self):
        pass


class HandleHarness(InMemoryHarness):
    def __init__(self):
        super().__init__()
        self.sessions = HandleSessions(self)

    async def list(self):
        return [snapshot.model_dump() for snapshot in await self.store.list_snapshots()]

    async def open(self, session_id, mode):
        return Handle(await self.store.inspect(session_id))


class SqlHarness:
    def __init__(self, store):
        self.store, self.sessions, self.agents = store, store.sessions, store.agents
        self.memory, self.reviews, self.running = store.memory, store.reviews, store.run

    async def append(self, session_id, text):
        async with self.store.run(session_id, cwd=CWD) as session:
            await session.append(note(text))

    async def replace(self, session_id, text):
        await self.delete(session_id)
        await self.append(session_id, text)

    async def delete(self, session_id):
        await self.store.delete(session_id)


class DshHarness:
    def __init__(self, path):
        self.home = homes.Home(path)
        self.sessions = self.agents = DshHome(path, quiet_for=0)
        self._logs = {}

    async def append(self, session_id, text):
        log, count = self._logs.get(session_id) or (self.home.write(session_id), 0)
        homes.append(log, homes.numbered(note(text), count))
        self._logs[session_id] = log, count + 1

    async def replace(self, session_id, text):
        log, _ = self._logs[session_id]
        before = log.stat()
        self.home.write(session_id, homes.numbered(note(text)))
        os.utime(log, ns=(before.st_atime_ns, before.st_mtime_ns))  # As `cp -p` would.
        self._logs[session_id] = log, 1

    async def delete(self, session_id):
        self.home.delete(session_id)
        del self._logs[session_id]

    @asynccontextmanager
    async def running(self, session_id):
        if session_id not in self._logs:
            await self.append(session_id, "started")
        with self.home.holding(session_id):
            yield
