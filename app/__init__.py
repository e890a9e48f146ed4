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
from coldsnap.wiring import Connection, connect

if TYPE_CHECKING:
    from coldsnap.pipeline.evidence import project_evidence
    from coldsnap.ports.evidence import Evidence, ToolUse, Turn
    from coldsnap.ports.model import Model
    from coldsnap.ports.plans import Plan, Receipt
    from coldsnap.ports.turns import turn_events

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
    "Workspace",
    "WorkspaceUnavailable",
    "connect",
    "open_pipeline",
    "project_evidence",
    "turn_events",
    "workspace_for",
]

# Loaded on first use, so that a Host that only lists does not pay for them.
_LAZY_NAMES = {
    "Evidence": "ports.evidence",
    "Model": "ports.model",
    "Plan": "ports.plans",
    "Receipt": "ports.plans",
    "ToolUse": "ports.evidence",
    "Turn": "ports.evidence",
    "project_evidence": "pipeline.evidence",
    "turn_events": "ports.turns",
}
_LAZY_MODULES = ("adapters", "consolidation", "testing", "web")

if not TYPE_CHECKING:  # Or a type checker would accept any name.

    def __getattr__(name: str) -> object:
        if name in _LAZY_MODULES:
            return import_module(f"coldsnap.{name}")
        if name in _LAZY_NAMES:
            return getattr(import_module(f"coldsnap.{_LAZY_NAMES[name]}"), name)
        raise AttributeError(f"module 'coldsnap' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted([*__all__, *_LAZY_MODULES])
