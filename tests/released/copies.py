"""Opens a copy of a released store.

A Session's revision names its inode or its database, and so does that of SQL memory. So a copy
is a store restored from a backup: each Session looks written to, and has a new review id. With
`in_place`, the ports show the revisions that the release saw, as after an upgrade.
"""

from contextlib import asynccontextmanager
from dataclasses import dataclass

from coldsnap import connect, open_pipeline, workspace_for
from coldsnap.consolidation import Reviewer
from tests.released.support import ObedientModel, recorded


class SessionsInPlace:
    def __init__(self, sessions, revisions):
        self._sessions = sessions
        self._revisions = revisions

    def _as_released(self, value):
        return value.model_copy(update={"revision": self._revisions[value.header.id]})

    async def list_snapshots(self):
        return [self._as_released(each) for each in await self._sessions.list_snapshots()]

    async def inspect(self, session_id):
        return self._as_released(await self._sessions.inspect(session_id))


class SqlMemoryInPlace:
    """Renames only the database's identity in `sql:IDENTITY:STAMP`: the stamp is stored data."""

    def __init__(self, memory, released, present):
        self._memory = memory
        self._released, self._present = released.split(":")[1], present.split(":")[1]
        self.resolve, self.landed = memory.resolve, memory.landed

    def _as_released(self, generation):
        revision = generation.revision.replace(self._present, self._released)
        return generation.model_copy(update={"revision": revision})

    async def read(self, workspace):
        return self._as_released(await self._memory.read(workspace))

    async def commit(self, workspace, records, *, expected):
        expected = expected.replace(self._released, self._present)
        return self._as_released(await self._memory.commit(workspace, records, expected=expected))

    async def commit_once(self, workspace, records, *, expected, token):
        expected = expected.replace(self._released, self._present)
        return self._as_released(
            await self._memory.commit_once(workspace, records, expected=expected, token=token)
        )


class Host:
    def __init__(self, connection, pipeline, memory):
        self.connection, self.pipeline, self.memory = connection, pipeline, memory
        self.model = ObedientModel()
        self.reviewer = Reviewer(pipeline, memory, self.model, connection.reviews)

    async def review(self, session_id, **options):
        return await self.reviewer.commit(await self.reviewer.propose(session_id, **options))

    async def remembered(self, folder):
        generation = await self.memory.read(workspace_for(f"/srv/{folder}"))
        return {each.name: each.content.rstrip("\n") for each in generation.records}


@dataclass
class Copy:
    kind: str
    source: str

    def __post_init__(self):
        self.released = recorded(self.kind)

    def receipts(self):
        """Each Session's newest receipt, as the release read it."""
        workspaces = self.released["contents"]["workspaces"].values()
        return {each["sessionId"]: each for w in workspaces for each in reversed(w["receipts"])}

    def review_id(self, session_id):
        return self.receipts()[session_id]["reviewId"]

    @asynccontextmanager
    async def open(self, *, in_place=False):
        async with connect(self.source, quiet_for=0) as connection:
            memory, revisions = connection.memory, self.released["revisions"]
            if not in_place:
                yield Host(connection, connection, memory)
                return
            if self.kind != "markdown":
                present = (await memory.read(workspace_for("/srv/shop"))).revision
                memory = SqlMemoryInPlace(memory, revisions["memory"]["/srv/shop"], present)
            sessions = SessionsInPlace(connection.sessions, revisions["sessions"])
            async with open_pipeline(
                sessions, connection.agents, memory, receipts=connection.reviews
            ) as pipeline:
                yield Host(connection, pipeline, memory)
