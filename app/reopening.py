"""A source that could not be opened at first, and may be there later."""

import math
from collections.abc import AsyncIterator, Callable, Collection, Sequence, Set
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import anyio
from anyio.abc import TaskGroup, TaskStatus

from coldsnap.ports import BackendError, Inspection, Snapshot
from coldsnap.ports.reviews import ReviewStore
from coldsnap.ports.sources import Source
from coldsnap.runtime.threads import run_blocking

# Seconds between two tries, so that a short command does not wait twice for a dead server.
PAUSE = 10.0

Opener = Callable[[], AbstractAsyncContextManager[Source]]


class ReopeningPorts:
    """Both ports of that source. They fail as its opening did, until a later one succeeds.

    A task of `tasks` then holds the source open, so cancelling them closes it.
    """

    def __init__(self, kind: str, opener: Opener, error: BackendError, tasks: TaskGroup) -> None:
        self.source = Source(kind=kind, sessions=self, agents=self)
        self._opener, self._tasks = opener, tasks
        self._outcome: Source | BackendError = error
        self._next_try = anyio.current_time() + PAUSE

    async def list_snapshots(self) -> Sequence[Snapshot]:
        return await (await self._source()).sessions.list_snapshots()

    async def inspect(self, session_id: str) -> Inspection:
        return await (await self._source()).sessions.inspect(session_id)

    async def live(self, session_ids: Collection[str]) -> Set[str]:
        return await (await self._source()).agents.live(session_ids)

    async def _source(self) -> Source:
        if isinstance(self._outcome, BackendError) and anyio.current_time() >= self._next_try:
            self._next_try = math.inf  # One try at a time; meanwhile the others fail at once.
            try:
                self._outcome = await self._tasks.start(self._hold)
            except BackendError as error:
                self._outcome = error
            finally:
                self._next_try = anyio.current_time() + PAUSE
        if isinstance(self._outcome, BackendError):
            raise self._outcome.with_traceback(None)
        return self._outcome

    async def _hold(self, *, task_status: TaskStatus[Source]) -> None:
        async with self._opener() as source:
            # In place, because the pipeline and the page already hold this Source.
            for name in ("kind", "diagnostics", "liveness", "advice"):
                object.__setattr__(self.source, name, getattr(source, name))
            task_status.started(source)
            await anyio.sleep_forever()


class ProvisionalReviews:
    """A review store that is only read, until none of the blocking `checks` raises any more.

    Every review, edit and forgetting takes a lock or writes first, so none of them can begin.
    """

    def __init__(self, store: ReviewStore, checks: Sequence[Callable[[], None]]) -> None:
        self._store, self._checks = store, checks

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    async def write(self, *arguments: Any, **options: Any) -> Any:
        await self._require_certainty()
        return await self._store.write(*arguments, **options)

    @asynccontextmanager
    async def lock(self, name: str) -> AsyncIterator[None]:
        await self._require_certainty()
        async with self._store.lock(name):
            yield

    @asynccontextmanager
    async def try_lock(self, name: str) -> AsyncIterator[bool]:
        await self._require_certainty()
        async with self._store.try_lock(name) as won:
            yield won

    async def _require_certainty(self) -> None:
        for check in self._checks:
            await run_blocking(check)
        self._checks = ()
