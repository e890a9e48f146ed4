"""The embedded engine."""

import errno
import os
import re
import shutil
import sqlite3
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from anyio.from_thread import check_cancelled

from coldsnap.adapters.sql.engine import (
    BATCH_ROWS,
    ClaimLocks,
    Row,
    SqlConnection,
    digest_of,
    placeholders,
)
from coldsnap.adapters.sql.lockfile import LockFile
from coldsnap.adapters.sql.schema import no_store
from coldsnap.ports.errors import BackendError, SourceNotFound
from coldsnap.runtime.backoff import Busy
from coldsnap.system.file_lock import FileLock

Result = TypeVar("Result")

# SQLite's own wait cannot be interrupted, and backs off so far that a busy rival starves it.
_BUSY_WAIT = 0.005
_ROOM = 128 << 10  # More than a usual commit writes, its review included.
# The process and path of each open connection. In a child that inherited one, SQLite believes that
# it has the file's locks and takes none, so others would delete the log that it is writing.
_opened: dict["SqliteConnection", tuple[int, str]] = {}
# The tables with neither a primary key nor an index, whose rowids VACUUM would renumber.
_UNKEYED = """
SELECT name FROM sqlite_master AS t
WHERE type = 'table' AND rootpage > 0 AND name NOT GLOB 'sqlite_*' AND name NOT GLOB 'coldsnap_*'
    AND NOT EXISTS (SELECT 1 FROM pragma_table_info(t.name) WHERE pk)
    AND NOT EXISTS (SELECT 1 FROM pragma_index_list(t.name))
"""
_EMPTY_INDEXES = "SELECT name FROM sqlite_master WHERE name GLOB 'coldsnap_rowids_*'"


def _path_of(url: str) -> str:
    """The rest of the URL is taken literally, so that f"sqlite:///{path}" is always right."""
    _, _, rest = url.partition("://")
    path = rest[1:]
    if not rest.startswith("/") or not path or "\0" in path:
        raise BackendError(
            "a SQLite URL is sqlite:///relative/path.db or sqlite:////absolute/path.db"
        )
    if path == ":memory:":
        raise BackendError("a SQLite store needs a file; coldsnap.adapters.inmemory needs none")
    if re.search(r"\?\w+=[^/]*$", path):
        raise BackendError("a SQLite URL takes no options after '?'")
    # Resolved, so that every name for the database leads to one lock file.
    return os.path.realpath(os.path.expanduser(path))


class SqliteEngine:
    binary_type = "BLOB"
    has_one_writer = True
    errors: tuple[type[Exception], ...] = (sqlite3.Error, OSError)

    def __init__(self, url: str, timeout: float) -> None:
        self._path = _path_of(url)
        self._timeout = timeout
        self._is_ours = False
        self.claim_locks: ClaimLocks = LockFile(self._path)

    def __str__(self) -> str:
        return f"the SQLite database {self._path}"

    def connect(self, *, create: bool = False) -> SqlConnection:
        if any(path == self._path and pid != os.getpid() for pid, path in list(_opened.values())):
            raise BackendError(
                f"{self} was in use when this process was forked, so SQLite cannot lock it here: "
                "start the process with 'spawn' or 'forkserver'"
            )
        try:
            if not stat.S_ISREG(os.stat(self._path).st_mode):
                raise SourceNotFound(f"{self} is not a regular file")
        except (FileNotFoundError, NotADirectoryError):
            if not create:
                raise SourceNotFound(f"{self} does not exist") from None
            if not os.path.isdir(os.path.dirname(self._path)):
                raise SourceNotFound(f"cannot create {self}: its folder does not exist") from None
        if not create and not self._is_ours:
            self._refuse_another_programs()
        self._is_ours = True
        return SqliteConnection(self._path, "rwc" if create else "rw", self._timeout)

    def _refuse_another_programs(self) -> None:
        # A connection that may write would fold a log that it finds into the database. One that
        # may not would leave a new log behind.
        has_log = any(os.path.exists(self._path + suffix) for suffix in ("-wal", "-journal"))
        with closing(
            SqliteConnection(self._path, "ro" if has_log else "rw", self._timeout)
        ) as connection:
            if not connection.has_table("coldsnap_schema"):
                raise no_store(self)

    def is_write_refused(self, error: Exception) -> bool:
        return _code_of(error) == sqlite3.SQLITE_READONLY

    def explain(self, error: Exception) -> BackendError:
        code = _code_of(error)
        failure = BackendError(f"{self}: {error}")
        if code == sqlite3.SQLITE_NOTADB:
            failure = SourceNotFound(f"{self._path} is not a SQLite database")
        elif code == sqlite3.SQLITE_BUSY:
            failure = BackendError(f"{self} stayed locked for the timeout of {self._timeout:g} s")
        failure.__cause__ = error
        return failure


