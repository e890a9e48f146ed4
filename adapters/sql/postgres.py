"""The shared engine, on psycopg's blocking connection: its async one does not run on trio."""

import itertools
import os
import re
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from functools import lru_cache
from typing import Any

import psycopg
from anyio.from_thread import check_cancelled
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import InsufficientPrivilege, LockNotAvailable, ReadOnlySqlTransaction

from coldsnap.adapters.sql import handshake
from coldsnap.adapters.sql.advisory import AdvisoryLock
from coldsnap.adapters.sql.calls import QueryCall
from coldsnap.adapters.sql.engine import (
    BATCH_ROWS,
    ClaimLocks,
    LocksUnusable,
    Row,
    SqlConnection,
    digest_of,
)
from coldsnap.ports.errors import BackendError, SourceNotFound
from coldsnap.system import forks

# Each end notices within 25 seconds that the other's machine has vanished. The traffic also keeps
# an idle connection open through a NAT or a firewall.
_KEEPALIVES = {"keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 3}
_CLIENT_DEFAULTS = {"connect_timeout": 5, "tcp_user_timeout": 25_000, **_KEEPALIVES}
_SERVER_SETTINGS = {
    **{f"tcp_{name}": value for name, value in _KEEPALIVES.items()},
    "tcp_user_timeout": 25_000,
}
_SCHEMA_LOCK = int.from_bytes(b"coldsnap", "big")
_PLACE = (
    "SELECT pg_postmaster_start_time(), current_database(), to_regclass('coldsnap_claims')::oid"
)
_POOLER_TRIALS = 4
_SECRETS = ("password", "sslpassword", "oauth_client_secret")


def parse_url(url: str) -> dict[str, Any]:
    """libpq's parameters. No error quotes the URL: in a malformed one, any part may be secret."""
    rest = url.partition("://")[2]
    parameters: dict[str, Any] | None = None
    with suppress(psycopg.Error, ValueError):
        parameters = conninfo_to_dict(f"postgresql://{rest}")
    # libpq would take the tail of a password that has '@' or '/' for a host, port or database.
    after_user = re.sub(r"^[^@/]*@", "", rest).partition("?")[0]
    if (
        parameters is None
        or "\0" in url
        or "@" in after_user
        or re.match(r"[^@/]*[?&]\w*password=[^/]*@", rest)
        or not re.fullmatch(r"[0-9,]*", parameters.get("port", ""))
    ):
        raise BackendError(
            "the PostgreSQL URL is malformed or has an unknown option. Its form is "
            "postgresql://user:password@host:port/database?option=value, "
            "with any @, / or % inside a part percent-encoded"
        )
    return parameters


def describe(parameters: dict[str, Any]) -> str:
    name = f" {parameters['dbname']!r}" if "dbname" in parameters else ""
    place = ":".join(parameters[part] for part in ("host", "port") if part in parameters)
    return f"the PostgreSQL database{name}" + (f" at {place}" if place else "")


def without_secrets(text: str, parameters: dict[str, Any]) -> str:
    for name in _SECRETS:
        if secret := parameters.get(name):
            # As a whole word only, so that a very short password does not garble the text.
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text)
    return text


