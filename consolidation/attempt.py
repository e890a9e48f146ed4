"""A service's attempt at one Session, and what its end means for the next."""

from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from coldsnap.consolidation.backlog import Tracked
from coldsnap.consolidation.errors import ReviewFailed, StalePlan
from coldsnap.consolidation.pending import PendingWork
from coldsnap.consolidation.results import Receipt, receipt_of
from coldsnap.consolidation.selection import Rules
from coldsnap.consolidation.tokens import BudgetSpent, DailyTokens
from coldsnap.consolidation.workflow import Workflow
from coldsnap.journal.review import Review
from coldsnap.ports.errors import (
    ColdsnapError,
    CorruptSession,
    LimitExceeded,
    SessionRefused,
    UnsupportedFormat,
)
from coldsnap.ports.model import ModelRequest, Usage
from coldsnap.ports.results import ReceiptSummary
from coldsnap.runtime.backoff import Busy
from coldsnap.runtime.guard import PortGuard
from coldsnap.runtime.telemetry import code_of

# A long review then lets other Workspaces have a turn, if any is waiting.
_REQUESTS_PER_TURN = 8
_OUTAGES = ("key-refused", "rate-limited", "unreachable", "timed-out")

# Around whole steps, for what a port can do between calls: give nonsense, or fail in a release.
STORES = PortGuard("use a store", ColdsnapError)


class Verdict(Enum):
    SETTLED = auto()  # Nothing is left to do for this revision.
    UNFINISHED = auto()  # It goes on at the Workspace's next turn.
    HELD = auto()  # Another service is working in the Workspace.
    DISTURBED = auto()  # The Session or the memory changed, or somebody else is reviewing it.
    BAD_REPLY = auto()
    MODEL_DOWN = auto()
    STORE_FAILED = auto()
    SET_ASIDE = auto()  # It is damaged, keeps failing or needs a person: once a day is enough.


class Result(NamedTuple):
    """`code` is safe to log, and `detail` is not."""

    verdict: Verdict
    code: str | None = None
    detail: str = ""
    receipt: Receipt | None = None


def is_settled(receipt: ReceiptSummary | None) -> bool:
    states = "committed", "no-change", "undone"
    return receipt is not None and receipt.current and receipt.state in states


async def finish_writes(workflow: Workflow, workspace_id: str) -> list[Receipt]:
    """Those that were cut off, in any process. Gives the receipts of the commits among them."""
    unfinished = [s for s in await workflow.journal.unfinished() if s.workspace_id == workspace_id]
    if not unfinished:
        return []
    commits = {stored.review_id for stored in unfinished if stored.state == "committing"}
    entries = await workflow.writer.recover(workspace_id)
    return [receipt_of(each) for each in entries if isinstance(each, Review) and each.id in commits]


class _TurnOver(Exception):
    pass


class Attempt:
    """Also the `Supervisor` of its requests."""

    def __init__(
        self,
        workflow: Workflow,
        rules: Rules,
        tokens: DailyTokens,
        others_wait: Callable[[], bool],
    ) -> None:
        self._workflow = replace(workflow, supervisor=self)
        self._rules = rules
        self._tokens = tokens
        self._others_wait = others_wait
        self._reservation: str | None = None
        self._replied = False
        self.requests = 0
        self.billed = False
        self.recovered: list[Receipt] = []

    async def before_request(self, request: ModelRequest) -> None:
        if self.requests >= _REQUESTS_PER_TURN and not request.correction and self._others_wait():
            raise _TurnOver
        self._reservation = await self._tokens.reserve(request)
        self.requests += 1

    def after_request(self, usage: Usage, *, billed: bool, replied: bool) -> None:
        self.billed, self._replied = billed, replied
        if self._reservation:
            self._tokens.charge(self._reservation, usage, billed=billed)
            self._reservation = None

    async def run(self, tracked: Tracked) -> Result:
        """Raises nothing but a cancellation."""
        try:
            async with STORES:
                return await self._under_locks(tracked)
        except ColdsnapError as error:
            return Result(Verdict.STORE_FAILED, error.code, str(error))
        finally:
            if self._reservation:  # Cancelled in flight: the model may do the work all the same.
                self.after_request(Usage(), billed=True, replied=False)

    async def _under_locks(self, tracked: Tracked) -> Result:
        journal, held = self._workflow.journal, False
        try:
            # Among replicas, most of a queue has been done by another when its turn comes.
            latest = await journal.latest_receipt(
                tracked.workspace_id, tracked.session_id, tracked.revision
            )
            if is_settled(latest):
                return Result(Verdict.SETTLED)
            # Two plans for one Workspace would void each other.
            async with journal.lock("service", tracked.workspace_id, wait=False):
                held = True
                async with journal.session_lock(tracked.session_id, wait=False):
                    return await self._review(tracked)
        except Busy:
            return Result(Verdict.DISTURBED if held else Verdict.HELD)
        except (BudgetSpent, _TurnOver):
            return Result(Verdict.UNFINISHED)
        except ReviewFailed as failure:
            return self._result_of(failure.receipt)
        except (SessionRefused, StalePlan):
            return Result(Verdict.DISTURBED)
        except (CorruptSession, LimitExceeded, UnsupportedFormat, MemoryError) as error:
            return Result(Verdict.SET_ASIDE, code_of(error), str(error))

    async def _review(self, tracked: Tracked) -> Result:
        workflow = self._workflow
        self.recovered = await finish_writes(workflow, tracked.workspace_id)
        frozen = await workflow.freeze(tracked.session_id, tracked.workspace_id)
        if frozen.source_revision != tracked.revision:
            return Result(Verdict.DISTURBED)
        pending = await workflow.assess(frozen, redo=False)
        if left := await self._left(pending):
            return left
        plan = await workflow.draft(pending)
        return self._result_of(await workflow.apply(plan, allow_empty=self._rules.allow_empty))

    async def _left(self, pending: PendingWork) -> Result | None:
        """Why the Session is left alone, if it is."""
        if skipped := self._rules.against_reviews(pending.review.header.id, pending):
            if skipped.reason not in ("keeps-failing", "empties-workspace"):
                return Result(Verdict.SETTLED)
            last = pending.latest.outcome if pending.latest else None
            if not (last and last.cause in _OUTAGES):  # A batch counts timeouts too.
                return Result(Verdict.SET_ASIDE, skipped.reason, skipped.detail)
        if self._rules.since is None:
            return None
        too_old = self._rules.against_preview(await self._workflow.preview(pending))
        return Result(Verdict.SETTLED) if too_old else None

    def _result_of(self, receipt: Receipt) -> Result:
        match receipt.state:
            case "committed" | "no-change" | "undone":
                verdict = Verdict.SETTLED
            case "evidence-too-large":
                verdict = Verdict.UNFINISHED
            case "provider-failed":
                verdict = Verdict.BAD_REPLY if self._replied else Verdict.MODEL_DOWN
            case "invalid-proposal":
                needs_consent = receipt.cause == "empties-workspace"
                verdict = Verdict.SET_ASIDE if needs_consent else Verdict.BAD_REPLY
            case "internal-error":
                verdict = Verdict.STORE_FAILED
            case _:
                verdict = Verdict.DISTURBED
        return Result(verdict, receipt.cause or receipt.state, receipt.detail, receipt)
