"""A Workspace's records with their dates and origins, and the store's list of Workspaces."""

import os
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import anyio

from coldsnap.journal.changes import Citation
from coldsnap.journal.review import Review
from coldsnap.journal.store import Journal
from coldsnap.memory.history import History, read_history
from coldsnap.memory.results import Found, WorkspaceInfo
from coldsnap.memory.router import WorkspaceRouter, read_place
from coldsnap.memory.wording import sections_of
from coldsnap.memory.writer import STORE, MemoryWriter
from coldsnap.ports._internal.dates import to_date
from coldsnap.ports.errors import BackendError, UnreadableRecord, WorkspaceUnavailable
from coldsnap.ports.memory import (
    GlobalText,
    MemoryRecord,
    Workspace,
    WorkspaceListing,
    workspace_of_key,
)
from coldsnap.ports.sources import Problem
from coldsnap.runtime.threads import run_blocking

# Shaped like any other key, so that the dsh-memory plugin opens it. No directory has this digest.
GLOBAL = workspace_of_key("global-0000000000000000")

_WORKSPACES_KEPT = 8
_DATES_SERVE_FOR = 60.0


class _Dated(NamedTuple):
    records: tuple[MemoryRecord, ...]
    found: list[Found]
    at: float


class Reader:
    """Takes no lock and writes nothing."""

    def __init__(self, router: WorkspaceRouter, journal: Journal, writer: MemoryWriter) -> None:
        self._router, self._journal, self._writer = router, journal, writer
        self._dated: dict[str, _Dated] = {}

    async def records(self, workspace: Workspace, *, reuse_dates: bool) -> list[Found]:
        """The records are always read. With `reuse_dates`, the history only if they changed."""
        records = (await self._writer.read(workspace)).records
        dated = self._dated.pop(workspace.id, None)
        recent = reuse_dates and dated and anyio.current_time() - dated.at < _DATES_SERVE_FOR
        if not (dated and recent and dated.records == records):
            found = []
            if records:
                history = await read_history(self._journal, self._writer, workspace, records)
                found = await run_blocking(_with_origins, workspace, records, history)
            dated = _Dated(records, found, anyio.current_time())
        self._dated[workspace.id] = dated
        if len(self._dated) > _WORKSPACES_KEPT:
            del self._dated[next(iter(self._dated))]
        return dated.found

    async def global_page(self, taken: set[str]) -> list[Found]:
        page = None
        if isinstance(store := self._router.store, GlobalText):
            with suppress(UnreadableRecord):  # It is among the skipped files.
                async with STORE:
                    page = await store.global_text()
        if page is None:
            return []
        records = await run_blocking(sections_of, page[0], taken)
        return [Found(record=each, scope="global", date=_date(page[1])) for each in records]

    async def skipped(self, workspace: Workspace) -> Sequence[Problem]:
        skipped = list(await self._writer.skipped_files(workspace))
        async with STORE:
            if workspace.id == GLOBAL.id and isinstance(store := self._router.store, GlobalText):
                try:
                    await store.global_text()
                except UnreadableRecord as error:
                    cause = f"this page is skipped: {error}"
                    skipped.append(Problem(path="GLOBAL.md", cause=cause, remedy="Repair it."))
        return skipped

    async def workspaces(self) -> list[Workspace]:
        """All that have records or entries, or once had."""
        store, heads = self._router.store, await self._journal.heads()
        if heads is None and not isinstance(store, WorkspaceListing):
            raise BackendError("these stores cannot list Workspaces: they lack workspace_keys()")
        found: dict[str, Workspace] = {}
        if isinstance(store, WorkspaceListing):
            async with STORE:
                found = {w.id: w for w in map(workspace_of_key, await store.workspace_keys())}
        for head in {head.workspace_id: head for head in heads or ()}.values():
            with suppress(BackendError):  # Another release's, which `doctor` reports.
                if entry := await self._journal.get(head.review_id):
                    found[entry.workspace.id] = entry.workspace
        return list(found.values())

    async def describe(self, workspace: Workspace) -> WorkspaceInfo:
        records = len((await self._writer.read(workspace)).records)
        directory, stranded = await self._directory(workspace), False
        if directory:
            async with STORE:
                workspace = await self._router.store.resolve(directory)
                elsewhere = (await self._router.resolve(directory)).id != workspace.id
            stranded = elsewhere or not await run_blocking(os.path.isdir, directory)
        return WorkspaceInfo(
            workspace=workspace,
            directory=directory,
            records=records,
            stranded=stranded and records > 0,
        )

    async def _directory(self, workspace: Workspace) -> str | None:
        if place := await read_place(self._journal, workspace):
            return place.directory
        entries = await self._journal.of_workspace(workspace.id)
        for cwd in {each.header.cwd for each in entries if isinstance(each, Review)}:
            with suppress(WorkspaceUnavailable):
                async with STORE:
                    if cwd and (await self._router.store.resolve(cwd)).id == workspace.id:
                        return cwd
        return None


def _with_origins(
    workspace: Workspace, records: Sequence[MemoryRecord], history: History
) -> list[Found]:
    found = []
    cited: dict[str, dict[str, tuple[Citation, ...]]] = {}
    for record in sorted(records, key=lambda record: record.name):
        if (origin := history.origin_of(record)) and origin.id not in cited:
            cited[origin.id] = {change.name: change.evidence for change in origin.changes}
        found.append(
            Found(
                record=record,
                scope="global" if workspace.id == GLOBAL.id else "workspace",
                date=_date(history.time_of(record.name)),
                written_at=history.written_at(record.name),
                entry_id=origin.id if origin else None,
                session_id=origin.header.id if isinstance(origin, Review) else None,
                evidence=cited[origin.id][record.name] if origin else (),
            )
        )
    return found


def _date(time: int | None) -> datetime | None:
    return datetime.fromisoformat(date) if (date := to_date(time)) else None
