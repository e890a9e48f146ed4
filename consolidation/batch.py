"""Many reviews: in order within a Workspace, side by side across Workspaces."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import anyio

from coldsnap.consolidation.drafting import OnProgress
from coldsnap.consolidation.errors import ReviewFailed
from coldsnap.consolidation.results import (
    Batch,
    Plan,
    Progress,
    Receipt,
    Skipped,
    receipt_of,
)
from coldsnap.consolidation.selection import Candidate, Selection, skipped_for
from coldsnap.consolidation.workflow import Workflow
from coldsnap.journal.review import Review
from coldsnap.ports.errors import ColdsnapError
from coldsnap.ports.model import Usage
from coldsnap.runtime.tasks import open_tasks

# After so many, the fault is the model's or the store's, and the rest would fail too.
_FAILURES_IN_A_ROW = 3
_FAILED = ("provider-failed", "invalid-proposal", "internal-error")

Approve = Callable[[Plan], Awaitable[bool]]


@dataclass
class BatchRun:
    workflow: Workflow
    selection: Selection
    concurrency: int
    approve: Approve | None
    on_progress: OnProgress | None
    on_receipt: Callable[[Receipt], Awaitable[object]] | None
    _receipts: list[Receipt] = field(default_factory=list)
    _skipped: list[Skipped] = field(default_factory=list)
    _done: int = 0
    _failures: int = 0
    _stopped: Receipt | None = None
    _usage: Usage = field(default_factory=Usage)
    _asking: anyio.Lock = field(default_factory=anyio.Lock)

    async def run(self, *, dry_run: bool) -> Batch:
        if not dry_run:
            await self._recover()
        catalog = await self.workflow.pipeline.catalog.list()
        rows = [r for r in catalog.sessions if self.selection.rules.covers(r.workspace_id)]
        await self.selection.take(rows)
        chosen = self.selection.chosen
        ages = {row.session_id: (row.created_at, row.created_at, row.session_id) for row in rows}
        ages |= {each.row.session_id: each.age for each in chosen}

        def age(item: Receipt | Skipped) -> tuple[int, int, str]:
            return ages.get(item.session_id, (0, 0, item.session_id))

        if not dry_run:
            await self._review(chosen)
        # A Session whose commit was recovered has its receipt, and was not skipped.
        settled = {receipt.session_id for receipt in self._receipts}
        skipped = self._skipped + [
            skip for skip in self.selection.skipped if skip.failed or skip.session_id not in settled
        ]
        latest = {receipt.review_id: receipt for receipt in self._receipts}
        return Batch(
            receipts=tuple(sorted(latest.values(), key=age)),
            previews=tuple(each.preview for each in chosen) if dry_run else (),
            skipped=tuple(sorted(skipped, key=age)),
            stopped=self._stopped,
            usage=self._usage,
        )

    async def _recover(self) -> None:
        unfinished = await self.workflow.journal.unfinished()
        unfinished = [s for s in unfinished if self.selection.rules.covers(s.workspace_id)]
        # An interrupted undo is finished too, but is no review of this batch.
        commits = {stored.review_id for stored in unfinished if stored.state == "committing"}
        for workspace_id, session_id in {s.workspace_id: s.session_id for s in unfinished}.items():
            try:
                recovered = await self.workflow.writer.recover(workspace_id)
            except ColdsnapError as error:
                self._skipped.append(skipped_for(session_id, error))
            else:
                for review in recovered:
                    if isinstance(review, Review) and review.id in commits:
                        await self._record(receipt_of(review))

    async def _review(self, chosen: list[Candidate]) -> None:
        left = await self._review_until_stopped(chosen)
        # Sessions that always fail look like an outage. One that was tried less tells which it is.
        while left and self._stopped and self._stopped.attempt > self.selection.rules.max_failures:
            trial = min(left, key=lambda each: (each.attempts, each.age))
            left.remove(trial)
            self._stopped = None
            await self._review_until_stopped([trial])
            if self._stopped:
                break
            left = await self._review_until_stopped(left)
        for candidate in left:
            self._skip(candidate, "stopped")
        self._done += len(left)
        self._report()

    async def _review_until_stopped(self, chosen: list[Candidate]) -> list[Candidate]:
        """Gives those that are left."""
        left: list[Candidate] = []
        queues: dict[str, list[Candidate]] = defaultdict(list)
        for candidate in chosen:
            queues[candidate.preview.workspace_id].append(candidate)
        unclaimed = iter(queues.values())

        async def work() -> None:
            for queue in unclaimed:
                for candidate in queue:
                    if self._stopped and candidate.preview.requests:
                        left.append(candidate)
                        continue
                    if receipt := await self._settle(candidate):
                        if candidate.preview.requests:
                            self._count_failures(receipt)
                        await self._record(receipt)
                    self._done += 1
                    self._report()

        self._report()
        async with open_tasks() as tasks:
            for _ in range(min(self.concurrency, len(queues))):
                tasks.start_soon(work)
        return left

    def _count_failures(self, receipt: Receipt) -> None:
        failed = receipt.state in _FAILED and receipt.cause != "empties-workspace"
        self._failures = self._failures + 1 if failed else 0
        if self._failures >= _FAILURES_IN_A_ROW:
            self._stopped = receipt

    def _skip(self, candidate: Candidate, reason: str) -> None:
        self._skipped.append(Skipped(session_id=candidate.row.session_id, reason=reason))

    async def _record(self, receipt: Receipt) -> None:
        self._receipts.append(receipt)
        if self.on_receipt:
            await self.on_receipt(receipt)

    async def _settle(self, candidate: Candidate) -> Receipt | None:
        """None if the Session is skipped after all."""
        spent = Usage()

        def count(progress: Progress) -> None:
            nonlocal spent
            self._usage += Usage(
                input_tokens=progress.usage.input_tokens - spent.input_tokens,
                output_tokens=progress.usage.output_tokens - spent.output_tokens,
            )
            spent = progress.usage
            self._report()

        try:
            frozen = await self.workflow.freeze(candidate.row.session_id)
            if frozen.source_revision != candidate.revision:  # Written to while it waited its turn.
                self._skip(candidate, "not-idle")
                return None
            plan = await self.workflow.propose(frozen, redo=False, on_progress=count)
            del frozen  # Or its whole log would stay in memory while a person decides.
            if await self._approved(plan):
                return await self.workflow.commit(
                    plan, allow_empty=self.selection.rules.allow_empty
                )
            return await self.workflow.discard(plan)
        except ReviewFailed as failure:
            return failure.receipt
        except (ColdsnapError, MemoryError) as error:
            self._skipped.append(skipped_for(candidate.row.session_id, error))
            return None

    async def _approved(self, plan: Plan) -> bool:
        if self.approve is None or not plan.changes:
            return True
        async with self._asking:
            return await self.approve(plan)

    def _report(self) -> None:
        if self.on_progress:
            total = len(self.selection.chosen)
            self.on_progress(Progress(done=self._done, total=total, usage=self._usage))
