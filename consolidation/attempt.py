"""One attempt at a Session that nobody named, in a batch or by a service, and its rules."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from inspect import isawaitable

from coldsnap.consolidation.drafting import OnProgress
from coldsnap.consolidation.pending import PendingWork
from coldsnap.consolidation.results import Plan, Preview, Receipt, ReviewFailed, Skipped, StalePlan
from coldsnap.consolidation.time_limit import time_limit
from coldsnap.consolidation.workflow import Workflow
from coldsnap.journal.review import READING
from coldsnap.journal.states import TABLE, Phase, is_settled
from coldsnap.journal.tables import Head
from coldsnap.ports._internal.dates import to_time
from coldsnap.ports.errors import ColdsnapError, LimitExceeded, PipelineClosed, SessionRefused
from coldsnap.ports.results import CatalogRow, ReceiptSummary
from coldsnap.runtime.clock import now

Skip = Callable[[CatalogRow], str | Awaitable[str | None] | None]
# Yes, no, the names of the approved changes, or None for later.
Approve = Callable[[Plan], Awaitable[bool | Collection[str] | None]]
OnReceipt = Callable[[Receipt], Awaitable[object]]

_SECONDS_TO_SKIP = 60.0  # Every other Session waits meanwhile.
_OUTAGES = (
    "key-refused",
    "rate-limited",
    "unreachable",
    "timed-out",
    "not-signed-in",
    "usage-limit",
    "program-too-old",
)


def skipped_for(session_id: str, error: ColdsnapError | MemoryError) -> Skipped:
    if isinstance(error, MemoryError):
        error = LimitExceeded("it does not fit in memory; --max-session-bytes refuses it sooner")
    if isinstance(error, PipelineClosed):
        raise error
    failed = not isinstance(error, SessionRefused | StalePlan)
    return Skipped(session_id=session_id, reason=error.code, failed=failed, detail=str(error))


def seconds_of(name: str, time: timedelta | float) -> float:
    seconds = time.total_seconds() if isinstance(time, timedelta) else time
    if not seconds >= 0:
        raise ValueError(f"{name} must not be negative, and is {time!r}")
    return seconds


def require_at_least(least: int, **options: int) -> None:
    for name, value in options.items():
        if not isinstance(value, int) or value < least:
            raise ValueError(f"{name} must be a whole number of {least:,} or more, not {value!r}")


@dataclass(frozen=True)
class ReviewRules:
    """Which Sessions are reviewed. `Reviewer.review_all` documents each.

    If it `asks`, a person is there to answer. With `outlasts_outages`, as in a service, a model
    that did not answer never sets a Session aside.
    """

    idle: float
    max_failures: int
    allow_empty: bool
    workspaces: Collection[str] | None
    since: datetime | timedelta | None
    skip: Skip | None
    hold: bool = False
    asks: bool = False
    outlasts_outages: bool = False
    automated: bool = False

    def __post_init__(self) -> None:
        require_at_least(1, max_failures=self.max_failures)
        if isinstance(self.workspaces, str):
            raise TypeError("workspaces takes a list of Workspace ids; put a single one in a list")
        if isinstance(self.since, timedelta):
            seconds_of("since", self.since)
        elif not isinstance(self.since, datetime | None):
            raise TypeError(f"since takes a datetime or a timedelta, not {self.since!r}")

    def covers(self, workspace_id: str | None) -> bool:
        return self.workspaces is None or workspace_id in self.workspaces

    def is_idle(self, modified_at: int | None) -> bool:
        # A write that seems to lie in the future is not idle, unless no wait was asked for.
        return not self.idle or (
            modified_at is not None and now() - modified_at >= self.idle * 1000
        )

    def is_too_old(self, time: int | None) -> bool:
        if self.since is None or time is None:
            return False
        if isinstance(self.since, timedelta):
            return time < now() - self.since.total_seconds() * 1000
        return time < self.since.timestamp() * 1000

    async def against_row(self, row: CatalogRow) -> str | None:
        """The reason to leave the Session out, however long it has been idle."""
        reason = self.skip(row) if self.skip else None
        if isawaitable(reason):
            with time_limit(_SECONDS_TO_SKIP):
                reason = await reason
        if reason:
            return reason
        if not row.eligible:
            return row.reason
        if row.subagent:
            return "subagent"
        if row.automated and not self.automated:
            return "automated"
        return "too-old" if self.is_too_old(row.modified_at) else None

    def against_preview(self, preview: Preview) -> str | None:
        """A home that was copied or restored has fresh files, and old turns."""
        return "too-old" if preview.date and self.is_too_old(to_time(preview.date)) else None

    def against_reviews(self, pending: PendingWork) -> Skipped | None:
        review, session_id = pending.review, pending.review.header.id
        last = pending.latest.outcome if pending.latest else None
        if pending.excluded:
            return Skipped(session_id=session_id, reason=pending.excluded)
        if is_settled(review.phase):
            return Skipped(session_id=session_id, reason=TABLE[review.phase].batch)
        # With `hold`, a plan is brought up to date, so that its person need not wait for the model.
        waiting = review.waiting and pending.latest is not None and pending.latest.waiting
        if waiting and not self.asks and (review.phase is Phase.PLANNED or not self.hold):
            return Skipped(session_id=session_id, reason="waiting")
        if refusal := pending.refusal:
            return Skipped(session_id=session_id, reason=refusal)
        excused = self.outlasts_outages and last is not None and last.cause in _OUTAGES
        if (
            review.phase is Phase.DRAFTING
            and review.paid_failures >= self.max_failures
            and not excused
        ):
            # While the model is what fails, a run that does nothing must not look healthy.
            failed = last is not None and last.state == "provider-failed"
            detail = last.detail if last else ""
            return Skipped(
                session_id=session_id, reason="keeps-failing", failed=failed, detail=detail
            )
        reported = last is not None and last.cause == "empties-workspace"
        waits = review.phase is Phase.PLANNED and reported and not self.allow_empty
        if waits and pending.empties_workspace:
            return Skipped(session_id=session_id, reason="empties-workspace")
        return None


def settled_as(receipt: ReceiptSummary | None, heads: Mapping[str, Head]) -> str | None:
    """The reason to skip a Session, where its latest receipt tells. That spares it a freeze."""
    head = heads.get(receipt.review_id) if receipt and receipt.current else None
    if head and head.has_excluded:  # It may no longer be.
        return None
    # One that had no turns is looked at again: a later release may find some.
    if head and is_settled(head.phase) and head.phase is not Phase.NO_EVIDENCE:
        reason = TABLE[head.phase].batch
        return None if reason == "already-reviewed" and head.reading < READING else reason
    return None


async def attempt(
    workflow: Workflow,
    rules: ReviewRules,
    session_id: str,
    revision: str,
    *,
    workspace_id: str | None = None,
    wait: bool = True,
    approve: Approve | None = None,
    on_progress: OnProgress | None = None,
) -> Receipt | Skipped:
    """Review the Session if it is still at the `revision` that was found idle.

    Raises the errors of the freeze and the stores, and unless it may `wait` for a lock, Busy.
    """
    asks = "hold" if rules.hold else approve is not None
    frozen = await workflow.freeze(session_id, workspace_id)
    if frozen.source_revision != revision:
        return Skipped(session_id=session_id, reason="not-idle")
    async with workflow.holding(frozen, asks=asks, wait=wait) as pending:
        if skipped := rules.against_reviews(pending):
            await workflow.note_read(pending.review)
            return skipped
        if rules.since is not None and (
            reason := rules.against_preview(await workflow.preview(pending))
        ):
            return Skipped(session_id=session_id, reason=reason)
        try:
            plan = await workflow.draft(pending, on_progress)
        except ReviewFailed as failure:
            return failure.receipt
        if not (asks and plan.changes):
            return await workflow.apply(plan, allow_empty=rules.allow_empty)
    del frozen, pending  # Or its whole log would stay in memory while a person decides.
    if (answer := await approve(plan) if approve else None) is None:
        return Skipped(session_id=session_id, reason="waiting")
    only = None if answer is True else answer or ()
    return await workflow.commit(plan, allow_empty=rules.allow_empty, only=only)
