"""The journal in a SQLite database of its own: a file, or one in memory. All of it blocks."""

import sqlite3
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from coldsnap.journal.tables import create_tables
from coldsnap.ports.reviews import Transaction

Result = TypeVar("Result")


class SqliteJournal:
    """One connection, which threads may share. It is closed when dropped, at the latest."""

    def __init__(self, uri: str, *, patience: float = 0) -> None:
        self._driver = sqlite3.connect(
            uri, uri=True, timeout=patience, isolation_level=None, check_same_thread=False
        )
        self._guard = threading.Lock()
        self.close = weakref.finalize(self, self._driver.close)

    @classmethod
    def in_memory(cls) -> "SqliteJournal":
        journal = cls("file::memory:")
        journal.transact(lambda sql: create_tables(sql, "BLOB"), write=True)
        return journal

    def execute(self, query: str, *values: object) -> int:
        return self._driver.execute(query, values).rowcount

    def rows(self, query: str, *values: object) -> list[tuple[Any, ...]]:
        return self._driver.execute(query, values).fetchall()

    def transact(self, work: Callable[[Transaction], Result], *, write: bool) -> Result:
        with self._guard, self._driver:  # It commits, or rolls back.
            self.execute("BEGIN EXCLUSIVE" if write else "BEGIN")
            return work(self)

    def as_file(self, version: int) -> bytes:
        with self._guard:
            self.execute(f"PRAGMA user_version = {version}")
            return self._driver.serialize()
