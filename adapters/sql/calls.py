"""Two ways to meet a cancellation: stop the query, or finish regardless.

Both work in child tasks, which a native asyncio cancellation cannot tear away.
"""

import threading
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio
import anyio.from_thread
import anyio.to_thread

from coldsnap.adapters.sql.engine import Engine, Link
from coldsnap.ports.tasks import open_tasks
from coldsnap.ports.threads import run_blocking

Result = TypeVar("Result")

# Most calls end by themselves within this, and so keep their connection.
_GRACE = 0.02
# A request to stop is lost if it arrives between two queries, so it is repeated.
_POLITE_REQUESTS = 5
_BETWEEN_REQUESTS = 0.1


class Call:
    """Lets another thread interrupt a connection, for just as long as this call uses it."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._link: Link | None = None
        self._interrupted = False

    def attach(self, link: Link) -> None:
        with self._guard:
            self._link, self._interrupted = link, False

    def detach(self) -> bool:
        """Whether the connection was left alone. If not, a late request could hit its next user."""
        with self._guard:
            self._link = None
            return not self._interrupted

    def interrupt(self, force: bool) -> None:
        with self._guard:
            if self._link is not None:
                self._interrupted = True
                self._link.interrupt(force=force)


def with_own_errors(engine: Engine, work: Callable[[], Result]) -> Result:
    """In a worker thread: run `work`, and raise a driver's error as a BackendError."""
    try:
        return work()
    except engine.errors as error:
        failure = engine.explain(error)
    anyio.from_thread.check_cancelled()  # An interrupted query is no failure.
    raise failure  # Outside the handler, or a cause that was left out would be its context.


async def run_interruptibly(
    work: Callable[[Call], Result], limiter: anyio.CapacityLimiter
) -> Result:
    """As `run_blocking`, and a cancellation stops the query that `work` is waiting for."""
    call, ended = Call(), anyio.Event()
    results: list[Result] = []

    async def wait_for_thread() -> None:
        try:
            results.append(await anyio.to_thread.run_sync(work, call, limiter=limiter))
        finally:
            ended.set()

    async def interrupt_if_cancelled() -> None:
        try:
            await ended.wait()
        finally:
            with anyio.CancelScope(shield=True):
                await _interrupt_until(call, ended)

    async with open_tasks() as tasks:
        tasks.start_soon(wait_for_thread)
        tasks.start_soon(interrupt_if_cancelled)
    if not results:
        await anyio.lowlevel.checkpoint()
    return results.pop()


async def _interrupt_until(call: Call, ended: anyio.Event) -> None:
    pause, requests = _GRACE, 0
    while not ended.is_set():
        with anyio.move_on_after(pause):
            await ended.wait()
            return
        await run_blocking(call.interrupt, requests >= _POLITE_REQUESTS)
        pause, requests = _BETWEEN_REQUESTS, requests + 1


async def finish(work: Callable[[], Awaitable[None]]) -> None:
    """Run `work` to its end, however and however often the caller is cancelled."""

    async def shielded() -> None:
        with anyio.CancelScope(shield=True):
            await work()

    with anyio.CancelScope(shield=True):
        async with open_tasks() as tasks:
            tasks.start_soon(shielded)
