"""Watching for drift while slow work runs. It saves work; it proves nothing."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import anyio

from coldsnap.ports.tasks import open_tasks

# Resting nine times as long as a look took leaves the backend nine tenths of its time.
_REST_FACTOR = 9
# What one hung look may cost the watchers of other freezes, in seconds.
_MAX_SHARED_REST = 60.0


class DriftWatch:
    """Paces the looks of all the freezes of one pipeline."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._rest_until = self._looked_until = -math.inf

    @asynccontextmanager
    async def watching(self, look: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
        """Repeat `look` while the block runs. If it raises, so does the block, at once."""
        async with open_tasks() as tasks:
            tasks.start_soon(self._keep_looking, look, name="coldsnap drift watcher")
            yield
            tasks.cancel_scope.cancel()

    async def _keep_looking(self, look: Callable[[], Awaitable[None]]) -> None:
        rest = 0.0
        while True:
            await anyio.sleep(max(self._interval, rest))
            # Watchers that rest together wake together, and so share one backend call.
            while anyio.current_time() < self._rest_until:
                await anyio.sleep_until(self._rest_until)
            started = anyio.current_time()
            try:
                await look()
            finally:
                rest = _REST_FACTOR * (anyio.current_time() - started)
                self._earn_rest(started)

    def _earn_rest(self, started: float) -> None:
        """Time in which several looks ran counts once."""
        now = anyio.current_time()
        earned = _REST_FACTOR * (now - max(started, self._looked_until))
        self._rest_until = min(max(self._rest_until, now) + earned, now + _MAX_SHARED_REST)
        self._looked_until = now
