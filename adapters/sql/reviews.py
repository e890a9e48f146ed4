"""The journal, beside the memory that it explains."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TypeVar

from coldsnap.adapters.sql import schema
from coldsnap.adapters.sql.claims import Claims
from coldsnap.adapters.sql.database import Database
from coldsnap.adapters.sql.engine import Row, SqlConnection
from coldsnap.adapters.sql.sqlite import compact
from coldsnap.journal import tables
from coldsnap.journal.heads import Heads
from coldsnap.journal.sqlite import SqliteJournal
from coldsnap.ports.errors import BackendError
from coldsnap.ports.results import ReceiptSummary
from coldsnap.ports.reviews import Transaction
from coldsnap.ports.sources import Problem
from coldsnap.runtime.backoff import Busy, retry_while_busy

Result = TypeVar("Result")


class SqlReviews:
    """A `ReviewStore`. A write that is cancelled has landed whole or not at all."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._locks = Claims(database, "review")
        self._heads = Heads()
        self._view: tuple[list[Row], SqliteJournal] | None = None

    async def read(self, work: Callable[[Transaction], Result]) -> Result:
        def read(connection: SqlConnection) -> Result:
            if self._database.is_current or not connection.has_table("coldsnap_reviews"):
                return work(connection)
            return self._view_of_schema_1(connection).transact(work, write=False)

        return await self._database.read(read)

    async def write(self, work: Callable[[Transaction], Result]) -> Result:
        await self._upgrade()
        return await self._database.write(work)

    async def compact(self) -> None:
        """Rewrite a SQLite file without its free pages and log."""
        await self._database.write(compact)

    async def latest_receipts(self, revisions: Mapping[str, str]) -> Mapping[str, ReceiptSummary]:
        return await self._heads.latest_receipts(self, revisions)

    @asynccontextmanager
    async def lock(self, name: str) -> AsyncIterator[None]:
        """Polls, so that neither waiting nor holding keeps a connection of the pool."""
        refused = False

        async def acquire() -> AsyncExitStack:
            nonlocal refused
            if refused and await self._locks.held([name]):  # A read costs less than an attempt.
                raise Busy
            async with AsyncExitStack() as stack:
                if not await stack.enter_async_context(self.try_lock(name)):
                    refused = True
                    raise Busy
                return stack.pop_all()

        async with await retry_while_busy(acquire, longest_pause=0.2):
            yield

    @asynccontextmanager
    async def try_lock(self, name: str) -> AsyncIterator[bool]:
        await self._upgrade()
        async with self._locks.attempt(name) as claim:
            yield claim is not None

    async def problems(self) -> Sequence[Problem]:
        problems = await self._database.lock_problems()
        try:
            await self.read(tables.verify)
        except BackendError as error:
            problems.append(tables.problem_of(str(self._database.engine), error))
        return problems

    async def _upgrade(self) -> None:
        if not self._database.is_current:
            await self._database.upgrade()
            self._view = None

    def _view_of_schema_1(self, connection: SqlConnection) -> SqliteJournal:
        from coldsnap.journal.old_formats import import_documents

        rows = connection.rows(schema.OLD_REVIEWS)
        if (known := self._view) is None or known[0] != rows:
            known = rows, SqliteJournal.in_memory()
            known[1].transact(
                lambda sql: import_documents(sql, schema.old_documents(rows)), write=True
            )
            self._view = known
        return known[1]
