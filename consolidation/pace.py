"""How fast a model's server may be asked. All reviews of one `Reviewer` share what it has shown."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio

from coldsnap.ports.model import ModelError

# Enough for a limit by the minute. Past it, a batch ends and leaves the rest to the next run.
LONGEST_WAIT = 120.0
# A header can say anything, and only a restart would take it back.
_LONGEST_OBEYED = 24 * 3600.0


@dataclass(eq=False)
class Slot:
    """One request. `peak` is the most that were in flight at once while it was."""

    peak: int = 1


class Pace:
    """`not_before` is in the event loop's time."""

    def __init__(self) -> None:
        self.not_before = -math.inf
        self._limiter = anyio.CapacityLimiter(math.inf)
        self._in_flight: set[Slot] = set()

    @property
    def wait(self) -> float:
        """The seconds that are left of the wait that the server asked for."""
        return max(self.not_before - anyio.current_time(), 0)

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[Slot]:
        async with self._limiter:
            self._in_flight.add(slot := Slot())
            for each in self._in_flight:
                each.peak = max(each.peak, len(self._in_flight))
            try:
                yield slot
            finally:
                self._in_flight.remove(slot)

    def obey(self, error: ModelError) -> None:
        if error.retry_after:
            until = anyio.current_time() + min(error.retry_after, _LONGEST_OBEYED)
            self.not_before = max(self.not_before, until)

    def lower_concurrency(self, crowded: Slot) -> bool:
        """False if the request was alone. Those that fail together halve the limit once."""
        if crowded.peak == 1:
            return False
        self._limiter.total_tokens = min(self._limiter.total_tokens, crowded.peak // 2)
        return True
