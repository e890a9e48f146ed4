"""How a service's attempt ended, and how long it then waits: as a whole, and with that Session.

Times are the event loop's.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Literal, NamedTuple

import anyio

from coldsnap.consolidation.attempt import ReviewRules, attempt, settled_as
from coldsnap.consolidation.backlog import SessionProgress
from coldsnap.consolidation.budget import BudgetSpent, DailyTokens
from coldsnap.consolidation.pace import Pace
from coldsnap.consolidation.results import Receipt, StalePlan
from coldsnap.consolidation.time_limit import PortTimeout, time_limit
from coldsnap.consolidation.workflow import Workflow
from coldsnap.journal import queries
from coldsnap.journal.heads import latest_receipt
from coldsnap.journal.tables import head_of
from coldsnap.ports.errors import (
    ColdsnapError,
    CorruptSession,
    LimitExceeded,
    SessionRefused,
    UnsupportedFormat,
)
from coldsnap.ports.model import ModelRequest, Usage
from coldsnap.runtime.backoff import Busy
from coldsnap.runtime.clock import now
from coldsnap.runtime.guard import PortGuard
from coldsnap.runtime.telemetry import code_of, count, logger

# A long review then lets other Workspaces have a turn, if any is waiting.
_REQUESTS_PER_TURN = 8

# Around whole steps, for what a port can do between calls: give nonsense, or fail in a release.
STORES = PortGuard("use a store", ColdsnapError)


class Verdict(Enum):
    SETTLED = auto()  # Nothing is left to do for this revision.
    UNFINISHED = auto()  # It goes on at the Workspace's next turn.
    HELD = auto()  # Another service is working in the Workspace.
    WAITING = auto()  # Its plan is for a person to answer.
    DISTURBED = auto()  # The Session or the memory changed, or somebody else is reviewing it.
    BAD_REPLY = auto()
    MODEL_DOWN = auto()
    STORE_FAILED = auto()
    TIMED_OUT = auto()  # A port hung. If it hangs for every Session, a sweep will show that.
    SET_ASIDE = auto()  # It is damaged, keeps failing or needs a person: once a day is enough.


class AttemptResult(NamedTuple):
    """`code` is safe to log, and `detail` is not."""

    verdict: Verdict
    code: str | None = None
    detail: str = ""
    receipt: Receipt | None = None


class _TurnOver(Exception):
    pass


class Attempt:
    """One attempt, as the `Supervisor` of its requests."""

    def __init__(
        self,
        workflow: Workflow,
        rules: ReviewRules,
        tokens: DailyTokens,
        others_wait: Callable[[], bool],
    ) -> None:
        self.recovered: list[Receipt] = []
        self.applied: list[Receipt] = []
        self._workflow = replace(
            workflow,
            supervisor=self,
            on_recovered=self.recovered.append,
            on_applied=self.applied.append,
        )
        self._rules = rules
        self._tokens = tokens
        self._others_wait = others_wait
        self._reservation: str | None = None
        self._replied = False
        self.requests = 0
        self.billed = False

    async def before_request(self, request: ModelRequest) -> None:
        if self.requests >= _REQUESTS_PER_TURN and not request.correction and self._others_wait():
            raise _TurnOver
        self._reservation = await self._tokens.reserve(request)
        self.requests += 1
        if self._workflow.pace.wait:  # Another attempt was told to wait.
            self.request_dropped()
            raise _TurnOver

    def after_request(self, usage: Usage, *, billed: bool, replied: bool) -> None:
        self.billed, self._replied = billed, replied
        if self._reservation:
            self._tokens.charge(self._reservation, usage, billed=billed)
            self._reservation = None

    def request_dropped(self) -> None:
        self.requests -= 1
        self.after_request(Usage(), billed=False, replied=False)

    async def run(self, session: SessionProgress) -> AttemptResult:
        """Raises nothing but a cancellation."""
        try:
            with time_limit(self._workflow.timeout) as limit:
                async with STORES:
                    return await self._under_locks(self._workflow.within(limit), session)
        except PortTimeout as error:
            return AttemptResult(Verdict.TIMED_OUT, error.code, str(error))
        except ColdsnapError as error:
            return AttemptResult(Verdict.STORE_FAILED, error.code, str(error))
        finally:
            if self._reservation:  # Cancelled in flight: the model may do the work all the same.
                self.after_request(Usage(), billed=True, replied=False)

    async def _under_locks(self, workflow: Workflow, session: SessionProgress) -> AttemptResult:
        journal, session_id, held = workflow.journal, session.session_id, False
        try:
            # Among replicas, most of a queue has been done by another when its turn comes.
            heads = {e.id: head_of(e) for e in await journal.read(queries.reviews_of, session_id)}
            if settled_as(latest_receipt(heads.values(), session.revision), heads):
                return AttemptResult(Verdict.SETTLED)
            # Two plans for one Workspace would void each other.
            async with journal.lock("service", session.workspace_id, wait=False):
                held = True
                ended = await attempt(
                    workflow,
                    self._rules,
                    session_id,
                    session.revision,
                    workspace_id=session.workspace_id,
                    wait=False,
                )
        except Busy:
            return AttemptResult(Verdict.DISTURBED if held else Verdict.HELD)
        except (BudgetSpent, _TurnOver):
            return AttemptResult(Verdict.UNFINISHED)
        except (SessionRefused, StalePlan):
            return AttemptResult(Verdict.DISTURBED)
        except (CorruptSession, LimitExceeded, UnsupportedFormat, MemoryError) as error:
            return AttemptResult(Verdict.SET_ASIDE, code_of(error), str(error))
        if isinstance(ended, Receipt):
            return self._result_of(ended)
        if ended.reason == "waiting":
            return AttemptResult(Verdict.WAITING)
        if ended.reason in ("keeps-failing", "empties-workspace", "memory-refused"):
            return AttemptResult(Verdict.SET_ASIDE, ended.reason, ended.detail)
        return AttemptResult(Verdict.DISTURBED if ended.reason == "not-idle" else Verdict.SETTLED)

    def _result_of(self, receipt: Receipt) -> AttemptResult:
        match receipt.state:
            case "committed" | "no-change":
                verdict = Verdict.SETTLED
            case "evidence-too-large":
                verdict = Verdict.UNFINISHED
            case "provider-failed" if receipt.cause in ("content-refused", "memory-refused"):
                verdict = Verdict.SET_ASIDE
            case "provider-failed":
                verdict = Verdict.BAD_REPLY if self._replied else Verdict.MODEL_DOWN
            case "invalid-proposal":
                needs_consent = receipt.cause == "empties-workspace"
                verdict = Verdict.SET_ASIDE if needs_consent else Verdict.BAD_REPLY
            case "internal-error":
                verdict = Verdict.STORE_FAILED
            case _:
                verdict = Verdict.DISTURBED
        return AttemptResult(verdict, receipt.cause or receipt.state, receipt.detail, receipt)


Paused = Literal["daily-budget", "model-failing", "store-failing", "pipeline-closed"]

_HOUR, _DAY = 3600.0, 86400.0
_SHORTEST, _LONGEST = 5.0, 900.0
# Fewer can be the fault of their Sessions.
_FAILURES_IN_A_ROW = 3

_log = logger("service")


def log_pause(reason: Paused, cause: str | None) -> None:
    _log.warning("paused: %s (%s)", reason, cause)
    count("service.pauses", reason=reason)


def log_resumption(reason: Paused) -> None:
    _log.info("resumed after %s", reason)


@dataclass
class Pause:
    """A wait that doubles for as long as something keeps failing."""

    reason: Paused
    shortest: float
    longest: float
    until: float = -math.inf
    resumes_at: int = 0  # `until`, in epoch milliseconds.
    cause: str | None = None
    detail: str = ""
    _seconds: float = 0
    _failures: int = 0

    @property
    def active(self) -> bool:
        """Also after `until`: only a success ends it."""
        return self._seconds > 0

    def begin(self, cause: str | None, detail: str, *, at_least: float = 0) -> None:
        if not self.active or cause != self.cause:
            log_pause(self.reason, cause)
        self.cause, self.detail = cause, detail
        if anyio.current_time() >= self.until:  # Those that fail together count once.
            self._seconds = min(2 * self._seconds or self.shortest, self.longest)
            self.until = anyio.current_time() + self._seconds
        self.until = max(self.until, anyio.current_time() + at_least)
        self.resumes_at = now() + round((self.until - anyio.current_time()) * 1000)

    def count_failure(self, cause: str | None, detail: str) -> None:
        self._failures += 1
        if self._failures >= _FAILURES_IN_A_ROW:
            self.begin(cause, detail)

    def end(self) -> None:
        if self.active:
            log_resumption(self.reason)
        self._seconds, self.until, self._failures = 0, -math.inf, 0


class Pauses:
    """An answer ends the model's pause, and a sweep the store's. All scale with the `interval`."""

    def __init__(self, interval: float, pace: Pace) -> None:
        self._pace = pace
        self.shortest = min(interval, _SHORTEST)
        self.longest = min(max(16 * interval, _SHORTEST), _LONGEST)
        self.model = Pause("model-failing", self.shortest, self.longest)
        self.store = Pause("store-failing", self.shortest, self.longest / 4)
        self._interval = interval
        self._answers = 0

    def learn_from(self, attempt: Attempt, result: AttemptResult) -> None:
        verdict, cause, detail, _ = result
        if verdict is Verdict.STORE_FAILED:
            self.store.count_failure(cause, detail)
        elif not self.store.active:
            self.store.end()  # The failures so far were not in a row.
        if verdict is Verdict.MODEL_DOWN:
            self.model.begin(cause, detail, at_least=self._pace.wait)
        elif wait := self._pace.wait:  # An answer that was under way does not cut it short.
            self.model.begin(self.model.cause or "rate-limited", self.model.detail, at_least=wait)
        elif verdict is Verdict.BAD_REPLY:
            self.model.count_failure(cause, detail)
        elif attempt.requests:
            self._answers += 1
            self.model.end()

    def put_off(self, session: SessionProgress, attempt: Attempt, verdict: Verdict) -> None:
        """Say when the Session is tried again. Its next revision does not wait for that."""
        time = anyio.current_time()
        if verdict is Verdict.SET_ASIDE:
            session.put_off(time + _DAY)
            return
        longest = _HOUR
        if verdict is Verdict.MODEL_DOWN and not attempt.billed:
            longest = self.longest
        elif verdict is Verdict.MODEL_DOWN and self._answers > session.answers_then:
            longest = _DAY  # The model works for others, so this is no outage.
        wait = min(self._interval * 2 ** min(session.failures, 30) / 2, longest)
        session.failures, session.answers_then = session.failures + 1, self._answers
        session.put_off(time + wait, will_retry=True)
