"""Many reviews: in order within a Workspace, side by side across Workspaces."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import anyio

from coldsnap.consolidation.drafting import OnProgress
from coldsnap.consolidation.survey import Survey, skipped_for
from coldsnap.consolidation.workflow import Workflow
from coldsnap.ports.errors import ColdsnapError
from coldsnap.ports.model import Usage
from coldsnap.ports.plans import Batch, Plan, Preview, Progress, Receipt, Skipped
from coldsnap.ports.review_errors import ReviewFailed
from coldsnap.ports.tasks import open_tasks

Approve = Callable[[Plan], Awaitable[bool]]


@dataclass
class BatchRun:
    workflow: Workflow
    survey: Survey
    concurrency: int
    allow_empty: bool
    approve: Approve | None
    on_progress: OnProgress | None
    on_receipt: Callable[[Receipt], Awaitable[object]] | None
    _receipts: list[Receipt] = field(default_factory=list)
    _skipped: list[Skipped] = field(default_factory=list)
    _done: int = 0
    _usage: Usage = field(default_factory=Usage)
    _asking: anyio.Lock = field(default_factory=anyio.Lock)

    async def run(self, *, dry_run: bool) -> Batch:
        if not dry_run:
            await self._recover()
        catalog = await self.workflow.pipeline.catalog.list()
        rows = sorted(catalog.sessions, key=lambda row: (row.created_at, row.session_id))
        ages = {row.session_id: age for age, row in enumerate(rows)}

        def age(item: Receipt | Preview | Skipped) -> int:
            return ages.get(item.session_id, -1)

        await self.survey.take(rows)
        chosen = sorted(self.survey.chosen, key=age)
        if not dry_run:
            await self._review(chosen)
        # A Session whose commit was recovered has its receipt, and was not skipped.
        settled = {receipt.session_id for receipt in self._receipts}
        skipped = self._skipped + [
            skip for skip in self.survey.skipped if skip.failed or skip.session_id not in settled
        ]
        latest = {receipt.review_id: receipt for receipt in self._receipts}
        return Batch(
            receipts=tuple(sorted(latest.values(), key=age)),
            previews=tuple(chosen) if dry_run else (),
            skipped=tuple(sorted(skipped, key=age)),
            usage=self._usage,
        )

    async def _recover(self) -> None:
        unfinished = await self.workflow.archive.unfinished()
        # An interrupted undo is finished too, but is no review of this batch.
        commits = {stored.review_id for stored in unfinished if stored.state == "committing"}
        for workspace_id, session_id in {s.workspace_id: s.session_id for s in unfinished}.items():
            try:
                recovered = await self.workflow.landing.recover(workspace_id)
            except ColdsnapError as error:
                self._skipped.append(skipped_for(session_id, error))
            else:
                for review in recovered:
                    if review.review_id in commits:
                        await self._record(review.receipt())

    async def _review(self, chosen: list[Preview]) -> None:
        queues: dict[str, list[Preview]] = defaultdict(list)
        for preview in chosen:
            queues[preview.workspace_id].append(preview)
        unclaimed = iter(queues.values())

        async def work() -> None:
            for queue in unclaimed:
                for preview in queue:
                    if receipt := await self._settle(preview):
                        await self._record(receipt)
                    self._done += 1
                    self._report()

        self._report()
        async with open_tasks() as tasks:
            for _ in range(min(self.concurrency, len(queues))):
                tasks.start_soon(work)

    async def _record(self, receipt: Receipt) -> None:
        self._receipts.append(receipt)
        if self.on_receipt:
            await self.on_receipt(receipt)

    async def _settle(self, preview: Preview) -> Receipt | None:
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
            frozen = await self.workflow.freeze(preview.session_id)
            if frozen.review_id != preview.review_id:  # Written to while it waited its turn.
                self._skipped.append(Skipped(session_id=preview.session_id, reason="not-idle"))
                return None
            plan = await self.workflow.propose(frozen, redo=False, on_progress=count)
            del frozen  # Or its whole log would stay in memory while a person decides.
            if await self._approved(plan):
                return await self.workflow.commit(plan, allow_empty=self.allow_empty)
            return await self.workflow.discard(plan)
        except ReviewFailed as failure:
            return failure.receipt
        except ColdsnapError as error:
            self._skipped.append(skipped_for(preview.session_id, error))
            return None

    async def _approved(self, plan: Plan) -> bool:
        if self.approve is None or not plan.changes:
            return True
        async with self._asking:
            return await self.approve(plan)

    def _report(self) -> None:
        if self.on_progress:
            total = len(self.survey.chosen)
            self.on_progress(Progress(done=self._done, total=total, usage=self._usage))
