"""The freeze: cheap checks, one full read under watch, then the same checks again."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import anyio

from coldsnap.actors.mailbox import Alarm
from coldsnap.actors.source_actors import MemoryActors, SourceActors
from coldsnap.pipeline import rules
from coldsnap.pipeline.locator import Locator
from coldsnap.pipeline.watch import DriftWatch
from coldsnap.ports import (
    BackendError,
    FrozenInput,
    Generation,
    SessionHeader,
    SessionRefused,
    Snapshot,
    Workspace,
)
from coldsnap.ports.sessions import Inspected


@dataclass(frozen=True)
class Coordinator:
    """Runs in the caller's task. It only waits for replies, which any cancellation may end."""

    locator: Locator
    memory: MemoryActors
    watches: Mapping[SourceActors, DriftWatch]
    operational_cwds: frozenset[str]
    version: str

    async def freeze(self, session_id: str) -> FrozenInput:
        began = anyio.current_time()
        source, snapshot = await self._observe(session_id)  # 1
        require_unchanged = partial(
            self.require_unchanged, snapshot.header, snapshot.revision, source
        )
        await self._require_idle(source, session_id)  # 2
        workspace = await self._resolve(snapshot.header)  # 3
        usual = anyio.current_time() - began
        async with self.watches[source].watching(require_unchanged, usual) as drift:
            inspected = await self._inspect(source, snapshot, drift)  # 4
            generation = await self._capture(session_id, workspace, drift)  # 5
        await require_unchanged()  # 6
        return FrozenInput(
            review_id=rules.review_id(self.version, session_id, snapshot.revision, workspace.key),
            consolidator_version=self.version,
            session_id=session_id,
            header=snapshot.header,
            source_revision=snapshot.revision,
            events=inspected.events,
            inherited=inspected.inherited,
            workspace=workspace,
            generation=generation,
        )

    async def require_unchanged(
        self, header: SessionHeader, revision: str, source: SourceActors | None = None
    ) -> None:
        """Observe, then probe. A revision never comes back, so equal means untouched."""
        found = await self.locator.find(header.id, source)
        source = source or (found[0][0] if found else self.locator.only)
        live = source is not None and await self._is_live(source, header.id)
        seen = [snapshot for holder, snapshot in found if holder is source or len(found) > 1]
        if code := rules.drift(header, revision, seen=seen, live=live):
            raise SessionRefused(code, header.id)

    async def _observe(self, session_id: str) -> tuple[SourceActors, Snapshot]:
        found = await self.locator.find(session_id)
        if len(found) != 1:
            raise SessionRefused("ambiguous" if found else "not-found", session_id)
        return found[0]

    async def _is_live(self, source: SourceActors, session_id: str) -> bool:
        return session_id in await source.probe(frozenset([session_id]))

    async def _require_idle(self, source: SourceActors, session_id: str) -> None:
        if await self._is_live(source, session_id):
            raise SessionRefused("live", session_id)

    async def _resolve(self, header: SessionHeader) -> Workspace:
        if header.cwd is None:
            raise SessionRefused("missing-cwd", header.id)
        if rules.may_resolve(header.cwd, self.operational_cwds):
            workspaces = await self.memory.resolve(frozenset([header.cwd]))
            if header.cwd in workspaces:
                return workspaces[header.cwd]
        raise SessionRefused("workspace-unavailable", header.id)

    async def _inspect(self, source: SourceActors, snapshot: Snapshot, drift: Alarm) -> Inspected:
        session_id = snapshot.header.id
        try:
            inspected = await source.inspect(session_id, drift)
            if inspected.header != snapshot.header:
                raise SessionRefused("inspection-mismatch", session_id)
            if inspected.revision not in (None, snapshot.revision):
                raise SessionRefused("unstable", session_id)
        except (BackendError, SessionRefused) as error:
            if error is drift.error:
                raise
            # A log caught mid-write is not corrupt: if the source drifted, that is the answer.
            with suppress(BackendError):
                await self.require_unchanged(snapshot.header, snapshot.revision, source)
            raise
        return inspected

    async def _capture(self, session_id: str, workspace: Workspace, drift: Alarm) -> Generation:
        generation = await self.memory.read_generation(workspace, drift)
        if generation is None:
            raise SessionRefused("workspace-unavailable", session_id)
        return generation
