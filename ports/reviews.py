"""Where the journal is kept. A store gives transactions and locks; the SQL is coldsnap's own."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from coldsnap.ports.results import ReceiptSummary

if TYPE_CHECKING:
    from coldsnap.ports.sources import Problem

Result = TypeVar("Result")


class ReceiptIndex(Protocol):
    """The optional port that fills `latest_receipt`."""

    async def latest_receipts(self, revisions: Mapping[str, str]) -> Mapping[str, ReceiptSummary]:
        """By Session id, given each one's present revision. A current receipt beats a newer one."""


class Transaction(Protocol):
    """Blocking. Parameters are written `?`, and are bytes or integers."""

    def execute(self, query: str, *values: object) -> int:
        """How many rows were changed."""

    def rows(self, query: str, *values: object) -> list[tuple[Any, ...]]: ...


class ReviewStore(ReceiptIndex, Protocol):
    """Keeps the journal for every process that commits to one memory. For the Host only.

    `work` runs in a worker thread, over the journal's tables, and may be run again. A store raises
    JournalDamaged rather than show a journal that it knows to be incomplete.
    """

    async def read(self, work: Callable[[Transaction], Result]) -> Result:
        """In a transaction that sees one moment. It creates and upgrades nothing."""

    async def write(self, work: Callable[[Transaction], Result]) -> Result:
        """In a transaction that commits if `work` returns: all or nothing, and durably."""

    def lock(self, name: str) -> AbstractAsyncContextManager[None]:
        """Wait until no other task or process holds `name`, then hold it for the block.

        The wait can be cancelled. The lock ends with the block, however that ends, or with the
        process. It is not reentrant. `name` is at most 80 of a-z, 0-9 and hyphens.

        A task holds several locks, some through a model call of minutes, while it and others use
        the store. So a lock must not keep a transaction or a pooled connection.
        """

    def try_lock(self, name: str) -> AbstractAsyncContextManager[bool]:
        """As `lock`, but it never waits: it gives False, and holds nothing, if `name` is held."""

    async def compact(self) -> None:
        """Drop what the store still holds of rows that were changed or deleted."""

    async def problems(self) -> "Sequence[Problem]":
        """What keeps reviews from running here. Writes nothing."""
