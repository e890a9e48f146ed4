"""What the page says around the list: the viewer's rights, the sources' health, the service."""

from collections import Counter
from collections.abc import Sequence
from typing import get_args

from coldsnap.consolidation import Service
from coldsnap.memory import GLOBAL
from coldsnap.ports import Catalog
from coldsnap.ports.results import Reason
from coldsnap.ports.sources import AdviceTable, Source
from coldsnap.reasons import advice_for_kind
from coldsnap.sources import KINDS
from coldsnap.web.access import Viewer
from coldsnap.web.errors import DAMAGED_LOGS, MODEL_FAILURES
from coldsnap.web.memory import MemoryService
from coldsnap.web.service import ReviewService


class Overview:
    def __init__(
        self,
        reviews: ReviewService,
        memory: MemoryService | None,
        sources: Sequence[Source],
        *,
        advice: AdviceTable,
        service: Service | None,
        notice: str | None,
    ) -> None:
        self._reviews, self._memory, self._sources = reviews, memory, sources
        self._advice, self._service, self._notice = advice, service, notice
        self._had_sessions: set[str] = set()
        self._emptied: set[str] = set()

    def viewer(self, viewer: Viewer) -> dict[str, object]:
        sees_global = self._memory and self._memory.sees(viewer, GLOBAL.id)
        return {
            "mayReview": viewer.may_review,
            "mayEdit": viewer.may_edit,
            "mayForget": viewer.may_forget,
            "hasMemory": self._memory is not None,
            "hasModel": self._reviews.has_model,
            "globalId": GLOBAL.id if sees_global else None,
            "notice": self._notice,
            "reasons": _reasons(self._advice),
            "sources": {source.kind: self._described(source.kind) for source in self._sources},
            "causes": {code: words._asdict() for code, words in MODEL_FAILURES.items()},
            "damage": {code: words._asdict() for code, words in DAMAGED_LOGS.items()},
        }

    def _described(self, kind: str) -> dict[str, object]:
        reasons = _reasons(advice_for_kind(self._sources, kind))
        return {"title": KINDS[kind].title if kind in KINDS else kind, "reasons": reasons}

    def note(self, catalog: Catalog) -> None:
        """A home whose folder of Sessions was moved looks like a new one, but for its past."""
        listed = {row.source for row in catalog.sessions}
        self._had_sessions |= listed
        self._emptied = self._had_sessions - listed - {each.kind for each in catalog.unavailable}

    async def status(self, viewer: Viewer) -> dict[str, object]:
        """What is counted over all Workspaces is for a viewer of all."""
        standings = await self._reviews.standings(viewer)
        sees_all = viewer.workspaces == "all"
        passed_over = Counter[str]()
        for source in self._sources if sees_all else ():
            if source.diagnostics:
                passed_over[source.kind] += len(source.diagnostics.passed_over())
        service = self._service if sees_all else None
        return {
            "sessions": {key: each.model_dump(by_alias=True) for key, each in standings.items()},
            "passedOver": +passed_over,
            "emptied": sorted(self._emptied & passed_over.keys()),
            "staleCopies": bool(self._memory and self._memory.copies_are_stale(viewer)),
            "service": service and service.status().model_dump(by_alias=True),
        }


def _reasons(advice: AdviceTable) -> dict[str, dict[str, str]]:
    return {code: advice[code]._asdict() for code in get_args(Reason)}
