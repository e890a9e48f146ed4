"""The store that a Host opens."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from coldsnap.adapters.sql.calls import finish
from coldsnap.adapters.sql.claims import Claims
from coldsnap.adapters.sql.columns import digest_of, new_stamp, to_bytes, to_text
from coldsnap.adapters.sql.database import Database
from coldsnap.adapters.sql.engine import Engine, Link
from coldsnap.adapters.sql.memory import SqlMemory
from coldsnap.adapters.sql.reviews import SqlReviews
from coldsnap.adapters.sql.sessions import SqlAgents, SqlSessions
from coldsnap.adapters.sql.writer import SessionWriter
from coldsnap.ports.clock import now
from coldsnap.ports.errors import BackendError, MissingExtra, SessionRefused
from coldsnap.ports.identity import normal_cwd
from coldsnap.ports.limits import DEFAULT_LIMITS, Limits, limit_exceeded
from coldsnap.ports.sessions import SessionHeader
from coldsnap.ports.threads import run_blocking


class Store:
    """Sessions, liveness, memory and reviews in one database. `open_store` makes one."""

    def __init__(self, database: Database, limits: Limits) -> None:
        self._database = database
        self._limits = limits
        self._claims = Claims(database, "session")
        self.sessions = SqlSessions(database, limits)
        self.agents = SqlAgents(self._claims)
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
            session_id, then=lambda link: _create_or_resume(link, header, stored_title)
        ) as claim:
            if claim is None:
                raise SessionRefused("live", session_id)
            writer = SessionWriter(session_id, self._database, self._claims, claim, self._limits)
            try:
                yield writer
            finally:
                if not self._database.is_inherited:
                    await finish(writer._end)

    async def set_title(self, session_id: str, title: str | None) -> None:
        """Give a Session, live or not, another title. Its revision stays, so this is no drift.

        Raises SessionRefused with the code `not-found`.
        """
        values = self._stored_title(title), digest_of(session_id)
        query = "UPDATE coldsnap_sessions SET title = ? WHERE digest = ?"
        if not await self._database.write(lambda link: link.execute(query, *values)):
            raise SessionRefused("not-found", session_id)

    async def delete(self, session_id: str) -> None:
        """Delete a Session and its events, all or nothing. Memory and reviews stay.

        Raises SessionRefused with the code `live` or `not-found`.
        """

        def delete(link: Link) -> None:
            digest = digest_of(session_id)
            if not self._claims.exclude(link, session_id):
                raise SessionRefused("live", session_id)
            if not link.execute("DELETE FROM coldsnap_sessions WHERE digest = ?", digest):
                raise SessionRefused("not-found", session_id)
            link.execute("DELETE FROM coldsnap_events WHERE session = ?", digest)

        await self._database.write(delete)

    def _stored_title(self, title: str | None) -> bytes | None:
        if title is None:
            return None
        if not isinstance(title, str):
            raise TypeError(f"a title must be a string or None, not {type(title).__name__}")
        if len(stored := to_bytes(title)) > self._limits.max_header_bytes:
            raise limit_exceeded(self._limits, "max_header_bytes", "the title")
        return stored


def _create_or_resume(link: Link, header: SessionHeader, title: bytes | None) -> None:
    digest = digest_of(header.id)
    rows = link.rows("SELECT cwd FROM coldsnap_sessions WHERE digest = ?", digest)
    if not rows:
        cwd = None if header.cwd is None else to_bytes(header.cwd)
        link.execute(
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


def _engine_for(url: str, timeout: float) -> Engine:
    """Blocks: it imports a driver."""
    match = re.match(r"([a-zA-Z][a-zA-Z0-9+.-]*)://", url)
    scheme = match[1].lower() if match else None
    if scheme == "sqlite":
        from coldsnap.adapters.sql.sqlite import SqliteEngine

        return SqliteEngine(url, timeout)
    if scheme in ("postgresql", "postgres"):
        try:
            from coldsnap.adapters.sql.postgres import PostgresEngine
        except ImportError as error:
            raise MissingExtra("postgres") from error
        return PostgresEngine(url, timeout)
    # The rest is never quoted: it may hold a password.
    found = f", not {scheme}://" if scheme else ""
    raise BackendError(f"a store's URL starts with sqlite:/// or postgresql://{found}")


@asynccontextmanager
async def open_store(
    url: str,
    *,
    create: bool = True,
    limits: Limits = DEFAULT_LIMITS,
    max_connections: int = 16,
    timeout: float = 30,  # noqa: ASYNC109 - it bounds each wait for a lock, not the block.
) -> AsyncIterator[Store]:
    """Open the store at `sqlite:///path.db` or `postgresql://user:password@host/database`.

    However the block ends, by cancellation too, its connections and claims end with it.

    Args:
        create: Whether to make a missing SQLite file, and missing tables.
        max_connections: At least 4. They are opened as they are needed.
        timeout: The seconds for which a query waits for another's lock before it fails.

    Raises:
        SourceNotFound: There is no store there, and none was to be, or could be, made.
        UnsupportedFormat: A newer release made the tables.
        MissingExtra: PostgreSQL's driver is not installed.
        BackendError: The URL is malformed, or the database cannot be reached.
    """
    if not isinstance(url, str):
        raise TypeError(
            f"open_store takes a URL such as sqlite:///host.db, not {type(url).__name__}"
        )
    if max_connections < 4:
        raise ValueError("max_connections must be at least 4")
    if not 0 < timeout <= 86_400:
        raise ValueError("timeout must be more than 0 seconds, and at most a day")
    database = Database(await run_blocking(_engine_for, url, timeout), max_connections)
    try:
        await database.open(create=create)
        yield Store(database, limits)
    finally:
        if not database.is_inherited:
            await finish(lambda: run_blocking(database.close))
