"""The store that a Host opens."""

import os
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from coldsnap.adapters.sql.claims import Claims
from coldsnap.adapters.sql.database import Database
from coldsnap.adapters.sql.engine import (
    Engine,
    SqlConnection,
    digest_of,
    new_stamp,
    to_bytes,
    to_text,
)
from coldsnap.adapters.sql.memory import SqlMemory
from coldsnap.adapters.sql.reviews import SqlReviews
from coldsnap.adapters.sql.sessions import SqlAgents, SqlSessions
from coldsnap.adapters.sql.writer import SessionWriter
from coldsnap.ports._internal.paths import normal_cwd
from coldsnap.ports.errors import BackendError, MissingExtra, SessionRefused
from coldsnap.ports.limits import DEFAULT_LIMITS, Limits, limit_exceeded
from coldsnap.ports.sessions import SessionHeader
from coldsnap.ports.sources import Problem
from coldsnap.runtime.clock import now
from coldsnap.runtime.tasks import clean_up
from coldsnap.runtime.threads import run_blocking

_POSTGRES = {"postgresql", "postgres"}


class Store:
    """Sessions, liveness, memory and reviews in one database. `open_store` makes one."""

    def __init__(self, database: Database, limits: Limits) -> None:
        self._database = database
        self._limits = limits
        self._claims = Claims(database, "session")
        self.sessions = SqlSessions(database, limits)
        self.agents = SqlAgents(database, self._claims)
        self.memory = SqlMemory(database, limits)
        self.reviews = SqlReviews(database)

    def __repr__(self) -> str:
        return f"<Store in {self._database.engine}>"

    @asynccontextmanager
    async def run(
        self,
        session_id: str,
        *,
        cwd: str | os.PathLike[str] | None = None,
        title: str | None = None,
        subagent: bool = False,
    ) -> AsyncIterator[SessionWriter]:
        """Create or resume a Session, which is live until the block ends or the process dies.

        The keywords describe a new Session; one that is resumed keeps what it has. However the
        block ends, by cancellation too, the Session is released.

        Raises:
            SessionRefused: With the code `live`, if another block of any process has it.
            ValueError: The id is not valid, or the Session exists with another `cwd`.
        """
        cwd = None if cwd is None else os.fspath(cwd)
        header = SessionHeader(id=session_id, created_at=now(), cwd=cwd, subagent=subagent)
        stored_title = self._stored_title(title)
        if len(to_bytes(session_id + (cwd or ""))) > self._limits.max_header_bytes:
            raise limit_exceeded(self._limits, "max_header_bytes", "the Session's id with its cwd")

        async with self._claims.attempt(
            session_id, then=lambda connection: _create_or_resume(connection, header, stored_title)
        ) as claim:
            if claim is None:
                raise SessionRefused("live", session_id)
            writer = SessionWriter(session_id, self._database, self._claims, claim, self._limits)
            try:
                yield writer
            finally:
                if not self._database.is_inherited:
                    await clean_up(writer._end)

    async def set_title(self, session_id: str, title: str | None) -> None:
        """Give a Session, live or not, another title. Its revision stays, so this is no drift.

        Raises SessionRefused with the code `not-found`.
        """
        values = self._stored_title(title), digest_of(session_id)
        query = "UPDATE coldsnap_sessions SET title = ? WHERE digest = ?"
        if not await self._database.write(lambda connection: connection.execute(query, *values)):
            raise SessionRefused("not-found", session_id)

    async def delete(self, session_id: str) -> None:
        """Delete a Session and its events, all or nothing. Memory and reviews stay.

        Raises SessionRefused with the code `live` or `not-found`.
        """

        def delete(connection: SqlConnection) -> None:
            digest = digest_of(session_id)
            if not self._claims.exclude(connection, session_id):
                raise SessionRefused("live", session_id)
            if not connection.execute("DELETE FROM coldsnap_sessions WHERE digest = ?", digest):
                raise SessionRefused("not-found", session_id)
            connection.execute("DELETE FROM coldsnap_events WHERE session = ?", digest)

        await self._database.write(delete)

    async def liveness(self) -> str:
        """How well a running Agent can be seen, in words."""
        return await self.agents.liveness()

    async def problems(self) -> Sequence[Problem]:
        """What would keep a Session from being marked live, or reviewed. Writes nothing."""
        return await self.agents.problems()

    def _stored_title(self, title: str | None) -> bytes | None:
        if title is None:
            return None
        if not isinstance(title, str):
            raise TypeError(f"a title must be a string or None, not {type(title).__name__}")
        if len(stored := to_bytes(title)) > self._limits.max_header_bytes:
            raise limit_exceeded(self._limits, "max_header_bytes", "the title")
        return stored


