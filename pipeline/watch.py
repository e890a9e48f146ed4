"""Watching for drift while slow work runs. It saves work; it proves nothing."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import anyio

from coldsnap.ports.tasks import open_tasks

# Resting nine times as long as a look took leaves the backend nine tenths of its time.
_REST_FACTOR = 9
# A look counts as hung after this many seconds at the least, and another takes its place.
_MIN_PATIENCE = 1.0


class DriftWatch:
    """Paces the looks of all the freezes of one pipeline."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._rest_until = self._looked_until = -math.inf

    @asynccontextmanager
    async def watching(
        self, look: Callable[[], Awaitable[None]], usual: float
    ) -> AsyncIterator[None]:
        """Repeat `look` while the block runs. If it raises, so does the block, at once.

        `usual` is about how many seconds a look should take.
        """
        patience = max(4 * usual, _MIN_PATIENCE)
        async with open_tasks() as tasks:
            tasks.start_soon(self._keep_looking, look, patience, name="coldsnap drift watcher")
            yield
            tasks.cancel_scope.cancel()

    async def _keep_looking(self, look: Callable[[], Awaitable[None]], patience: float) -> None:
        while True:
            await anyio.sleep(self._interval)
            # Watchers that rest together wake together, and so share one backend call.
            while anyio.current_time() < self._rest_until:  # noqa: ASYNC110 - it may move on.
                await anyio.sleep_until(self._rest_until)
            started = anyio.current_time()
            with anyio.move_on_after(patience) as hung:
                await look()
            if hung.cancelled_caught:
                patience *= 2
            else:
                self._earn_rest(started)

    def _earn_rest(self, started: float) -> None:
        """Time in which several looks ran counts once."""
        now = anyio.current_time()
        earned = _REST_FACTOR * (now - max(started, self._looked_until))
        self._rest_until, self._looked_until = max(self._rest_until, now) + earned, now
