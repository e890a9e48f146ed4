"""The public face of memory."""

import copy
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress

from coldsnap.journal import queries
from coldsnap.journal.changes import Change, merging
from coldsnap.journal.entry import Entry, Promotion, Write
from coldsnap.journal.kinds import Forgetting, ForgottenSession, Target
from coldsnap.journal.review import Review, overriding
from coldsnap.journal.states import Phase
from coldsnap.journal.store import Journal
from coldsnap.journal.tables import ENTRIES, FORGETTINGS, PLACES
from coldsnap.memory.blocks import Blocks
from coldsnap.memory.erasure import former_names, later_names
from coldsnap.memory.forgetting import Forgetter, total
from coldsnap.memory.moving import Mover
from coldsnap.memory.notices import Notices
from coldsnap.memory.reading import GLOBAL, MemoryReader
from coldsnap.memory.recovery import Recovery
from coldsnap.memory.render import DEFAULT_MAX_BYTES, Rendered, checked_purpose
from coldsnap.memory.results import (
    Forgotten,
    Found,
    LogEntry,
    Memory,
    Moved,
    NothingToUndo,
    RecordExists,
    RecordNotFound,
    ReviewNotFound,
    WorkspaceInfo,
    is_logged,
    log_entry,
)
from coldsnap.memory.router import WorkspaceRouter
from coldsnap.memory.wording import checked_record, description_for, name_for
from coldsnap.memory.writer import STORE, MemoryWriter
from coldsnap.ports.errors import BackendError, TargetConflict, WorkspaceUnavailable
from coldsnap.ports.memory import MemoryRecord, MemoryStore, RecordType, Workspace
from coldsnap.ports.reviews import ReviewStore
from coldsnap.ports.sessions import SessionPersistence
from coldsnap.ports.sources import Problem
from coldsnap.runtime.threads import run_blocking

Records = Mapping[str, MemoryRecord]


