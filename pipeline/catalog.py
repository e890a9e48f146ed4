"""The catalog: two observations, one probe, and a reason for each Session."""

from collections.abc import AsyncIterator, Mapping, Sequence
from operator import attrgetter
from typing import TypeVar

import anyio.lowlevel

from coldsnap.actors.boundary import expect, port_call
from coldsnap.actors.crew import Crew
from coldsnap.actors.observer import Observation
from coldsnap.pipeline import rules
from coldsnap.pipeline.redaction import redact
from coldsnap.ports import Catalog, CatalogRow, ReceiptIndex, ReceiptSummary, Snapshot, Workspace
from coldsnap.ports.base import bulk_builder
from coldsnap.ports.results import Reason

Item = TypeVar("Item")

_SLICE = 256  # Rows between two checkpoints: a millisecond or two.
_build_row = bulk_builder(CatalogRow)


class Cataloguer:
    def __init__(
        self, crew: Crew, receipts: ReceiptIndex | None, operational_cwds: frozenset[str]
    ) -> None:
        self._crew = crew
        self._receipts = receipts
        self._operational_cwds = operational_cwds
        # The last catalog's rows, and what they were made from. Building a row, and redacting its
        # title, costs more than deciding about it.
        self._made_from: dict[str, Snapshot] = {}
        self._rows: dict[str, CatalogRow] = {}

    async def list_for(self, askers: list[None]) -> list[Catalog]:
        """One catalog for all who asked together."""
        first = await self._crew.observe_all()
        second = await self._crew.observe_all()
        shown, unstable = await self._compare(first, second)
        workspaces = await self._resolve(shown)
        receipts = await self._latest_receipts(shown)
        live = await self._crew.probe(frozenset(shown))

        rows: dict[str, CatalogRow] = {}
        async for session_ids in _Slices(list(shown)):
            for session_id in session_ids:
                snapshot = shown[session_id]
                cwd = snapshot.header.cwd
                workspace = workspaces.get(cwd) if cwd else None
                reason = rules.ineligibility(
                    live=session_id in live,
                    cwd=cwd,
                    resolved=workspace is not None,
                    stable=session_id not in unstable,
                )
                rows[session_id] = self._row(snapshot, workspace, reason, receipts.get(session_id))
        self._made_from, self._rows = shown, rows
        return [Catalog(sessions=await _newest_first(rows))] * len(askers)

    async def _compare(
        self, first: Observation, second: Observation
    ) -> tuple[dict[str, Snapshot], set[str]]:
        """The Sessions to show, and the ids that are not once in each with one revision."""
        later: dict[str, str | None] = {}
        async for snapshots in _Slices(second):
            for snapshot in snapshots:
                session_id = snapshot.header.id
                later[session_id] = None if session_id in later else snapshot.revision

        shown: dict[str, Snapshot] = {}
        unstable: set[str] = set()
        omitted: dict[str | None, bool] = {None: False}
        async for snapshots in _Slices(first):
            for snapshot in snapshots:
                session_id, cwd = snapshot.header.id, snapshot.header.cwd
                # Popped, so that an id's second occurrence finds nothing to match.
                if later.pop(session_id, None) != snapshot.revision:
                    unstable.add(session_id)
                if cwd is not None and cwd not in omitted:
                    omitted[cwd] = rules.is_operational(cwd, self._operational_cwds)
                if not omitted[cwd]:
                    shown.setdefault(session_id, snapshot)
        return shown, unstable

    async def _resolve(self, shown: Mapping[str, Snapshot]) -> dict[str, Workspace]:
        cwds: set[str | None] = set()
        async for snapshots in _Slices(list(shown.values()), 16 * _SLICE):
            cwds.update([snapshot.header.cwd for snapshot in snapshots])
        return await self._crew.resolve(
            frozenset(cwd for cwd in cwds if cwd and rules.may_resolve(cwd))
        )

    @port_call("read the receipts")
    async def _latest_receipts(self, shown: Mapping[str, Snapshot]) -> Mapping[str, ReceiptSummary]:
        if self._receipts is None:
            return {}
        revisions: dict[str, str] = {}
        async for snapshots in _Slices(list(shown.values()), 16 * _SLICE):
            revisions.update({snapshot.header.id: snapshot.revision for snapshot in snapshots})
        found = await self._receipts.latest_receipts(revisions)
        return {key: expect(receipt, ReceiptSummary) for key, receipt in found.items()}

    def _row(
        self,
        snapshot: Snapshot,
        workspace: Workspace | None,
        reason: Reason | None,
        receipt: ReceiptSummary | None,
    ) -> CatalogRow:
        header = snapshot.header
        workspace_id, name = (workspace.id, workspace.name) if workspace else (None, None)
        if self._made_from.get(header.id) is snapshot:
            row = self._rows[header.id]
            made_with = (row.reason, row.workspace_id, row.workspace_name, row.latest_receipt)
            if made_with == (reason, workspace_id, name, receipt):
                return row
        return _build_row(
            {
                "session_id": header.id,
                "title": snapshot.title and redact(snapshot.title),
                "created_at": header.created_at,
                "workspace_id": workspace_id,
                "workspace_name": name,
                "modified_at": snapshot.modified_at,
                "subagent": header.subagent,
                "archived": snapshot.archived,
                "eligible": reason is None,
                "reason": reason,
                "latest_receipt": receipt,
            }
        )


async def _newest_first(rows: Mapping[str, CatalogRow]) -> tuple[CatalogRow, ...]:
    await anyio.lowlevel.checkpoint()
    by_id = sorted(rows)
    await anyio.lowlevel.checkpoint()
    return tuple(sorted(map(rows.__getitem__, by_id), key=attrgetter("created_at"), reverse=True))


class _Slices(AsyncIterator[Sequence[Item]]):
    """The items in runs, with a checkpoint between them.

    Not an async generator: one that is left half-way is finalized late, by the event loop.
    """

    def __init__(self, items: Sequence[Item], size: int = _SLICE) -> None:
        self._items, self._size, self._start = items, size, 0

    async def __anext__(self) -> Sequence[Item]:
        start, self._start = self._start, self._start + self._size
        if start >= len(self._items):
            raise StopAsyncIteration
        if start:
            await anyio.lowlevel.checkpoint()
        return self._items[start : self._start]
