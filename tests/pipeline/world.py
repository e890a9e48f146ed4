"""All three ports in one fake that records its calls, and lets a test step into any of them."""

from collections import Counter, defaultdict
from contextlib import asynccontextmanager
from itertools import count

import anyio
import pytest

import coldsnap
from coldsnap import Generation, Inspection, SessionHeader, SessionRefused, Snapshot

# The port calls of a quick freeze, in order, as (name, occurrence).
FREEZE_CALLS = [
    ("observe", 1),
    ("live", 1),
    ("resolve", 1),
    ("inspect", 1),
    ("read", 1),
    ("observe", 2),
    ("live", 2),
]
NO_WATCH = 1e6


class World:
    """A list-only backend whose inspections do not name their revision."""

    def __init__(self, *session_ids):
        self.snapshots = []
        self.events = {}
        self.running = set()
        self.unavailable = set()
        self.generation = Generation(revision="g1")
        self.calls = []
        self.counts = Counter()
        self.active = Counter()
        self.peak = Counter()
        self.cancelled = Counter()
        self.latency = defaultdict(float)
        self._hooks = {}
        self._revisions = (f"r{number}" for number in count(1))
        for session_id in session_ids:
            self.add(session_id)

    def add(self, session_id, cwd="/srv/shop", created_at=1, **optional):
        header = SessionHeader(id=session_id, created_at=created_at, cwd=cwd)
        self.snapshots.append(Snapshot(header=header, revision=next(self._revisions), **optional))
        self.events[session_id] = [{"type": "note", "time": 1, "data": {"of": session_id}}]

    def change(self, session_id, **fields):
        self.snapshots[:] = [
            snapshot.model_copy(update=fields) if snapshot.header.id == session_id else snapshot
            for snapshot in self.snapshots
        ]

    def append(self, session_id):
        self.events[session_id].append({"type": "note", "time": 2, "data": {}})
        self.change(session_id, revision=next(self._revisions))

    def delete(self, session_id):
        self.snapshots[:] = [each for each in self.snapshots if each.header.id != session_id]

    def at(self, name, occurrence, action, phase="before"):
        """Run `action` in that call: before the port looks at its state, or after."""
        self._hooks[name, occurrence, phase] = action

    async def _call(self, name, answer):
        self.calls.append(name)
        self.counts[name] += 1
        occurrence = self.counts[name]
        self.active[name] += 1
        self.peak[name] = max(self.peak[name], self.active[name])
        try:
            await self._hook(name, occurrence, "before")
            result = answer()
            await anyio.sleep(self.latency[name])
            await self._hook(name, occurrence, "after")
            return result
        except anyio.get_cancelled_exc_class():
            self.cancelled[name] += 1
            raise
        finally:
            self.active[name] -= 1

    async def _hook(self, *key):
        if (action := self._hooks.get(key)) and hasattr(result := action(), "__await__"):
            await result

    async def list_snapshots(self):
        return await self._call("observe", lambda: list(self.snapshots))

    async def inspect(self, session_id):
        return await self._call("inspect", lambda: self.inspection_of(session_id))

    def inspection_of(self, session_id):
        header = {each.header.id: each.header for each in self.snapshots}[session_id]
        return Inspection(header=header, events=self.events[session_id])

    async def live(self, session_ids):
        return await self._call("live", lambda: self.running & set(session_ids))

    async def resolve(self, cwd):
        def answer():
            if cwd in self.unavailable:
                raise coldsnap.WorkspaceUnavailable(cwd)
            return coldsnap.workspace_for(cwd)

        return await self._call("resolve", answer)

    async def read(self, workspace):
        return await self._call("read", lambda: self.generation)

    def pipeline(self, drift_interval=NO_WATCH, **options):
        return coldsnap.open_pipeline(self, self, self, drift_interval=drift_interval, **options)

    async def prepare(self, session_id="s", **options):
        async with self.pipeline(**options) as pipeline:
            return await pipeline.consolidator.prepare(session_id)

    async def rows(self, **options):
        async with self.pipeline(**options) as pipeline:
            return (await pipeline.catalog.list()).sessions

    async def reasons(self, **options):
        return {row.session_id: row.reason for row in await self.rows(**options)}


class LookupWorld(World):
    async def list_snapshots(self):
        self.counts["list"] += 1
        return await super().list_snapshots()

    async def snapshots_of(self, session_ids):
        return await self._call(
            "observe", lambda: [each for each in self.snapshots if each.header.id in session_ids]
        )


class Gate:
    """A hook that holds its call until it is opened."""

    def __init__(self):
        self.reached = anyio.Event()
        self.opened = anyio.Event()

    async def __call__(self):
        self.reached.set()
        await self.opened.wait()


def fail(error):
    def action():
        raise error

    return action


@asynccontextmanager
async def refused(code):
    with pytest.raises(SessionRefused) as caught:
        yield
    assert caught.value.code == code
