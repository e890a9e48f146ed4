"""What happens to records, whoever asks: search, render, edit, undo, forget and move."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from coldsnap.memory.manager import MemoryManager
    from coldsnap.memory.reading import GLOBAL
    from coldsnap.memory.render import Rendered
    from coldsnap.memory.results import (
        Forgotten,
        Found,
        LogEntry,
        Memory,
        Moved,
        NothingToMove,
        NothingToUndo,
        RecordExists,
        RecordNotFound,
        ReviewNotFound,
        UndoConflict,
        WorkspaceInfo,
    )
    from coldsnap.memory.router import WorkspaceRouter

__all__ = [
    "GLOBAL",
    "Forgotten",
    "Found",
    "LogEntry",
    "Memory",
    "MemoryManager",
    "Moved",
    "NothingToMove",
    "NothingToUndo",
    "RecordExists",
    "RecordNotFound",
    "Rendered",
    "ReviewNotFound",
    "UndoConflict",
    "WorkspaceInfo",
    "WorkspaceRouter",
]

# Tried in this order on first use, so that a listing pays only for the router.
_MODULES = ("router", "results", "render", "reading", "manager")

if not TYPE_CHECKING:  # Or a type checker would accept any name.

    def __getattr__(name: str) -> object:
        for each in _MODULES if name in __all__ else ():
            if hasattr(module := import_module(f"{__name__}.{each}"), name):
                return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted(__all__)
