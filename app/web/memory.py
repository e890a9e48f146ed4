"""What a viewer can ask of memory, and the checks that come first. It knows nothing of HTTP."""

import os
import re
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from typing import NamedTuple

from coldsnap.consolidation import Change, Receipt, Reviewer
from coldsnap.consolidation.standing import workspaces_of
from coldsnap.evidence.redaction import redact
from coldsnap.evidence.redaction.shapes import REDACTED
from coldsnap.history import Passages, SessionHistory
from coldsnap.journal.queries import reviews_of
from coldsnap.journal.tables import RECORD_STATES
from coldsnap.memory import (
    GLOBAL,
    Forgotten,
    Found,
    LogEntry,
    MemoryManager,
    NothingToUndo,
    ReviewNotFound,
    UndoConflict,
    WorkspaceInfo,
)
from coldsnap.memory.render import ADD_HINT, SEARCH_HINT, render
from coldsnap.memory.results import Memory
from coldsnap.memory.search import Searcher
from coldsnap.pipeline import Pipeline
from coldsnap.ports import MemoryRecord, TargetConflict, Workspace
from coldsnap.ports.errors import ColdsnapError, WorkspaceUnavailable
from coldsnap.ports.memory import RecordType, is_record_name
from coldsnap.ports.sources import Problem
from coldsnap.runtime.guard import PortGuard
from coldsnap.runtime.threads import run_blocking
from coldsnap.web.access import (
    Aliases,
    RequestRefused,
    Reviewed,
    Viewer,
    masked,
    require,
    tag_of,
    tag_of_erasure,
    without_cwd,
)
from coldsnap.web.errors import log

AroundChange = Callable[[Workspace], AbstractAsyncContextManager[object]]

_REVIEW_ID = re.compile(r"review-[0-9a-f]{64}")
_PASSAGES = 20


class Listed(NamedTuple):
    """Whether it is `given` at the start, and by kind, to each agent that has less room.

    `given` is None in global memory, where that depends on each Workspace's own records, and for a
    global record that the Workspace's own of that name hides.
    """

    found: Found
    given: bool | None
    given_to: Mapping[str, bool]


class WorkspaceView(NamedTuple):
    """One Workspace. `unreadable` has the name of each skipped file that has a record's name."""

    workspace: Workspace
    records: Sequence[Listed]
    global_records: Sequence[Listed]
    unreadable: Sequence[str | None]
    history: Sequence[LogEntry]
    receipts: Sequence[Receipt]