def _code_of(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def compact(connection: SqlConnection) -> None:
    """Rewrite a SQLite file without its free pages and log. PostgreSQL's VACUUM is its own."""
    if isinstance(connection, SqliteConnection):
        connection.end(commit=True)
        connection.drop_old_bytes()
        connection.begin(write=False)


class SqliteConnection:
    for_update = ""  # A writing transaction has the whole database.

    def __init__(self, path: str, mode: str, timeout: float) -> None:
        self._path = path
        self._timeout = timeout
        self._paging: sqlite3.Cursor | None = None
        self._driver = sqlite3.connect(
            f"{Path(path).as_uri()}?mode={mode}",
            uri=True,
            timeout=_BUSY_WAIT,
            isolation_level=None,
            check_same_thread=False,
        )
        _opened[self] = os.getpid(), path  # Soon enough: the first query takes the first lock.
        try:
            self._file = os.stat(path)
            self.execute("PRAGMA synchronous = FULL")
            if mode == "rwc":
                self.execute("PRAGMA journal_mode = WAL")  # So that readers never stop a writer.
        except BaseException:
            self.close()
            raise

    def is_stale(self) -> bool:
        try:
            return not os.path.samestat(self._file, os.stat(self._path))
        except OSError:
            return True

    def begin(self, *, write: bool) -> None:
        self.execute("BEGIN IMMEDIATE" if write else "BEGIN")

    def end(self, *, commit: bool) -> None:
        if self._paging is not None:
            self._paging.close()  # Left unfinished, it would pin later transactions to the past.
        self.execute("COMMIT" if commit else "ROLLBACK")

    def identity(self) -> str:
        # Not the device number, which can change at a reboot.
        return digest_of(f"{self._file.st_ino}:{self._path}")[:12].hex()

    def execute(self, query: str, *values: object) -> int:
        with closing(self._start(query, values)) as cursor:
            return cursor.rowcount

    def rows(self, query: str, *values: object) -> list[Row]:
        return self._start(query, values).fetchall()

    def batches(self, query: str) -> Iterator[list[Row]]:
        self._paging = cursor = self._start(query, ())
        while batch := cursor.fetchmany(BATCH_ROWS):
            yield batch

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        if rows:
            query = f"INSERT INTO {table} VALUES ({placeholders(len(rows[0]))})"
            self._driver.executemany(query, rows)

    def has_table(self, name: str) -> bool:
        return bool(self.rows("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    def begin_schema_change(self) -> None:
        self.begin(write=True)

    def clear_exclusively(self, table: str) -> None:
        self.execute(f"DELETE FROM {table}")

    def require_room(self) -> None:
        if shutil.disk_usage(os.path.dirname(self._path)).free < _ROOM:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def drop_old_bytes(self) -> None:
        """Leave nothing of deleted rows in the file or its log. Not inside a transaction."""
        lock = FileLock(Path(f"{self._path}-vacuum"))  # Or another's end could drop our indexes.
        self._patiently(lock.acquire)
        try:
            self._patiently(self._vacuum)
        finally:
            try:
                for (name,) in self.rows(_EMPTY_INDEXES):  # Also those that a kill left.
                    self.execute(f"DROP INDEX {_quoted(name)}")
            finally:
                lock.release(delete=True)
        deadline = time.monotonic() + self._timeout
        while self.rows("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
            check_cancelled()
            if time.monotonic() > deadline:
                raise BackendError(
                    f"another program keeps reading {self._path}, so its log still holds the old "
                    "text; run this again when that has ended"
                )
            time.sleep(0.01)

    def interrupt(self, *, force: bool) -> None:
        self._driver.interrupt()

    def close(self) -> None:
        self._driver.close()
        _opened.pop(self, None)

    def _vacuum(self) -> None:
        """An empty index makes it keep a Host's rowids, since it copies indexes as they are.

        `secure_delete` is no substitute: text that was deleted without it can be in any page.
        """
        for (table,) in self._driver.execute(_UNKEYED).fetchall():
            index = f"coldsnap_rowids_{os.urandom(8).hex()}"
            self._driver.execute(f"CREATE INDEX {index} ON {_quoted(table)} ((0)) WHERE 0")
        self._driver.execute("VACUUM")

    def _start(self, query: str, values: Sequence[object]) -> sqlite3.Cursor:
        return self._patiently(lambda: self._driver.execute(query, values))

    def _patiently(self, work: Callable[[], Result]) -> Result:
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                return work()
            except Busy:
                pass  # Its holder has this timeout too.
            except sqlite3.OperationalError as error:
                if _code_of(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
            check_cancelled()
            time.sleep(0.001)  # Some locks fail at once, without SQLite's own wait.
