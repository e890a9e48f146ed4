"""What SQLite and PostgreSQL must each give, and how values are stored in both.

Text from outside is stored as bytes: PostgreSQL's text cannot hold NUL or a lone surrogate, and
depends on the database's encoding. It is indexed by its digest, since an index entry is bounded.
"""

import os
from collections.abc import Collection, Iterator, Sequence
from hashlib import sha256
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from coldsnap.ports.errors import BackendError

if TYPE_CHECKING:
    from coldsnap.adapters.sql.calls import QueryCall

Row = tuple[Any, ...]

# Few enough that one batch holds the interpreter for milliseconds.
BATCH_ROWS = 1000
# A claim's token has this many random bits. The engine may use those above.
KEY_BITS = 42


class SqlConnection(Protocol):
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

    def clear_exclusively(self, table: str) -> None:
        """Empty the table. Transactions that read it first see all of this one, or none."""

    def interrupt(self, *, force: bool) -> None:
        """From another thread, stop the query. With `force`, do so without the server's help."""

    def close(self) -> None: ...


class Claim(NamedTuple):
    token: int
    lock_number: int


class LocksUnusable(BackendError):
    """A lock on this connection would not end with its process."""

    code = "transaction-pooler"


class ClaimLocks(Protocol):
    """Locks that end with this process. A claim counts while the lock that it names is held."""

    async def take(self, key: int) -> Claim:
        """Hold a lock for a new claim. `key` is a random number of KEY_BITS."""

    async def drop(self, key: int) -> None:
        """End the claim, if there is one. Never fails. The caller shields it."""

    def held(self, connection: SqlConnection, claims: Collection[Claim]) -> set[Claim]:
        """Those of the claims that count for every process. Blocks, and takes no lock."""

    def owns(self, claim: Claim) -> bool:
        """Whether it is ours, and its lock will be taken again if it is lost."""

    def check(self, call: "QueryCall") -> None:
        """Raise BackendError if no lock could be held. Blocks, and takes none."""

    def close(self) -> None:
        """End every claim. Blocks."""


class Engine(Protocol):
    """One database. Its `str` says which, without a password."""

    claim_locks: ClaimLocks
    binary_type: str
    has_one_writer: bool
    errors: tuple[type[Exception], ...]

    def connect(self, *, create: bool = False) -> SqlConnection: ...

    def is_write_refused(self, error: Exception) -> bool:
        """Whether the error says that this user, or this copy of the database, may only read."""

    def explain(self, error: Exception) -> BackendError:
        """One of `errors` as our own, with it as the cause where that gives no secret away."""


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def to_text(stored: bytes) -> str:
    return stored.decode("utf-8", "surrogatepass")


def digest_of(text: str) -> bytes:
    return sha256(to_bytes(text)).digest()


def new_stamp() -> bytes:
    """Marks one change. Random, since a counter would repeat after a delete or a restore."""
    return os.urandom(16)


def revision_of(identity: str, stamp: bytes) -> str:
    return f"sql:{identity}:{stamp.hex()}"


def placeholders(count: int) -> str:
    return ", ".join("?" * count)
