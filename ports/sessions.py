"""The source side: stored Sessions, and who is running them."""

from collections.abc import Collection, Mapping, Sequence, Set
from typing import Annotated, Any, NamedTuple, Protocol, runtime_checkable

from pydantic import ConfigDict, Field, PlainValidator

from coldsnap.ports._internal.values import Value
from coldsnap.ports.events import Event, EventLog


class SessionHeader(Value):
    """What never changes about a Session. `created_at` is in epoch milliseconds."""

    id: str = Field(min_length=1)
    created_at: int
    cwd: str | None = None
    subagent: bool = False


class Snapshot(Value):
    """A Session's header and revision, read without its log. Only those two decide drift.

    `automated`: a program wrote its prompts, not a person.
    """

    header: SessionHeader
    revision: str
    modified_at: int | None = None
    title: str | None = None
    archived: bool = False
    automated: bool = False


def _hold(events: Any) -> Sequence[Any]:
    # Shallow on purpose: the inspector clones in slices, so a long log cannot stall the loop.
    if isinstance(events, EventLog):
        return events
    if isinstance(events, str | bytes | Mapping) or not hasattr(events, "__iter__"):
        raise ValueError("must be a sequence of events")
    return tuple(events)


class Inspection(Value):
    """A whole log. `inherited` counts the leading events that a fork copied from its parent."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    header: SessionHeader
    events: Annotated[Sequence[Event | Mapping[str, Any]], PlainValidator(_hold)]
    inherited: int = Field(default=0, ge=0)
    revision: str | None = None


class Inspected(NamedTuple):
    """An `Inspection` whose events have been copied. Internal."""

    header: SessionHeader
    events: EventLog
    inherited: int
    revision: str | None


class SessionPersistence(Protocol):
    """Where a Host keeps its Sessions."""

    async def list_snapshots(self) -> Sequence[Snapshot]:
        """Every stored Session, without reading a log. An id stored twice appears twice."""

    async def inspect(self, session_id: str) -> Inspection:
        """The whole log. Never repairs or writes."""


@runtime_checkable
class SnapshotLookup(Protocol):
    """An optional method of a `SessionPersistence`. With it, a freeze never lists."""

    async def snapshots_of(self, session_ids: Collection[str]) -> Sequence[Snapshot]:
        """What `list_snapshots` would give now for these ids."""


class AgentRegistry(Protocol):
    """Who is running."""

    async def live(self, session_ids: Collection[str]) -> Set[str]:
        """Those of the ids under which an Agent is running."""
