"""Adapters with one fault each, and the rule that must catch it."""

import itertools
import os
import time
from contextlib import asynccontextmanager
from hashlib import sha256

import anyio

from coldsnap.adapters.inmemory import (
    InMemoryAgents,
    InMemoryMemory,
    InMemoryReviews,
    InMemorySessions,
)
from coldsnap.ports import Inspection, SessionHeader, workspace_for

BROKEN = []


def breaks(rule):
    def register(adapter):
        BROKEN.append((adapter, rule))
        return adapter

    return register


class OwnRevisions(InMemorySessions):
    def __init__(self):
        super().__init__()
        self.source = os.urandom(4).hex()

    def _publish(self, header, title):
        super()._publish(header, title)
        revision = f"{self.source}:{self.revision(self._logs.get(header.id, []))}"
        snapshot = self._snapshots[header.id]
        self._snapshots[header.id] = snapshot.model_copy(update={"revision": revision})


@breaks("revision-follows-replacement")
class SizeAndSecond(OwnRevisions):
    def revision(self, lines):
        return f"{sum(map(len, lines))}:{int(time.time())}"


@breaks("revision-follows-append")
class Second(OwnRevisions):
    def revision(self, lines):
        return int(time.time())


@breaks("revision-never-returns")
class ContentHash(OwnRevisions):
    def revision(self, lines):
        return sha256(b"".join(line.partition(b",")[2] for line in lines)).hexdigest()


@breaks("revision-names-its-store")
class BareCounter(InMemorySessions):
    def __init__(self):
        super().__init__()
        self._revisions = map(str, itertools.count())


@breaks("revision-rests")
class TouchesOnInspect(InMemorySessions):
    async def inspect(self, session_id):
        self.append(session_id, [])
        return await super().inspect(session_id)


@breaks("lists-each-session-once")
class ListsOnePage(InMemorySessions):
    async def list_snapshots(self):
        return (await super().list_snapshots())[:2]


@breaks("listing-is-a-copy")
class ListsItsOwnView(InMemorySessions):
    async def list_snapshots(self):
        return self._snapshots.values()


@breaks("inspection-matches-snapshot")
class InventsHeader(InMemorySessions):
    async def inspect(self, session_id):
        header = SessionHeader(id=session_id, created_at=0)
        return (await super().inspect(session_id)).model_copy(update={"header": header})


@breaks("inspection-is-whole")
class KeepsTheLastTen(InMemorySessions):
    async def inspect(self, session_id):
        inspection = await super().inspect(session_id)
        return inspection.model_copy(update={"events": inspection.events[-10:]})


@breaks("inspection-is-of-one-revision")
class ReadsRevisionLater(InMemorySessions):
    async def list_snapshots(self):
        await anyio.sleep(0.002)
        return await super().list_snapshots()

    async def inspect(self, session_id):
        events = (await super().inspect(session_id)).events
        await anyio.sleep(0.005)
        return (await super().inspect(session_id)).model_copy(update={"events": events})


@breaks("missing-session-fails")
class InventsEmptyLog(InMemorySessions):
    async def inspect(self, session_id):
        if session_id not in self._snapshots:
            return Inspection(header=SessionHeader(id=session_id, created_at=0), events=[])
        return await super().inspect(session_id)


@breaks("lookup-agrees-with-listing")
class LooksUpByPrefix(InMemorySessions):
    async def snapshots_of(self, session_ids):
        prefixes = tuple(session_ids)
        return [each for key, each in self._snapshots.items() if key.startswith(prefixes)]


@breaks("reads-are-independent")
class SharesACursor(InMemorySessions):
    async def inspect(self, session_id):
        self.cursor = session_id
        await anyio.sleep(0.001)
        return await super().inspect(self.cursor)


@breaks("live-while-running")
class SeesNobody(InMemoryAgents):
    async def live(self, session_ids):
        return set()


@breaks("agents-are-independent")
class AnyMeansAll(InMemoryAgents):
    async def live(self, session_ids):
        return set(session_ids) if self._running else set()


@breaks("answers-what-was-asked")
class NamesEverybody(InMemoryAgents):
    async def live(self, session_ids):
        return set(self._running)


@breaks("answer-is-a-copy")
class AnswersWithItsOwnView(InMemoryAgents):
    async def live(self, session_ids):
        return self._running.keys()


@breaks("probing-disturbs-nobody")
class ProbesByLocking(InMemoryAgents):
    async def live(self, session_ids):
        taken = await super().live(session_ids)
        with self.running("idle"):
            await anyio.sleep(0.002)
        return taken


@breaks("commit-checks-expected")
class IgnoresExpected(InMemoryMemory):
    async def commit(self, workspace, records, *, expected):
        current = await self.read(workspace)
        return await super().commit(workspace, records, expected=current.revision)