class PostgresEngine:
    binary_type = "BYTEA"
    has_one_writer = False
    errors: tuple[type[Exception], ...] = (psycopg.Error, OSError, UnicodeError)

    def __init__(self, url: str, timeout: float, direct_url: str | None = None) -> None:
        self._parameters = parse_url(url)
        self._direct = parse_url(direct_url) if direct_url else None
        self._timeout = timeout
        self.can_hold_locks = False
        self.claim_locks: ClaimLocks = AdvisoryLock(self)

    def __str__(self) -> str:
        return self._without_secrets(describe(self._parameters))

    def _without_secrets(self, text: str) -> str:
        return without_secrets(without_secrets(text, self._parameters), self._direct or {})

    def connect(self, *, create: bool = False) -> SqlConnection:
        connection = self._connect(self._parameters, check_cancelled)
        self.can_hold_locks |= not (connection.is_pooled or self._direct)
        return connection

    def connect_for_locks(self, call: QueryCall, check: Callable[[], None]) -> SqlConnection:
        connection = self._connect(self._direct or self._parameters, check)
        try:
            if not self.can_hold_locks:
                self._require_own_process(connection, call, check)
                self._require_same_store(connection, call, check)
                self.can_hold_locks = True
        except BaseException:
            call.detach()
            connection.close()
            raise
        call.attach(connection)
        return connection

    def _connect(
        self, parameters: dict[str, Any], check: Callable[[], None]
    ) -> "PostgresConnection":
        defaults: dict[str, Any] = {"fallback_application_name": "coldsnap", **_CLIENT_DEFAULTS}
        if "PGCONNECT_TIMEOUT" in os.environ:
            del defaults["connect_timeout"]
        driver = handshake.connect({**defaults, **parameters, "client_encoding": "utf8"}, check)
        return PostgresConnection(driver, lock_timeout=max(1, round(self._timeout * 1000)))

    def _require_own_process(
        self, connection: "PostgresConnection", call: QueryCall, check: Callable[[], None]
    ) -> None:
        """No pooler says how it pools. One that pools by transaction lends our process out."""
        if not connection.is_pooled:
            return

        def process_of(client: SqlConnection) -> object:
            call.attach(client)
            return client.rows("SELECT pg_backend_pid()")

        ours = process_of(connection)
        with closing(self._connect(self._direct or self._parameters, check)) as rival:
            for _ in range(_POOLER_TRIALS):
                call.attach(rival)
                rival.begin(write=False)
                lent = process_of(rival) == ours or process_of(connection) != ours
                rival.end(commit=False)
                if lent:
                    subject = "the direct URL leads to" if self._direct else f"{self} is behind"
                    raise LocksUnusable(
                        f"{subject} a transaction pooler, where a lock does not end with its "
                        "process. Give a URL that goes past the pooler as --direct-url or "
                        "direct_url=, or pool by session"
                    )

    def _require_same_store(
        self, connection: SqlConnection, call: QueryCall, check: Callable[[], None]
    ) -> None:
        if self._direct is None:
            return
        call.attach(connection)
        place = connection.rows(_PLACE)
        with closing(self._connect(self._parameters, check)) as pooled:
            call.attach(pooled)
            if pooled.rows(_PLACE) != place:
                raise BackendError(
                    f"the direct URL does not lead to the same server, database and schema as "
                    f"{self}, so nobody would see its locks"
                )

    def is_write_refused(self, error: Exception) -> bool:
        return isinstance(error, InsufficientPrivilege | ReadOnlySqlTransaction)

    def explain(self, error: Exception) -> BackendError:
        said = " ".join(str(error).split())
        shown = self._without_secrets(said)
        failure = BackendError(f"{self}: {shown}")
        # A failure to connect carries no SQLSTATE.
        if re.search(r'database ".*" does not exist', said):
            failure = SourceNotFound(f"{self} does not exist")
        elif isinstance(error, LockNotAvailable):
            failure = BackendError(f"{self} stayed locked for the timeout of {self._timeout:g} s")
        if shown == said:
            failure.__cause__ = error
        return failure


@lru_cache(maxsize=256)
def _numbered(query: str) -> bytes:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", query).encode()


class PostgresConnection:
    for_update = " FOR UPDATE"

    def __init__(self, driver: psycopg.Connection[Any], lock_timeout: int) -> None:
        self._driver = driver
        self._driver.autocommit = True
        self._driver.cursor_factory = psycopg.RawCursor
        forks.withhold(self, self._driver.fileno())
        self._identities: dict[int, str] = {}
        settings = {**_SERVER_SETTINGS, "lock_timeout": lock_timeout}
        try:
            # Through pg_settings, which passes over those that an older server lacks. A pooler
            # makes up the process id, and its other clients must not inherit our settings.
            self.is_pooled = not self.execute(
                "SELECT set_config(name, wanted, false) FROM pg_settings"
                " JOIN unnest(?::text[], ?::text[]) AS ours (name, wanted) USING (name)"
                " WHERE pg_backend_pid() = ?::bigint",
                list(settings),
                list(map(str, settings.values())),
                driver.info.backend_pid,
            )
        except BaseException:
            self.close()
            raise
        self._local_settings = f"; SET LOCAL lock_timeout = {lock_timeout}" * self.is_pooled
        if self.is_pooled:
            driver.prepare_threshold = None  # The next transaction may get another process.

    def is_stale(self) -> bool:
        with suppress(psycopg.Error):
            for _ in range(2):  # The server's goodbye, then the end of the stream. Neither waits.
                self._driver.pgconn.consume_input()
        return self._driver.closed

    def begin(self, *, write: bool) -> None:
        mode = "READ COMMITTED" if write else "REPEATABLE READ READ ONLY"
        self._driver.execute(f"BEGIN ISOLATION LEVEL {mode}{self._local_settings}".encode())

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
            with self._driver.cursor().copy(f"COPY {table} FROM STDIN BINARY".encode()) as copy:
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

    def clear_exclusively(self, table: str) -> None:
        # It waits for the table's readers, and an older snapshot then finds the table empty.
        # After a DELETE, such a snapshot would find the old rows beside altered tables.
        self.execute(f"TRUNCATE {table}")

    def interrupt(self, *, force: bool) -> None:
        if not force:
            with suppress(psycopg.Error):
                self._driver.cancel_safe(timeout=1)
                return
        with (
            suppress(psycopg.Error, OSError),
            socket.socket(fileno=socket.dup(self._driver.fileno())) as duplicate,
        ):
            duplicate.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        forks.forget(self)
        self._driver.close()

    def _start(self, query: str, values: Sequence[object]) -> psycopg.Cursor[Row]:
        return self._driver.execute(_numbered(query), values, binary=True)
