"""The source ports: stored Sessions, and which of them are live."""

from collections.abc import Collection, Sequence, Set
from contextlib import AbstractAsyncContextManager
from uuid import UUID

from anyio.from_thread import check_cancelled

from coldsnap.adapters.sql.claims import Claims
from coldsnap.adapters.sql.database import Database
from coldsnap.adapters.sql.engine import (
    BATCH_ROWS,
    Row,
    SqlConnection,
    digest_of,
    placeholders,
    revision_of,
    to_text,
)
from coldsnap.ports._internal import jsontext
from coldsnap.ports._internal.values import bulk_builder
from coldsnap.ports.errors import BackendError, CorruptSession
from coldsnap.ports.events import EventLog
from coldsnap.ports.limits import Limits, limit_exceeded
from coldsnap.ports.sessions import Inspection, SessionHeader, Snapshot
from coldsnap.ports.sources import Problem

COLUMNS = "id, created_at, cwd, subagent, stamp, modified_at, title"
_LISTING = f"SELECT {COLUMNS} FROM coldsnap_sessions"
_IDS_PER_QUERY = 500
_PAGE_BYTES = 8 << 20

_header, _snapshot = bulk_builder(SessionHeader), bulk_builder(Snapshot)


def snapshot_of(identity: str, row: Row) -> Snapshot:
    """A row of `COLUMNS`. A first listing spends most of its time here."""
    session_id, created_at, cwd, subagent, stamp, modified_at, title = row
    try:
        header = {
            "id": session_id.decode(),
            "created_at": int(created_at),
            "cwd": None if cwd is None else to_text(cwd),
            "subagent": bool(subagent),
        }
        return _snapshot(
            {
                "header": _header(header),
                "revision": revision_of(identity, stamp),
                "modified_at": int(modified_at),
                "title": None if title is None else to_text(title),
                "archived": False,
                "automated": False,
            }
        )
    except (AttributeError, ValueError) as error:
        raise CorruptSession(f"the row of Session {session_id!r} is damaged") from error


class SqlSessions:
    """A `SessionPersistence` with `SnapshotLookup`. Cancelling a call stops its query."""

    def __init__(self, database: Database, limits: Limits) -> None:
        self._database = database
        self._limits = limits
        # Building a Snapshot costs more than fetching its row, so the last listing's are reused.
        self._listed: tuple[str, dict[Row, Snapshot]] = ("", {})

    async def list_snapshots(self) -> Sequence[Snapshot]:
        return await self._database.read(self._list)

    async def snapshots_of(self, session_ids: Collection[str]) -> Sequence[Snapshot]:
        def look_up(connection: SqlConnection) -> list[Snapshot]:
            identity, wanted = connection.identity(), list(set(session_ids))
            found: list[Snapshot] = []
            for start in range(0, len(wanted), _IDS_PER_QUERY):
                check_cancelled()
                digests = list(map(digest_of, wanted[start : start + _IDS_PER_QUERY]))
                query = f"{_LISTING} WHERE digest IN ({placeholders(len(digests))})"
                found += [snapshot_of(identity, row) for row in connection.rows(query, *digests)]
            return found

        return await self._database.read(look_up)

    async def inspect(self, session_id: str) -> Inspection:
        """The events and their revision, from one transaction."""
        return await self._database.read_log(
            lambda connection: self._inspect(connection, session_id)
        )

    def _list(self, connection: SqlConnection) -> list[Snapshot]:
        identity = connection.identity()
        earlier_identity, earlier = self._listed
        known = (earlier if identity == earlier_identity else {}).get
        listed: dict[Row, Snapshot] = {}
        for batch in connection.batches(_LISTING):
            check_cancelled()
            for row in batch:
                listed[row] = known(row) or snapshot_of(identity, row)
        self._listed = identity, listed
        return list(listed.values())

    def _inspect(self, connection: SqlConnection, session_id: str) -> Inspection:
        digest, subject = digest_of(session_id), f"Session {session_id!r}"
        rows = connection.rows(
            f"SELECT event_count, total_bytes, largest_event, {COLUMNS}"
            " FROM coldsnap_sessions WHERE digest = ?",
            digest,
        )
        if not rows:
            raise BackendError(f"{subject} does not exist")
        count, total_bytes, largest = rows[0][:3]
        snapshot = snapshot_of(connection.identity(), rows[0][3:])
        if total_bytes > self._limits.max_session_bytes:
            raise limit_exceeded(self._limits, "max_session_bytes", subject)
        if largest > self._limits.max_event_bytes:
            raise limit_exceeded(self._limits, "max_event_bytes", f"an event of {subject}")

        lines: list[bytes] = []
        page = max(1, min(BATCH_ROWS, _PAGE_BYTES * count // max(1, total_bytes)))
        for start in range(0, count, page):
            check_cancelled()
            rows = connection.rows(
                "SELECT line FROM coldsnap_events"
                " WHERE session = ? AND seq >= ? AND seq < ? ORDER BY seq",
                digest,
                start,
                start + page,
            )
            lines += self._checked([line for (line,) in rows], len(lines), subject)
        if len(lines) != count:
            raise CorruptSession(f"{subject} lacks its events from {len(lines)} on")
        return Inspection(
            header=snapshot.header, events=EventLog(lines), revision=snapshot.revision
        )

    def _checked(self, lines: list[bytes], first_seq: int, subject: str) -> list[bytes]:
        events = iter(EventLog(lines))
        for seq, line in enumerate(lines, first_seq):
            try:
                if jsontext.nests_deeper(line, self._limits.max_depth):
                    raise limit_exceeded(self._limits, "max_depth", f"event {seq} of {subject}")
                found = next(events).seq
            except (AttributeError, TypeError, ValueError) as error:
                raise CorruptSession(f"event {seq} of {subject} is damaged") from error
            if found != seq:
                raise CorruptSession(f"{subject} lacks event {seq}")
        return lines


class SqlAgents:
    """An `AgentRegistry`: a Session is live inside a `run` or `running` block of any process."""

    def __init__(self, database: Database, claims: Claims) -> None:
        self._database = database
        self._claims = claims

    async def live(self, session_ids: Collection[str]) -> Set[str]:
        return await self._claims.held(session_ids)

    def running(self, session_id: str | UUID) -> AbstractAsyncContextManager[None]:
        """Mark a Session that is stored elsewhere as live, until the block or the process ends.

        It makes no Session here, and excludes nobody: any number of blocks may hold one id.
        """
        if not isinstance(session_id, str | UUID):
            raise TypeError(f"running() takes a Session id, not a {type(session_id).__name__}")
        return self._claims.share(str(session_id))

    async def liveness(self) -> str:
        """How well a running Agent can be seen, in words."""
        if await self.problems():
            return "not reliable through a transaction pooler, unless each Host has a direct URL."
        return "exact. Each Host holds a claim in this database on the Sessions it runs."

    async def problems(self) -> Sequence[Problem]:
        """Why no Session could be marked live, or reviewed, over this store. Writes nothing."""
        return await self._database.lock_problems()
