"""From a frozen Session to reviewed memory, exactly once."""

from coldsnap.consolidation.results import (
    Batch,
    ModelMissing,
    Plan,
    Preview,
    Progress,
    Receipt,
    ReviewFailed,
    Skipped,
    StalePlan,
)
from coldsnap.consolidation.reviewer import Reviewer
from coldsnap.consolidation.service import Service, ServiceStatus, open_service
from coldsnap.consolidation.tidy import Merge, Tidier, TidyPlan
from coldsnap.journal.changes import Change, Citation
from coldsnap.memory.results import NothingToUndo, ReviewNotFound, UndoConflict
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
from coldsnap.ports.reviews import ReviewStore

__all__ = [
    "Batch",
    "Change",
    "Citation",
    "Correction",
    "InstructionFileError",
    "Merge",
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
    "ReviewFailed",
    "ReviewNotFound",
    "ReviewStore",
    "Reviewer",
    "Service",
    "ServiceStatus",
    "Skipped",
    "StalePlan",
    "Tidier",
    "TidyPlan",
    "UndoConflict",
    "Usage",
    "open_service",
]
