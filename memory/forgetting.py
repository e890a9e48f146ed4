"""Erasing for good, in an order that lets an interrupted run be repeated.

1. Under the Workspace's lock: store the forgetting's own entry, rewrite memory, and then the
   settled entries, newest first. What is left to erase can be found from the entries that are left.
2. Under each Session's lock: drop the drafts that mention what was erased. A model call may hold
   that lock for minutes, so this goes by the digests in the own entry, and edits may go on.
3. Have the review store drop its old copies, and mark the own entry as complete.
"""

import re
import secrets
from dataclasses import dataclass, replace
from typing import TypeGuard

from coldsnap.journal.entry import Entry
from coldsnap.journal.marks import digest
from coldsnap.journal.review import Review
from coldsnap.journal.states import Phase
from coldsnap.journal.store import Journal
from coldsnap.memory.erasure import Erasure, names_in
from coldsnap.memory.errors import RecordNotFound
from coldsnap.memory.moving import finish_moves
from coldsnap.memory.results import Forgotten
from coldsnap.memory.writer import STORE, MemoryWriter
from coldsnap.ports.memory import MemoryStore, Scrubbing, Workspace
from coldsnap.ports.sessions import SessionHeader
from coldsnap.runtime.clock import now
from coldsnap.runtime.threads import run_blocking


@dataclass(frozen=True)
class Target:
    """One Session, one record, or with neither, everything."""

    session_id: str | None = None
    name: str | None = None
    unreviewed: bool = False
    exists: bool = False  # As a file that cannot be read.

    @property
    def is_all(self) -> bool:
        return self.session_id is None and self.name is None

    @property
    def token(self) -> str:
        return digest(f"{self.session_id!r} {self.name!r}")

    def takes(self, entry: Entry) -> bool:
        if isinstance(entry, Review):
            return self.is_all or entry.header.id == self.session_id
        return self.is_all and not entry.is_forgetting


@dataclass(frozen=True)
class Forgetter:
    memory: MemoryStore
    journal: Journal
    writer: MemoryWriter

    async def session(self, workspace: Workspace, session_id: str, dry_run: bool) -> Forgotten:
        if not dry_run:
            # The wait is for a model call in flight, whose answer would be stored after us.
            async with self.journal.session_lock(session_id):
                await self._bar(workspace, session_id)
        reviews = await self.journal.with_session_id(workspace, session_id)
        homes = [each.workspace for each in reviews]
        if not dry_run:  # An unfinished move has copied the records, but not yet all the entries.
            moved = (await self.journal.places()).moved
            homes = [moved[each.id].workspace if each.id in moved else each for each in homes]
        distinct = {each.id: each for each in homes}.values()
        return _sum([await self.run(each, Target(session_id), dry_run) for each in distinct])

    async def run(self, workspace: Workspace, target: Target, dry_run: bool) -> Forgotten:
        if dry_run:
            return _report(workspace, (await self._plan(workspace, target))[0])
        await finish_moves(self.journal, self.writer, workspace)
        async with self.writer.locked(workspace.id):
            report, marker = await self._erase_settled(workspace, target)
            drafts = list(filter(_is_open, await self.journal.of_workspace(workspace.id)))
        slipped = [await self._erase_draft(each, marker, target) for each in drafts]
        if any(slipped):
            return _sum([report, await self.run(workspace, target, dry_run)])
        await self.journal.compact()
        async with self.writer.locked(workspace.id):
            marker = await self.journal.get(marker.id) or marker  # It may have been moved.
            await self.journal.save(replace(marker, completed_at=now(), erasing=()))
        return report

    async def _plan(self, workspace: Workspace, target: Target) -> tuple[Erasure, str]:
        generation = await self.writer.read(workspace)
        entries = await self.journal.of_workspace(workspace.id)

        def plan() -> Erasure:
            every = {each.name for each in generation.records}.union(*map(names_in, entries))
            names = every if target.is_all else set()
            if (name := target.name) is not None:
                begun = any(each.token == target.token for each in entries)
                if not (name in every or begun or target.exists):
                    raise RecordNotFound(f"{workspace.name!r} has never had a record {name!r}")
                names = {name}
            return Erasure(entries, generation.records, target.takes, names)

        return await run_blocking(plan), generation.revision

    async def _bar(self, workspace: Workspace, session_id: str) -> None:
        """Keep from the model all that the Session has said until now, reviewed or not."""
        reviews = await self.journal.with_session_id(workspace, session_id)
        for review in reviews:
            if review.is_open:
                await self.journal.save(_barring(review.forgotten()))
        if not any(review.is_open for review in reviews):
            latest = max(reviews, key=lambda review: review.ordinal, default=None)
            bar = Review(
                id=f"review-{secrets.token_hex(32)}",
                workspace=latest.workspace if latest else workspace,
                consolidator_version="",
                header=latest.header if latest else SessionHeader(id=session_id, created_at=0),
                source_revision="",
                ordinal=latest.ordinal + 1 if latest else 1,
            )
            await self.journal.save(_barring(bar.forgotten()))

    async def _erase_settled(self, workspace: Workspace, target: Target) -> tuple[Forgotten, Entry]:
        if refusal := await self.writer.refusal(workspace):
            raise refusal
        erasure, revision = await self._plan(workspace, target)
        files = await self.journal.scrub(workspace.id)
        order = await self.journal.next_order(workspace.id)
        marker = await self.journal.save(_marker(workspace, target, erasure, order))
        records = list(erasure.records.values())
        await self.writer.put(workspace, records, expected=revision, files=erasure.files)
        if isinstance(self.memory, Scrubbing):
            for each in workspace, *(await self.journal.places()).leading_to(workspace.id):
                async with STORE:
                    files += await self.memory.scrub(each, None if target.is_all else erasure.names)
        for entry in reversed(erasure.entries):
            if not _is_open(entry) and entry.phase is not Phase.FORGOTTEN:
                await self._replace(entry, erasure.rewritten(entry), target)
        return _report(workspace, erasure).model_copy(update={"files": tuple(files)}), marker

    async def _erase_draft(self, listed: Review, marker: Entry, target: Target) -> bool:
        """True if it was settled while we waited, and holds something that is to go."""
        slipped = False
        async with self.journal.session_lock(listed.header.id):
            # All of the Session's, since a newer review takes over an older one's answers.
            for review in await self.journal.with_session_id(listed.workspace, listed.header.id):
                taken = target.takes(review) and review.phase is not Phase.FORGOTTEN
                names = _erased_names(review, marker)
                if review.is_open:
                    new = review.forgotten() if taken else review.without(names)
                    await self._replace(review, new, target)
                elif review.id == listed.id:
                    slipped = taken or target.name in names
        return slipped

    async def _replace(self, entry: Entry, new: Entry, target: Target) -> None:
        if new != entry:
            bars = isinstance(entry, Review) and target.takes(entry)
            await self.journal.save(_barring(new) if bars else new)


