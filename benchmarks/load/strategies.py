"""Three ways to freeze over the same ports, with the calls to those ports counted."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import anyio

from coldsnap import Event, EventLog, Pipeline, SessionRefused, Snapshot
from coldsnap.ports.events import event_json

ACTORS, SEQUENTIAL, OBSERVE_ONCE = STRATEGIES = ("coldsnap", "sequential", "observe once")

Freeze = Callable[[str], Awaitable[tuple[str, Sequence[Event]]]]


class Counted:
    """Stands for all three ports."""

    def __init__(self, sessions: Any, agents: Any, memory: Any) -> None:
        self.calls = Counter[str]()
        self.cancelled = Counter[str]()
        self.list_snapshots = self._counting(sessions.list_snapshots)
        self.inspect = self._counting(sessions.inspect)
        self.live = self._counting(agents.live)
        self.resolve, self.read, self.commit = memory.resolve, memory.read, memory.commit
        lookup = getattr(sessions, "snapshots_of", None)
        self.snapshots_of = lookup and self._counting(lookup)

    def _counting(self, method: Any) -> Any:
        async def call(*arguments: object) -> Any:
            self.calls[method.__name__] += 1
            try:
                return await method(*arguments)
            except anyio.get_cancelled_exc_class():
                self.cancelled[method.__name__] += 1
                raise

        return call


def freezer(strategy: str, pipeline: Pipeline, ports: Counted) -> Freeze:
    async def with_actors(session_id: str) -> tuple[str, Sequence[Event]]:
        frozen = await pipeline.consolidator.prepare(session_id)
        return frozen.source_revision, frozen.events

    async def observe(session_id: str) -> list[Snapshot]:
        if ports.snapshots_of:
            return list(await ports.snapshots_of([session_id]))
        return [each for each in await ports.list_snapshots() if each.header.id == session_id]

    async def require_idle(session_id: str) -> None:
        if await ports.live([session_id]):
            raise SessionRefused("live", session_id)

    async def without_actors(session_id: str) -> tuple[str, Sequence[Event]]:
        if len(first := await observe(session_id)) != 1:
            raise SessionRefused("ambiguous" if first else "not-found", session_id)
        await require_idle(session_id)
        workspace = await ports.resolve(first[0].header.cwd)
        events = (await ports.inspect(session_id)).events
        if not isinstance(events, EventLog):
            events = EventLog(event_json(event, seq) for seq, event in enumerate(events))
        await ports.read(workspace)
        if strategy == SEQUENTIAL:
            second = await observe(session_id)
            await require_idle(session_id)
            if [each.revision for each in second] != [first[0].revision]:
                raise SessionRefused("unstable", session_id)
        return first[0].revision, events

    return with_actors if strategy == ACTORS else without_actors
