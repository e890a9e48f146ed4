"""The journal in a `ReviewStore`, and its locks.

Locks are taken in this order: a forgetting's or the move's, a Session's, Workspaces' by id, the
blocks'. The Session's is held while a review is drafted, committed or discarded, but never between
those calls. The Workspace's is held around each write.
"""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from hashlib import sha256
from typing import TypeVar, TypeVarTuple

from coldsnap.journal import queries
from coldsnap.journal.entry import Entry
from coldsnap.journal.heads import Heads
from coldsnap.journal.tables import ENTRIES, Head, begin_write
from coldsnap.ports.errors import ColdsnapError
from coldsnap.ports.results import ReceiptSummary
from coldsnap.ports.reviews import ReviewStore, Transaction
from coldsnap.runtime.backoff import Busy
from coldsnap.runtime.guard import PortGuard

AnyEntry = TypeVar("AnyEntry", bound=Entry)
Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

_STORE = PortGuard("use the review store", ColdsnapError)


class Journal:
    """`read` and `write` run one of the `queries`, or a table's method, in one transaction."""

    def __init__(self, store: ReviewStore) -> None:
        for method in "read", "write", "lock", "try_lock", "compact":
            if not callable(getattr(store, method, None)):
                raise TypeError(f"`reviews` needs {method}(), and {type(store).__name__} has none")
        self._store = store
        self._heads = Heads()

    async def read(
        self, query: Callable[[Transaction, *Arguments], Result], *arguments: *Arguments
    ) -> Result:
        async with _STORE:
            return await self._store.read(lambda sql: query(sql, *arguments))

    async def write(
        self, change: Callable[[Transaction, *Arguments], Result], *arguments: *Arguments
    ) -> Result:
        def work(sql: Transaction) -> Result:
            begin_write(sql)
            return change(sql, *arguments)

        async with _STORE:
            return await self._store.write(work)

    async def get(self, entry_id: str) -> Entry | None:
        return await self.read(ENTRIES.get, entry_id)

    async def save(self, entry: AnyEntry) -> AnyEntry:
        await self.write(queries.save_entry, entry)
        return entry

    async def entries_of(self, workspace_id: str) -> list[Entry]:
        """The whole history, in no order. No review and no reading of memory needs it."""
        return await self.read(lambda sql: ENTRIES.where(sql, workspace=workspace_id))

    async def heads(self) -> dict[str, Head]:
        """Of every entry, by id."""
        return await self.read(self._heads.all)

    async def latest_receipts(self, revisions: Mapping[str, str]) -> Mapping[str, ReceiptSummary]:
        async with _STORE:
            return await self._store.latest_receipts(revisions)

    async def compact(self) -> None:
        async with _STORE:
            await self._store.compact()

    def session_lock(
        self, session_id: str, *, wait: bool = True
    ) -> AbstractAsyncContextManager[None]:
        return self.lock("session", session_id, wait=wait)

    @asynccontextmanager
    async def lock(
        self, kind: str, identity: str = "", *, wait: bool = True
    ) -> AsyncIterator[None]:
        """Unless it may `wait`, raises Busy if somebody else holds it."""
        name = f"{kind}-{sha256(identity.encode('utf-8', 'surrogatepass')).hexdigest()}"
        async with AsyncExitStack() as held:
            async with _STORE:
                if wait:
                    await held.enter_async_context(self._store.lock(name))
                won = wait or await held.enter_async_context(self._store.try_lock(name))
            if not won:
                raise Busy
            yield
