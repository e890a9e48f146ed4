"""A service's two loops: one sweeps for work, and one hands it out."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress

import anyio
from anyio.abc import TaskGroup

from coldsnap.consolidation.attempt import OnReceipt, ReviewRules
from coldsnap.consolidation.backlog import Backlog, SessionProgress
from coldsnap.consolidation.budget import DailyTokens
from coldsnap.consolidation.results import Receipt
from coldsnap.consolidation.supervision import (
    STORES,
    Attempt,
    AttemptResult,
    Pauses,
    Verdict,
    log_pause,
    log_resumption,
)
from coldsnap.consolidation.sweep import Sweeper
from coldsnap.consolidation.time_limit import time_limit
from coldsnap.consolidation.workflow import Workflow
from coldsnap.ports.errors import ColdsnapError, PipelineClosed
from coldsnap.runtime.clock import now
from coldsnap.runtime.guard import PortGuard
from coldsnap.runtime.tasks import finish, open_tasks
from coldsnap.runtime.telemetry import code_of, logger, span

# Hints may bring sweeps forward, but not make them more than a fifth of all time.
_REST_PER_SWEEP = 4
_SECONDS_TO_CLOSE = 2

_CALLBACK = PortGuard("run `on_receipt`", ColdsnapError)
_log = logger("service")


class _Wakeup:
    """A sleep that can be cut short, also by a ring that came before it began."""

    def __init__(self) -> None:
        self._rung = anyio.Event()

    def ring(self) -> None:
        self._rung.set()

    async def sleep_until(self, deadline: float) -> None:
        with anyio.CancelScope(deadline=deadline):
            await self._rung.wait()
        self._rung = anyio.Event()


class Scheduler:
    """Every call to a port is inside a guard, so that `run` ends only by cancellation."""

    def __init__(
        self,
        workflow: Workflow,
        rules: ReviewRules,
        *,
        interval: float,
        daily_tokens: int | None,
        concurrency: int,
        on_receipt: OnReceipt | None,
    ) -> None:
        self.backlog = Backlog(rules.idle, rules.is_idle)
        self.tokens = DailyTokens(workflow.journal, daily_tokens)
        self.pauses = Pauses(interval, workflow.pace)
        self.done = self.failed = 0
        self.pipeline_closed = self._ended = False
        self._workflow = workflow
        self._rules = rules
        self._interval = interval
        self._concurrency = concurrency
        self._on_receipt = on_receipt
        self._sweeper = Sweeper(workflow, rules, self.backlog, self.pauses.longest)
        self._sweep_alarm, self._turn_alarm = _Wakeup(), _Wakeup()
        self._hints: set[str] = set()
        self._running = 0
        self._was_spent = False

    async def run(self) -> None:
        try:
            async with open_tasks() as tasks:
                tasks.start_soon(self._keep_sweeping)
                await self._keep_dispatching(tasks)
        finally:
            self._ended = True
            with anyio.move_on_after(_SECONDS_TO_CLOSE, shield=True):
                await self._store_costs()

    def take_hint(self, session_id: str) -> None:
        if not (self._ended or self.pipeline_closed):
            self._hints.add(session_id)
            self._sweep_alarm.ring()

    async def _keep_sweeping(self) -> None:
        store = self.pauses.store
        while True:
            began, wait = anyio.current_time(), self._interval
            hints, self._hints = self._hints, set()
            try:
                wait = await self.sweep(hints)
            except PipelineClosed:
                _log.error("stopped: the pipeline was closed before the service")
                self.pipeline_closed = True
                return
            except ColdsnapError as error:
                self._hints |= hints
                store.begin(error.code, str(error))
            else:
                if store.active and began >= store.until:
                    store.end()
            self._turn_alarm.ring()
            ended = anyio.current_time()
            if not store.active:
                await anyio.sleep(min(_REST_PER_SWEEP * (ended - began), wait))
                await self._sweep_alarm.sleep_until(ended + wait)
            if store.active:
                await anyio.sleep_until(store.until)

    async def sweep(self, hints: Collection[str]) -> float:
        """Queue what has become idle, and say in how many seconds to look again."""
        with span("sweep") as annotate:
            async with STORES:
                await self._announce(await self._sweeper.recover())
                with time_limit(self._workflow.timeout):
                    await self.tokens.sync()
                    wait = await self._sweeper.queue_idle(hints)
            annotate(waiting=self.backlog.waiting)
        return min(self._interval, wait)

    async def _keep_dispatching(self, tasks: TaskGroup) -> None:
        while True:
            time = anyio.current_time()
            if self._budget_is_spent():
                await self._turn_alarm.sleep_until(time + (self.tokens.renews_at - now()) / 1000)
            elif (start := max(self.backlog.next_turn_at(), self._opens_at())) > time:
                await self._turn_alarm.sleep_until(start)
            elif session := self.backlog.next_turn(time):
                self._running += 1
                tasks.start_soon(self._take_turn, session)

    def _budget_is_spent(self) -> bool:
        """Also logs a change."""
        was_spent, self._was_spent = self._was_spent, self.tokens.is_spent
        if self._was_spent and not was_spent:
            log_pause("daily-budget", f"{self.tokens.spent} tokens spent")
        elif was_spent and not self._was_spent:
            log_resumption("daily-budget")
        return self._was_spent

    def _opens_at(self) -> float:
        """When another attempt may begin. Infinite if that waits for a sweep or for an attempt."""
        model, store = self.pauses.model, self.pauses.store
        # One attempt is enough to learn whether the model is back.
        full = self._running >= (1 if model.active else self._concurrency)
        return math.inf if full or store.active or self.pipeline_closed else model.until

    async def _take_turn(self, session: SessionProgress) -> None:
        def others_wait() -> bool:
            return self.backlog.next_turn_at() <= anyio.current_time()

        attempt = Attempt(self._workflow, self._rules, self.tokens, others_wait)
        receipts = attempt.applied
        try:
            with span("attempt", session_id=session.session_id) as annotate:
                result = await attempt.run(session)
                annotate(verdict=result.verdict.name.lower())
            receipts = [result.receipt] if result.receipt else receipts
            if attempt.requests:
                await self._store_costs()
        finally:
            await self._announce(attempt.recovered, receipts)
        self._end_turn(session, attempt, result)

    def _end_turn(self, session: SessionProgress, attempt: Attempt, result: AttemptResult) -> None:
        self.pauses.learn_from(attempt, result)
        again = None
        match result.verdict:
            case Verdict.UNFINISHED:
                pass
            case Verdict.SETTLED:
                self.done += result.receipt is not None
                session.settle()
            case Verdict.WAITING:  # The answer may leave later turns, with no write to the Session.
                if attempt.requests:
                    _log.info("Session %r: its plan is waiting", session.session_id)
                session.put_off(anyio.current_time() + self.pauses.longest)
            case Verdict.HELD:
                again = anyio.current_time() + self.pauses.shortest
                self.backlog.shuffle()
            case Verdict.DISTURBED:
                self.pauses.put_off(session, attempt, result.verdict)
            case _:
                self.failed += 1
                self.pauses.put_off(session, attempt, result.verdict)
                if result.receipt is None:  # A receipt has its own line.
                    _log.warning(
                        "Session %r was not reviewed (%s)", session.session_id, result.code
                    )
        self.backlog.end_turn(session, not_before=again)
        self._running -= 1
        self._turn_alarm.ring()
        if self.pauses.store.active:
            self._sweep_alarm.ring()  # A sweep will show when the store is back.

    async def _store_costs(self) -> None:
        """If this fails, the next sweep does it. Until then the estimates count in their place."""
        with suppress(ColdsnapError), time_limit(self._workflow.timeout):
            async with STORES:
                await self.tokens.flush()

    async def _announce(self, recovered: Sequence[Receipt], others: Sequence[Receipt] = ()) -> None:
        """Also while the block is being left, since no later service would."""
        for receipt in recovered:
            _log.info("finished the interrupted commit of %s: %s", receipt.review_id, receipt.state)
            self.done += receipt.state == "committed"
        if self._on_receipt and (recovered or others):
            await finish(self._call_back, self._on_receipt, [*recovered, *others])

    async def _call_back(self, on_receipt: OnReceipt, receipts: Sequence[Receipt]) -> None:
        for receipt in receipts:
            try:
                with time_limit(self._workflow.timeout):
                    async with _CALLBACK:
                        await on_receipt(receipt)
            except ColdsnapError as error:
                code = code_of(error.__cause__ or error)
                _log.error("on_receipt failed for %s (%s)", receipt.review_id, code)
