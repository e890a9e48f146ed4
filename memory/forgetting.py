"""Erasing for good. A forgetting is stored first, with its stage, so that anybody can finish it.

1. `records`, under the Workspace's lock: rewrite memory, then all settled entries at once.
2. `drafts`, under each Session's lock: drop those that mention what was erased. A model call may
   hold that lock for minutes, so this goes by digests, and edits may go on. Then have the review
   store drop its old copies.
3. `blocks`: it is done once every instruction file is written, and each history index emptied.
"""

import re
import secrets
from collections.abc import Awaitable, Callable, Collection, Container, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from typing import TypeGuard

from coldsnap.journal import queries
from coldsnap.journal.changes import Change
from coldsnap.journal.entry import Entry
from coldsnap.journal.kinds import Forgetting, ForgottenSession, Stage, Target, sessions_behind
from coldsnap.journal.marks import digest, pack, unpack
from coldsnap.journal.review import Review
from coldsnap.journal.states import Phase
from coldsnap.journal.store import Journal
from coldsnap.journal.tables import ENTRIES, FORGETTINGS, FORGOTTEN_SESSIONS, require_every_row
from coldsnap.memory.blocks import Blocks
from coldsnap.memory.erasure import Erasure
from coldsnap.memory.history_index import erase_indexes
from coldsnap.memory.notices import Notices
from coldsnap.memory.reading import GLOBAL
from coldsnap.memory.results import Forgotten, RecordNotFound
from coldsnap.memory.writer import MemoryWriter
from coldsnap.ports.errors import BackendError
from coldsnap.ports.memory import Generation, Workspace
from coldsnap.ports.reviews import Transaction
from coldsnap.ports.sessions import SessionHeader
from coldsnap.runtime.clock import now
from coldsnap.runtime.tasks import finish
from coldsnap.runtime.threads import run_blocking
from coldsnap.system.files import RENDERED, remove_file, state_folder


@dataclass(frozen=True)
class _Contents:
    """All that a Workspace holds. `names` has those of unreadable files too."""

    generation: Generation
    entries: Sequence[Entry]
    names: set[str]

    def erasure(self, target: Target, planned: Forgetting | None = None) -> Erasure:
        """If it was `planned` before an interruption, what has been written since then stays."""
        entries, spared = self.entries, set[str]()
        if planned:
            entries = [each for each in entries if each.position <= planned.order]
            earlier = {change.after for each in entries for change in each.changes}
            newer = (record for record in self.generation.records if record not in earlier)
            spared = {r.name for r in newer if digest(r.content) not in planned.erased}
        names = self.names if target.is_all else {target.name} if target.name else set()
        return Erasure(entries, self.generation.records, target.takes, names, spared)

    def target_of(self, forgetting: Forgetting) -> Target:
        """It stores only a digest. If nothing here has that, nothing of it is left to take."""
        sessions = {key for entry in self.entries for key in sessions_behind(entry)}
        targets = Target(), *map(Target, sessions), *(Target(name=name) for name in self.names)
        return next((each for each in targets if each.token == forgetting.target), Target(""))


