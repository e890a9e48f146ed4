"""List the agent Sessions that are safe to consolidate into memory, and freeze one.

async with coldsnap.connect("~/.dsh") as pipeline:
    listing = await pipeline.catalog.list()
    frozen = await pipeline.consolidator.prepare(listing.sessions[0].session_id)
"""

from importlib import import_module
from typing import TYPE_CHECKING

from coldsnap.pipeline import Pipeline, SessionCatalog, SessionConsolidator, open_pipeline
from coldsnap.ports import (
    AgentRegistry,
    BackendError,
    Catalog,
    CatalogRow,
    ClaimLost,
    ColdsnapError,
    CommitLedger,
    CorruptSession,
    Event,
    EventLog,
    FrozenInput,
    Generation,
    Inspection,
    JournalDamaged,
    LimitExceeded,
    Limits,
    MemoryRecord,
    MemoryStore,
    MissingExtra,
    PipelineClosed,
    Problem,
    ReceiptIndex,
    ReceiptSummary,
    SessionHeader,
    SessionPersistence,
    SessionRefused,
    Snapshot,
    SnapshotLookup,
    SourceNotFound,
    TargetConflict,
    UnreadableRecord,
    UnsupportedFormat,
    Workspace,
    WorkspaceUnavailable,
    workspace_for,
)
from coldsnap.ports.reviews import ReviewStore
from coldsnap.ports.users import user_cwd
from coldsnap.wiring import Connection, connect

if TYPE_CHECKING:
    from coldsnap.consolidation import Plan, Receipt
    from coldsnap.evidence.projection import project_evidence
    from coldsnap.evidence.values import Evidence, Turn
    from coldsnap.ports.model import Model
    from coldsnap.ports.turns import ToolUse, Work, turn_events

__all__ = [
    "AgentRegistry",
    "BackendError",
    "Catalog",
    "CatalogRow",
    "ClaimLost",
    "ColdsnapError",
    "CommitLedger",
    "Connection",
    "CorruptSession",
    "Event",
    "EventLog",
    "Evidence",
    "FrozenInput",
    "Generation",
    "Inspection",
    "JournalDamaged",
    "LimitExceeded",
    "Limits",
    "MemoryRecord",
    "MemoryStore",
    "MissingExtra",
    "Model",
    "Pipeline",
    "PipelineClosed",
    "Plan",
    "Problem",
    "Receipt",
    "ReceiptIndex",
    "ReceiptSummary",
    "ReviewStore",
    "SessionCatalog",
    "SessionConsolidator",
    "SessionHeader",
    "SessionPersistence",
    "SessionRefused",
    "Snapshot",
    "SnapshotLookup",
    "SourceNotFound",
    "TargetConflict",
    "ToolUse",
    "Turn",
    "UnreadableRecord",
    "UnsupportedFormat",
    "Work",
    "Workspace",
    "WorkspaceUnavailable",
    "connect",
    "open_pipeline",
    "project_evidence",
    "turn_events",
    "user_cwd",
    "workspace_for",
]

# Loaded on first use, so that a Host that only lists does not pay for them.
_LAZY_NAMES = {
    "Evidence": "evidence.values",
    "Model": "ports.model",
    "Plan": "consolidation",
    "Receipt": "consolidation",
    "ToolUse": "ports.turns",
    "Work": "ports.turns",
    "Turn": "evidence.values",
    "project_evidence": "evidence.projection",
    "turn_events": "ports.turns",
}
_LAZY_MODULES = ("adapters", "consolidation", "history", "memory", "testing", "web")

if not TYPE_CHECKING:  # Or a type checker would accept any name.

    def __getattr__(name: str) -> object:
        if name in _LAZY_MODULES:
            return import_module(f"coldsnap.{name}")
        if name in _LAZY_NAMES:
            return getattr(import_module(f"coldsnap.{_LAZY_NAMES[name]}"), name)
        raise AttributeError(f"module 'coldsnap' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted([*__all__, *_LAZY_MODULES])