class MemoryService:
    """Whatever a viewer may not see is answered exactly as if it did not exist.

    Every record's name that it takes or gives is the one that a Browser knows: see `Aliases`.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        reviewer: Reviewer,
        *,
        global_memory: bool,
        around_change: AroundChange | None,
        history: SessionHistory | None,
        max_memory_bytes: int,
        has_hooks: bool,
    ) -> None:
        self.history = history
        self._max_memory_bytes, self._has_hooks = max_memory_bytes, has_hooks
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

    async def read(
        self, viewer: Viewer, workspace_id: str, limits: Mapping[str, int]
    ) -> WorkspaceView:
        """`limits` has, by kind, the bytes that an agent takes at most."""
        manager, workspace = await self.open(viewer, workspace_id)
        memory = await self._global.read(workspace)  # All that an agent could be given there.
        is_global = workspace.id == GLOBAL.id
        own = [each for each in memory.records if is_global or each.scope == "workspace"]
        common = await self._global_records(viewer, workspace)
        files = _unreadable(await manager.skipped(workspace))
        receipts = await self.reviewer.receipts(workspace_id)
        history = await manager.log(workspace)
        # Of these very records, in case one has been written since they were read.
        aliases = await self._aliases_of(workspace.id, [each.record for each in own], files)
        global_aliases = (
            await self._aliases_of(GLOBAL.id, [e.record for e in common]) if common else aliases
        )

        def view() -> WorkspaceView:
            room = self._max_memory_bytes
            given = {} if is_global else self._given(memory, room)
            less = {kind: self._given(memory, most) for kind, most in limits.items() if most < room}

            def listed(found: Found, aliases: Aliases) -> Listed:
                key = found.scope, found.record.name
                given_to = {kind: each[key] for kind, each in less.items() if key in given}
                return Listed(aliases.found(found), given.get(key), given_to)

            return WorkspaceView(
                workspace,
                [listed(each, aliases) for each in own],
                [listed(each, global_aliases) for each in common],
                [name and aliases.name(name) for name in files],
                [aliases.entry(each) for each in history],
                receipts,
            )

        return await run_blocking(view)

    def _given(self, memory: Memory, max_bytes: int) -> dict[tuple[str, str], bool]:
        """By scope and name, whether a record fits. The hooks' hints take room too."""
        rendered = render(
            memory.records,
            max_bytes=max_bytes,
            skipped=[os.path.basename(file.path) for file in memory.skipped],
            purpose=self._own.purpose,
            search_hint=SEARCH_HINT if self._has_hooks else "",
            add_hint=ADD_HINT if self._has_hooks else "",
        )
        left_out = set(rendered.left_out)
        return {(e.scope, e.record.name): e.record.name not in left_out for e in memory.records}

    async def _global_records(self, viewer: Viewer, beside: Workspace) -> Sequence[Found]:
        if beside.id == GLOBAL.id or not self.sees(viewer, GLOBAL.id):
            return ()
        return (await self._global.read(GLOBAL)).records

    async def aliases(
        self, viewer: Viewer, workspace_id: str, changes: Iterable[Change] = ()
    ) -> Aliases:
        """Of the names in memory and its history, and in these changes."""
        manager, workspace = await self.open(viewer, workspace_id)
        memory = await manager.read(workspace)
        records = [each.record for each in memory.records]
        records += [each for change in changes for each in (change.before, change.after) if each]
        return await self._aliases_of(workspace_id, records, _unreadable(memory.skipped))

    async def _aliases_of(
        self, workspace_id: str, records: Sequence[MemoryRecord], files: Sequence[str | None] = ()
    ) -> Aliases:
        states = await self._own.journal.read(partial(RECORD_STATES.where, workspace=workspace_id))
        return await run_blocking(Aliases, workspace_id, states, records, filter(None, files))

    async def shown(self, viewer: Viewer, value: Reviewed) -> Reviewed:
        changes = *value.changes, *value.held_back_changes
        return (await self.aliases(viewer, value.workspace_id, changes)).review(value)

    async def shown_entry(self, viewer: Viewer, entry: LogEntry) -> LogEntry:
        return (await self.aliases(viewer, entry.workspace.id, entry.changes)).entry(entry)

    async def _stored(self, viewer: Viewer, workspace_id: str, name: str) -> str:
        return (await self.aliases(viewer, workspace_id)).stored(name)

    async def unreadable(self, viewer: Viewer, workspace_id: str) -> Sequence[str]:
        manager, workspace = await self.open(viewer, workspace_id)
        files = _unreadable(await manager.skipped(workspace))
        if not any(files):
            return ()
        return (await self.aliases(viewer, workspace_id)).names(filter(None, files))

    async def search(self, viewer: Viewer, workspace_id: str, query: str) -> list[Found]:
        """Best first. Of the masked text, or a search could spell out a credential."""
        manager, workspace = await self.open(viewer, workspace_id)
        own, common = (
            (await manager.read(workspace)).records,
            await self._global_records(viewer, workspace),
        )
        records: list[Found] = []
        for owner, found in (workspace.id, own), (GLOBAL.id, common):
            if found:
                aliases = await self._aliases_of(owner, [each.record for each in found])
                records += map(aliases.found, found)

        def search() -> list[Found]:
            shown = [each.model_copy(update={"record": masked(each.record)}) for each in records]
            return self._searcher.search(workspace_id, shown, query, len(shown))

        return await run_blocking(search)

    async def search_history(self, viewer: Viewer, workspace_id: str, query: str) -> Passages:
        history, workspace = await self._open_history(viewer, workspace_id)
        return await self._without_cwds(await history.search(workspace, query, _PASSAGES))

    async def turns_around(
        self, viewer: Viewer, workspace_id: str, session_id: str, turn: int
    ) -> Passages:
        history, workspace = await self._open_history(viewer, workspace_id)
        return await self._without_cwds(await history.around(workspace, session_id, turn))

    async def _without_cwds(self, found: Passages) -> Passages:
        snapshots = await self._pipeline.consolidator.observe() if found.turns else ()

        def shown() -> Passages:
            cwds = {each.header.id: each.header.cwd for each in snapshots}
            turns = tuple(
                each.model_copy(update={"text": without_cwd(each.text, cwds[each.session_id])})
                for each in found.turns
                if each.session_id in cwds
            )
            gone = {each.session_id for each in found.turns} - cwds.keys()
            skipped = Counter(found.skipped) + Counter({"not-found": len(gone)})
            return found.model_copy(update={"turns": turns, "skipped": skipped})

        return await run_blocking(shown)

    async def _open_history(
        self, viewer: Viewer, workspace_id: str
    ) -> tuple[SessionHistory, Workspace]:
        require(viewer.may_review)
        if self.history is None:
            raise RequestRefused("history-missing")
        _, workspace = await self.open(viewer, workspace_id)
        # A search follows a move, to conversations that may be another viewer's.
        return self.history, (await self.open(viewer, (await self._own.route(workspace)).id))[1]

    async def receipt(self, viewer: Viewer, review_id: str) -> Receipt:
        return await self.shown(viewer, await self.stored_receipt(viewer, review_id))

    async def stored_receipt(self, viewer: Viewer, review_id: str) -> Receipt:
        if _REVIEW_ID.fullmatch(review_id):
            receipt = await self.reviewer.receipt(review_id)
            if viewer.sees(receipt.workspace_id):
                return receipt
        raise RequestRefused("review-not-found")

    async def entry(self, viewer: Viewer, entry_id: str) -> LogEntry:
        return await self.shown_entry(viewer, await self._stored_entry(viewer, entry_id))

    async def _stored_entry(self, viewer: Viewer, entry_id: str) -> LogEntry:
        try:
            entry = await self._global.entry(entry_id)
            if self.sees(viewer, entry.workspace.id):
                return entry
        except (ReviewNotFound, NothingToUndo, WorkspaceUnavailable):
            pass
        raise RequestRefused("review-not-found")

    async def accept(self, viewer: Viewer, review_id: str, names: Sequence[str] | None) -> LogEntry:
        require(viewer.may_review)
        receipt = await self.stored_receipt(viewer, review_id)
        aliases = await self.aliases(viewer, receipt.workspace_id, receipt.held_back_changes)
        async with self.changing(viewer, receipt.workspace_id):
            entry = await self._own.accept(review_id, names and [*map(aliases.stored, names)])
        return await self.shown_entry(viewer, entry)

    async def undo(self, viewer: Viewer, entry_id: str) -> LogEntry:
        require(viewer.may_edit or viewer.may_review)
        try:
            entry = await self._stored_entry(viewer, entry_id)
        except RequestRefused:
            await self.stored_receipt(viewer, entry_id)  # One that changed nothing has no entry.
            raise RequestRefused("nothing-to-undo") from None
        require(viewer.may_review if entry.kind == "review" else viewer.may_edit)
        aliases = await self.aliases(viewer, entry.workspace.id, entry.changes)
        try:
            async with self.changing(viewer, entry.workspace.id):
                return aliases.entry(await self._global.undo(entry_id))
        except UndoConflict as error:
            later = ({"name": aliases.name(n), "laterId": error.later.get(n)} for n in error.names)
            raise RequestRefused(error.code, conflicts=[*later]) from None

    async def pin(self, viewer: Viewer, workspace_id: str, name: str, pinned: bool) -> None:
        require(viewer.may_edit)
        manager, workspace = await self.open(viewer, workspace_id)
        name = await self._stored(viewer, workspace_id, name)
        async with self.changing(viewer, workspace_id):
            await (manager.pin if pinned else manager.unpin)(workspace, name)

    async def promote(self, viewer: Viewer, workspace_id: str, name: str, tag: str | None) -> None:
        require(viewer.may_edit and self.sees(viewer, GLOBAL.id))
        manager, workspace = await self.open(viewer, workspace_id)
        name = await self._stored(viewer, workspace_id, name)
        if tag is not None:
            await run_blocking(_require_editable, (await manager.get(workspace, name)).record, tag)
        async with self.changing(viewer, GLOBAL.id), self.changing(viewer, workspace_id):
            await self._global.promote(workspace, name)

    async def add(
        self,
        viewer: Viewer,
        workspace_id: str,
        content: str,
        *,
        name: str | None,
        description: str | None,
        type: RecordType,
        refuse_credentials: bool,
    ) -> LogEntry:
        require(viewer.may_edit)
        manager, workspace = await self.open(viewer, workspace_id)
        if name is not None and not is_record_name(name):
            raise RequestRefused("bad-name")
        if refuse_credentials:
            await run_blocking(_require_no_credential, content, description, name)
        async with self.changing(viewer, workspace_id), _checked():
            entry = await manager.add(
                workspace, content, name=name, description=description, type=type
            )
        return await self.shown_entry(viewer, entry)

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
        refuse_credentials: bool,
    ) -> LogEntry | None:
        """`tag` is that of the record as its editor saw it. None if nothing differs."""
        require(viewer.may_edit)
        manager, workspace = await self.open(viewer, workspace_id)
        name = await self._stored(viewer, workspace_id, name)
        old = (await manager.get(workspace, name)).record
        await run_blocking(_require_editable, old, tag, content, description)
        if refuse_credentials:
            await run_blocking(_require_no_credential, content, description)
        try:
            async with self.changing(viewer, workspace_id), _checked():
                entry = await manager.edit(
                    workspace,
                    name,
                    content=content,
                    description=description,
                    type=type,
                    expected=old,
                )
        except TargetConflict:
            raise RequestRefused("record-changed") from None
        return entry and await self.shown_entry(viewer, entry)

    async def remove(
        self, viewer: Viewer, workspace_id: str, name: str, tag: str | None
    ) -> LogEntry:
        require(viewer.may_edit)
        manager, workspace = await self.open(viewer, workspace_id)
        name = await self._stored(viewer, workspace_id, name)
        if tag is not None:
            await run_blocking(_require_editable, (await manager.get(workspace, name)).record, tag)
        async with self.changing(viewer, workspace_id):
            entry = await manager.remove(workspace, name)
        return await self.shown_entry(viewer, entry)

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
        manager, workspace = await self.open(viewer, workspace_id)
        aliases = [await self.aliases(viewer, workspace_id)]  # While the text can still tell.
        if name is not None:
            name = aliases[0].stored(name)
            forget = partial(manager.forget_record, workspace, name)
            if workspace_id == GLOBAL.id:  # It also goes from where it was promoted.
                homes = (await forget(dry_run=True)).workspaces
                aliases += [await self.aliases(viewer, each.id) for each in homes]
        elif session_id is not None:
            reviews = await self._own.journal.read(reviews_of, session_id)
            if not any(each.workspace.id == workspace_id for each in reviews):
                raise RequestRefused("not-found")
            require(all(viewer.sees(each.workspace.id) for each in reviews))
            require(await self._sees_session(viewer, session_id))
            others = {each.workspace.id for each in reviews} - {workspace_id}
            aliases += [await self.aliases(viewer, each) for each in others]
            forget = partial(manager.forget_session, workspace, session_id)
        else:
            forget = partial(manager.forget_all, workspace)

        async def report(*, dry_run: bool) -> Forgotten:
            """A file that cannot be read goes too, though it is no record."""
            files = _unreadable(await manager.skipped(workspace)) if session_id is None else []
            names = {each for each in files if each and name in (None, each)}
            done = await forget(dry_run=dry_run)
            done = done.model_copy(update={"removed": tuple(sorted(names.union(done.removed)))})
            for each in aliases:
                done = each.forgotten(done)
            return done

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
        _, workspace = await self.open(viewer, workspace_id)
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

    async def open(self, viewer: Viewer, workspace_id: str) -> tuple[MemoryManager, Workspace]:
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


def _require_no_credential(*texts: str | None) -> None:
    if any(text and redact(text) != text for text in texts):
        raise RequestRefused("holds-credential")


@asynccontextmanager
async def _checked() -> AsyncIterator[None]:
    try:
        yield
    except ValueError:
        raise RequestRefused("bad-record") from None
