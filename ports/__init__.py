"""Every protocol, value and error, and the Workspace identity rule. No I/O."""

from coldsnap.ports.errors import (
    BackendError,
    ClaimLost,
    ColdsnapError,
    CorruptSession,
    JournalDamaged,
    LimitExceeded,
    MissingExtra,
    PipelineClosed,
    SessionRefused,
    SourceNotFound,
    TargetConflict,
    UnreadableRecord,
    UnsupportedFormat,
    WorkspaceUnavailable,
)
from coldsnap.ports.events import Event, EventLog
from coldsnap.ports.limits import Limits
from coldsnap.ports.memory import (
    CommitLedger,
    Generation,
    MemoryRecord,
    MemoryStore,
    Workspace,
    workspace_for,
)
from coldsnap.ports.results import Catalog, CatalogRow, FrozenInput, ReceiptSummary
from coldsnap.ports.reviews import ReceiptIndex
from coldsnap.ports.sessions import (
    AgentRegistry,
    Inspection,
    SessionHeader,
    SessionPersistence,
    Snapshot,
    SnapshotLookup,
)
from coldsnap.ports.sources import Problem

__all__ = [
    "AgentRegistry",
    "BackendError",
    "Catalog",
    "CatalogRow",
    "ClaimLost",
    "ColdsnapError",
    "CommitLedger",
    "CorruptSession",
    "Event",
    "EventLog",
    "FrozenInput",
    "Generation",
    "Inspection",
    "JournalDamaged",
    "LimitExceeded",
    "Limits",
    "MemoryRecord",
    "MemoryStore",
    "MissingExtra",
    "PipelineClosed",
    "Problem",
    "ReceiptIndex",
    "ReceiptSummary",
    "SessionHeader",
    "SessionPersistence",
    "SessionRefused",
    "Snapshot",
    "SnapshotLookup",
    "SourceNotFound",
    "TargetConflict",
    "UnreadableRecord",
    "UnsupportedFormat",
    "Workspace",
    "WorkspaceUnavailable",
    "workspace_for",
]
