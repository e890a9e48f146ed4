"""How long a service waits after a failure: as a whole, and with that Session. No I/O.

Times are the event loop's.
"""

import math
from dataclasses import dataclass
from typing import Literal

import anyio

from coldsnap.consolidation.attempt import Attempt, Result, Verdict
from coldsnap.consolidation.backlog import Tracked
from coldsnap.runtime.clock import now
from coldsnap.runtime.telemetry import count, logger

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

    def begin(self, cause: str | None, detail: str) -> None:
        if not self.active or cause != self.cause:
            log_pause(self.reason, cause)
        self.cause, self.detail = cause, detail
        if anyio.current_time() >= self.until:  # Those that fail together count once.
            self._seconds = min(2 * self._seconds or self.shortest, self.longest)
            self.until = anyio.current_time() + self._seconds
            self.resumes_at = now() + round(self._seconds * 1000)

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

    def __init__(self, interval: float) -> None:
        self.shortest = min(interval, _SHORTEST)
        self.longest = min(max(16 * interval, _SHORTEST), _LONGEST)
        self.model = Pause("model-failing", self.shortest, self.longest)
        self.store = Pause("store-failing", self.shortest, self.longest / 4)
        self._interval = interval
        self._answers = 0

    def learn_from(self, attempt: Attempt, result: Result) -> None:
        verdict, cause, detail, _ = result
        if verdict is Verdict.STORE_FAILED:
            self.store.count_failure(cause, detail)
        elif not self.store.active:
            self.store.end()  # The failures so far were not in a row.
        if verdict is Verdict.MODEL_DOWN:
            self.model.begin(cause, detail)
        elif verdict is Verdict.BAD_REPLY:
            self.model.count_failure(cause, detail)
        elif attempt.requests:
            self._answers += 1
            self.model.end()

    def put_off(self, tracked: Tracked, attempt: Attempt, verdict: Verdict) -> None:
        """Say when the Session is tried again. Its next revision does not wait for that."""
        time = anyio.current_time()
        if verdict is Verdict.SET_ASIDE:
            tracked.put_off(time + _DAY)
            return
        longest = _HOUR
        if verdict is Verdict.MODEL_DOWN and not attempt.billed:
            longest = self.longest
        elif verdict is Verdict.MODEL_DOWN and self._answers > tracked.answers_then:
            longest = _DAY  # The model works for others, so this is no outage.
        wait = min(self._interval * 2 ** min(tracked.failures, 30) / 2, longest)
        tracked.failures, tracked.answers_then = tracked.failures + 1, self._answers
        tracked.put_off(time + wait, owed=True)
