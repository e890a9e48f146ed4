"""The tables, and their version. Their names have a prefix, so a Host's own can be beside them."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from coldsnap.adapters.sql.engine import Engine, Row, SqlConnection
from coldsnap.journal.tables import create_tables
from coldsnap.ports.errors import SourceNotFound, UnsupportedFormat

if TYPE_CHECKING:
    from coldsnap.journal.old_formats import OldDocument

_VERSION_1 = """
CREATE TABLE coldsnap_schema (version BIGINT NOT NULL);

CREATE TABLE coldsnap_sessions (
    digest {binary} NOT NULL PRIMARY KEY,
    id {binary} NOT NULL,
    created_at BIGINT NOT NULL,
    cwd {binary},
    subagent BIGINT NOT NULL,
    stamp {binary} NOT NULL,
    modified_at BIGINT NOT NULL,
    title {binary},
    event_count BIGINT NOT NULL,
    total_bytes BIGINT NOT NULL,
    largest_event BIGINT NOT NULL
);

CREATE TABLE coldsnap_events (
    session {binary} NOT NULL,
    seq BIGINT NOT NULL,
    line {binary} NOT NULL,
    PRIMARY KEY (session, seq)
);

CREATE TABLE coldsnap_claims (
    digest {binary} NOT NULL PRIMARY KEY,
    name {binary} NOT NULL,
    token BIGINT NOT NULL UNIQUE,
    lock_number BIGINT NOT NULL
);

CREATE TABLE coldsnap_workspaces (
    digest {binary} NOT NULL PRIMARY KEY,
    workspace_key {binary} NOT NULL,
    stamp {binary} NOT NULL
);

CREATE TABLE coldsnap_records (
    workspace {binary} NOT NULL,
    ordinal BIGINT NOT NULL,
    name {binary} NOT NULL,
    description {binary} NOT NULL,
    type {binary} NOT NULL,
    content {binary} NOT NULL,
    PRIMARY KEY (workspace, ordinal)
);

CREATE TABLE coldsnap_commits (
    workspace {binary} NOT NULL,
    token {binary} NOT NULL,
    PRIMARY KEY (workspace, token)
);

CREATE TABLE coldsnap_reviews (
    digest {binary} NOT NULL PRIMARY KEY,
    workspace {binary} NOT NULL,
    session {binary} NOT NULL,
    unfinished BIGINT NOT NULL,
    head {binary} NOT NULL,
    document {binary} NOT NULL
);
CREATE INDEX coldsnap_reviews_by_place ON coldsnap_reviews (workspace, session);
CREATE INDEX coldsnap_reviews_unfinished ON coldsnap_reviews (digest) WHERE unfinished = 1
"""

OLD_REVIEWS = "SELECT digest, head, document FROM coldsnap_reviews ORDER BY digest"


def old_documents(rows: Iterable[Row]) -> "Iterator[OldDocument]":
    from coldsnap.journal.old_formats import OldDocument, reading

    for key, head, document in rows:
        with reading(place := f"the row of coldsnap_reviews whose digest is {key.hex()}"):
            review_id = json.loads(head)["review_id"]
        yield OldDocument(review_id, document, place)


def _version_2(engine: Engine, connection: SqlConnection) -> None:
    """The journal's tables take the place of `coldsnap_reviews`."""
    from coldsnap.journal.old_formats import import_documents

    create_tables(connection, engine.binary_type)
    import_documents(connection, old_documents(connection.rows(OLD_REVIEWS)))
    connection.execute("DROP TABLE coldsnap_reviews")


# Step n takes the tables from version n - 1 to n, in a transaction. Add a step; never edit a
# released one. One that is text is split into statements at every ";".
MIGRATIONS: tuple[str | Callable[[Engine, SqlConnection], None], ...] = (_VERSION_1, _version_2)
# Sessions and records have had the same tables since this version, so it serves without an upgrade.
OLDEST_USABLE = 1


class JustUpgraded(UnsupportedFormat):
    """The transaction waited for an upgrade, and sees the moment before it. Another will not."""


def no_store(engine: Engine) -> SourceNotFound:
    return SourceNotFound(f"{engine} holds no coldsnap store; a Host makes one with open_store()")


def migrate(engine: Engine, connection: SqlConnection, *, create: bool, upgrade: bool) -> bool:
    """Make or upgrade the tables, all or nothing, and say whether they are up to date.

    Several Hosts may do this at once. With nothing to do, it takes no lock and needs no right to
    write. After a failure the caller closes the connection, which rolls back.
    """
    version = _version(engine, connection) if connection.has_table("coldsnap_schema") else 0
    if version == len(MIGRATIONS):
        return True
    if not (version or create):
        raise no_store(engine)
    if not upgrade:
        require_version(engine, connection)
        return False
    try:
        connection.begin_schema_change()
        _apply_missing_steps(engine, connection)
        connection.end(commit=True)
    except engine.errors as error:
        if version and engine.is_write_refused(error):
            raise _outdated(engine, version) from None
        raise
    return True


def _apply_missing_steps(engine: Engine, connection: SqlConnection) -> None:
    # Read again: another Host may have done the work while we waited for the lock.
    version = _version(engine, connection) if connection.has_table("coldsnap_schema") else 0
    if version == len(MIGRATIONS):
        return
    if version:
        # Every transaction reads this table first, so none sees the others half changed.
        connection.clear_exclusively("coldsnap_schema")
    for step in MIGRATIONS[version:]:
        if isinstance(step, str):
            for statement in step.format(binary=engine.binary_type).split(";"):
                connection.execute(statement)
        else:
            step(engine, connection)
    connection.execute("INSERT INTO coldsnap_schema VALUES (?)", len(MIGRATIONS))


def require_version(engine: Engine, connection: SqlConnection) -> None:
    """Part of every transaction, since a newer release may upgrade the tables under this one."""
    if (version := _version(engine, connection)) < OLDEST_USABLE:
        raise _outdated(engine, version)


def _version(engine: Engine, connection: SqlConnection) -> int:
    """Raises UnsupportedFormat unless it is this release's or an earlier one."""
    versions = [version for (version,) in connection.rows("SELECT version FROM coldsnap_schema")]
    if len(versions) != 1 or versions[0] not in range(1, len(MIGRATIONS) + 1):
        found = ", ".join(map(str, versions)) or "none"
        raise (UnsupportedFormat if versions else JustUpgraded)(
            f"{engine} has schema version {found}, and this release of coldsnap knows only "
            f"version {len(MIGRATIONS)}: a newer schema needs a newer coldsnap"
        )
    return int(versions[0])


def _outdated(engine: Engine, version: int) -> UnsupportedFormat:
    return UnsupportedFormat(
        f"{engine} has schema version {version}, and this release of coldsnap needs version "
        f"{len(MIGRATIONS)}: to upgrade it, call open_store() once as a user who may alter it"
    )
