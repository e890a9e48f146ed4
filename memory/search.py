"""Searching what a Workspace remembers."""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

from coldsnap.memory.results import Hit

if TYPE_CHECKING:
    from coldsnap.memory.ranking import Index

_WORKSPACES_KEPT = 8


AnyHit = TypeVar("AnyHit", bound=Hit)


class Searcher:
    """Keeps the indexes of the Workspaces that were searched last. Threads may share it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._indexes: dict[str, Index] = {}

    def search(
        self, workspace_id: str, entries: Sequence[AnyHit], query: str, limit: int
    ) -> list[AnyHit]:
        """The entries that match, best first, each with its score."""
        if limit < 0:
            raise ValueError(f"limit must not be negative, not {limit!r}")
        matches = self._index(workspace_id).matches([each.record for each in entries], query)
        return [entries[at].model_copy(update={"score": score}) for at, score in matches[:limit]]

    def _index(self, workspace_id: str) -> "Index":
        from coldsnap.memory.ranking import Index  # Only a search pays for its patterns.

        with self._lock:
            index = self._indexes.pop(workspace_id, Index())
            self._indexes[workspace_id] = index
            if len(self._indexes) > _WORKSPACES_KEPT:
                del self._indexes[next(iter(self._indexes))]
            return index
