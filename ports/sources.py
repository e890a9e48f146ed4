"""A place that Sessions come from, and what it can tell a person about itself."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from pydantic import Field

from coldsnap.ports._internal.values import Value
from coldsnap.ports.errors import RefusalCode
from coldsnap.ports.memory import MemoryStore
from coldsnap.ports.reviews import ReviewStore
from coldsnap.ports.sessions import AgentRegistry, SessionPersistence, Snapshot


class Problem(Value):
    """A file that was passed over, why, and what to do about it. For the Host only."""

    path: str
    cause: str
    remedy: str


class Advice(NamedTuple):
    """Why a Session is refused, and what to do. A Browser sees it, so it names no path."""

    why: str
    remedy: str


AdviceTable = Mapping[RefusalCode, Advice]


class SourceReport(Value):
    """What `coldsnap doctor` shows. `liveness` says how well a running Agent can be seen.

    `empty` has the logs with nothing in them, by Session id, and `expiring` the Sessions that their
    agent may delete within a week. Whether those matter depends on what was reviewed.
    """

    sessions: int
    liveness: str
    problems: tuple[Problem, ...] = ()
    empty: Mapping[str, str] = Field(default={}, exclude=True)
    expiring: tuple[Snapshot, ...] = Field(default=(), exclude=True)
    retention_setting: str = Field(default="its own settings", exclude=True)


class Diagnostics(Protocol):
    """For a source whose files can be damaged."""

    def passed_over(self) -> Sequence[Problem]:
        """What the latest listing left out."""

    async def problems_of(self, session_id: str) -> Sequence[Problem]:
        """Why this Session is not listed."""

    async def report(
        self, *, read_logs: bool, progress: Callable[[int, int], None]
    ) -> SourceReport:
        """Find all damage. `progress(done, total)` is called as the logs are read."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Source:
    """An open source: its kind and its two ports. The rest is optional."""

    kind: str
    sessions: SessionPersistence
    agents: AgentRegistry
    diagnostics: Diagnostics | None = None
    liveness: str = "as the source reports it."
    """What `coldsnap doctor` says where there are no diagnostics."""
    advice: AdviceTable = field(default_factory=dict)
    """Replaces the general advice for these codes."""
    memory: str | tuple[MemoryStore, ReviewStore] | None = None
    """Used unless another is named: a folder for Markdown memory, or the source's own stores."""
    list_revisions: Callable[[], Awaitable[Sequence[Snapshot]]] | None = None
    """A cheaper `list_snapshots` whose titles may be old, for a catalog's second observation."""
