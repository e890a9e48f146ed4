"""The public face of memory."""

import os
import secrets
from collections.abc import Callable, Mapping, Sequence

from coldsnap.journal.changes import Change
from coldsnap.journal.entry import Entry, Write
from coldsnap.journal.review import Review
from coldsnap.journal.states import Phase
from coldsnap.journal.store import Journal
from coldsnap.memory import moving
from coldsnap.memory.errors import NothingToUndo, RecordExists, RecordNotFound, ReviewNotFound
from coldsnap.memory.forgetting import Forgetter, Target
from coldsnap.memory.reading import GLOBAL, Reader
from coldsnap.memory.render import DEFAULT_MAX_BYTES, Rendered, render
from coldsnap.memory.results import (
    Forgotten,
    Found,
    LogEntry,
    Memory,
    Moved,
    WorkspaceInfo,
    is_logged,
    log_entry,
)
from coldsnap.memory.router import WorkspaceRouter
from coldsnap.memory.search import Hit, Searcher
from coldsnap.memory.wording import checked_record, description_for, name_for
from coldsnap.memory.writer import STORE, MemoryWriter
from coldsnap.ports.errors import BackendError, TargetConflict, WorkspaceUnavailable
from coldsnap.ports.memory import MemoryRecord, MemoryStore, RecordType, Workspace
from coldsnap.ports.reviews import ReviewStore
from coldsnap.ports.sources import Problem
from coldsnap.runtime.threads import run_blocking

Records = Mapping[str, MemoryRecord]


