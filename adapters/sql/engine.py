"""All that differs between SQLite and PostgreSQL. The rest of the package sees only this."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, Protocol

from coldsnap.ports.errors import BackendError

Row = tuple[Any, ...]

# Few enough that one batch holds the interpreter for milliseconds.
BATCH_ROWS = 1000


class Link(Protocol):
    """One blocking connection, used by one worker thread at a time. Parameters are `?`."""

    for_update: str
    """What ends a SELECT whose rows nobody else may change until the transaction ends."""

    def is_stale(self) -> bool:
        """Whether it is known to lead to the database no longer."""

    def begin(self, *, write: bool) -> None:
        """A reading transaction sees one moment. A writing one sees the latest commits."""

    def end(self, *, commit: bool) -> None: ...

    def identity(self) -> str:
        """A digest of where the tables are, so that a copy of them has another."""

    def execute(self, query: str, *values: object) -> int:
        """How many rows were changed."""

    def rows(self, query: str, *values: object) -> list[Row]: ...

    def batches(self, query: str) -> Iterator[list[Row]]:
        """As `rows`, up to BATCH_ROWS at a time."""

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        """Add whole rows of bytes and integers."""

    def has_table(self, name: str) -> bool: ...

    def begin_schema_change(self) -> None:
        """Begin a transaction that excludes every other one begun this way."""

    def interrupt(self, *, force: bool) -> None:
        """From another thread, stop the query. With `force`, do so without the server's help."""

    def close(self) -> None: ...


class Presence(Protocol):
    """Locks that end with this process. A claim counts while the lock that it names is held."""

    async def take(self, token: int) -> int:
        """Hold a lock for the claim with this token, and return the lock's number."""

    async def drop(self, token: int) -> None:
        """End the claim, if there is one. Never fails. The caller shields it."""

    def held(self, link: Link, numbers: Collection[int]) -> set[int]:
        """Those of the locks that any process holds. Blocks, and takes none of them."""

    def close(self) -> None:
        """End every claim. Blocks."""


class Engine(Protocol):
    """One database. Its `str` says which, without a password."""

    presence: Presence
    binary_type: str
    has_one_writer: bool
    errors: tuple[type[Exception], ...]

    def connect(self, *, create: bool = False) -> Link: ...

    def explain(self, error: Exception) -> BackendError:
        """One of `errors` as our own, with it as the cause where that gives no secret away."""
