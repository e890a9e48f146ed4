"""Watching for drift while slow work runs. It saves work; it proves nothing."""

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
        self._rest_until = -float("inf")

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
            if anyio.current_time() < self._rest_until:
                await anyio.sleep_until(self._rest_until)
            started = anyio.current_time()
            try:
                await look()
            finally:
                now = anyio.current_time()
                rest = _REST_FACTOR * (now - started)
                self._rest_until = max(self._rest_until, now + min(rest, _MAX_SHARED_REST))
