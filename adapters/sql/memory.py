"""The target port: each Workspace's records, changed by compare-and-swap."""

from collections.abc import Collection, Sequence
from functools import lru_cache

from coldsnap.adapters.sql.database import Database
from coldsnap.adapters.sql.engine import (
    Row,
    SqlConnection,
    digest_of,
    new_stamp,
    revision_of,
    to_bytes,
    to_text,
)
from coldsnap.adapters.sql.sqlite import SqliteConnection, compact
from coldsnap.ports.errors import BackendError, TargetConflict
from coldsnap.ports.limits import Limits, limit_exceeded
from coldsnap.ports.memory import Generation, MemoryRecord, Workspace, in_name_order, workspace_for
from coldsnap.ports.sources import Problem

_FIELDS = ("name", "description", "type", "content")
_WORKSPACES_KEPT = 8
_STAMP = "SELECT stamp FROM coldsnap_workspaces WHERE digest = ?"
_TOKEN = "SELECT 1 FROM coldsnap_commits WHERE workspace = ? AND token = ?"
_KEEP_TOKEN = "INSERT INTO coldsnap_commits VALUES (?, ?) ON CONFLICT DO NOTHING"
_OBSERVED = b"observed"  # In a Workspace's place, for the marks of observed records.


def _first_stamp(digest: bytes) -> bytes:
    """That of a Workspace that was never written, which needs no row."""
    return digest[:16]