@breaks("one-racing-commit-wins")
class ChecksThenWrites(InMemoryMemory):
    async def commit(self, workspace, records, *, expected):
        await super().commit(workspace, (await self.read(workspace)).records, expected=expected)
        await anyio.sleep(0.001)
        current = await self.read(workspace)
        return await super().commit(workspace, records, expected=current.revision)


@breaks("reads-see-whole-commits")
@breaks("cancelled-commit-is-all-or-nothing")
class DeletesThenWrites(InMemoryMemory):
    async def commit(self, workspace, records, *, expected):
        emptied = await super().commit(workspace, [], expected=expected)
        await anyio.sleep(0.003)
        return await super().commit(workspace, records, expected=emptied.revision)


@breaks("commit-replaces-the-set")
class Merges(InMemoryMemory):
    async def commit(self, workspace, records, *, expected):
        merged = {each.name: each for each in [*(await self.read(workspace)).records, *records]}
        return await super().commit(workspace, list(merged.values()), expected=expected)


@breaks("records-read-back")
class DropsNul(InMemoryMemory):
    async def commit(self, workspace, records, *, expected):
        cut = [each.model_copy(update={"content": each.content.split("\0")[0]}) for each in records]
        return await super().commit(workspace, cut, expected=expected)


@breaks("revision-follows-records")
class RevisionIsTheSecond(InMemoryMemory):
    def __init__(self):
        super().__init__()
        self._revisions = (str(int(time.time())) for _ in itertools.count())


@breaks("starts-empty")
class RevisesOnRead(InMemoryMemory):
    async def read(self, workspace):
        generation = await super().read(workspace)
        return generation.model_copy(update={"revision": next(self._revisions)})


@breaks("resolves-consistently")
class ShowsTheCwd(InMemoryMemory):
    async def resolve(self, cwd):
        return workspace_for(cwd).model_copy(update={"name": cwd})


@breaks("workspaces-are-independent")
class KeysByLastName(InMemoryMemory):
    async def resolve(self, cwd):
        return workspace_for("/" + cwd.rpartition("/")[2])


@breaks("ledger-tells-what-landed")
class RemembersTooEarly(InMemoryMemory):
    async def commit_once(self, workspace, records, *, expected, token):
        self._landed.add((workspace.key, token))
        return await self.commit(workspace, records, expected=expected)


@breaks("writes-read-back")
@breaks("no-write-is-lost")
@breaks("summarizes-receipts")
class NeverCommits(InMemoryReviews):
    async def write(self, work):
        self._journal.execute("BEGIN")
        try:
            return work(self._journal)
        finally:
            self._journal.execute("ROLLBACK")


@breaks("a-failed-write-leaves-nothing")
class NeverRollsBack(InMemoryReviews):
    async def write(self, work):
        return work(self._journal)


@breaks("lock-excludes")
class LocksNothing(InMemoryReviews):
    @asynccontextmanager
    async def lock(self, name):
        yield


@breaks("lock-always-ends")
@breaks("locks-leave-the-store-usable")
class LeaksASmallPool(InMemoryReviews):
    def __init__(self):
        super().__init__()
        self.pool = anyio.Semaphore(1)

    @asynccontextmanager
    async def lock(self, name):
        await self.pool.acquire()
        yield
        self.pool.release()


@breaks("try-lock-is-the-same-lock")
class TriesAnotherLock(InMemoryReviews):
    def try_lock(self, name):
        return super().try_lock(f"try-{name}")


@breaks("lists-written-workspaces")
@breaks("tells-when-records-were-saved")
@breaks("check-commit-changes-nothing")
@breaks("commit-files-is-a-commit")
@breaks("global-text-is-no-workspaces")
@breaks("scrub-keeps-the-present")
class CarelessExtras(InMemoryMemory):
    async def workspace_keys(self):
        return []

    async def modified_times(self, workspace, names):
        return dict.fromkeys(names, int(time.time()))

    async def check_commit(self, workspace):
        await self.commit(workspace, [], expected=(await self.read(workspace)).revision)

    async def saved_files(self, workspace, names):
        return {}

    async def commit_files(self, workspace, records, *, expected, token, files):
        return await self.commit(workspace, records, expected=expected)

    async def global_text(self):
        return "", 0

    async def scrub(self, workspace, names):
        await self.check_commit(workspace)
        return []


@breaks("modified-at-follows-writes")
class HasNoModifiedAt(InMemorySessions):
    async def list_snapshots(self):
        listing = await super().list_snapshots()
        return [each.model_copy(update={"modified_at": None}) for each in listing]


@breaks("revision-follows-pending-writes")
@breaks("revision-covers-unfinished-writes")
class ShowsPendingWrites(InMemorySessions):
    """As a LangGraph thread that is read with `aget_state`, under its newest checkpoint's id."""

    pending = ()

    async def inspect(self, session_id):
        inspection = await super().inspect(session_id)
        return inspection.model_copy(update={"events": [*inspection.events, *self.pending]})
