"""The target port: each Workspace's records, changed by compare-and-swap."""

from collections.abc import Sequence

from coldsnap.adapters.sql.columns import digest_of, new_stamp, revision_of, to_bytes, to_text
from coldsnap.adapters.sql.database import Database
from coldsnap.adapters.sql.engine import Link
from coldsnap.ports.errors import BackendError, TargetConflict
from coldsnap.ports.identity import workspace_for
from coldsnap.ports.limits import Limits, limit_exceeded
from coldsnap.ports.memory import Generation, MemoryRecord, Workspace, in_name_order

_FIELDS = ("name", "description", "type", "content")
_STAMP = "SELECT stamp FROM coldsnap_workspaces WHERE digest = ?"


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

    async def resolve(self, cwd: str) -> Workspace:
        return workspace_for(cwd)

    async def read(self, workspace: Workspace) -> Generation:
        def read(link: Link) -> Generation:
            digest = digest_of(workspace.key)
            [(stamp,)] = link.rows(_STAMP, digest) or [(_first_stamp(digest),)]
            return Generation(
                revision=revision_of(link.identity(), stamp), records=self._records(link, workspace)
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
        def ask(link: Link) -> bool:
            self._lock(link, workspace)  # A commit may still be running though its caller is gone.
            query = "SELECT 1 FROM coldsnap_commits WHERE workspace = ? AND token = ?"
            return bool(link.rows(query, digest_of(workspace.key), digest_of(token)))

        return await self._database.write(ask)

    async def _commit(
        self,
        workspace: Workspace,
        records: Sequence[MemoryRecord],
        expected: str,
        token: str | None,
    ) -> Generation:
        ordered = in_name_order(records)
        digest = digest_of(workspace.key)

        def swap(link: Link) -> Generation:
            identity, stamp = link.identity(), self._lock(link, workspace)
            if revision_of(identity, stamp) != expected:
                raise TargetConflict(
                    f"the memory of {workspace.name!r} has changed since it was read"
                )
            if ordered != self._records(link, workspace):
                stamp = self._replace(link, digest, ordered)
            if token is not None:
                link.execute(
                    "INSERT INTO coldsnap_commits VALUES (?, ?) ON CONFLICT DO NOTHING",
                    digest,
                    digest_of(token),
                )
            return Generation(revision=revision_of(identity, stamp), records=ordered)

        return await self._database.write(swap)

    def _lock(self, link: Link, workspace: Workspace) -> bytes:
        """Keep other commits to the Workspace waiting, and return its stamp."""
        digest = digest_of(workspace.key)
        link.execute(
            "INSERT INTO coldsnap_workspaces VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            *(digest, to_bytes(workspace.key), _first_stamp(digest)),
        )
        [(stamp,)] = link.rows(_STAMP + link.for_update, digest)
        return bytes(stamp)

    def _replace(self, link: Link, digest: bytes, records: Sequence[MemoryRecord]) -> bytes:
        rows = []
        for ordinal, record in enumerate(records):
            fields = [to_bytes(getattr(record, field)) for field in _FIELDS]
            if sum(map(len, fields)) > self._limits.max_record_bytes:
                raise limit_exceeded(self._limits, "max_record_bytes", f"record {record.name!r}")
            rows.append((digest, ordinal, *fields))
        stamp = new_stamp()
        link.execute("DELETE FROM coldsnap_records WHERE workspace = ?", digest)
        link.insert("coldsnap_records", rows)
        link.execute("UPDATE coldsnap_workspaces SET stamp = ? WHERE digest = ?", stamp, digest)
        return stamp

    def _records(self, link: Link, workspace: Workspace) -> tuple[MemoryRecord, ...]:
        digest, subject = digest_of(workspace.key), f"a record of {workspace.name!r}"
        source = "FROM coldsnap_records WHERE workspace = ?"
        size = " + ".join(f"length({field})" for field in _FIELDS)
        [(largest,)] = link.rows(f"SELECT max({size}) {source}", digest)
        if largest is None:
            return ()
        if largest > self._limits.max_record_bytes:
            raise limit_exceeded(self._limits, "max_record_bytes", subject)
        rows = link.rows(f"SELECT {', '.join(_FIELDS)} {source} ORDER BY ordinal", digest)
        try:
            return tuple(
                MemoryRecord.model_validate(dict(zip(_FIELDS, map(to_text, row), strict=True)))
                for row in rows
            )
        except (AttributeError, ValueError) as error:
            raise BackendError(f"{subject} is damaged") from error
