"""What a Host holds: `open_pipeline`, and the two objects that it gives."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio.lowlevel

from coldsnap.actors.group import open_actor_group
from coldsnap.actors.source_actors import MemoryActors, SourceActors
from coldsnap.pipeline.catalog import Cataloguer
from coldsnap.pipeline.coordinator import Coordinator
from coldsnap.pipeline.locator import Locator
from coldsnap.pipeline.sources import CombinedSources, Patience
from coldsnap.pipeline.watch import DriftWatch
from coldsnap.ports import (
    AgentRegistry,
    Catalog,
    FrozenInput,
    Limits,
    MemoryStore,
    ReceiptIndex,
    SessionHeader,
    SessionPersistence,
    Snapshot,
)
from coldsnap.ports._internal.paths import absolute, comparable
from coldsnap.ports.limits import DEFAULT_LIMITS
from coldsnap.ports.sources import Source

Directory = str | os.PathLike[str]

CONSOLIDATOR_VERSION = "coldsnap-1"


class SessionCatalog:
    """Lists which Sessions are safe to consolidate, and why the others are not."""

    def __init__(self, ask: Callable[[None], Awaitable[Catalog]]) -> None:
        self._ask = ask

    async def list(self) -> Catalog:
        """Every Session, newest first. Safe to show a Browser. Reads no log and writes nothing.

        Raises BackendError if every source fails, or the memory does. Cancelling stops the work
        that nobody else awaits.
        """
        return await self._ask(None)


class SessionConsolidator:
    """Freezes a Session. For the Host only: a frozen input holds raw events and a cwd."""

    def __init__(
        self,
        freeze: Callable[[str], Awaitable[FrozenInput]],
        recheck: Callable[[tuple[SessionHeader, str]], Awaitable[None]],
        observe: Callable[[], Awaitable[Sequence[Snapshot]]] | None = None,
    ) -> None:
        self._observe = observe
        self._freeze = freeze
        self._recheck = recheck

    async def prepare(self, session_id: str) -> FrozenInput:
        """One source revision of an idle Session, with one generation of its Workspace.

        Raises SessionRefused, or BackendError if a port fails. Writes nothing, so it is safe to
        cancel at any point; that stops the work that nobody else awaits.
        """
        if not isinstance(session_id, str):
            raise TypeError(f"prepare() takes a Session id, not a {type(session_id).__name__}")
        return await self._freeze(session_id)

    async def observe(self) -> Sequence[Snapshot]:
        """One listing, with revisions, less any source that fails. It authorizes nothing."""
        if self._observe is None:
            raise TypeError("observe() needs a consolidator that open_pipeline made")
        return await self._observe()

    async def recheck(self, frozen: FrozenInput) -> None:
        """Raise SessionRefused (`live` or `unstable`) unless the source is still that one."""
        await self._recheck((frozen.header, frozen.source_revision))


@dataclass(frozen=True)
class Pipeline:
    """Usable from any task of the same event loop, until the `async with` block ends."""

    catalog: SessionCatalog
    consolidator: SessionConsolidator


@asynccontextmanager
async def open_pipeline(
    sessions: SessionPersistence,
    agents: AgentRegistry,
    memory: MemoryStore,
    *,
    receipts: ReceiptIndex | None = None,
    operational_cwd: Directory | Iterable[Directory] | None = None,
    consolidator_version: str = CONSOLIDATOR_VERSION,
    max_inspections: int = 8,
    drift_interval: float = 0.05,
    limits: Limits = DEFAULT_LIMITS,
) -> AsyncIterator[Pipeline]:
    """Run the actors over three ports, in the caller's trio or asyncio loop.

    Leaving the block cancels all work and waits for it to end. Calls in flight and later ones
    raise PipelineClosed, and an exception from the block comes out as itself.

    Args:
        sessions, agents: One source's ports, or the same `CombinedSources` twice.
        receipts: Fills `latest_receipt` in the catalog.
        operational_cwd: Where a consolidator's own worker Sessions run. They are neither listed
            nor frozen. Links are not followed, so give each path if it has several.
        consolidator_version: Part of every review id.
        max_inspections: How many logs are read side by side.
        drift_interval: Seconds between looks for drift while a log is read.
        limits: Bounds on events that a port gives as dicts.
    """
    combined = _as_sources(sessions, agents)
    _require_methods("memory", memory, "resolve", "read")
    if not isinstance(max_inspections, int) or max_inspections < 1:
        raise ValueError(f"max_inspections must be 1 or more, not {max_inspections!r}")
    if not drift_interval > 0:
        raise ValueError(f"drift_interval must be more than 0 seconds, not {drift_interval!r}")
    if not isinstance(consolidator_version, str) or not consolidator_version:
        raise ValueError("consolidator_version must be a string that is not empty")
    operational = _normal_paths(operational_cwd or ())

    async with open_actor_group() as group:
        sources = [
            SourceActors(group, source, max_inspections=max_inspections, limits=limits)
            for source in combined.sources
        ]
        workspaces = MemoryActors(group, memory)
        patience = Patience(combined, group.tasks)
        cataloguer = Cataloguer(sources, workspaces, receipts, operational, patience)
        coordinator = Coordinator(
            Locator(sources, combined.timeout),
            workspaces,
            {source: DriftWatch(group.tasks, drift_interval) for source in sources},
            operational,
            consolidator_version,
        )
        pipeline = Pipeline(
            SessionCatalog(group.batched("catalog", cataloguer.list_for)),
            SessionConsolidator(
                coordinator.freeze,
                lambda pin: coordinator.require_unchanged(*pin),
                cataloguer.observe,
            ),
        )
        await anyio.lowlevel.checkpoint()  # So that the first callers find the actors waiting.
        yield pipeline


def _as_sources(sessions: SessionPersistence, agents: AgentRegistry) -> CombinedSources:
    if not isinstance(sessions, CombinedSources):
        sessions = CombinedSources([Source(kind="host", sessions=sessions, agents=agents)])
    elif agents is not sessions:
        raise TypeError("give the same CombinedSources as `sessions` and as `agents`")
    for source in sessions.sources:
        _require_methods("sessions", source.sessions, "list_snapshots", "inspect")
        _require_methods("agents", source.agents, "live")
    return sessions


def _normal_paths(paths: Directory | Iterable[Directory]) -> frozenset[str]:
    each = [paths] if isinstance(paths, str | os.PathLike) else paths
    return frozenset(comparable(absolute(path)) for path in each)


def _require_methods(role: str, port: object, *names: str) -> None:
    for name in names:
        if not callable(getattr(port, name, None)):
            raise TypeError(f"`{role}` needs a {name}() method, and {type(port).__name__} has none")
