"""What the pipeline gives back: a catalog for a Browser, a frozen input for the Host."""

from typing import Literal

from coldsnap.ports._internal.values import Value, WireValue
from coldsnap.ports.events import EventLog
from coldsnap.ports.memory import Generation, Workspace
from coldsnap.ports.sessions import SessionHeader

Reason = Literal["live", "missing-cwd", "workspace-unavailable", "unstable"]


class ReceiptSummary(WireValue):
    """How a Session's latest review ended. `current`: it was of the present source revision."""

    review_id: str
    state: str
    attempt: int
    current: bool
    completed_at: int | None = None


class CatalogRow(WireValue):
    """One Session as a Browser may see it. Times are in epoch milliseconds."""

    session_id: str
    title: str | None
    created_at: int
    workspace_id: str | None
    workspace_name: str | None
    modified_at: int | None
    subagent: bool
    archived: bool
    eligible: bool
    reason: Reason | None
    latest_receipt: ReceiptSummary | None
    source: str = "host"
    automated: bool = False


class UnavailableSource(WireValue):
    """A source that failed, so that its Sessions are not listed. `code` is that of its error."""

    kind: str
    code: str


class Catalog(WireValue):
    """Every Session, newest first. An observation, never an authorization."""

    sessions: tuple[CatalogRow, ...]
    unavailable: tuple[UnavailableSource, ...] = ()


class FrozenInput(Value):
    """One source revision and one target generation. For the Host only."""

    review_id: str
    consolidator_version: str
    session_id: str
    header: SessionHeader
    source_revision: str
    events: EventLog
    inherited: int = 0
    workspace: Workspace
    generation: Generation
