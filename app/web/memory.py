"""What a viewer can ask of memory, and the checks that come first. It knows nothing of HTTP."""

import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
)
from functools import partial
from typing import NamedTuple

from coldsnap.consolidation import Receipt, Reviewer
from coldsnap.consolidation.standing import workspaces_of
from coldsnap.evidence.redaction.shapes import REDACTED
from coldsnap.journal.queries import reviews_of
from coldsnap.memory import (
    GLOBAL,
    Forgotten,
    Found,
    LogEntry,
    Memory,
    MemoryManager,
    NothingToUndo,
    ReviewNotFound,
    WorkspaceInfo,
)
from coldsnap.memory.search import Searcher
from coldsnap.pipeline import Pipeline
from coldsnap.ports import MemoryRecord, TargetConflict, Workspace
from coldsnap.ports.errors import ColdsnapError, WorkspaceUnavailable
from coldsnap.ports.memory import RecordType, is_record_name
from coldsnap.ports.sources import Problem
from coldsnap.runtime.guard import PortGuard
from coldsnap.runtime.threads import run_blocking
from coldsnap.web.access import RequestRefused, Viewer, masked, require, tag_of, tag_of_erasure
from coldsnap.web.errors import log

AroundChange = Callable[[Workspace], AbstractAsyncContextManager[object]]

_REVIEW_ID = re.compile(r"review-[0-9a-f]{64}")


class WorkspaceView(NamedTuple):
    """One Workspace. `unreadable` has the name of each skipped file that has a record's name."""

    memory: Memory
    unreadable: Sequence[str | None]
    history: Sequence[LogEntry]
    receipts: Sequence[Receipt]