class SqlMemory:
    """A `MemoryStore` with a `CommitLedger`.

    A commit that is cancelled, or loses its connection, has landed whole or not at all.
    """

    def __init__(self, database: Database, limits: Limits) -> None:
        self._database = database
        self._limits = limits
        # By Workspace and row, for those read last: every row is fetched, and only new ones parsed.
        self._parsed = lru_cache(_WORKSPACES_KEPT)(lambda digest: dict[Row, MemoryRecord]())

    async def resolve(self, cwd: str) -> Workspace:
        return workspace_for(cwd)

    async def read(self, workspace: Workspace) -> Generation:
        def read(connection: SqlConnection) -> Generation:
            digest = digest_of(workspace.key)
            [(stamp,)] = connection.rows(_STAMP, digest) or [(_first_stamp(digest),)]
            return Generation(
                revision=revision_of(connection.identity(), stamp),
                records=self._records(connection, workspace),
            )

        return await self._database.read(read)

    async def commit(
        self, workspace: Workspace, records: Sequence[MemoryRecord], *, expected: str
    ) -> Generation:
        return await self._commit(workspace, records, expected, None)

    async def commit_once(
        self, workspace: Workspace, records: Sequence[MemoryRecord], *, expected: str, token: str
    ) -> Generation:
        return await self._commit(workspace, records, expected, token)

    async def landed(self, workspace: Workspace, token: str) -> bool:
        def ask(connection: SqlConnection) -> bool:
            # A commit may still be running though its caller is gone.
            self._lock(connection, workspace)
            return bool(connection.rows(_TOKEN, digest_of(workspace.key), digest_of(token)))

        return await self._database.write(ask)

    async def mark_observed(self, digests: Collection[str]) -> None:
        def mark(connection: SqlConnection) -> None:
            for each in sorted(digests):  # So that two commits cannot deadlock.
                connection.execute(_KEEP_TOKEN, _OBSERVED, to_bytes(each))

        await self._database.write(mark)

    async def marked_observed(self, digests: Collection[str]) -> Collection[str]:
        return await self._database.read(
            lambda sql: {each for each in digests if sql.rows(_TOKEN, _OBSERVED, to_bytes(each))}
        )

    async def workspace_keys(self) -> Sequence[str]:
        query = "SELECT workspace_key FROM coldsnap_workspaces"
        rows = await self._database.read(lambda connection: connection.rows(query))
        return [to_text(key) for (key,) in rows]

    async def scrub(self, workspace: Workspace, names: Collection[str] | None) -> Sequence[str]:
        """Rewrite a SQLite file without its free pages and log."""
        await self._database.write(compact)
        return ()

    async def problems(self) -> Sequence[Problem]:
        """Why no commit could land. Changes nothing."""

        def rehearse(connection: SqlConnection) -> None:
            connection.execute("DELETE FROM coldsnap_records WHERE 0 = 1")
            if isinstance(connection, SqliteConnection):
                connection.require_room()

        try:
            await self._database.write(rehearse)
        except BackendError as error:
            cause = f"no commit can land here: {error}"
            remedy = "Make room or allow writing, or name another place with --memory."
            return [Problem(path=str(self._database.engine), cause=cause, remedy=remedy)]
        return []

    async def _commit(
        self,
        workspace: Workspace,
        records: Sequence[MemoryRecord],
        expected: str,
        token: str | None,
    ) -> Generation:
        ordered = in_name_order(records)
        digest = digest_of(workspace.key)

        def swap(connection: SqlConnection) -> Generation:
            identity, stamp = connection.identity(), self._lock(connection, workspace)
            if revision_of(identity, stamp) != expected:
                raise TargetConflict(
                    f"the memory of {workspace.name!r} has changed since it was read"
                )
            if ordered != self._records(connection, workspace):
                stamp = self._replace(connection, digest, ordered)
            if token is not None:
                connection.execute(_KEEP_TOKEN, digest, digest_of(token))
            return Generation(revision=revision_of(identity, stamp), records=ordered)

        return await self._database.write(swap)

    def _lock(self, connection: SqlConnection, workspace: Workspace) -> bytes:
        """Keep other commits to the Workspace waiting, and return its stamp."""
        digest = digest_of(workspace.key)
        connection.execute(
            "INSERT INTO coldsnap_workspaces VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            *(digest, to_bytes(workspace.key), _first_stamp(digest)),
        )
        [(stamp,)] = connection.rows(_STAMP + connection.for_update, digest)
        return bytes(stamp)

    def _replace(
        self, connection: SqlConnection, digest: bytes, records: Sequence[MemoryRecord]
    ) -> bytes:
        rows = []
        for ordinal, record in enumerate(records):
            fields = [to_bytes(getattr(record, field)) for field in _FIELDS]
            if sum(map(len, fields)) > self._limits.max_record_bytes:
                raise limit_exceeded(self._limits, "max_record_bytes", f"record {record.name!r}")
            rows.append((digest, ordinal, *fields))
        stamp = new_stamp()
        connection.execute("DELETE FROM coldsnap_records WHERE workspace = ?", digest)
        connection.insert("coldsnap_records", rows)
        connection.execute(
            "UPDATE coldsnap_workspaces SET stamp = ? WHERE digest = ?", stamp, digest
        )
        return stamp

    def _records(self, connection: SqlConnection, workspace: Workspace) -> tuple[MemoryRecord, ...]:
        digest, subject = digest_of(workspace.key), f"a record of {workspace.name!r}"
        source = "FROM coldsnap_records WHERE workspace = ?"
        size = " + ".join(f"length({field})" for field in _FIELDS)
        [(largest,)] = connection.rows(f"SELECT max({size}) {source}", digest)
        if largest is None:
            return ()
        if largest > self._limits.max_record_bytes:
            raise limit_exceeded(self._limits, "max_record_bytes", subject)
        rows = connection.rows(f"SELECT {', '.join(_FIELDS)} {source} ORDER BY ordinal", digest)
        known = self._parsed(digest)
        try:
            records = tuple(known.get(row) or _record(row) for row in rows)
        except (AttributeError, ValueError) as error:
            raise BackendError(f"{subject} is damaged") from error
        known.clear()
        known.update(zip(rows, records, strict=True))
        return records


def _record(row: Row) -> MemoryRecord:
    return MemoryRecord.model_validate(dict(zip(_FIELDS, map(to_text, row), strict=True)))
