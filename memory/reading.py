"""A Workspace's records with their dates and origins, and the store's list of Workspaces."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from coldsnap.journal.changes import Citation
from coldsnap.journal.history import History, RecordState
from coldsnap.journal.kinds import Place
from coldsnap.journal.store import Journal
from coldsnap.journal.tables import PLACES, Version, version_of
from coldsnap.memory.notices import Notices
from coldsnap.memory.render import ADD_HINT, SEARCH_HINT, Rendered, render
from coldsnap.memory.results import Found, Hit, Memory, WorkspaceInfo
from coldsnap.memory.router import WorkspaceRouter
from coldsnap.memory.search import Searcher
from coldsnap.memory.wording import sections_of
from coldsnap.memory.writer import STORE, MemoryWriter
from coldsnap.ports._internal.dates import to_date
from coldsnap.ports.errors import BackendError, UnreadableRecord, WorkspaceUnavailable
from coldsnap.ports.memory import (
    GlobalText,
    MemoryRecord,
    Workspace,
    WorkspaceListing,
    workspace_for,
    workspace_of_key,
)
from coldsnap.ports.sources import Problem
from coldsnap.runtime.telemetry import logger
from coldsnap.runtime.threads import run_blocking

# Shaped like any other key, so that the dsh-memory plugin opens it. No directory has this digest.
GLOBAL = workspace_of_key("global-0000000000000000")

_WORKSPACES_KEPT = 8


class _Dated(NamedTuple):
    records: tuple[MemoryRecord, ...]
    version: Version
    found: list[Found]


class MemoryReader:
    """Takes no lock and writes nothing. With `shared`, a call adds the records of `GLOBAL`."""

    def __init__(
        self, router: WorkspaceRouter, journal: Journal, writer: MemoryWriter, notices: Notices
    ) -> None:
        self._router, self._journal, self._writer = router, journal, writer
        self._notices = notices
        self._dated: dict[str, _Dated] = {}
        self._searcher = Searcher()

    async def read(self, workspace: Workspace, *, shared: bool) -> Memory:
        records = await self.records(workspace, shared=shared)
        skipped = await self.skipped(workspace, shared=shared)
        return Memory(workspace=workspace, records=tuple(records), skipped=tuple(skipped))

    async def records(self, workspace: Workspace, *, shared: bool) -> list[Found]:
        own = [] if workspace.id == GLOBAL.id else await self._own_records(workspace)
        if not shared:
            return own
        common = await self._own_records(GLOBAL)
        common = [*common, *await self._global_page({each.record.name for each in common})]
        hiding = {each.record.name for each in own if each.kind == "stated"}
        return [*own, *(each for each in common if each.record.name not in hiding)]

    async def skipped(self, workspace: Workspace, *, shared: bool) -> list[Problem]:
        skipped = [] if workspace.id == GLOBAL.id else [*await self._writer.skipped(workspace)]
        if shared:
            skipped += await self._writer.skipped(GLOBAL)
            try:
                await self._global_text()
            except UnreadableRecord as error:
                cause = f"this page is skipped: {error}"
                skipped.append(Problem(path="GLOBAL.md", cause=cause, remedy="Repair it."))
        return skipped

    async def search(
        self, workspace: Workspace, query: str, limit: int, *, shared: bool
    ) -> list[Found]:
        records = await self.records(workspace, shared=shared)
        return await run_blocking(self._searcher.search, workspace.id, records, query, limit)

    async def render(
        self,
        workspace: Workspace,
        query: str | None,
        max_bytes: int,
        *,
        shared: bool,
        purpose: str | None = None,
        search_hint: str = SEARCH_HINT,
        add_hint: str = ADD_HINT,
    ) -> Rendered:
        memory = await self.read(workspace, shared=shared)

        def work() -> Rendered:
            records = memory.records
            relevant: Sequence[Hit] = ()
            if query:
                relevant = self._searcher.search(workspace.id, records, query, len(records))
            skipped = [os.path.basename(file.path) for file in memory.skipped]
            return render(
                records,
                max_bytes=max_bytes,
                relevant=relevant,
                skipped=skipped,
                purpose=purpose,
                search_hint=search_hint,
                add_hint=add_hint,
            )

        return await run_blocking(work)

    async def places(self) -> dict[str, Place]:
        """By id, every Workspace that has records or entries, or once had."""
        places: dict[str, Place] = {}
        if isinstance(store := self._router.store, WorkspaceListing):
            async with STORE:
                keys = await store.workspace_keys()
            places = {each.id: Place(each) for each in map(workspace_of_key, keys)}
        try:
            places |= {each.workspace.id: each for each in await self._journal.read(PLACES.where)}
        except BackendError as error:
            self._do_without_journal(error)
        return places

    async def workspaces(self, cwds: Sequence[str] = ()) -> list[WorkspaceInfo]:
        """By name. A directory that the journal lacks may be among the `cwds`."""
        directories = {}
        for cwd in cwds:
            with suppress(WorkspaceUnavailable):
                directories[workspace_for(cwd).id] = cwd
        found = []
        for key, place in (await self.places()).items():
            if key != GLOBAL.id:
                info = await self._describe(
                    place.workspace, place.directory or directories.get(key)
                )
                found += [info] if info.records or not place.moved_to else []
        return sorted(found, key=lambda each: (each.workspace.name, each.workspace.key))

    async def _describe(self, workspace: Workspace, directory: str | None) -> WorkspaceInfo:
        records, stranded = len((await self._writer.read(workspace)).records), False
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

    async def _own_records(self, workspace: Workspace) -> list[Found]:
        """The records are always read, and their history again once either has changed."""
        if not (records := (await self._writer.read(workspace)).records):
            return []
        dated = self._dated.pop(workspace.id, None)
        try:
            version = await self._journal.read(version_of)
            if not dated or (dated.records, dated.version) != (records, version):
                history = await self._writer.history(workspace, records)
                found = await run_blocking(_with_origins, records, history)
                if history.resurrected:
                    self._notices.warn(
                        f"warning: {resurrected_advice(workspace, history.resurrected)}"
                    )
                dated = _Dated(records, version, found)
        except BackendError as error:
            self._do_without_journal(error)
            return await run_blocking(_without_origins, records, workspace)
        self._dated[workspace.id] = dated
        if len(self._dated) > _WORKSPACES_KEPT:
            del self._dated[next(iter(self._dated))]
        return dated.found

    def _do_without_journal(self, error: BackendError) -> None:
        """Agents get their memory whatever has become of it."""
        logger("memory").warning("records are given without their dates (%s)", error.code)
        self._notices.warn(f"warning: {error}")

    async def _global_text(self) -> tuple[str, int] | None:
        if not isinstance(store := self._router.store, GlobalText):
            return None
        async with STORE:
            return await store.global_text()

    async def _global_page(self, taken: set[str]) -> list[Found]:
        with suppress(UnreadableRecord):  # It is among the skipped files.
            if page := await self._global_text():
                records = await run_blocking(sections_of, page[0], taken)
                return [Found(record=each, scope="global", date=_date(page[1])) for each in records]
        return []


def resurrected_advice(workspace: Workspace, names: Collection[str]) -> str:
    return (
        f"text that was forgotten is back in the memory of {workspace.name}, as after a sync with "
        f"another machine, and is not given to agents: {', '.join(sorted(names))}. Erase each "
        "with `coldsnap memory forget --record NAME`, here and there."
    )


def promotion_advice(name: str) -> str:
    return f"{name} may hold in all your projects. If so: coldsnap memory promote {name}"


def _with_origins(records: Sequence[MemoryRecord], history: History) -> list[Found]:
    found, shared = [], history.workspace_id == GLOBAL.id  # Only a person writes there.
    for record in sorted(records, key=lambda record: record.name):
        if record.name in history.resurrected:
            continue
        state = history.states.get(record.name) or RecordState("", record.name)
        found.append(
            Found(
                record=record,
                scope="global" if shared else "workspace",
                date=_date(state.said.trusted),
                written_at=state.written_at,
                entry_id=state.entry_id,
                session_id=state.session_id,
                evidence=tuple(Citation(from_seq=a, to_seq=b) for a, b in state.evidence),
                kind="observed" if state.traits.observed and not shared else "stated",
                pinned=state.traits.pinned,
                repeats=state.traits.repeats,
                sessions=state.traits.sessions,
                everywhere=state.traits.everywhere,
            )
        )
    return found


def _without_origins(records: Sequence[MemoryRecord], workspace: Workspace) -> list[Found]:
    """Only feedback and global records are sure to be stated. No other may pass for an order."""
    return [
        each
        if each.scope == "global" or each.record.type == "feedback"
        else each.model_copy(update={"kind": "observed"})
        for each in _with_origins(records, History(workspace.id))
    ]


def _date(time: int | None) -> datetime | None:
    return datetime.fromisoformat(date) if (date := to_date(time)) else None
