"""What the page says around the list: rights, the health of sources and logs, and the agents."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, get_args

import anyio
from pydantic import Field

from coldsnap.consolidation import Service
from coldsnap.consolidation.standing import DAMAGE
from coldsnap.memory import GLOBAL
from coldsnap.pipeline import Pipeline
from coldsnap.ports import BackendError, Catalog, SessionRefused
from coldsnap.ports._internal.values import WireValue
from coldsnap.ports.results import Reason
from coldsnap.ports.sources import AdviceTable, Source
from coldsnap.reasons import advice_for_kind
from coldsnap.sources import KINDS
from coldsnap.web.access import Viewer
from coldsnap.web.errors import DAMAGED_LOGS, MODEL_FAILURES
from coldsnap.web.memory import MemoryService
from coldsnap.web.sessions import SessionService

_SECONDS_PER_CALL = 1.0
_SECONDS_PER_LOG = 30.0
_NEWEST_LOGS = 500  # Reading all of a large home would take minutes.


class AgentConnection(WireValue):
    """Times are in epoch milliseconds. `max_bytes` is all the memory that this agent takes."""

    kind: str
    connected: bool
    working: bool
    given_at: int | None
    learned_at: int | None
    max_bytes: int | None = Field(exclude=True)


class Agents(WireValue):
    """`stopped`: the latest background run that had work could not do it."""

    connections: tuple[AgentConnection, ...] = ()
    stopped: bool = False


ExamineAgents = Callable[[], Awaitable[Agents]]


class _Checked(NamedTuple):
    revision: str
    damage: str | None


class LogChecker:
    """A listing reads only headers. This reads the rest, once for each revision."""

    def __init__(self, pipeline: Pipeline, sessions: SessionService) -> None:
        self._pipeline, self._sessions = pipeline, sessions
        self._checked: dict[str, _Checked] = {}
        self._failures = Counter[str]()

    async def check(self, viewer: Viewer, shown: Sequence[int]) -> dict[str, object]:
        """The rows at these positions, then the newest. Those still `due` wait for a later call."""
        rows = (await self._sessions.sessions(viewer)).sessions
        revisions = {s.header.id: s.revision for s in await self._pipeline.consolidator.observe()}
        self._checked = {k: v for k, v in self._checked.items() if revisions.get(k) == v.revision}
        wanted = [*(rows[at] for at in shown if 0 <= at < len(rows)), *rows[:_NEWEST_LOGS]]
        due = [
            key
            for key in dict.fromkeys(row.session_id for row in wanted if row.eligible)
            if key in revisions and key not in self._checked
        ]
        deadline = anyio.current_time() + _SECONDS_PER_CALL
        # One that keeps failing must not keep the others waiting.
        for session_id in sorted(due, key=self._failures.__getitem__):
            if anyio.current_time() >= deadline:
                break
            try:
                self._checked[session_id] = _Checked(
                    revisions[session_id], await self._read(session_id)
                )
            except (SessionRefused, BackendError):  # It may pass, at the same revision.
                self._failures[session_id] += 1
        ids = [row.session_id for row in rows if row.eligible]
        checked = {key: self._checked[key].damage for key in ids if key in self._checked}
        return {
            "damaged": {key: damage for key, damage in checked.items() if damage},
            "unchecked": len(ids) - len(checked),
            "due": sum(key not in self._checked for key in due),
        }

    async def _read(self, session_id: str) -> str | None:
        try:
            with anyio.move_on_after(_SECONDS_PER_LOG):
                await self._pipeline.consolidator.prepare(session_id)
        except DAMAGE as error:
            # Not the error's own code: that of a Host's subclass could say anything.
            return next(kind.code for kind in DAMAGE if isinstance(error, kind))
        return None


class Overview:
    def __init__(
        self,
        sessions: SessionService,
        memory: MemoryService | None,
        sources: Sequence[Source],
        *,
        advice: AdviceTable,
        service: Service | None,
        notice: str | None,
        agents: ExamineAgents | None,
    ) -> None:
        self._agents = agents
        self._sessions, self._memory, self._sources = sessions, memory, sources
        self._advice, self._service, self._notice = advice, service, notice
        self._had_sessions: set[str] = set()
        self._emptied: set[str] = set()

    def viewer(self, viewer: Viewer) -> dict[str, object]:
        sees_global = self._memory and self._memory.sees(viewer, GLOBAL.id)
        return {
            "mayReview": viewer.may_review,
            "mayEdit": viewer.may_edit,
            "mayForget": viewer.may_forget,
            "hasMemory": self._memory is not None,
            "hasModel": self._sessions.has_model,
            "hasHistory": bool(self._memory and self._memory.history),
            "globalId": GLOBAL.id if sees_global else None,
            "notice": self._notice,
            "reasons": _reasons(self._advice),
            "sources": {source.kind: self._described(source.kind) for source in self._sources},
            "causes": {code: words._asdict() for code, words in MODEL_FAILURES.items()},
            "damage": {code: words._asdict() for code, words in DAMAGED_LOGS.items()},
        }

    def _described(self, kind: str) -> dict[str, object]:
        reasons = _reasons(advice_for_kind(self._sources, kind))
        return {"title": KINDS[kind].title if kind in KINDS else kind, "reasons": reasons}

    def note(self, catalog: Catalog) -> None:
        """A home whose folder of Sessions was moved looks like a new one, but for its past."""
        listed = {row.source for row in catalog.sessions}
        self._had_sessions |= listed
        self._emptied = self._had_sessions - listed - {each.kind for each in catalog.unavailable}

    async def status(self, viewer: Viewer) -> dict[str, object]:
        """What is counted over all Workspaces is for a viewer of all."""
        standings = await self._sessions.standings(viewer)
        sees_all = viewer.workspaces == "all"
        passed_over = Counter[str]()
        for source in self._sources if sees_all else ():
            if source.diagnostics:
                passed_over[source.kind] += len(source.diagnostics.passed_over())
        service = self._service if sees_all else None
        return {
            "sessions": {key: each.model_dump(by_alias=True) for key, each in standings.items()},
            "passedOver": +passed_over,
            "emptied": sorted(self._emptied & passed_over.keys()),
            "staleCopies": bool(self._memory and self._memory.copies_are_stale(viewer)),
            "agents": (await self._agents_for(viewer)).model_dump(by_alias=True),
            "service": service and service.status().model_dump(by_alias=True),
        }

    async def limits(self, viewer: Viewer) -> dict[str, int]:
        """By kind, of the connected agents that take only so many bytes of memory."""
        agents = (await self._agents_for(viewer)).connections
        return {each.kind: each.max_bytes for each in agents if each.connected and each.max_bytes}

    async def _agents_for(self, viewer: Viewer) -> Agents:
        return await self._agents() if self._agents and viewer.workspaces == "all" else Agents()


def _reasons(advice: AdviceTable) -> dict[str, dict[str, str]]:
    return {code: advice[code]._asdict() for code in get_args(Reason)}
