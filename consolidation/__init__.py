"""From a frozen Session to reviewed memory, exactly once."""

from coldsnap.consolidation.recall import render_memory
from coldsnap.consolidation.reviewer import Reviewer
from coldsnap.ports.model import (
    Correction,
    Model,
    ModelError,
    ModelReply,
    ModelRequest,
    ModelTool,
    Usage,
)
from coldsnap.ports.plans import (
    Batch,
    Change,
    Citation,
    Plan,
    Preview,
    Progress,
    Receipt,
    Remembered,
    Skipped,
    WorkspaceMemory,
)
from coldsnap.ports.review_errors import (
    InstructionFileError,
    ModelMissing,
    NothingToUndo,
    ReviewFailed,
    ReviewNotFound,
    StalePlan,
    UndoConflict,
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
    "Skipped",
    "StalePlan",
    "StoredReview",
    "UndoConflict",
    "Usage",
    "WorkspaceMemory",
    "render_memory",
]