class MemoryService:
    """Whatever a viewer may not see is answered exactly as if it did not exist."""

    def __init__(
        self,
        pipeline: Pipeline,
        reviewer: Reviewer,
        *,
        global_memory: bool,
        around_change: AroundChange | None,
    ) -> None:
        self._pipeline, self.reviewer, self._around_change = pipeline, reviewer, around_change
        # Two, so that nothing global is ever mixed into what one Workspace's viewer gets.
        self._own = reviewer.manager
        self._global = self._own.with_global_memory() if global_memory else self._own
        self._has_global = global_memory
        self._searcher = Searcher()
        self._known = {GLOBAL.id: GLOBAL}  # An id is a digest, so it never names another.
        self._renewed: dict[str, bool] = {}  # Whether the copies were, the latest change last.

    def sees(self, viewer: Viewer, workspace_id: str) -> bool:
        if workspace_id == GLOBAL.id:
            return self._has_global and viewer.workspaces == "all"
        return viewer.sees(workspace_id)

    async def workspaces(self, viewer: Viewer) -> list[WorkspaceInfo]:
        """Those with records or history."""
        listed = await self._own.workspaces()
        self._known.update((each.workspace.id, each.workspace) for each in listed)
        return [each for each in listed if viewer.sees(each.workspace.id)]

    async def read(self, viewer: Viewer, workspace_id: str) -> WorkspaceView:
        manager, workspace = await self._open(viewer, workspace_id)
        memory = await manager.read(workspace)
        receipts = await self.reviewer.receipts(workspace_id)
        history = await manager.log(workspace)
        return WorkspaceView(memory, _unreadable(memory.skipped), history, receipts)

    async def unreadable(self, viewer: Viewer, workspace_id: str) -> Sequence[str | None]:
        manager, workspace = await self._open(viewer, workspace_id)
        return _unreadable(await manager.skipped(workspace))

    async def search(self, viewer: Viewer, workspace_id: str, query: str) -> list[str]:
        """Names, best first. Of the masked text, or a search could spell out a credential."""
        manager, workspace = await self._open(viewer, workspace_id)
        records = (await manager.read(workspace)).records

        def search() -> list[str]:
            shown = [Found(record=masked(each.record), date=each.date) for each in records]
            hits = self._searcher.search(workspace_id, shown, query, len(shown))
            return [hit.record.name for hit in hits]

        return await run_blocking(search)

    async def receipt(self, viewer: Viewer, review_id: str) -> Receipt:
        if _REVIEW_ID.fullmatch(review_id):
            receipt = await self.reviewer.receipt(review_id)
            if viewer.sees(receipt.workspace_id):
                return receipt
        raise RequestRefused("review-not-found")

    async def entry(self, viewer: Viewer, entry_id: str) -> LogEntry:
        try:
            entry = await self._global.entry(entry_id)
            if self.sees(viewer, entry.workspace.id):
                return entry
        except (ReviewNotFound, NothingToUndo, WorkspaceUnavailable):
            pass
        raise RequestRefused("review-not-found")

    async def accept(self, viewer: Viewer, review_id: str, names: Sequence[str] | None) -> LogEntry:
        require(viewer.may_review)
        async with self.changing(viewer, (await self.receipt(viewer, review_id)).workspace_id):
            return await self._own.accept(review_id, names)

    async def undo(self, viewer: Viewer, entry_id: str) -> LogEntry:
        require(viewer.may_edit or viewer.may_review)
        try:
            entry = await self.entry(viewer, entry_id)
        except RequestRefused:
            await self.receipt(viewer, entry_id)  # A review that changed nothing has no entry.
            raise RequestRefused("nothing-to-undo") from None
        require(viewer.may_review if entry.kind == "review" else viewer.may_edit)
        async with self.changing(viewer, entry.workspace.id):
            return await self._global.undo(entry_id)

    async def add(
        self,
        viewer: Viewer,
        workspace_id: str,
        content: str,
        *,
        name: str | None,
        description: str | None,
        type: RecordType,
    ) -> LogEntry:
        require(viewer.may_edit)
        manager, workspace = await self._open(viewer, workspace_id)
        if name is not None and not is_record_name(name):
            raise RequestRefused("bad-name")
        async with self.changing(viewer, workspace_id), _checked():
            return await manager.add(
                workspace, content, name=name, description=description, type=type
            )

    async def edit(
        self,
        viewer: Viewer,
        workspace_id: str,
        name: str,
        tag: str,
        *,
        content: str | None,
        description: str | None,
        type: RecordType | None,
    ) -> LogEntry | None:
        """`tag` is that of the record as its editor saw it. None if nothing differs."""
        require(viewer.may_edit)
        manager, workspace = await self._open(viewer, workspace_id)
        old = (await manager.get(workspace, name)).record
        await run_blocking(_require_editable, old, tag, content, description)
        try:
            async with self.changing(viewer, workspace_id), _checked():
                return await manager.edit(
                    workspace,
                    name,
                    content=content,
                    description=description,
                    type=type,
                    expected=old,
                )
        except TargetConflict:
            raise RequestRefused("record-changed") from None

    async def remove(
        self, viewer: Viewer, workspace_id: str, name: str, tag: str | None
    ) -> LogEntry:
        require(viewer.may_edit)
        manager, workspace = await self._open(viewer, workspace_id)
        if tag is not None:
            await run_blocking(_require_editable, (await manager.get(workspace, name)).record, tag)
        async with self.changing(viewer, workspace_id):
            return await manager.remove(workspace, name)

    async def forget(
        self,
        viewer: Viewer,
        workspace_id: str,
        *,
        name: str | None,
        session_id: str | None,
        dry_run: bool,
        tag: str | None,
    ) -> Forgotten:
        """One record, one Session that was reviewed here, or with neither, everything.

        `tag` is that of the dry run to which the viewer agreed.
        """
        require(viewer.may_forget)
        manager, workspace = await self._open(viewer, workspace_id)
        if name is not None:
            forget = partial(manager.forget_record, workspace, name)
        elif session_id is not None:
            reviews = await self._own.journal.read(reviews_of, session_id)
            if not any(each.workspace.id == workspace_id for each in reviews):
                raise RequestRefused("not-found")
            require(all(viewer.sees(each.workspace.id) for each in reviews))
            require(await self._sees_session(viewer, session_id))
            forget = partial(manager.forget_session, workspace, session_id)
        else:
            forget = partial(manager.forget_all, workspace)

        async def report(*, dry_run: bool) -> Forgotten:
            """A file that cannot be read goes too, though it is no record."""
            files = _unreadable(await manager.skipped(workspace)) if session_id is None else []
            names = {each for each in files if each and name in (None, each)}
            done = await forget(dry_run=dry_run)
            return done.model_copy(update={"removed": tuple(sorted(names.union(done.removed)))})

        if dry_run:
            return await report(dry_run=True)
        async with self.changing(viewer, workspace_id):
            if tag is not None and tag != tag_of_erasure(await report(dry_run=True)):
                raise RequestRefused("erasure-changed")
            return await report(dry_run=False)

    async def _sees_session(self, viewer: Viewer, session_id: str) -> bool:
        """Or it is gone. Forgetting bars its turns in whichever Workspace it is now."""
        if viewer.workspaces == "all":
            return True
        rows = (await self._pipeline.catalog.list()).sessions
        homes = {row.workspace_id for row in rows if row.session_id == session_id}
        return all(map(viewer.sees, homes - {None}))

    @asynccontextmanager
    async def changing(self, viewer: Viewer, workspace_id: str) -> AsyncIterator[None]:
        """Inside the Host's `around_change`, which can neither stop it nor hide its error."""
        if (around_change := self._around_change) is None:
            yield
            return
        _, workspace = await self._open(viewer, workspace_id)
        stack = AsyncExitStack()
        entered = await _succeeds(lambda: stack.enter_async_context(around_change(workspace)))
        try:
            yield
        finally:
            renewed = await _succeeds(stack.aclose) and entered
            self._renewed.pop(workspace_id, None)
            self._renewed[workspace_id] = renewed

    def copies_are_stale(self, viewer: Viewer) -> bool:
        """Whether a block failed, or `around_change` at the latest change that the viewer sees."""
        seen = (ok for key, ok in reversed(self._renewed.items()) if self.sees(viewer, key))
        stale = any(self.sees(viewer, key) for key in self._own.blocks.stale)
        return stale or not next(seen, True)

    async def _open(self, viewer: Viewer, workspace_id: str) -> tuple[MemoryManager, Workspace]:
        if not self.sees(viewer, workspace_id):
            raise RequestRefused("workspace-not-found")
        if workspace_id not in self._known:
            self._known[workspace_id] = await self._find(workspace_id)
        return self._global if workspace_id == GLOBAL.id else self._own, self._known[workspace_id]

    async def _find(self, workspace_id: str) -> Workspace:
        """An id is a one-way digest. The stores or a Session lead back."""
        if known := await self._own.find(workspace_id):
            return known
        snapshots = await self._pipeline.consolidator.observe()
        for found in (await workspaces_of(self._own, snapshots)).values():
            if found.id == workspace_id:
                return found
        raise RequestRefused("workspace-not-found")


async def _succeeds(step: Callable[[], Awaitable[object]]) -> bool:
    try:
        async with PortGuard("run `around_change`", ColdsnapError):
            await step()
    except ColdsnapError as error:
        log.warning("copies of memory may be out of date: %s", error)
        return False
    return True


def _unreadable(skipped: Sequence[Problem]) -> list[str | None]:
    """Any other name could be a Workspace's key, or say where the store is."""
    parts = (os.path.splitext(os.path.basename(file.path)) for file in skipped)
    return [name if suffix == ".md" and is_record_name(name) else None for name, suffix in parts]


def _require_editable(
    old: MemoryRecord, tag: str, content: str | None = None, description: str | None = None
) -> None:
    shown = masked(old)
    if tag != tag_of(shown):
        raise RequestRefused("record-changed")
    if (shown.content != old.content and REDACTED in (content or "")) or (
        shown.description != old.description and REDACTED in (description or "")
    ):
        raise RequestRefused("masked-text")


@asynccontextmanager
async def _checked() -> AsyncIterator[None]:
    try:
        yield
    except ValueError:
        raise RequestRefused("bad-record") from None
