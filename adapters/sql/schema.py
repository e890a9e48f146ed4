"""The tables, and their version. Their names have a prefix, so a Host's own can be beside them."""

from coldsnap.adapters.sql.engine import Engine, Link
from coldsnap.ports.errors import SourceNotFound, UnsupportedFormat

VERSION = 1

_STATEMENTS = """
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


def no_store(engine: Engine) -> SourceNotFound:
    return SourceNotFound(f"{engine} holds no coldsnap store; a Host makes one with open_store()")


def ensure_tables(engine: Engine, link: Link, *, create: bool) -> None:
    """Several Hosts may do this at once. Where the tables exist, it needs no right to write."""
    if link.has_table("coldsnap_schema"):
        return
    if not create:
        raise no_store(engine)
    link.begin_schema_change()
    if not link.has_table("coldsnap_schema"):
        for statement in _STATEMENTS.format(binary=engine.binary_type).split(";"):
            link.execute(statement)
        link.execute("INSERT INTO coldsnap_schema VALUES (?)", VERSION)
    link.end(commit=True)


def require_version(engine: Engine, link: Link) -> None:
    """Part of every transaction, since a newer release may upgrade the tables under this one."""
    versions = [version for (version,) in link.rows("SELECT version FROM coldsnap_schema")]
    if versions != [VERSION]:
        found = ", ".join(map(str, versions)) or "none"
        raise UnsupportedFormat(
            f"{engine} has schema version {found}, and this release of coldsnap knows only "
            f"version {VERSION}: a newer schema needs a newer coldsnap"
        )
