"""From a frozen Session to reviewed memory, exactly once."""

from coldsnap.consolidation.errors import (
    ModelMissing,
    ReviewFailed,
    StalePlan,
)
from coldsnap.consolidation.results import (
    Batch,
    Plan,
    Preview,
    Progress,
    Receipt,
    Remembered,
    Skipped,
    WorkspaceMemory,
)
from coldsnap.consolidation.reviewer import Reviewer
from coldsnap.consolidation.service import Service, ServiceStatus, open_service
from coldsnap.journal.changes import Change, Citation
from coldsnap.memory.errors import NothingToUndo, ReviewNotFound, UndoConflict
from coldsnap.memory.render import render_memory
from coldsnap.ports.errors import InstructionFileError
from coldsnap.ports.model import (
    Correction,
    Model,
    ModelError,
    ModelReply,
    ModelRequest,
    ModelTool,
    Usage,
)
from coldsnap.ports.reviews import ReviewStore, StoredReview

__all__ = [
    "Batch",
    "Change",
    "Citation",
    "Correction",
    "InstructionFileError",
    "Model",
    "ModelError",
    "ModelMissing",
    "ModelReply",
    "ModelRequest",
    "ModelTool",
    "NothingToUndo",
    "Plan",
    "Preview",
    "Progress",
    "Receipt",
    "Remembered",
    "ReviewFailed",
    "ReviewNotFound",
    "ReviewStore",
    "Reviewer",
    "Service",
    "ServiceStatus",
    "Skipped",
    "StalePlan",
    "StoredReview",
    "UndoConflict",
    "Usage",
    "WorkspaceMemory",
    "open_service",
    "render_memory",
]