def _is_open(entry: Entry) -> TypeGuard[Review]:
    return isinstance(entry, Review) and entry.is_open


def _barring(entry: Entry) -> Entry:
    return replace(entry, forgotten_until=now(), bars_turns=True)


def _marker(workspace: Workspace, target: Target, erasure: Erasure, order: int) -> Entry:
    """The forgetting's own entry: that of an interrupted run, or a new one."""
    unfinished = (e for e in erasure.entries if e.token == target.token and not e.completed_at)
    new = Entry(id=f"forget-{secrets.token_hex(16)}", workspace=workspace, token=target.token)
    marker = next(unfinished, new).forgotten()
    return replace(
        marker,
        order=order,
        settled_at=now(),
        forgotten_until=now(),
        erased=tuple(sorted({*marker.erased, *erasure.digests})),
        erasing=tuple(sorted({*marker.erasing, *map(digest, erasure.names)})),
        bars_turns=marker.bars_turns or target.unreviewed,
    )


def _erased_names(review: Review, marker: Entry) -> set[str]:
    """Those that it mentions, and those under which it would store an erased content."""
    words = re.findall("[a-z0-9-]+", review.outcome.detail) if review.outcome else []
    erasing, erased = set(marker.erasing), set(marker.erased)
    names = {name for name in (*names_in(review), *words) if digest(name) in erasing}
    for reply in review.draft.replies if review.draft else ():
        names |= {c.name for c in reply.changes if c.after and digest(c.after.content) in erased}
    return names


def _report(workspace: Workspace, erasure: Erasure) -> Forgotten:
    live = (each for each in erasure.entries if each.phase is not Phase.FORGOTTEN)
    return Forgotten(
        workspaces=(workspace,),
        removed=tuple(erasure.removed),
        restored=tuple(erasure.restored),
        later=tuple(sorted(erasure.later)),
        entries=tuple(
            each.id for each in live if each.write or erasure.rewritten(each) is not each
        ),
    )


def _sum(reports: list[Forgotten]) -> Forgotten:
    return Forgotten.model_validate(
        {
            field: list(dict.fromkeys(item for each in reports for item in getattr(each, field)))
            for field in Forgotten.model_fields
        }
    )