class MemoryManager:
    """Reads, corrects and erases memory, with no pipeline and no model.

    Any number of them, in any number of processes, can share the stores with Reviewers. Reading
    takes no lock and writes nothing. An edit or an undo that is cancelled has landed whole or not
    at all. Forgetting and moving can be cancelled or killed, and are finished by a second call.

    Args:
        memory: A store, or a `WorkspaceRouter` over one.
        global_memory: Add the records of `GLOBAL` to every Workspace's, and allow changing them.
    """

    def __init__(
        self, memory: MemoryStore, reviews: ReviewStore, *, global_memory: bool = False
    ) -> None:
        self._router = (
            memory if isinstance(memory, WorkspaceRouter) else WorkspaceRouter(memory, reviews)
        )
        self._global = global_memory
        self._journal = Journal(reviews)
        self._writer = MemoryWriter(self._router, self._journal)
        self._reader = Reader(self._router, self._journal, self._writer)
        self._forgetter = Forgetter(self._router.store, self._journal, self._writer)
        self._searcher = Searcher()

    async def resolve(self, cwd: str) -> Workspace:
        """The Workspace of an absolute cwd. Raises WorkspaceUnavailable."""
        async with STORE:
            return await self._router.resolve(cwd)

    async def read(self, workspace: Workspace) -> Memory:
        records = await self._records(workspace, reuse_dates=False)
        skipped = await self.skipped(workspace)
        return Memory(workspace=workspace, records=tuple(records), skipped=tuple(skipped))

    async def skipped(self, workspace: Workspace) -> list[Problem]:
        """The files that cannot be read, as in `read`."""
        skipped = list(await self._reader.skipped(self._allowed(workspace)))
        if self._global and workspace.id != GLOBAL.id:
            skipped += await self._reader.skipped(GLOBAL)
        return skipped

    async def get(self, workspace: Workspace, name: str) -> Found:
        """The Workspace's own record, else the global one. Raises RecordNotFound."""
        for found in await self._records(workspace, reuse_dates=False):
            if found.record.name == name:
                return found
        raise _not_found(workspace, name)

    async def search(self, workspace: Workspace, query: str, limit: int = 10) -> list[Found]:
        """The records that match, best first. It sees every commit and hand edit so far."""
        records = await self._records(workspace, reuse_dates=True)
        return await run_blocking(self._searcher.search, workspace.id, records, query, limit)

    async def render(
        self, workspace: Workspace, *, query: str | None = None, max_bytes: int = DEFAULT_MAX_BYTES
    ) -> Rendered:
        """Markdown for a prompt. Over the budget, what matches `query` is kept first."""
        memory = await self.read(workspace)

        def work() -> Rendered:
            records = memory.records
            relevant: Sequence[Hit] = ()
            if query:
                relevant = self._searcher.search(workspace.id, records, query, len(records))
            skipped = [os.path.basename(file.path) for file in memory.skipped]
            return render(records, max_bytes=max_bytes, relevant=relevant, skipped=skipped)

        return await run_blocking(work)

    async def add(
        self,
        workspace: Workspace,
        text: str,
        *,
        name: str | None = None,
        description: str | None = None,
        type: RecordType = "feedback",
    ) -> LogEntry:
        """The name and description default to its first words. Raises RecordExists, ValueError."""
        text = text.removeprefix("\ufeff")

        def decide(records: Records) -> Change:
            record = checked_record(
                name=name_for(text, records) if name is None else name,
                description=description_for(text) if description is None else description,
                type=type,
                content=text,
            )
            if record.name in records:
                raise RecordExists(f"there is a record {name!r} already; edit it, or rename this")
            for other in records.values():
                if name is None and other.content == record.content:
                    raise RecordExists(f"the record {other.name!r} says that already")
            return Change(name=record.name, before=None, after=record, evidence=())

        entry = await self._change(workspace, decide)
        assert entry is not None
        return entry

    async def edit(
        self,
        workspace: Workspace,
        name: str,
        *,
        content: str | None = None,
        description: str | None = None,
        type: RecordType | None = None,
        expected: MemoryRecord | None = None,
    ) -> LogEntry | None:
        """Change what is given. None if nothing differs. Raises RecordNotFound, ValueError.

        Args:
            expected: The record as its editor saw it. Any other raises TargetConflict.
        """

        def decide(records: Records) -> Change:
            if not (old := records.get(name)):
                raise _not_found(workspace, name)
            if expected not in (None, old):
                raise TargetConflict(f"the record {name!r} has changed since it was read")
            given = {"content": content, "description": description, "type": type}
            if content and description is None and old.description == description_for(old.content):
                given["description"] = description_for(content)  # Or it would still say the old.
            changed = {field: value for field, value in given.items() if value is not None}
            new = checked_record(**dict(old) | changed)
            return Change(name=name, before=old, after=new, evidence=())

        return await self._change(workspace, decide)

    async def remove(self, workspace: Workspace, name: str) -> LogEntry:
        """Its text stays in the history, for `undo`. Raises RecordNotFound."""

        def decide(records: Records) -> Change:
            if name not in records:
                raise _not_found(workspace, name)
            return Change(name=name, before=records[name], after=None, evidence=())

        entry = await self._change(workspace, decide)
        assert entry is not None
        return entry

    async def log(self, workspace: Workspace) -> list[LogEntry]:
        """Every change to the Workspace's memory, newest first."""
        entries = await self._journal.of_workspace(self._allowed(workspace).id)
        logged = sorted(filter(is_logged, entries), key=lambda each: each.position, reverse=True)
        return await run_blocking(lambda: list(map(log_entry, logged)))

    async def entry(self, entry_id: str) -> LogEntry:
        """Raises ReviewNotFound, or NothingToUndo for a review that changed nothing."""
        if not is_logged(entry := await self._entry(entry_id)):
            raise NothingToUndo(f"{entry_id} changed nothing")
        return log_entry(entry)

    async def undo(self, entry_id: str, *, workspace: Workspace | None = None) -> LogEntry:
        """Take back all of an entry's changes or none. A repeated call changes nothing.

        Raises ReviewNotFound (also if it is not of `workspace`), NothingToUndo or UndoConflict.
        """
        home = (await self._entry(entry_id, workspace)).workspace
        async with self._writer.locked(home.id):
            return log_entry(await self._writer.undo(await self._entry(entry_id, home)))

    async def forget_session(
        self, workspace: Workspace, session_id: str, *, dry_run: bool = False
    ) -> Forgotten:
        """Erase what the Session wrote, in any Workspace, with all later versions of it.

        Nothing that it has said until now is sent to a model again. Waits for reviews in flight.
        """
        return await self._forgetter.session(self._allowed(workspace), session_id, dry_run)

    async def forget_record(
        self, workspace: Workspace, name: str, *, dry_run: bool = False
    ) -> Forgotten:
        """Erase every version of a record, also a removed one's. Raises RecordNotFound."""
        unreadable = name in await self._writer.unreadable(self._allowed(workspace))
        return await self._forgetter.run(workspace, Target(name=name, exists=unreadable), dry_run)

    async def forget_all(
        self, workspace: Workspace, *, unreviewed: bool = False, dry_run: bool = False
    ) -> Forgotten:
        """Erase every record and every entry, as if each reviewed Session were forgotten.

        Args:
            unreviewed: Also never review what its other Sessions have said until now.
        """
        target = Target(unreviewed=unreviewed)
        return await self._forgetter.run(self._allowed(workspace), target, dry_run)

    async def workspaces(self) -> list[WorkspaceInfo]:
        """All that have memory or history, by name, whether or not a Session is left."""
        moved = (await self._journal.places()).moved
        known = [each for each in await self._reader.workspaces() if each.id != GLOBAL.id]
        found = [await self._reader.describe(each) for each in known]
        found = [each for each in found if each.records or each.workspace.id not in moved]
        return sorted(found, key=lambda each: (each.workspace.name, each.workspace.key))

    async def move(self, old_dir: str, new_dir: str) -> Moved:
        """Merge one directory's memory and history into another's. Raises NothingToMove.

        From then on `old_dir` resolves to the new Workspace, until `move(old_dir, old_dir)`.
        """
        moved = await moving.move(self._router, self._journal, self._writer, old_dir, new_dir)
        return moved.model_copy(update={"skipped": tuple(await self._reader.skipped(moved.old))})

    async def entry_ids(self) -> list[str]:
        """Those of the whole store, for completing a prefix."""
        if (heads := await self._journal.heads()) is None:
            raise BackendError("this review store cannot list its entries: it lacks heads()")
        return [head.review_id for head in heads]

    async def sessions(self) -> dict[str, Workspace]:
        """Each Session that has a review, and the Workspace of one."""
        return {
            entry.header.id: entry.workspace
            for workspace in await self._reader.workspaces()
            for entry in await self._journal.of_workspace(workspace.id)
            if isinstance(entry, Review)
        }

    def _allowed(self, workspace: Workspace) -> Workspace:
        if not isinstance(workspace, Workspace):
            raise TypeError(
                f"expected a Workspace from resolve(), not a {type(workspace).__name__}"
            )
        if workspace.id == GLOBAL.id and not self._global:
            raise WorkspaceUnavailable("global memory is off; pass global_memory=True")
        return workspace

    async def _records(self, workspace: Workspace, *, reuse_dates: bool) -> list[Found]:
        own = await self._reader.records(self._allowed(workspace), reuse_dates=reuse_dates)
        if not self._global:
            return own
        if workspace.id == GLOBAL.id:
            own, shared = [], own
        else:
            shared = await self._reader.records(GLOBAL, reuse_dates=reuse_dates)
        page = await self._reader.global_page({each.record.name for each in shared})
        return [*own, *shared, *page]

    async def _entry(self, entry_id: str, workspace: Workspace | None = None) -> Entry:
        entry = await self._journal.get(entry_id)
        if entry is None or (workspace and workspace.id != entry.workspace.id):
            raise ReviewNotFound(f"no review or edit has the id {entry_id!r}")
        self._allowed(entry.workspace)
        return entry

    async def _change(
        self, workspace: Workspace, decide: Callable[[Records], Change]
    ) -> LogEntry | None:
        async def decided() -> tuple[Change, str]:
            generation = await self._writer.read(workspace)
            return decide({each.name: each for each in generation.records}), generation.revision

        self._allowed(workspace)
        if refusal := await self._writer.refusal(workspace):
            raise refusal
        await decided()  # So that a mistake creates nothing.
        await self._writer.check(workspace)
        async with self._writer.locked(workspace.id):
            change, revision = await decided()
            if change.before == change.after:
                return None
            entry = Entry(
                id=f"edit-{secrets.token_hex(16)}", workspace=workspace, phase=Phase.PLANNED
            )
            entry, failure = await self._writer.commit(entry, Write(entry.id, revision, (change,)))
            if failure:
                await self._journal.prune([entry])
                raise failure
            return log_entry(entry)


def _not_found(workspace: Workspace, name: str) -> RecordNotFound:
    hint = "; a section of GLOBAL.md is edited in that file" if name.startswith("global-") else ""
    return RecordNotFound(f"{workspace.name!r} has no record {name!r}{hint}")