def _create_or_resume(
    connection: SqlConnection, header: SessionHeader, title: bytes | None
) -> None:
    digest = digest_of(header.id)
    rows = connection.rows("SELECT cwd FROM coldsnap_sessions WHERE digest = ?", digest)
    if not rows:
        cwd = None if header.cwd is None else to_bytes(header.cwd)
        connection.execute(
            "INSERT INTO coldsnap_sessions VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0, 0, 0)",
            *(digest, to_bytes(header.id), header.created_at, cwd, int(header.subagent)),
            *(new_stamp(), header.created_at, title),
        )
    elif header.cwd is not None:
        # Going on would file this conversation under another Workspace's memory.
        stored = None if rows[0][0] is None else to_text(rows[0][0])
        if stored is None or normal_cwd(stored) != normal_cwd(header.cwd):
            raise ValueError(
                f"Session {header.id!r} exists with the cwd {stored!r}, not {header.cwd!r}; "
                "leave cwd out to resume it there"
            )


def _scheme_of(url: str) -> str | None:
    match = re.match(r"([a-zA-Z][a-zA-Z0-9+.-]*)://", url)
    return match[1].lower() if match else None


def _engine_for(url: str, timeout: float, direct_url: str | None) -> Engine:
    """Blocks: it imports a driver."""
    scheme = _scheme_of(url)
    if direct_url and not {scheme, _scheme_of(direct_url)} <= _POSTGRES:
        raise ValueError("with a direct URL, both it and the store's start with postgresql://")
    if scheme == "sqlite":
        from coldsnap.adapters.sql.sqlite import SqliteEngine

        return SqliteEngine(url, timeout)
    if scheme in _POSTGRES:
        try:
            from coldsnap.adapters.sql.postgres import PostgresEngine
        except ImportError as error:
            raise MissingExtra("postgres") from error
        return PostgresEngine(url, timeout, direct_url)
    # The rest is never quoted: it may hold a password.
    found = f", not {scheme}://" if scheme else ""
    raise BackendError(f"a store's URL starts with sqlite:/// or postgresql://{found}")


@asynccontextmanager
async def open_store(
    url: str,
    *,
    create: bool = True,
    direct_url: str | None = None,
    limits: Limits = DEFAULT_LIMITS,
    max_connections: int = 16,
    timeout: float = 30,  # noqa: ASYNC109 - it bounds each wait for a lock, not the block.
) -> AsyncIterator[Store]:
    """Open the store at `sqlite:///path.db` or `postgresql://user:password@host/database`.

    However the block ends, by cancellation too, its connections and claims end with it.

    Args:
        create: Whether to make a missing SQLite file and missing tables, and upgrade old ones.
        direct_url: The same database without the pooler, if `url` is a transaction pooler. One
            connection goes there, for the locks.
        max_connections: At least 4. They are opened as they are needed.
        timeout: The seconds for which a query waits for another's lock before it fails.

    Raises:
        SourceNotFound: There is no store there, and none was to be, or could be, made.
        UnsupportedFormat: The tables are newer, or are older and may not be upgraded.
        MissingExtra: PostgreSQL's driver is not installed.
        BackendError: The URL is malformed, or the database cannot be reached. With the code
            `transaction-pooler`: it needs a `direct_url`. Without `create`, the first lock says so.
    """
    if not isinstance(url, str):
        raise TypeError(
            f"open_store takes a URL such as sqlite:///host.db, not {type(url).__name__}"
        )
    if max_connections < 4:
        raise ValueError("max_connections must be at least 4")
    if not 0 < timeout <= 86_400:
        raise ValueError("timeout must be more than 0 seconds, and at most a day")
    database = Database(await run_blocking(_engine_for, url, timeout, direct_url), max_connections)
    try:
        await database.open(create=create)
        if create or direct_url:
            await database.check_locks()
        yield Store(database, limits)
    finally:
        if not database.is_inherited:
            await clean_up(lambda: run_blocking(database.close))
