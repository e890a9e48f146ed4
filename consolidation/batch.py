"""Many reviews: in order within a Workspace, side by side across Workspaces."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import anyio

from coldsnap.consolidation.attempt import (
    Approve,
    OnReceipt,
    ReviewRules,
    attempt,
    settled_as,
    skipped_for,
)
from coldsnap.consolidation.drafting import OnProgress
from coldsnap.consolidation.pace import LONGEST_WAIT
from coldsnap.consolidation.results import Batch, Plan, Preview, Progress, Receipt, Skipped
from coldsnap.consolidation.screening import Shared
from coldsnap.consolidation.time_limit import PortTimeout, TimeLimit, time_limit
from coldsnap.consolidation.workflow import Workflow
from coldsnap.ports._internal.dates import to_time
from coldsnap.ports.errors import ColdsnapError
from coldsnap.ports.model import Usage
from coldsnap.ports.results import CatalogRow
from coldsnap.runtime.tasks import finish, open_tasks
from coldsnap.runtime.telemetry import logger

_CONCURRENT_FREEZES = 4
_UNDATED = "its Snapshot has no modified_at, so it never counts as idle: give one, or pass idle=0"
# After so many, the fault is the model's or the store's, and the rest would fail too.
_FAILURES_IN_A_ROW = 3
_FAILED = ("provider-failed", "invalid-proposal", "internal-error")
_log = logger("review")


class Candidate(NamedTuple):
    """A Session with work. `revision` is the one that was found idle."""

    row: CatalogRow
    revision: str
    preview: Preview
    shared: Shared | None
    """In a dry run."""

    @property
    def age(self) -> tuple[int, int, str]:
        """By its unreviewed turns: an old Session that was resumed today comes last."""
        row, date = self.row, self.preview.date
        undated = row.created_at if self.preview.turns else row.modified_at or row.created_at
        return to_time(date) if date else undated, row.created_at, row.session_id

    @property
    def attempts(self) -> int:
        receipt = self.row.latest_receipt
        return receipt.attempt if receipt and receipt.current else 0


@dataclass
class Selection:
    """Chooses the Sessions of a batch. Calls no model, and in a dry run writes nothing."""

    workflow: Workflow
    rules: ReviewRules
    limit: int | None
    dry_run: bool
    chosen: list[Candidate] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)

    async def take(self, rows: Sequence[CatalogRow]) -> None:
        """Afterwards `chosen` is in the order of the reviews."""
        with time_limit(self.workflow.timeout):
            waiting, heads = [], await self.workflow.journal.heads()
        for row in rows:
            try:
                if reason := await self._from_the_row(row) or settled_as(row.latest_receipt, heads):
                    self._skip(row, reason)
                elif self.limit == 0:
                    self._skip(row, "limit")
                else:
                    waiting.append(row)
            except ColdsnapError as error:
                self.skipped.append(skipped_for(row.session_id, error))
        found: list[Candidate] = []
        unseen = iter(waiting)

        async def look() -> None:
            for row in unseen:
                found.extend(await self._look_at(row))

        async with open_tasks() as tasks:
            for _ in range(min(_CONCURRENT_FREEZES, len(waiting))):
                tasks.start_soon(look)
        # Sessions that always fail must not fill the limit for ever.
        found.sort(key=lambda each: (each.attempts >= self.rules.max_failures, each.age))
        paid = 0
        for candidate in found:
            paid += candidate.preview.requests > 0
            if candidate.preview.requests and self.limit is not None and paid > self.limit:
                self._skip(candidate.row, "limit")
            else:
                self.chosen.append(candidate)
        self.chosen.sort(key=lambda each: each.age)
        if self.dry_run:
            self.chosen = await self._counted_once(self.chosen)

    async def _counted_once(self, chosen: Sequence[Candidate]) -> list[Candidate]:
        """A real run knows a copy once it has reviewed the other Session, and does not send it."""
        holders: dict[str, Shared] = {}  # By the id of a turn, or of a Session.
        counted = []
        for candidate in chosen:
            shared = candidate.shared
            assert shared is not None
            keys = (shared.turn_ids | shared.also_in) & holders.keys()
            ahead = list({holders[key].session_id: holders[key] for key in keys}.values())
            counted += await self._look_at(candidate.row, ahead) if ahead else [candidate]
            for key in shared.session_id, *shared.turn_ids:
                holders.setdefault(key, shared)
        return counted

    def _skip(self, row: CatalogRow, reason: str) -> None:
        detail = _UNDATED if reason == "not-idle" and row.modified_at is None else ""
        self.skipped.append(Skipped(session_id=row.session_id, reason=reason, detail=detail))

    async def _from_the_row(self, row: CatalogRow) -> str | None:
        if reason := await self.rules.against_row(row):
            return reason
        return None if self.rules.is_idle(row.modified_at) else "not-idle"

    async def _look_at(self, row: CatalogRow, ahead: Sequence[Shared] = ()) -> list[Candidate]:
        try:
            with time_limit(self.workflow.timeout):
                return await self._assess(row, ahead)
        except (ColdsnapError, MemoryError) as error:
            self.skipped.append(skipped_for(row.session_id, error))
            return []

    async def _assess(self, row: CatalogRow, ahead: Sequence[Shared]) -> list[Candidate]:
        frozen = await self.workflow.freeze(row.session_id)
        pending = await self.workflow.assess(frozen, redo=False, ahead=ahead)
        if skipped := self.rules.against_reviews(pending):
            if not self.dry_run:
                await self.workflow.note_read(pending.review)
            self.skipped.append(skipped)
            return []
        preview = await self.workflow.preview(pending)
        if reason := self.rules.against_preview(preview):
            self._skip(row, reason)
            return []
        shared = Shared.of(pending.new) if self.dry_run else None
        return [Candidate(row, frozen.source_revision, preview, shared)]


@dataclass
class BatchRun:
    workflow: Workflow
    selection: Selection
    concurrency: int
    approve: Approve | None
    on_progress: OnProgress | None
    on_receipt: OnReceipt | None
    _receipts: list[Receipt] = field(default_factory=list)
    _skipped: list[Skipped] = field(default_factory=list)
    _done: int = 0
    _failures: int = 0
    _stopped: Receipt | None = None
    _usage: Usage = field(default_factory=Usage)
    _asking: anyio.Lock = field(default_factory=anyio.Lock)

    def __post_init__(self) -> None:
        self._recovered: list[Receipt] = []
        self.workflow = replace(self.workflow, on_recovered=self._recovered.append)

    async def run(self, *, dry_run: bool) -> Batch:
        if not dry_run:
            await self._recover()
        with time_limit(self.workflow.timeout):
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
        with time_limit(self.workflow.timeout):
            unfinished = await self.workflow.manager.recovery.unfinished()
        for workspace_id, session_id in unfinished.items():
            try:
                if self.selection.rules.covers(workspace_id):
                    with time_limit(self.workflow.timeout):
                        await self.workflow.recover(workspace_id)
            except ColdsnapError as error:
                self._skipped.append(skipped_for(session_id, error))
            finally:
                await self._record()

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
                    await self._settle(candidate)
                    self._done += 1
                    self._report()

        self._report()
        async with open_tasks() as tasks:
            for _ in range(min(self.concurrency, len(queues))):
                tasks.start_soon(work)
        return left

    def _count_failures(self, receipt: Receipt) -> None:
        if receipt.cause in ("content-refused", "memory-refused"):  # Other Workspaces go on.
            return
        failed = receipt.state in _FAILED and receipt.cause != "empties-workspace"
        self._failures = self._failures + 1 if failed else 0
        if self._failures >= _FAILURES_IN_A_ROW or (
            failed and self.workflow.pace.wait > LONGEST_WAIT
        ):
            self._stopped = receipt

    def _skip(self, candidate: Candidate, reason: str) -> None:
        self._skipped.append(Skipped(session_id=candidate.row.session_id, reason=reason))

    async def _record(self, *receipts: Receipt) -> None:
        """With the recovered ones. Also after a cancellation, since no later run would."""
        receipts = *self._recovered, *receipts
        self._recovered.clear()
        self._receipts += receipts
        if self.on_receipt and receipts:
            await finish(self._call_back, self.on_receipt, receipts)

    async def _call_back(self, on_receipt: OnReceipt, receipts: Sequence[Receipt]) -> None:
        for receipt in receipts:
            try:
                with time_limit(self.workflow.timeout):
                    await on_receipt(receipt)
            except PortTimeout as error:
                _log.error("on_receipt failed for %s (%s)", receipt.review_id, error.code)

    async def _settle(self, candidate: Candidate) -> None:
        spent, receipts = Usage(), list[Receipt]()

        def count(progress: Progress) -> None:
            nonlocal spent
            self._usage += Usage(
                input_tokens=progress.usage.input_tokens - spent.input_tokens,
                output_tokens=progress.usage.output_tokens - spent.output_tokens,
            )
            spent = progress.usage
            self._report()

        session_id = candidate.row.session_id
        try:
            with time_limit(self.workflow.timeout) as limit:
                ended = await attempt(
                    replace(self.workflow.within(limit), on_applied=receipts.append),
                    self.selection.rules,
                    session_id,
                    candidate.revision,
                    approve=partial(self._approved, limit) if self.approve else None,
                    on_progress=count,
                )
            if isinstance(ended, Receipt):
                receipts = [ended]
                if candidate.preview.requests:
                    self._count_failures(ended)
            else:
                self._skipped.append(ended)
                if ended.reason == "waiting":
                    self._failures = 0  # The model has answered.
        except (ColdsnapError, MemoryError) as error:
            self._skipped.append(skipped_for(session_id, error))
        finally:
            await self._record(*receipts)

    async def _approved(self, limit: TimeLimit, plan: Plan) -> bool | Collection[str] | None:
        assert self.approve is not None
        with limit.lifted():
            async with self._asking:
                return await self.approve(plan)

    def _report(self) -> None:
        if self.on_progress:
            total = len(self.selection.chosen)
            self.on_progress(Progress(done=self._done, total=total, usage=self._usage))
