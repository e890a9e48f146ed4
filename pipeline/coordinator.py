"""The freeze: cheap checks, one full read under watch, then the same checks again."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import anyio

from coldsnap.actors.crew import Crew
from coldsnap.actors.inspector import Inspected
from coldsnap.pipeline import rules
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


@dataclass(frozen=True)
class Coordinator:
    crew: Crew
    watch: DriftWatch
    operational_cwds: frozenset[str]
    version: str

    async def freeze(self, session_id: str) -> FrozenInput:
        began = anyio.current_time()
        snapshot = await self._observe(session_id)  # 1
        require_unchanged = partial(self.require_unchanged, snapshot.header, snapshot.revision)
        await self._require_idle(session_id)  # 2
        workspace = await self._resolve(snapshot.header)  # 3
        async with self.watch.watching(require_unchanged, usual=anyio.current_time() - began):
            inspected = await self._inspect(snapshot)  # 4
            generation = await self._capture(session_id, workspace)  # 5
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

    async def require_unchanged(self, header: SessionHeader, revision: str) -> None:
        """Observe, then probe. A revision never comes back, so equal means untouched."""
        seen = await self.crew.observe(header.id)
        live = await self._is_live(header.id)
        if code := rules.drift(header, revision, seen=seen, live=live):
            raise SessionRefused(code, header.id)

    async def _observe(self, session_id: str) -> Snapshot:
        seen = await self.crew.observe(session_id)
        if len(seen) != 1:
            raise SessionRefused("ambiguous" if seen else "not-found", session_id)
        return seen[0]

    async def _is_live(self, session_id: str) -> bool:
        return session_id in await self.crew.probe(frozenset([session_id]))

    async def _require_idle(self, session_id: str) -> None:
        if await self._is_live(session_id):
            raise SessionRefused("live", session_id)

    async def _resolve(self, header: SessionHeader) -> Workspace:
        if header.cwd is None:
            raise SessionRefused("missing-cwd", header.id)
        if rules.may_resolve(header.cwd, self.operational_cwds):
            workspaces = await self.crew.resolve(frozenset([header.cwd]))
            if header.cwd in workspaces:
                return workspaces[header.cwd]
        raise SessionRefused("workspace-unavailable", header.id)

    async def _inspect(self, snapshot: Snapshot) -> Inspected:
        session_id = snapshot.header.id
        try:
            inspected = await self.crew.inspect(session_id)
            if inspected.header != snapshot.header:
                raise SessionRefused("inspection-mismatch", session_id)
            if inspected.revision not in (None, snapshot.revision):
                raise SessionRefused("unstable", session_id)
        except (BackendError, SessionRefused):
            # A log caught mid-write is not corrupt: if the source drifted, that is the answer.
            with suppress(BackendError):
                await self.require_unchanged(snapshot.header, snapshot.revision)
            raise
        return inspected

    async def _capture(self, session_id: str, workspace: Workspace) -> Generation:
        generation = await self.crew.read_generation(workspace)
        if generation is None:
            raise SessionRefused("workspace-unavailable", session_id)
        return generation
