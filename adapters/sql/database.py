"""Transactions in worker threads, over a pool of connections.

Both engines use this pool. `psycopg_pool` connects in threads of its own, so a wrong password would
reach the caller only as a timeout, and a wait for it could not be cancelled.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import anyio
from anyio.from_thread import check_cancelled

from coldsnap.adapters.sql import schema
from coldsnap.adapters.sql.calls import QueryCall, run_interruptibly, with_own_errors
from coldsnap.adapters.sql.engine import Engine, LocksUnusable, SqlConnection
from coldsnap.ports.errors import BackendError, JournalDamaged
from coldsnap.ports.sources import Problem
from coldsnap.system import forks

Result = TypeVar("Result")


class Database:
    """Cancelling a call stops its query and rolls it back, unless it is already committing."""

    def __init__(self, engine: Engine, max_connections: int) -> None:
        self.engine = engine
        self.is_current = False  # Whether the tables are known to have the latest version.
        # A share for each kind of work, so that slow logs or blocked writes never hold up a
        # listing. One connection is left over for the claims' lock.
        quarter = max_connections // 4
        self._reads = anyio.CapacityLimiter(max(1, quarter - 1))
        self._writes = anyio.CapacityLimiter(1 if engine.has_one_writer else quarter)
        self._logs = anyio.CapacityLimiter(max_connections - 1 - max(1, quarter - 1) - quarter)
        self._guard = threading.Lock()
        self._idle: list[SqlConnection] = []
        self._closed = False
        self._pid = os.getpid()

    async def open(self, *, create: bool) -> None:
        """With `create`, also upgrade. Otherwise that waits for the journal's first write."""
        forks.call_before(self, self._close_idle)  # So that a child can open a store of its own.
        with suppress(JournalDamaged):  # It stops only those who use the journal.
            await self._prepare(create=create, upgrade=create)

    async def upgrade(self) -> None:
        await self._prepare(create=False, upgrade=True)

    async def _prepare(self, *, create: bool, upgrade: bool) -> None:
        def prepare(call: QueryCall) -> None:
            connection = self.engine.connect(create=create)
            call.attach(connection)
            reusable = False
            try:
                self.is_current = schema.migrate(
                    self.engine, connection, create=create, upgrade=upgrade
                )
                reusable = True
            finally:
                self._put_back(call, connection, reusable)

        await self._run(prepare, self._writes)

    async def check_locks(self) -> None:
        """Raises BackendError if no claim could be held."""
        await self._run(self.engine.claim_locks.check, self._logs)

    async def lock_problems(self) -> list[Problem]:
        """Why no Session could be marked live, or reviewed. Writes nothing."""
        try:
            await self.check_locks()
        except LocksUnusable:
            cause = (
                "it is behind a transaction pooler, so no lock can be held and no review can run"
            )
            remedy = "give a URL that goes past the pooler as --direct-url, or pool by session"
            return [Problem(path=str(self.engine), cause=cause, remedy=remedy)]
        return []

    async def read(self, work: Callable[[SqlConnection], Result]) -> Result:
        """Run `work` in a transaction that sees one moment."""
        return await self._transact(work, self._reads, write=False)

    async def read_log(self, work: Callable[[SqlConnection], Result]) -> Result:
        """As `read`, for work that may take long."""
        return await self._transact(work, self._logs, write=False)

    async def write(self, work: Callable[[SqlConnection], Result]) -> Result:
        """Run `work` in a transaction that commits if it returns."""
        return await self._transact(work, self._writes, write=True)

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked child's copy, whose connections belong to the parent."""
        return os.getpid() != self._pid

    def require_open(self) -> None:
        if self.is_inherited:
            raise BackendError("a store does not survive a fork: open one in each process")
        if self._closed:
            raise BackendError("the store is closed: its open_store() block has ended")

    def close(self) -> None:
        """Blocks. A connection that is in use is closed when its call ends."""
        self._closed = True
        forks.forget(self)
        self.engine.claim_locks.close()
        self._close_idle()

    def _close_idle(self) -> None:
        with self._guard:
            idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()

    async def _transact(
        self, work: Callable[[SqlConnection], Result], share: anyio.CapacityLimiter, *, write: bool
    ) -> Result:
        def transact(call: QueryCall) -> Result:
            connection, reusable = self._begin(call, write), False
            try:
                schema.require_version(self.engine, connection)
                result = work(connection)
                check_cancelled()
                connection.end(commit=True)
                reusable = True
                return result
            except BaseException:
                with suppress(*self.engine.errors):
                    connection.end(commit=False)
                    reusable = True
                raise
            finally:
                self._put_back(call, connection, reusable)

        with suppress(schema.JustUpgraded):
            return await self._run(transact, share)
        return await self._run(transact, share)

    async def _run(
        self, work: Callable[[QueryCall], Result], share: anyio.CapacityLimiter
    ) -> Result:
        self.require_open()
        return await run_interruptibly(
            lambda call: with_own_errors(self.engine, lambda: work(call)), share
        )

    def _begin(self, call: QueryCall, write: bool) -> SqlConnection:
        """Passes over idle connections that died, as all do when the server restarts."""
        while True:
            check_cancelled()
            with self._guard:
                self.require_open()
                pooled = self._idle.pop() if self._idle else None
            if pooled is not None and pooled.is_stale():
                pooled.close()
                continue
            connection = pooled or self.engine.connect()
            call.attach(connection)
            try:
                connection.begin(write=write)
            except BaseException as error:
                retry = pooled and isinstance(error, self.engine.errors) and connection.is_stale()
                self._put_back(call, connection, reusable=False)
                if not retry:
                    raise
            else:
                return connection

    def _put_back(self, call: QueryCall, connection: SqlConnection, reusable: bool) -> None:
        if call.detach() and reusable:
            with self._guard:
                if not self._closed:
                    self._idle.append(connection)
                    return
        connection.close()