@dataclass(frozen=True)
class Forgetter:
    journal: Journal
    writer: MemoryWriter
    blocks: Blocks
    notices: Notices

    async def preview(self, workspace: Workspace, target: Target) -> Forgotten:
        await self.journal.read(require_every_row)
        homes = [workspace]
        if target.session_id is not None:
            homes = await self.journal.read(_homes_of, target.session_id)
        reports = []
        for home in homes:
            contents = await self._contents(home)
            if target.name is not None and target.name not in contents.names:
                earlier = await self.journal.read(queries.forgettings_of, home.id)
                if not any(each.target == target.token for each in earlier):
                    raise RecordNotFound(f"{home.name!r} has never had a record {target.name!r}")
            reports.append(await run_blocking(_preview, home, contents, target))
        return total(reports)

    async def forget_session(
        self, workspace: Workspace, session: ForgottenSession, homes: Collection[Workspace]
    ) -> Forgotten:
        """`homes` are the Workspaces from which a record of it could be promoted meanwhile."""

        def begin(sql: Transaction) -> list[Forgetting]:
            require_every_row(sql)
            # At once: a review is stored and then looks for this, so one of them sees the other.
            queries.forget_turns(sql, session)
            if not queries.reviews_of(sql, session_id):
                queries.save_entry(sql, _receipt_for(workspace, session_id))
            begun = [_new(run, home, target) for home in _homes_of(sql, session_id)]
            for forgetting in begun:
                FORGETTINGS.put(sql, forgetting)
            return begun

        session_id = session.session_id
        run, target = secrets.token_hex(16), Target(session_id)
        async with self.journal.lock("forgetting", run):
            async with AsyncExitStack() as locks:
                for key in sorted({each.id for each in homes} - {GLOBAL.id}):
                    await locks.enter_async_context(self.journal.lock("workspace", key))
                begun = await self.journal.write(begin)
            return total([await self._finish(each.id) for each in begun])

    async def forget(
        self,
        workspace: Workspace,
        target: Target,
        sessions: Sequence[ForgottenSession],
        *,
        unreviewed: bool,
        copies: Callable[[], Awaitable[Sequence[tuple[Workspace, Target]]]] | None = None,
    ) -> Forgotten:
        """Its `copies` are found under the lock, and are to be erased from the same moment on."""
        forgetting = _new(secrets.token_hex(16), workspace, target)

        def begin(sql: Transaction) -> None:
            for other in others:
                FORGETTINGS.put(sql, other)
            for session in sessions:
                queries.forget_turns(sql, replace(session, at=forgetting.time))
            if unreviewed:
                queries.forget_turns_in(sql, workspace, now())

        async with self.journal.lock("forgetting", forgetting.run):
            async with self.writer.locked(workspace.id):
                await self.writer.require_unmoved(workspace)
                others = [
                    _new(forgetting.run, *each) for each in (await copies() if copies else ())
                ]
                report = await self._erase_records(forgetting, begin)
            return total([report, *[await self._finish(each.id) for each in (forgetting, *others)]])

    async def finish(self, forgetting: Forgetting) -> bool:
        """Whether this call has ended it. Raises Busy if it is still at work."""
        async with self.journal.lock("forgetting", forgetting.run, wait=False):
            was_unfinished = (await self._current(forgetting.id)).is_unfinished
            await self._finish(forgetting.id)
            return was_unfinished and not (await self._current(forgetting.id)).is_unfinished

    async def _finish(self, forgetting_id: str) -> Forgotten:
        reports = []
        # Read again for each stage, since a move may take it to another Workspace.
        while (forgetting := await self._current(forgetting_id)).is_unfinished:
            if forgetting.stage == "records":
                async with self.writer.locked(forgetting.workspace.id, despite=["forgetting"]):
                    if await self._current(forgetting_id) == forgetting:
                        reports.append(await self._erase_records(forgetting))
                continue
            # Before the drafts too, so that no agent is given the text while those wait.
            await finish(run_blocking, _drop_renderings)
            refreshed = await finish(self.blocks.refresh, forgetting.workspace.id)
            emptied = await finish(self._erase_indexes)
            stage: Stage = "done" if refreshed and emptied else "blocks"
            if forgetting.stage == "drafts":
                if await self._erase_drafts(forgetting):
                    stage = "records"
                else:
                    await self.journal.compact()
                    # Again, since a Session whose only review was a draft is barred only now.
                    if forgetting.drafts and not await finish(self._erase_indexes):
                        stage = "blocks"
            await self.journal.write(_advance, forgetting_id, stage)
            if stage == "blocks":
                break
        return total(reports)

    async def _erase_indexes(self) -> bool:
        try:
            await run_blocking(erase_indexes)
        except BackendError as error:
            self.notices.fail("forgotten turns may still be in a cache", error)
            return False
        return True

    async def _current(self, forgetting_id: str) -> Forgetting:
        forgetting = await self.journal.read(FORGETTINGS.get, forgetting_id)
        assert forgetting is not None
        return forgetting

    async def _contents(self, workspace: Workspace) -> _Contents:
        generation = await self.writer.read(workspace)
        entries = await self.journal.entries_of(workspace.id)
        names = {each.name for each in generation.records} | await self.writer.unreadable(workspace)
        mentioned = await run_blocking(lambda: names.union(*(each.names for each in entries)))
        return _Contents(generation, entries, mentioned)

    async def _erase_records(
        self, forgetting: Forgetting, also: Callable[[Transaction], None] = lambda sql: None
    ) -> Forgotten:
        """`also` joins the transaction that stores the plan."""

        def store_plan(sql: Transaction) -> Forgetting:
            plan = replace(
                forgetting,
                planned=True,
                order=resumed.order if resumed else queries.next_order(sql, workspace.id),
                erased=tuple(sorted({*forgetting.erased, *erasure.digests})),
                erasing=tuple(sorted({*forgetting.erasing, *map(digest, erasure.names)})),
                cited=(forgetting.cited or "") + cited,
            )
            FORGETTINGS.put(sql, plan)
            queries.note_place(sql, workspace, None)
            also(sql)
            return plan

        workspace, resumed = forgetting.workspace, forgetting if forgetting.planned else None
        if not resumed:
            await self.writer.note_hand_edits(workspace)
        contents = await self._contents(workspace)
        target = await run_blocking(contents.target_of, forgetting)
        erasure = await run_blocking(contents.erasure, target, resumed)
        lost = erasure.names - (erasure.records.keys() - erasure.spared)
        cited = await run_blocking(_cited_by, lost if target.name else (), contents.entries)
        forgetting = await self.journal.write(store_plan)
        names = None if target.is_all and not erasure.spared else erasure.names - erasure.spared
        # Also before, since a name that only a record's file shows is lost with that file.
        files = await self.writer.scrub(workspace, names)
        records, revision = list(erasure.records.values()), contents.generation.revision
        await self.writer.put(workspace, records, expected=revision, files=erasure.files)
        files += await self.writer.scrub(workspace, names)
        await self.journal.write(_erase_entries, forgetting, erasure, target)
        report = await run_blocking(_report, workspace, erasure)
        return report.model_copy(update={"files": tuple(files)})

    async def _erase_drafts(self, forgetting: Forgetting) -> bool:
        """True if one was settled while we waited, and holds something that is to go."""
        slipped = False
        for review_id, session_id in forgetting.drafts.items():
            async with self.journal.session_lock(session_id):
                slipped |= await self.journal.write(
                    _erase_drafts, forgetting, session_id, review_id
                )
        return slipped