class MemoryManager:
    """Reads, corrects and erases memory, with no pipeline and no model.

    Any number of them, in any number of processes, can share the stores with Reviewers. Reading
    takes no lock and writes nothing. An edit or an undo that is cancelled has landed whole or not
    at all. Forgetting and moving can be cancelled or killed, and whoever writes next finishes them.
    Each change is followed by the blocks that show that memory.

    Args:
        memory: A store, or a `WorkspaceRouter` over one.
        global_memory: Add the records of `GLOBAL` to every Workspace's, and allow changing them.
        sessions: Lets forgetting read a Session, and so bar exactly the turns that it holds.
            Without it, the next review tells them from later ones by their dates.
        purpose: A sentence that says what the memory is for, if not for a software project.
    """

    def __init__(
        self,
        memory: MemoryStore,
        reviews: ReviewStore,
        *,
        global_memory: bool = False,
        sessions: SessionPersistence | None = None,
        purpose: str | None = None,
    ) -> None:
        if not callable(getattr(memory, "commit", None)):
            raise TypeError(f"`memory` needs commit(), and {type(memory).__name__} has none")
        self._global, self._sessions = global_memory, sessions
        self.purpose = checked_purpose(purpose)
        # What follows is shared with consolidation and the commands, and is not public.
        self.router = (
            memory if isinstance(memory, WorkspaceRouter) else WorkspaceRouter(memory, reviews)
        )
        self.journal = journal = Journal(reviews)
        self.notices = Notices()
        self.writer = MemoryWriter(self.router, journal)
        self._reader = MemoryReader(self.router, journal, self.writer, self.notices)
        self.blocks = Blocks(self._reader, journal, self.notices)
        self._forgetter = Forgetter(journal, self.writer, self.blocks, self.notices)
        self._mover = Mover(self.router, journal, self.writer, self.blocks)
        self.recovery = Recovery(
            journal, self.writer, self.blocks, self._forgetter, self._mover, self.notices
        )

    async def resolve(self, cwd: str) -> Workspace:
        """The Workspace of an absolute cwd. Raises WorkspaceUnavailable."""
        async with STORE:
            return await self.router.resolve(cwd)

    async def read(self, workspace: Workspace) -> Memory:
        return await self._reader.read(self._allowed(workspace), shared=self._global)

    async def skipped(self, workspace: Workspace) -> list[Problem]:
        """The files that cannot be read, as in `read`."""
        return await self._reader.skipped(self._allowed(workspace), shared=self._global)

    async def get(self, workspace: Workspace, name: str) -> Found:
        """The Workspace's own record, else the global one. Raises RecordNotFound."""
        for found in await self._reader.records(self._allowed(workspace), shared=self._global):
            if found.record.name == name:
                return found
        raise _not_found(workspace, name)

    async def search(self, workspace: Workspace, query: str, limit: int = 10) -> list[Found]:
        """The records that match, best first. It sees every commit and hand edit so far."""
        workspace = self._allowed(workspace)
        return await self._reader.search(workspace, query, limit, shared=self._global)

    async def render(
        self,
        workspace: Workspace,
        *,
        query: str | None = None,
        max_bytes: int = DEFAULT_MAX_BYTES,
        search_hint: str = "",
        add_hint: str = "",
    ) -> Rendered:
        """Markdown for a prompt. Over the budget, what matches `query` is kept first.

        `search_hint` is a line that tells the agent how to find the records that were left out,
        and `add_hint` one that tells it how to have something remembered.
        """
        workspace = self._allowed(workspace)
        return await self._reader.render(
            workspace,
            query,
            max_bytes,
            shared=self._global,
            purpose=self.purpose,
            search_hint=search_hint,
            add_hint=add_hint,
        )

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

        def decide(records: Records) -> Sequence[Change]:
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
            return [Change(name=record.name, before=None, after=record, evidence=())]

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

        def decide(records: Records) -> Sequence[Change]:
            if not (old := records.get(name)):
                raise _not_found(workspace, name)
            if expected not in (None, old):
                raise TargetConflict(f"the record {name!r} has changed since it was read")
            given = {"content": content, "description": description, "type": type}
            if content and description is None and old.description == description_for(old.content):
                given["description"] = description_for(content)  # Or it would still say the old.
            changed = {field: value for field, value in given.items() if value is not None}
            new = checked_record(**dict(old) | changed)
            return [Change(name=name, before=old, after=new, evidence=())]

        return await self._change(workspace, decide)

    async def remove(self, workspace: Workspace, name: str) -> LogEntry:
        """Its text stays in the history, for `undo`. Raises RecordNotFound."""

        def decide(records: Records) -> Sequence[Change]:
            if name not in records:
                raise _not_found(workspace, name)
            return [Change(name=name, before=records[name], after=None, evidence=())]

        entry = await self._change(workspace, decide)
        assert entry is not None
        return entry

    async def rename(self, workspace: Workspace, name: str, new_name: str) -> LogEntry:
        """It keeps all that is known of it. Raises RecordNotFound, RecordExists, ValueError."""

        def decide(records: Records) -> Sequence[Change]:
            if not (old := records.get(name)):
                raise _not_found(workspace, name)
            if new_name in records:
                raise RecordExists(f"there is a record {new_name!r} already")
            return merging([old], checked_record(**dict(old) | {"name": new_name}))

        entry = await self._change(workspace, decide)
        assert entry is not None
        return entry

    async def pin(self, workspace: Workspace, name: str) -> None:
        """Give the record to agents before any other. Raises RecordNotFound."""
        await self._set_pin(workspace, name, pinned=True)

    async def unpin(self, workspace: Workspace, name: str) -> None:
        """Raises RecordNotFound."""
        await self._set_pin(workspace, name, pinned=False)

    async def promote(self, workspace: Workspace, name: str) -> tuple[LogEntry, ...]:
        """Move a record to global memory, as the person's own. Gives an entry for each side.

        It is added there first, so an interruption loses nothing, and a second call finishes it.
        Raises RecordNotFound, or RecordExists if a different global record has its name.
        """
        self._allowed(GLOBAL)
        await self.recovery.recover(self._allowed(workspace).id)
        forgettings = await self.journal.read(queries.forgettings_of, workspace.id)
        done = {each.id for each in forgettings if each.stage in ("blocks", "done")}
        found = await self.get(workspace, name)
        if found.scope == "global":
            raise RecordExists(f"{name!r} is in global memory already")
        record = found.record

        def add(records: Records) -> Sequence[Change]:
            if records.get(name, record) != record:
                raise RecordExists(f"global memory has another {name!r}; rename one of the two")
            return [Change(name=name, before=records.get(name), after=record, evidence=())]

        def remove(records: Records) -> Sequence[Change]:
            if records.get(name) != record:
                raise TargetConflict(f"the record {name!r} has changed since it was read")
            return [Change(name=name, before=record, after=None, evidence=())]

        @asynccontextmanager
        async def unforgotten() -> AsyncIterator[None]:
            """A forgetting looks for promotions under this lock, so one sees the other."""
            async with self.writer.locked(workspace.id):
                forgettings = await self.journal.read(queries.forgettings_of, workspace.id)
                if any(each.id not in done for each in forgettings):
                    raise TargetConflict(
                        f"something was forgotten in {workspace.name!r}; try again"
                    )
                yield

        await self.writer.require_unmoved(workspace)
        secret = name in await self.journal.read(queries.secret_names, workspace.id)
        promotion = Promotion(workspace, found.sessions, found.repeats, secret)
        added = await self._change(GLOBAL, add, promotion, unforgotten)
        if found.pinned:
            await self.pin(GLOBAL, name)
        return tuple(filter(None, (added, await self._change(workspace, remove))))

    async def versions(self, workspace: Workspace, name: str) -> list[LogEntry]:
        """The log of one record, with that of those which were renamed or merged into it."""
        names, found = {name}, []
        for entry in await self.log(workspace):
            own = [change for change in entry.changes if change.name in names]
            found += [entry.model_copy(update={"changes": tuple(own)})] if own else []
            for change in own if entry.state == "committed" else ():
                if change.replaces:
                    names = names - {change.name} | set(change.replaces)
        return found

    async def log(self, workspace: Workspace) -> list[LogEntry]:
        """Every change to the Workspace's memory, newest first."""
        entries = await self.journal.entries_of(self._allowed(workspace).id)
        forgettings = await self.journal.read(queries.forgettings_of, workspace.id)

        def work() -> list[LogEntry]:
            logged = [(each.position, log_entry(each)) for each in entries if is_logged(each)]
            logged += [(each.order, log_entry(each)) for each in forgettings]
            return [entry for _, entry in sorted(logged, key=lambda each: each[0], reverse=True)]

        return await run_blocking(work)

    async def entry(self, entry_id: str) -> LogEntry:
        """Raises ReviewNotFound, or NothingToUndo for a review that changed nothing."""
        if isinstance(entry := await self._entry(entry_id), Entry) and not is_logged(entry):
            raise NothingToUndo(f"{entry_id} changed nothing")
        return log_entry(entry)

    async def undo(self, entry_id: str, *, workspace: Workspace | None = None) -> LogEntry:
        """Take back all of an entry's changes or none. A repeated call changes nothing.

        Raises ReviewNotFound (also if it is not of `workspace`), NothingToUndo or UndoConflict.
        """
        await self._prepare((await self._entry(entry_id)).workspace)
        home = (await self._entry(entry_id, workspace)).workspace
        async with self.recovery.changing(home):
            if isinstance(entry := await self._entry(entry_id, home), Forgetting):
                raise NothingToUndo(f"{entry_id} is a forgetting, which cannot be undone")
            return log_entry(await self.writer.undo(entry))

    async def accept(self, review_id: str, names: Collection[str] | None = None) -> LogEntry:
        """Make the changes that a review held back, or those of them with these `names`.

        A new entry of the same Session. Raises ReviewNotFound, RecordNotFound, TargetConflict.
        """
        await self._prepare((await self._entry(review_id)).workspace)
        async with self.recovery.changing((await self._entry(review_id)).workspace):
            if not isinstance(review := await self._entry(review_id), Review):
                raise ReviewNotFound(f"{review_id} is no review")
            held = {each.change.name for each in review.withheld}
            if unknown := set(names or ()) - held:
                raise RecordNotFound(f"{review_id} held back no change to {min(unknown)!r}")
            records, revision = await self.writer.current(review.workspace)
            changes = overriding(review.withheld, held if names is None else set(names), records)
            shown = {each.change for each in review.withheld}
            if edited := [change.name for change in changes if change not in shown]:
                raise TargetConflict(f"{edited[0]!r} has changed since then; edit it yourself")
            if not changes:
                raise RecordNotFound(f"{review_id} holds back nothing that memory lacks")
            accepted = review.accepting(changes, revision)
            return await self._commit(accepted, revision, changes)

    async def resurrected(self, workspace: Workspace) -> set[str]:
        """The names of the records whose forgotten text has come back. Nobody is given them."""
        records = (await self.writer.read(workspace)).records
        return (await self.writer.history(workspace, records)).resurrected

    async def forget_session(
        self, workspace: Workspace, session_id: str, *, dry_run: bool = False
    ) -> Forgotten:
        """Erase what the Session wrote, in any Workspace, with all later versions of it.

        Nothing that it has said until now is sent to a model again. Waits for reviews in flight.
        """
        if dry_run:
            return await self._forgetter.preview(self._allowed(workspace), Target(session_id))
        reviews = await self.journal.read(queries.reviews_of, session_id)
        homes = {self._allowed(workspace), *(review.workspace for review in reviews)}
        for each in homes:
            await self._prepare(each)
        from coldsnap.memory.forgotten_turns import as_of_now  # It loads the rules of redaction.

        session = await as_of_now(session_id, self._sessions)
        return await self._forgetter.forget_session(workspace, session, homes)

    async def forget_record(
        self, workspace: Workspace, name: str, *, dry_run: bool = False
    ) -> Forgotten:
        """Erase every version of a record, also a removed one's. Raises RecordNotFound.

        That includes its versions before a rename or a merge, and on both sides of a promotion.
        """

        async def targets() -> list[tuple[Workspace, Target]]:
            if self._global and not dry_run:  # A promotion may have been cut short.
                await self.recovery.finish_writes(GLOBAL.id)
            return [(at, Target(name=own)) for at, own in await self._homes_of(workspace, name)]

        async def copies() -> list[tuple[Workspace, Target]]:
            return [each for each in await targets() if each != first]

        self._allowed(workspace)
        first, *others = await targets()
        planned = [await self._plan(*each, dry_run=dry_run) for each in (first, *others)]
        if dry_run:
            return total(planned)
        return await self._forgetter.forget(*first, (), unreviewed=False, copies=copies)

    async def forget_all(
        self, workspace: Workspace, *, unreviewed: bool = False, dry_run: bool = False
    ) -> Forgotten:
        """Erase every record and every entry, as if each reviewed Session were forgotten.

        Args:
            unreviewed: Also never review what its other Sessions have said until now.
        """
        planned = await self._plan(workspace, Target(), dry_run=dry_run)
        if dry_run:
            return planned
        sessions = await self._sessions_of(workspace, unreviewed)
        return await self._forgetter.forget(workspace, Target(), sessions, unreviewed=unreviewed)

    async def workspaces(self, cwds: Sequence[str] = ()) -> list[WorkspaceInfo]:
        """All that have memory or history, by name, whether or not a Session is left.

        Args:
            cwds: Where to look for the directories of those that coldsnap has never written.
        """
        return await self._reader.workspaces(cwds)

    async def move(self, old_dir: str, new_dir: str) -> Moved:
        """Merge one directory's memory and history into another's. Raises NothingToMove.

        From then on `old_dir` resolves to the new Workspace, until `move(old_dir, old_dir)`.
        """
        for workspace_id in await self.recovery.unfinished():
            await self.recovery.recover(workspace_id)
        return await self._mover.move(old_dir, new_dir)

    async def entry_ids(self) -> list[str]:
        """Those of the whole store, for completing a prefix."""
        heads = (await self.journal.heads()).values()
        ids = [head.id for head in heads if head.session_id or head.phase is not Phase.NO_CHANGE]
        return ids + [each.id for each in await self.journal.read(FORGETTINGS.where)]

    async def sessions(self) -> dict[str, Workspace]:
        """Each Session that has a review, and the Workspace of one."""
        heads, places = await self.journal.heads(), await self._reader.places()
        reviews = (head for head in heads.values() if head.session_id)
        return {head.session_id: places[head.workspace_id].workspace for head in reviews}

    async def import_reviews(self, documents: Mapping[str, str]) -> None:
        """Take over, all or nothing, what release 0.1 or 0.2 put into a Host's own review store.

        Args:
            documents: Each `StoredReview.document`, by its `review_id`.
        """
        from coldsnap.journal.old_formats import OldDocument, import_documents

        old = [OldDocument(key, text, f"the review {key}") for key, text in documents.items()]
        await self.journal.write(import_documents, old)

    def with_global_memory(self) -> "MemoryManager":
        """The same manager, as if it had been given `global_memory=True`."""
        manager = copy.copy(self)
        manager._global = True
        return manager

    async def find(self, workspace_id: str) -> Workspace | None:
        """An id is a one-way digest, so only a Workspace that was ever written is found."""
        place = await self.journal.read(PLACES.get, workspace_id)
        place = place or (await self._reader.places()).get(workspace_id)
        return place.workspace if place else None

    async def commit_plan(
        self,
        workspace: Workspace,
        plan_id: str,
        changes: Sequence[Change],
        is_current: Callable[[str], Awaitable[bool]],
    ) -> LogEntry:
        """Once, if the plan `is_current` at the memory's revision. Else raises TargetConflict."""
        await self._prepare(self._allowed(workspace))
        async with self.recovery.changing(workspace):
            if done := await self.journal.get(plan_id):
                return log_entry(done)
            _, revision = await self.writer.current(workspace)
            if not await is_current(revision):
                raise TargetConflict(f"the memory of {workspace.name!r} has changed since the plan")
            entry = Entry(id=plan_id, workspace=workspace, phase=Phase.PLANNED)
            return await self._commit(entry, revision, changes)

    async def route(self, workspace: Workspace) -> Workspace:
        """Where its memory is at this moment, whoever resolved it and when."""
        return await self.journal.read(queries.moved_to, workspace.id) or workspace

    async def unmoved(self, cwd: str | None) -> set[str]:
        """The ids of a cwd's Workspace, by directory and by Git, if nothing had been moved."""
        ids = set()
        async with STORE:
            for directory in {cwd, await self.router.directory_of(cwd)} if cwd else ():
                with suppress(WorkspaceUnavailable):
                    ids.add((await self.router.store.resolve(directory)).id)
        return ids

    async def moved_to(self, cwd: str, workspace: Workspace) -> str | None:
        """The directory of the `workspace` that `cwd` resolves to, if only a move leads there."""
        if workspace.id in await self.unmoved(cwd):
            return None
        return await self.router.directory_for(workspace)

    async def _prepare(self, workspace: Workspace) -> None:
        """For a person's change. Blocks are looked for while the records show whose they are."""
        await self.recovery.recover(workspace.id)
        if directory := await self.router.directory_for(workspace):
            await self.blocks.adopt(workspace, directory)

    async def _set_pin(self, workspace: Workspace, name: str, *, pinned: bool) -> None:
        async def require_record() -> None:
            await self.writer.require_unmoved(workspace)
            if name not in (await self.writer.current(workspace))[0]:
                raise _not_found(workspace, name)

        await self._prepare(self._allowed(workspace))
        await require_record()  # So that a mistake creates nothing.
        async with self.recovery.changing(workspace):
            await require_record()
            key = f"pin-{secrets.token_hex(16)}"
            await self.writer.note(Entry(id=key, workspace=workspace, pins={name: pinned}))

    async def _homes_of(self, workspace: Workspace, name: str) -> list[tuple[Workspace, str]]:
        """Each with its name there. Global memory is last, since only it knows of a promotion."""
        entries = await self.journal.entries_of(GLOBAL.id) if self._global else []
        homes, shared = [], []
        for entry in entries:
            if not (entry.promotion and entry.phase is Phase.COMMITTED and entry.changes):
                continue
            home, change = await self.route(entry.promotion.workspace), entry.changes[0]
            since, latest = later_names(entries, change.name, entry.position)
            if workspace.id != home.id and not (workspace.id == GLOBAL.id and name in since):
                continue
            records, _ = await self.writer.current(home)
            past = await self.journal.entries_of(home.id)
            known = set(records).union(*(each.names for each in past))
            until = former_names(past, {change.name}) | {change.name}
            # If that has a different record of either name, it is another one.
            if records.get(change.name, change.after) != change.after:
                continue
            is_this = name not in records and name in (until if name in known else since)
            if workspace.id == home.id and name != change.name and not is_this:
                continue
            if change.name in known:
                homes.append((home, name if name in until else change.name))
            shared.append((GLOBAL, name if name in since else latest))
        return list(dict.fromkeys(homes + shared)) or [(workspace, name)]

    async def _plan(self, workspace: Workspace, target: Target, *, dry_run: bool) -> Forgotten:
        """What a forgetting would take. Unless in a dry run, the Workspace is made ready for it."""
        self._allowed(workspace)
        if not dry_run:
            await self._prepare(workspace)
        planned = await self._forgetter.preview(workspace, target)  # A mistake creates nothing.
        if not dry_run:
            await self.router.remember_spelling(workspace)
        return planned

    async def _sessions_of(self, workspace: Workspace, unreviewed: bool) -> list[ForgottenSession]:
        """Those that forgetting everything bars, as far as they can be read now."""
        from coldsnap.memory.forgotten_turns import SESSIONS, as_of_now

        if self._sessions is None:
            return []
        ids = {key for key, home in (await self.sessions()).items() if home.id == workspace.id}
        with suppress(BackendError):
            async with SESSIONS:
                headers = (
                    [s.header for s in await self._sessions.list_snapshots()] if unreviewed else []
                )
            for cwd in {header.cwd for header in headers if header.cwd}:
                with suppress(WorkspaceUnavailable):
                    if (await self.resolve(cwd)).id == workspace.id:
                        ids.update(header.id for header in headers if header.cwd == cwd)
        return [await as_of_now(session_id, self._sessions) for session_id in ids]

    def _allowed(self, workspace: Workspace) -> Workspace:
        if not isinstance(workspace, Workspace):
            raise TypeError(
                f"expected a Workspace from resolve(), not a {type(workspace).__name__}"
            )
        if workspace.id == GLOBAL.id and not self._global:
            raise WorkspaceUnavailable("global memory is off; pass global_memory=True")
        return workspace

    async def _entry(self, entry_id: str, workspace: Workspace | None = None) -> Entry | Forgetting:
        entry: Entry | Forgetting | None = await self.journal.get(entry_id)
        if entry is None:
            entry = await self.journal.read(FORGETTINGS.get, entry_id)
        if entry is None or (workspace and workspace.id != entry.workspace.id):
            raise ReviewNotFound(f"no review or edit has the id {entry_id!r}")
        self._allowed(entry.workspace)
        return entry

    async def _change(
        self,
        workspace: Workspace,
        decide: Callable[[Records], Sequence[Change]],
        promotion: Promotion | None = None,
        within: Callable[[], AbstractAsyncContextManager[None]] = nullcontext,
    ) -> LogEntry | None:
        async def decided() -> tuple[Sequence[Change], str]:
            records, revision = await self.writer.current(workspace)
            return decide(records), revision

        await self._prepare(self._allowed(workspace))
        await self.writer.require_unmoved(workspace)
        await decided()  # So that a mistake creates nothing.
        await self.writer.check(workspace)
        async with within(), self.recovery.changing(workspace):
            changes, revision = await decided()
            if all(change.before == change.after for change in changes):
                return None
            key = f"edit-{secrets.token_hex(16)}"
            entry = Entry(id=key, workspace=workspace, phase=Phase.PLANNED, promotion=promotion)
            return await self._commit(entry, revision, changes)

    async def _commit(self, entry: Entry, revision: str, changes: Sequence[Change]) -> LogEntry:
        """A person's own change leaves no entry if it fails."""
        write = Write(entry.id, revision, tuple(changes))
        entry, failure = await self.writer.commit(entry.committing(write))
        if failure:
            await self.journal.write(lambda sql: ENTRIES.delete(sql, id=entry.id))
            raise failure
        return log_entry(entry)


def _not_found(workspace: Workspace, name: str) -> RecordNotFound:
    hint = "; a section of GLOBAL.md is edited in that file" if name.startswith("global-") else ""
    return RecordNotFound(f"{workspace.name!r} has no record {name!r}{hint}")
