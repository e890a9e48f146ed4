"""Database calls in worker threads, whose query a cancellation stops."""

import threading
from collections.abc import Callable
from itertools import count
from typing import TypeVar

import anyio
import anyio.from_thread

from coldsnap.adapters.sql.engine import Engine, SqlConnection
from coldsnap.runtime.threads import run_blocking

Result = TypeVar("Result")

# Most calls end by themselves within this, and so keep their connection.
_GRACE = 0.02
# A request to stop is lost if it arrives between two queries, so it is repeated.
_POLITE_REQUESTS = 5
_BETWEEN_REQUESTS = 0.1


class QueryCall:
    """Lets another thread interrupt a connection, for just as long as this call uses it."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._connection: SqlConnection | None = None
        self._interrupted = False

    def attach(self, connection: SqlConnection) -> None:
        with self._guard:
            self._connection, self._interrupted = connection, False

    def detach(self) -> bool:
        """Whether the connection was left alone. If not, a late request could hit its next user."""
        with self._guard:
            self._connection = None
            return not self._interrupted

    def interrupt(self, force: bool) -> None:
        with self._guard:
            if self._connection is not None:
                self._interrupted = True
                self._connection.interrupt(force=force)


def with_own_errors(engine: Engine, work: Callable[[], Result]) -> Result:
    """In a worker thread: run `work`, and raise a driver's error as a BackendError."""
    try:
        return work()
    except engine.errors as error:
        failure = engine.explain(error)
    anyio.from_thread.check_cancelled()  # An interrupted query is no failure.
    raise failure  # Outside the handler, or a cause that was left out would be its context.


async def run_interruptibly(
    work: Callable[[QueryCall], Result], limiter: anyio.CapacityLimiter
) -> Result:
    """As `run_blocking`, and a cancellation stops the query that `work` is waiting for."""
    call = QueryCall()

    async def interrupt() -> None:
        await anyio.sleep(_GRACE)
        for requests in count():
            await run_blocking(call.interrupt, requests >= _POLITE_REQUESTS)
            await anyio.sleep(_BETWEEN_REQUESTS)

    return await run_blocking(work, call, limiter=limiter, on_cancel=interrupt)