def _homes_of(sql: Transaction, session_id: str) -> list[Workspace]:
    reviews = queries.reviews_of(sql, session_id)
    promoted = filter(Target(session_id).takes, ENTRIES.where(sql, workspace=GLOBAL.id))
    return list({each.workspace.id: each.workspace for each in (*reviews, *promoted)}.values())


def _cited_by(names: Container[str], entries: Sequence[Entry]) -> str:
    """The marks of the turns that any version of those records rests on, a planned one too."""

    def seqs_of(changes: Sequence[Change]) -> set[int]:
        return {cited.from_seq for each in changes if each.name in names for cited in each.evidence}

    reviews, marks = [each for each in entries if isinstance(each, Review)], []
    for review in reviews:
        changes = *review.changes, *(each.change for each in (*review.declined, *review.withheld))
        if seqs := seqs_of(changes):
            # One that accepts held-back changes has no turns of its own.
            same = (each.reviewed for each in reviews if each.header.id == review.header.id)
            marks += [m for m in unpack(review.reviewed or "".join(same)) if m.from_seq in seqs]
        for reply in review.draft.replies if review.draft else ():
            seqs = seqs_of(reply.changes)
            marks += [m for m in unpack(reply.turns) if m.from_seq in seqs]
    return pack(marks)


def _receipt_for(workspace: Workspace, session_id: str) -> Review:
    """So that a catalog shows a Session as forgotten that was never reviewed."""
    return Review(
        id=f"review-{secrets.token_hex(32)}",
        workspace=workspace,
        consolidator_version="",
        header=SessionHeader(id=session_id, created_at=0),
        source_revision="",
    ).forgotten()


def _new(run: str, workspace: Workspace, target: Target) -> Forgetting:
    key, time = f"forget-{secrets.token_hex(16)}", now()
    return Forgetting(
        id=key, run=run, workspace=workspace, target=target.token, time=time, order=time
    )


