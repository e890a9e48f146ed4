"""One pass over the Sessions that are closed, for a process that ends once it is done."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from coldsnap.consolidation.attempt import ReviewRules
from coldsnap.consolidation.backlog import SessionProgress
from coldsnap.consolidation.budget import DailyTokens
from coldsnap.consolidation.results import Receipt
from coldsnap.consolidation.reviewer import Reviewer
from coldsnap.consolidation.supervision import Attempt, AttemptResult, Verdict
from coldsnap.journal.states import is_settled
from coldsnap.ports.errors import BackendError
from coldsnap.ports.results import CatalogRow

_FAILURES = (
    Verdict.BAD_REPLY,
    Verdict.MODEL_DOWN,
    Verdict.SET_ASIDE,
    Verdict.STORE_FAILED,
    Verdict.TIMED_OUT,
)


@dataclass
class Pass:
    receipts: list[tuple[str, Receipt]] = field(default_factory=list)
    """Each with the kind of its source."""
    unready: set[str] = field(default_factory=set)
    """The Sessions that were open, changing or in another's hands."""
    attempts: int = 0
    answered: bool = False
    failure: AttemptResult | None = None
    budget_spent: bool = False


async def review_closed(
    reviewer: Reviewer, rules: ReviewRules, *, since: Mapping[str, int], daily_tokens: int
) -> Pass:
    """Oldest first. It stops once the budget is spent, or the model or a store is down.

    Args:
        since: By kind of source, the time after which a turn counts. Other kinds are left alone.
    """
    workflow, done = reviewer._workflow, Pass()
    tokens = DailyTokens(workflow.journal, daily_tokens)
    catalog = await workflow.pipeline.catalog.list()
    rows = [r for r in catalog.sessions if r.source in since]
    # A file's time can lag the clock by a tick, which may be as long as two seconds.
    rows = [r for r in rows if r.modified_at is None or r.modified_at >= since[r.source] - 2000]
    for row, session in await _unsettled(reviewer, rows):
        if reason := await rules.against_row(row):
            done.unready.update([row.session_id] if reason in ("live", "unstable") else [])
            continue
        recent = replace(workflow, said_after=since[row.source])
        verdict = Verdict.UNFINISHED
        while verdict is Verdict.UNFINISHED:
            attempt = Attempt(recent, rules, tokens, others_wait=lambda: False)
            verdict = (result := await attempt.run(session)).verdict
            await tokens.flush()
            done.attempts += 1
            done.answered |= attempt.requests > 0
            receipts = [*attempt.recovered, *filter(None, [result.receipt])]
            done.receipts += [(row.source, receipt) for receipt in receipts]
            if verdict is Verdict.UNFINISHED and (tokens.is_spent or workflow.pace.wait):
                done.budget_spent = tokens.is_spent
                return done
        # Nothing mends a refusal of the content, so it is told only once.
        if verdict in _FAILURES and (attempt.requests or result.code != "content-refused"):
            done.failure = result
        if verdict is Verdict.STORE_FAILED or (
            verdict is Verdict.MODEL_DOWN and not attempt.billed
        ):
            return done
        if verdict in (Verdict.HELD, Verdict.DISTURBED):
            done.unready.add(row.session_id)
    if failed := next((each for each in catalog.unavailable if each.kind in since), None):
        raise BackendError(f"the {failed.kind} source cannot be listed ({failed.code})")
    return done


async def _unsettled(
    reviewer: Reviewer, rows: Sequence[CatalogRow]
) -> list[tuple[CatalogRow, SessionProgress]]:
    """A review that left older turns out counts here, so that its log is not read at every pass."""
    if not rows:
        return []
    workflow, settled = reviewer._workflow, defaultdict(set)
    if any(row.latest_receipt for row in rows):
        for head in (await workflow.journal.heads()).values():
            if is_settled(head.phase):
                settled[head.session_id].add(head.source_revision)
    revisions = {s.header.id: s.revision for s in await workflow.pipeline.consolidator.observe()}
    found = []
    for row in rows:
        revision, age = revisions.get(row.session_id), (row.modified_at or 0, row.created_at)
        # One that is open may be about to write its last turn.
        if revision and (revision not in settled[row.session_id] or not row.eligible):
            session = SessionProgress(row.session_id, revision, age, seen_at=0)
            session.workspace_id = row.workspace_id or ""
            found.append((row, session))
    return sorted(found, key=lambda each: each[1].age)
