"""Writing to memory at most once: store the intent, swap, store the outcome.

All but `recover` expect the caller to hold the Workspace's lock.
"""

from coldsnap.consolidation._tasks import calling, finish
from coldsnap.consolidation.archive import Archive
from coldsnap.consolidation.changes import applied, inverted, not_in_effect
from coldsnap.consolidation.review import Review, Write
from coldsnap.ports.errors import ColdsnapError, TargetConflict
from coldsnap.ports.memory import CommitLedger, Generation, MemoryStore, Workspace
from coldsnap.ports.review_errors import UndoConflict

_STORE = "memory store"
MEMORY_MOVED = "the Workspace's memory changed after the Session was frozen"


class Landing:
    def __init__(self, memory: MemoryStore, archive: Archive) -> None:
        self._memory = memory
        self._ledger = memory if isinstance(memory, CommitLedger) else None
        self._archive = archive

    async def read(self, workspace: Workspace) -> Generation:
        with calling(_STORE):
            return await self._memory.read(workspace)

    async def commit(self, review: Review) -> Review:
        """Apply the review's complete draft. The result's state says how that went."""
        draft = review.draft
        assert draft is not None
        write = Write(
            kind="commit", token=draft.plan_id, expected=draft.expected, changes=draft.changes
        )
        return (await finish(self._begin, review.writing(write)))[0]

    async def undo(self, review: Review) -> Review:
        generation = await self.read(review.workspace)
        if names := not_in_effect(generation.records, review.changes):
            raise UndoConflict(names)
        write = Write(
            kind="undo",
            token=f"{review.settled_plan}-undo",
            expected=generation.revision,
            changes=inverted(review.changes),
        )
        review, failure = await finish(self._begin, review.writing(write))
        if failure:
            raise failure
        return review

    async def recover(self, workspace_id: str) -> list[Review]:
        async with self._archive.workspace_lock(workspace_id):
            return await self.recover_locked(workspace_id)

    async def recover_locked(self, workspace_id: str) -> list[Review]:
        """Finish or abandon each write that its process left. The lock proves that it has gone."""
        recovered = []
        for stored in await self._archive.unfinished():
            if stored.workspace_id == workspace_id:
                review = await self._archive.get(stored.review_id)
                if review and review.write:
                    recovered.append(await finish(self._resume, review, review.write))
        return recovered

    async def _begin(self, review: Review) -> tuple[Review, ColdsnapError | None]:
        assert review.write is not None
        return await self._swap(await self._archive.save(review), review.write)

    async def _resume(self, review: Review, write: Write) -> Review:
        if self._ledger:
            return (await self._swap(review, write))[0]
        if await self._landed(review.workspace, write):
            return await self._record_success(review, write)
        # It may have landed and been taken back since, and the revision would not show that.
        if write.kind == "undo":
            return await self._archive.save(review.but(write=None))
        return await self._archive.save(review.settled("internal-error", "in-doubt"))

    async def _swap(self, review: Review, write: Write) -> tuple[Review, ColdsnapError | None]:
        """Raises, and leaves the write stored, only if its outcome cannot be learned or stored."""
        if self._ledger and await self._landed(review.workspace, write):
            return await self._record_success(review, write), None
        try:
            await self._compare_and_swap(review.workspace, write)
        except TargetConflict as conflict:
            failure: ColdsnapError = conflict
            ended = review.ended("target-conflict", detail=MEMORY_MOVED)
        except ColdsnapError as error:
            if await self._landed(review.workspace, write):  # Only the answer was lost.
                return await self._record_success(review, write), None
            failure, ended = error, review.ended("internal-error", detail=str(error)).wasted()
        else:
            return await self._record_success(review, write), None
        outcome = ended if write.kind == "commit" else review.but(write=None)
        return await self._archive.save(outcome), failure

    async def _compare_and_swap(self, workspace: Workspace, write: Write) -> None:
        generation = await self.read(workspace)
        if generation.revision != write.expected:
            raise TargetConflict(MEMORY_MOVED)
        records = applied(generation.records, write.changes)
        with calling(_STORE):
            if self._ledger:
                await self._ledger.commit_once(
                    workspace, records, expected=write.expected, token=write.token
                )
            else:
                await self._memory.commit(workspace, records, expected=write.expected)

    async def _landed(self, workspace: Workspace, write: Write) -> bool:
        if self._ledger:
            with calling(_STORE):
                return await self._ledger.landed(workspace, write.token)
        return not not_in_effect((await self.read(workspace)).records, write.changes)

    async def _record_success(self, review: Review, write: Write) -> Review:
        done = review.settled("committed") if write.kind == "commit" else review.undone()
        return await self._archive.save(done)