def _advance(sql: Transaction, forgetting_id: str, stage: Stage) -> None:
    if forgetting := FORGETTINGS.get(sql, forgetting_id):
        erasing = forgetting.erasing if stage == "records" else ()
        FORGETTINGS.put(
            sql, replace(forgetting, stage=stage, planned=False, erasing=erasing, drafts={})
        )


def _erase_entries(
    sql: Transaction, forgetting: Forgetting, erasure: Erasure, target: Target
) -> None:
    drafts, bar = {}, forgetting.time if target.is_all else None
    # Read again, for the reviews that were begun meanwhile.
    for entry in ENTRIES.where(sql, workspace=forgetting.workspace.id):
        if _is_open(entry):
            drafts[entry.id] = entry.header.id
        elif entry.position > forgetting.order:  # After an interruption of release 0.2.
            versions = ((c.name, each) for c in entry.changes for each in (c.before, c.after))
            names = {name for name, r in versions if r and digest(r.content) in forgetting.erased}
            _replace(sql, entry, entry.without(names), bar=None)
        elif entry.phase is not Phase.FORGOTTEN:
            _replace(sql, entry, erasure.rewritten(entry), bar=bar)
    FORGETTINGS.put(sql, replace(forgetting, stage="drafts", drafts=drafts))
    queries.replay_history(sql, forgetting.workspace.id)


def _erase_drafts(sql: Transaction, forgetting: Forgetting, session_id: str, listed: str) -> bool:
    slipped = False
    whole = forgetting.target in (Target().token, Target(session_id).token)
    # All of the Session's, since a newer review takes over an older one's answers.
    for review in queries.reviews_of(sql, session_id):
        names = _erased_names(review, forgetting)
        if review.is_open:
            new = review.forgotten() if whole else review.without(names)
            _replace(
                sql,
                review,
                new,
                bar=forgetting.time if forgetting.target == Target().token else None,
            )
        elif review.id == listed and review.phase is not Phase.FORGOTTEN:
            slipped = whole or any(Target(name=n).token == forgetting.target for n in names)
    return slipped


def _replace(sql: Transaction, entry: Entry, new: Entry, *, bar: int | None) -> None:
    """With a `bar`, a review's Session is forgotten too, unless it has been since that time."""
    if new != entry:
        ENTRIES.put(sql, new)
        if isinstance(entry, Review) and bar:
            known = FORGOTTEN_SESSIONS.get(sql, entry.header.id)
            if not (known and known.at >= bar):
                queries.forget_turns(sql, ForgottenSession(entry.header.id, now()))


def _is_open(entry: Entry) -> TypeGuard[Review]:
    return isinstance(entry, Review) and entry.is_open


def _erased_names(review: Review, forgetting: Forgetting) -> set[str]:
    """Those that it mentions, and those under which it would store an erased content."""
    words = re.findall("[a-z0-9-]+", review.outcome.detail) if review.outcome else []
    erasing, erased = set(forgetting.erasing), set(forgetting.erased)
    names = {name for name in (*review.names, *words) if digest(name) in erasing}
    for reply in review.draft.replies if review.draft else ():
        names |= {c.name for c in reply.changes if c.after and digest(c.after.content) in erased}
    return names


def _preview(workspace: Workspace, contents: _Contents, target: Target) -> Forgotten:
    return _report(workspace, contents.erasure(target))


def _report(workspace: Workspace, erasure: Erasure) -> Forgotten:
    live = (e for e in erasure.entries if e.phase is not Phase.FORGOTTEN and not e.is_note)
    return Forgotten(
        workspaces=(workspace,),
        removed=tuple(erasure.removed),
        restored=tuple(erasure.restored),
        later=tuple(sorted(erasure.later)),
        entries=tuple(
            each.id for each in live if each.write or erasure.rewritten(each) is not each
        ),
    )


def total(reports: Sequence[Forgotten]) -> Forgotten:
    return Forgotten.model_validate(
        {
            field: list(dict.fromkeys(item for each in reports for item in getattr(each, field)))
            for field in Forgotten.model_fields
        }
    )


def _drop_renderings() -> None:
    for path in (state_folder() / RENDERED).glob("*"):
        remove_file(path)
