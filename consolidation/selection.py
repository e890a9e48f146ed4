"""Choosing the Sessions of a batch. Writes nothing and calls no model."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from inspect import isawaitable
from typing import NamedTuple

from coldsnap.consolidation.errors import StalePlan
from coldsnap.consolidation.pending import PendingWork
from coldsnap.consolidation.results import Preview, Skipped
from coldsnap.consolidation.workflow import Workflow
from coldsnap.journal.entry import Entry
from coldsnap.journal.states import PHASE_OF_STATE, TABLE, Phase
from coldsnap.ports._internal.dates import to_time
from coldsnap.ports.errors import ColdsnapError, LimitExceeded, PipelineClosed, SessionRefused
from coldsnap.ports.results import CatalogRow
from coldsnap.runtime.clock import now
from coldsnap.runtime.tasks import open_tasks

_CONCURRENT_FREEZES = 4
_UNDATED = "its Snapshot has no modified_at, so it never counts as idle: give one, or pass idle=0"

Skip = Callable[[CatalogRow], str | Awaitable[str | None] | None]


class Candidate(NamedTuple):
    """A Session with work. `revision` is the one that was found idle."""

    row: CatalogRow
    revision: str
    preview: Preview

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
class Rules:
    """Which Sessions are reviewed, in a batch or by a service. `Reviewer.review_all` has each."""

    idle: float
    max_failures: int
    allow_empty: bool
    workspaces: Collection[str] | None
    since: datetime | timedelta | None
    skip: Skip | None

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
        if reason := await reason if isawaitable(reason) else reason:
            return reason
        if not row.eligible:
            return row.reason
        if row.subagent:
            return "subagent"
        return "too-old" if self.is_too_old(row.modified_at) else None

    def against_preview(self, preview: Preview) -> str | None:
        """A home that was copied or restored has fresh files, and old turns."""
        return "too-old" if preview.date and self.is_too_old(to_time(preview.date)) else None

    def against_reviews(self, session_id: str, pending: PendingWork) -> Skipped | None:
        review = pending.review
        last = pending.latest.outcome if pending.latest else None
        if (step := TABLE[review.phase].batch) not in ("review", "recover"):
            return Skipped(session_id=session_id, reason=step)
        if review.phase is Phase.DRAFTING and review.paid_failures >= self.max_failures:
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


@dataclass
class Selection:
    workflow: Workflow
    rules: Rules
    limit: int | None
    chosen: list[Candidate] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    _entries: dict[str, dict[str, Entry]] = field(default_factory=dict)

    async def take(self, rows: Sequence[CatalogRow]) -> None:
        """Afterwards `chosen` is in the order of the reviews."""
        waiting = []
        for row in rows:
            try:
                if reason := await self._from_the_row(row) or await self._from_its_receipt(row):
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
                try:
                    found.extend(await self._look_at(row))
                except (ColdsnapError, MemoryError) as error:
                    self.skipped.append(skipped_for(row.session_id, error))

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

    def _skip(self, row: CatalogRow, reason: str) -> None:
        detail = _UNDATED if reason == "not-idle" and row.modified_at is None else ""
        self.skipped.append(Skipped(session_id=row.session_id, reason=reason, detail=detail))

    async def _from_the_row(self, row: CatalogRow) -> str | None:
        if reason := await self.rules.against_row(row):
            return reason
        return None if self.rules.is_idle(row.modified_at) else "not-idle"

    async def _from_its_receipt(self, row: CatalogRow) -> str | None:
        """Spares most Sessions a freeze, where the pipeline was given the receipts."""
        receipt, workspace_id = row.latest_receipt, row.workspace_id
        if receipt is None or not receipt.current or workspace_id is None:
            return None
        if phase := PHASE_OF_STATE.get(receipt.state):
            return TABLE[phase].batch
        if receipt.state != "no-change":
            return None
        if workspace_id not in self._entries:
            entries = await self.workflow.journal.of_workspace(workspace_id)
            self._entries[workspace_id] = {entry.id: entry for entry in entries}
        entry = self._entries[workspace_id].get(receipt.review_id)
        # With NO_EVIDENCE it is looked at again: a later release may find turns.
        return TABLE[entry.phase].batch if entry and entry.phase is Phase.NO_CHANGE else None

    async def _look_at(self, row: CatalogRow) -> list[Candidate]:
        frozen = await self.workflow.freeze(row.session_id)
        pending = await self.workflow.assess(frozen, redo=False)
        if skipped := self.rules.against_reviews(row.session_id, pending):
            self.skipped.append(skipped)
            return []
        preview = await self.workflow.preview(pending)
        if reason := self.rules.against_preview(preview):
            self._skip(row, reason)
            return []
        return [Candidate(row, frozen.source_revision, preview)]
