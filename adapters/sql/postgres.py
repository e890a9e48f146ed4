"""The shared engine, on psycopg's blocking connection: its async one does not run on trio."""

import itertools
import os
import re
import socket
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import psycopg

from coldsnap.adapters.sql import dsn, forks, handshake
from coldsnap.adapters.sql.advisory import AdvisoryLock
from coldsnap.adapters.sql.columns import digest_of
from coldsnap.adapters.sql.engine import BATCH_ROWS, Link, Presence, Row
from coldsnap.ports.errors import BackendError, SourceNotFound

# Each end notices within 25 seconds that the other's machine has vanished. The traffic also keeps
# an idle connection open through a NAT or a firewall.
_KEEPALIVES = {"keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 3}
_CLIENT_DEFAULTS = {"connect_timeout": 5, "tcp_user_timeout": 25_000, **_KEEPALIVES}
_SERVER_SETTINGS = {
    **{f"tcp_{name}": value for name, value in _KEEPALIVES.items()},
    "tcp_user_timeout": 25_000,
}
_SCHEMA_LOCK = int.from_bytes(b"coldsnap", "big")


class PostgresEngine:
    binary_type = "BYTEA"
    has_one_writer = False
    errors: tuple[type[Exception], ...] = (psycopg.Error, OSError, UnicodeError)

    def __init__(self, url: str, timeout: float) -> None:
        self._parameters = dsn.parse_url(url)
        self._timeout = timeout
        self.presence: Presence = AdvisoryLock(self)

    def __str__(self) -> str:
        return dsn.without_secrets(dsn.describe(self._parameters), self._parameters)

    def connect(self, *, create: bool = False) -> Link:
        defaults: dict[str, Any] = {"fallback_application_name": "coldsnap", **_CLIENT_DEFAULTS}
        if "PGCONNECT_TIMEOUT" in os.environ:
            del defaults["connect_timeout"]
        settings = {**_SERVER_SETTINGS, "lock_timeout": max(1, round(self._timeout * 1000))}
        return PostgresLink({**defaults, **self._parameters, "client_encoding": "utf8"}, settings)

    def explain(self, error: Exception) -> BackendError:
        said = " ".join(str(error).split())
        shown = dsn.without_secrets(said, self._parameters)
        failure = BackendError(f"{self}: {shown}")
        # A failure to connect carries no SQLSTATE.
        if re.search(r'database ".*" does not exist', said):
            failure = SourceNotFound(f"{self} does not exist")
        elif isinstance(error, psycopg.errors.LockNotAvailable):
            failure = BackendError(f"{self} stayed locked for the timeout of {self._timeout:g} s")
        if shown == said:
            failure.__cause__ = error
        return failure


@lru_cache(maxsize=256)
def _numbered(query: str) -> bytes:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", query).encode()


class PostgresLink:
    for_update = " FOR UPDATE"

    def __init__(self, parameters: dict[str, Any], settings: dict[str, int]) -> None:
        self._connection = handshake.connect(parameters)
        self._connection.autocommit = True
        self._connection.cursor_factory = psycopg.RawCursor
        forks.withhold(self, self._connection.fileno())
        self._identities: dict[int, str] = {}
        try:
            # Through pg_settings, which passes over those that an older server lacks.
            self.execute(
                "SELECT set_config(name, wanted, false) FROM pg_settings"
                " JOIN unnest(?::text[], ?::text[]) AS ours (name, wanted) USING (name)",
                list(settings),
                list(map(str, settings.values())),
            )
        except BaseException:
            self.close()
            raise

    def is_stale(self) -> bool:
        return self._connection.closed

    def begin(self, *, write: bool) -> None:
        mode = "READ COMMITTED" if write else "REPEATABLE READ READ ONLY"
        self.execute(f"BEGIN ISOLATION LEVEL {mode}")

    def end(self, *, commit: bool) -> None:
        self.execute("COMMIT" if commit else "ROLLBACK")

    def identity(self) -> str:
        # A restore from a dump makes new tables, and so changes this under an open connection.
        [(table,)] = self.rows("SELECT 'coldsnap_schema'::regclass::oid")
        if table not in self._identities:
            [(database, may_ask)] = self.rows(
                "SELECT oid, has_function_privilege('pg_control_system()', 'EXECUTE')"
                " FROM pg_database WHERE datname = current_database()"
            )
            cluster = may_ask and self.rows("SELECT system_identifier FROM pg_control_system()")
            place = f"{cluster[0][0] if cluster else 0}:{database}:{table}"
            self._identities[table] = digest_of(place)[:12].hex()
        return self._identities[table]

    def execute(self, query: str, *values: object) -> int:
        return self._start(query, values).rowcount

    def rows(self, query: str, *values: object) -> list[Row]:
        return self._start(query, values).fetchall()

    def batches(self, query: str) -> Iterator[list[Row]]:
        cursor = self._start(query, ())
        while batch := cursor.fetchmany(BATCH_ROWS):
            yield batch

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        if rows:
            with self._connection.cursor().copy(f"COPY {table} FROM STDIN BINARY".encode()) as copy:
                copy.set_types(["int8" if isinstance(value, int) else "bytea" for value in rows[0]])
                for row in rows:
                    copy.write_row(row)

    def has_table(self, name: str) -> bool:
        # Not to_regclass(), whose cache can miss what another Host has just made.
        query = "SELECT 1 FROM pg_class WHERE relname = ? AND pg_table_is_visible(oid)"
        return bool(self.rows(query, name))

    def begin_schema_change(self) -> None:
        self.begin(write=True)
        self.execute("SELECT pg_advisory_xact_lock(?)", _SCHEMA_LOCK)

    def interrupt(self, *, force: bool) -> None:
        if not force:
            with suppress(psycopg.Error):
                self._connection.cancel_safe(timeout=1)
                return
        with (
            suppress(psycopg.Error, OSError),
            socket.socket(fileno=os.dup(self._connection.fileno())) as duplicate,
        ):
            duplicate.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        forks.forget(self)
        self._connection.close()

    def _start(self, query: str, values: Sequence[object]) -> psycopg.Cursor[Row]:
        return self._connection.execute(_numbered(query), values, binary=True)
