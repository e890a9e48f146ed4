"""A Host's own ports, with the released methods and no others."""

from collections import defaultdict

import pytest

from coldsnap import (
    Generation,
    Inspection,
    SessionHeader,
    Snapshot,
    TargetConflict,
    open_pipeline,
    turn_events,
    workspace_for,
)
from coldsnap.adapters.inmemory import InMemoryReviews
from coldsnap.consolidation import Reviewer
from tests.released.support import ObedientModel


class Sessions:
    def __init__(self):
        self._header = SessionHeader(id="chat", created_at=1, cwd="/srv/shop")
        self.events = []

    async def list_snapshots(self):
        return [Snapshot(header=self._header, revision=str(len(self.events)))]

    async def inspect(self, session_id):
        events = [{**event, "seq": seq} for seq, event in enumerate(self.events)]
        return Inspection(header=self._header, events=events)


class Agents:
    async def live(self, session_ids):
        return set()


class Memory:
    def __init__(self):
        self._generations = defaultdict(lambda: Generation(revision="0"))

    async def resolve(self, cwd):
        return workspace_for(cwd)

    async def read(self, workspace):
        return self._generations[workspace.key]

    async def commit(self, workspace, records, *, expected):
        if self._generations[workspace.key].revision != expected:
            raise TargetConflict("the memory has changed")
        generation = Generation(revision=str(int(expected) + 1), records=tuple(records))
        self._generations[workspace.key] = generation
        return generation


class MemoryWithLedger(Memory):
    def __init__(self):
        super().__init__()
        self._tokens = set()

    async def commit_once(self, workspace, records, *, expected, token):
        generation = await self.commit(workspace, records, expected=expected)
        self._tokens.add((workspace.key, token))
        return generation

    async def landed(self, workspace, token):
        return (workspace.key, token) in self._tokens


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["trio", "asyncio"])
@pytest.mark.parametrize("kind", [Memory, MemoryWithLedger])
async def test_review_and_undo(kind, anyio_backend):
    sessions, memory, reviews, model = Sessions(), kind(), InMemoryReviews(), ObedientModel()

    async def remembered():
        return [each.name for each in (await memory.read(workspace_for("/srv/shop"))).records]

    async with open_pipeline(sessions, Agents(), memory, receipts=reviews) as pipeline:
        reviewer = Reviewer(pipeline, memory, model, reviews)
        sessions.events += turn_events(user="set first=1;", assistant="Noted.")
        first = await reviewer.commit(await reviewer.propose("chat"))
        sessions.events += turn_events(user="set second=2;", assistant="Noted.")
        [second] = (await reviewer.review_all(idle=0)).receipts
        assert (first.state, second.state) == ("committed", "committed")
        assert await remembered() == ["first", "second"]
        [row] = (await pipeline.catalog.list()).sessions
        assert row.latest_receipt.review_id == second.review_id

        assert (await reviewer.undo(first.review_id)).state == "undone"
        assert (await reviewer.review_all(idle=0)).receipts == ()
        assert await remembered() == ["second"]
        assert model.orders == ["set first=1", "set second=2"]
