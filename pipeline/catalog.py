"""The catalog: two observations, one probe, and a reason for each Session."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import compress
from operator import attrgetter

import anyio.lowlevel
import msgspec

from coldsnap.actors.observer import Observation
from coldsnap.actors.source_actors import MemoryActors, SourceActors
from coldsnap.evidence.redaction import redact, without_private
from coldsnap.pipeline import rules
from coldsnap.pipeline.columns import Columns, Runs, unstable_ids
from coldsnap.pipeline.sources import Patience
from coldsnap.ports import (
    BackendError,
    Catalog,
    CatalogRow,
    ReceiptIndex,
    ReceiptSummary,
    Snapshot,
    Workspace,
)
from coldsnap.ports._internal.values import bulk_builder
from coldsnap.ports.results import Reason, UnavailableSource
from coldsnap.runtime.guard import PortGuard, expect

_build_row = bulk_builder(CatalogRow)


@dataclass(frozen=True)
class _Observed:
    """What two observations say of one source."""

    first: Columns
    shown: frozenset[str]
    """The ids of the first, less those in an operational cwd."""
    cwds: Set[str | None]
    """The cwds of those."""
    held: frozenset[str]
    """The ids of either."""
    unstable: Set[str]


class _CachedRow(msgspec.Struct, gc=False):
    """A row, and what it was made from. To build one costs more than to decide about it."""

    row: CatalogRow
    created_at: int
    snapshot: Snapshot
    kind: str
    workspace: Workspace | None
    reason: Reason | None
    receipt: ReceiptSummary | None


class Cataloguer:
    def __init__(
        self,
        sources: Sequence[SourceActors],
        memory: MemoryActors,
        receipts: ReceiptIndex | None,
        operational_cwds: frozenset[str],
        patience: Patience,
    ) -> None:
        self._sources = sources
        self._memory = memory
        self._ask_each = patience.ask_each
        self._receipts = receipts
        self._operational_cwds = operational_cwds
        # What the last catalog made. It saves building the same again, and never asking.
        self._columns = dict.fromkeys(sources, Columns())
        self._workspaces: dict[str | None, Workspace] = {}
        self._entries: dict[str, _CachedRow] = {}

    async def list_for(self, askers: list[None]) -> list[Catalog]:
        """One catalog for all who asked together."""
        outcomes = await self._ask_each(self._sources, self._observe_twice)
        observed = {
            source: each for source, each in outcomes.items() if isinstance(each, _Observed)
        }
        workspaces = await self._resolve(observed.values())
        receipts = await self._latest_receipts(list(observed.values()))
        probed = await self._ask_each(
            list(observed), lambda source: source.probe(observed[source].shown)
        )
        answered = {source: ids for source, ids in probed.items() if isinstance(ids, frozenset)}
        live = frozenset[str]().union(*answered.values())

        entries: dict[str, _CachedRow] = {}
        for source in answered:
            first, shown_cwds = observed[source].first, observed[source].cwds
            unstable = observed[source].unstable | self._held_elsewhere(source, observed)
            async for run in Runs(len(first.ids)):
                for session_id, cwd, snapshot in zip(
                    first.ids[run], first.cwds[run], first.snapshots[run], strict=True
                ):
                    if cwd in shown_cwds and session_id not in entries:
                        workspace = workspaces.get(cwd)
                        reason = rules.ineligibility(
                            live=session_id in live,
                            cwd=cwd,
                            resolved=workspace is not None,
                            stable=session_id not in unstable,
                        )
                        receipt = receipts.get(session_id)
                        entries[session_id] = self._entry(
                            session_id, snapshot, source.kind, workspace, reason, receipt
                        )
        self._entries = entries
        unavailable = tuple(
            UnavailableSource(kind=source.kind, code=outcome.code)
            for source, outcome in (outcomes | probed).items()
            if isinstance(outcome, BackendError)
        )
        rows = await _newest_first(entries)
        return [Catalog(sessions=rows, unavailable=unavailable)] * len(askers)

    async def observe(self) -> Observation:
        listings = await self._ask_each(self._sources, lambda each: each.observe_all())
        return [
            row for each in listings.values() if not isinstance(each, BackendError) for row in each
        ]

    async def _observe_twice(self, source: SourceActors) -> _Observed:
        first = await self._columns[source].of_next(await source.observe_all())
        source.listed = shown = held = frozenset(first.ids)
        second = self._columns[source] = await first.of_next(await source.observe_revisions())
        if second.ids != first.ids:
            source.listed = held = held.union(second.ids)
        unstable = await unstable_ids(first, second, distinct=len(shown))
        cwds = set(first.cwds)
        if operational := {
            cwd
            for cwd in cwds
            if cwd is not None and rules.is_operational(cwd, self._operational_cwds)
        }:
            cwds -= operational
            shown = frozenset(compress(first.ids, map(cwds.__contains__, first.cwds)))
        return _Observed(first, shown, cwds, held, unstable)

    def _held_elsewhere(
        self, source: SourceActors, observed: Mapping[SourceActors, _Observed]
    ) -> set[str]:
        """A source that has failed still counts, with the ids that it last listed."""
        others = (
            observed[other].held if other in observed else other.listed
            for other in self._sources
            if other is not source
        )
        return set[str]().union(*(ids & observed[source].shown for ids in others))

    async def _resolve(self, observed: Iterable[_Observed]) -> dict[str | None, Workspace]:
        """A Workspace that equals the last catalog's is that very object."""
        cwds = (cwd for each in observed for cwd in each.cwds)
        resolved = await self._memory.resolve(
            frozenset(cwd for cwd in cwds if cwd and rules.may_resolve(cwd))
        )
        known = self._workspaces
        self._workspaces = {
            cwd: known[cwd] if known.get(cwd) == each else each for cwd, each in resolved.items()
        }
        return self._workspaces

    async def _latest_receipts(self, observed: Sequence[_Observed]) -> Mapping[str, ReceiptSummary]:
        async with PortGuard("read the receipts"):
            if self._receipts is None:
                return {}
            revisions: dict[str, str] = {}
            for each in reversed(observed):  # So that an id's first occurrence stays.
                await anyio.lowlevel.checkpoint()
                pairs = zip(reversed(each.first.ids), reversed(each.first.revisions), strict=True)
                shown = map(each.cwds.__contains__, reversed(each.first.cwds))
                revisions.update(compress(pairs, shown))
            found = await self._receipts.latest_receipts(revisions)
            return {key: expect(receipt, ReceiptSummary) for key, receipt in found.items()}

    def _entry(
        self,
        session_id: str,
        snapshot: Snapshot,
        kind: str,
        workspace: Workspace | None,
        reason: Reason | None,
        receipt: ReceiptSummary | None,
    ) -> _CachedRow:
        if (
            (known := self._entries.get(session_id)) is not None
            and known.snapshot is snapshot
            and known.workspace is workspace
            and (known.kind, known.reason, known.receipt) == (kind, reason, receipt)
        ):
            return known
        header = snapshot.header
        row = _build_row(
            {
                "session_id": session_id,
                "title": snapshot.title and redact(without_private(snapshot.title)),
                "created_at": header.created_at,
                "workspace_id": workspace.id if workspace else None,
                "workspace_name": workspace.name if workspace else None,
                "modified_at": snapshot.modified_at,
                "subagent": header.subagent,
                "archived": snapshot.archived,
                "eligible": reason is None,
                "reason": reason,
                "latest_receipt": receipt,
                "source": kind,
                "automated": snapshot.automated,
            }
        )
        return _CachedRow(row, header.created_at, snapshot, kind, workspace, reason, receipt)


async def _newest_first(entries: Mapping[str, _CachedRow]) -> tuple[CatalogRow, ...]:
    await anyio.lowlevel.checkpoint()
    by_id = sorted(entries)
    await anyio.lowlevel.checkpoint()
    ordered = sorted(map(entries.__getitem__, by_id), key=attrgetter("created_at"), reverse=True)
    return tuple(map(attrgetter("row"), ordered))
