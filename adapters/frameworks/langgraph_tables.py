"""The tables of LangGraph's SQLite and PostgreSQL savers, read on connections of our own."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from coldsnap.adapters.frameworks.conversations import (
    TIMEOUT,
    fetch_revisions,
    open_sqlite,
    sqlite_path,
)
from coldsnap.ports._internal.text import well_formed
from coldsnap.ports.errors import BackendError, MissingExtra

# From one thread to the next through the index, so that long histories cost a listing nothing.
_EVERY_ID = """
SELECT min(thread_id) FROM checkpoints WHERE thread_id > ''
UNION ALL
SELECT (SELECT min(thread_id) FROM checkpoints WHERE thread_id > id) FROM ids WHERE id IS NOT NULL
"""
# A checkpoint's id is partly random, so no other store and no later thread has this revision.
# One statement, and so one moment. `version` is new for a row that is written again under its key.
# A subgraph that is under way writes only to its own namespace, so its newest checkpoint counts.
# Older rows need no watching: LangGraph stores the writes that a checkpoint needs before it.
_THREADS = """
WITH RECURSIVE ids (id) AS ({ids}), ends AS MATERIALIZED (
    SELECT id,
        (SELECT min(checkpoint_id) FROM checkpoints WHERE {root}) AS oldest,
        (SELECT max(checkpoint_id) FROM checkpoints WHERE {root}) AS newest
    FROM ids WHERE id <> ''
)
SELECT id, oldest || ' ' || newest || ' ' ||
    (SELECT {version} FROM checkpoints WHERE {root} AND checkpoint_id = newest) || ':' || (
        SELECT count(*) || ':' || coalesce(sum({version}), 0)
        FROM {writes} WHERE {root} AND checkpoint_id = newest
    ) || coalesce(' ' || (
        SELECT max(checkpoint_id) FROM checkpoints
        WHERE thread_id = id AND checkpoint_ns > '' AND checkpoint_id > newest
    ), '') AS revision
FROM ends WHERE newest IS NOT NULL
"""
_ROOT = "thread_id = id AND checkpoint_ns = ''"  # Subgraphs have other namespaces.

RESUME, NO_TASK = "__resume__", "00000000-0000-0000-0000-000000000000"
_CHECKPOINTS = """
SELECT checkpoint_id, checkpoint_ns, parent_checkpoint_id, {source}, coalesce({step}, 0)
FROM checkpoints WHERE thread_id = {thread}
"""
# The graph's own messages and its input, and what each task, in any namespace, was resumed with.
_WRITES = f"""
SELECT checkpoint_id, task_id, channel, type, {{value}} FROM {{writes}}
WHERE thread_id = {{thread}} AND (
    channel = '{RESUME}'
    OR checkpoint_ns = '' AND (channel = {{channel}} OR checkpoint_id IN (
        SELECT checkpoint_id FROM checkpoints
        WHERE thread_id = {{thread}} AND checkpoint_ns = '' AND {{source}} = 'input'
    ))
)
"""
_SQLITE = {
    "thread": ":thread",
    "channel": ":channel",
    "source": "json_extract(CAST(metadata AS TEXT), '$.source')",
    "step": "json_extract(CAST(metadata AS TEXT), '$.step')",
    "writes": "writes",
    "value": "value",
}
_POSTGRES = {
    "thread": "%(thread)s",
    "channel": "%(channel)s",
    "source": "metadata ->> 'source'",
    "step": "(metadata ->> 'step')::int",
    "writes": "checkpoint_writes",
    "value": "blob",
}


class Checkpoint(NamedTuple):
    """`source` is what made it: `input`, `loop` (a step), `update` or `fork`."""

    id: str
    namespace: str
    parent: str | None
    source: str | None
    step: int


class ChannelWrite(NamedTuple):
    """It is filed under the checkpoint that its step began from, and shows in the next."""

    checkpoint_id: str
    task_id: str
    channel: str
    type: str
    value: bytes


class StoredThread(NamedTuple):
    checkpoints: list[Checkpoint]
    writes: list[ChannelWrite]


class Ends(NamedTuple):
    """Checkpoints' ids. `latest` is `newest`, unless a subgraph has written since."""

    oldest: str
    newest: str
    latest: str


def ends_of(revision: str) -> Ends:
    oldest, newest, _, *rest = revision.split(" ")
    return Ends(oldest, newest, rest[0] if rest else newest)


def _stored(connection: Any, dialect: dict[str, str], thread_id: str, channel: str) -> StoredThread:
    values = {"thread": thread_id, "channel": channel}
    return StoredThread(
        list(map(Checkpoint._make, connection.execute(_CHECKPOINTS.format(**dialect), values))),
        list(map(ChannelWrite._make, connection.execute(_WRITES.format(**dialect), values))),
    )


class SqliteTables:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = sqlite_path(path)

    def revisions(self, ids: Sequence[str] | None) -> dict[str, str]:
        among = _EVERY_ID if ids is None else "SELECT DISTINCT value FROM json_each(:ids)"
        query = _THREADS.format(ids=among, root=_ROOT, version="rowid", writes="writes")
        with open_sqlite(self._path) as connection:
            return fetch_revisions(connection, query, ids)

    def thread(self, thread_id: str, channel: str) -> StoredThread:
        with open_sqlite(self._path) as connection:
            return _stored(connection, _SQLITE, thread_id, channel)


class PostgresTables:
    def __init__(self, url: str) -> None:
        try:
            from coldsnap.adapters.sql.postgres import parse_url
        except ImportError as error:
            raise MissingExtra("postgres") from error
        self._parameters = {"connect_timeout": 5, **parse_url(url)}

    def revisions(self, ids: Sequence[str] | None) -> dict[str, str]:
        among = _EVERY_ID if ids is None else "SELECT unnest(%(ids)s::text[])"
        query = _THREADS.format(
            ids=among, root=_ROOT, version="xmin::text::bigint", writes="checkpoint_writes"
        )
        storable = [each for each in ids or () if "\0" not in each and well_formed(each) == each]
        with self._connect() as connection:
            packed = f"SELECT json_object_agg(id, revision) FROM ({query}) AS threads"
            return connection.execute(packed, {"ids": storable}).fetchone()[0] or {}

    def thread(self, thread_id: str, channel: str) -> StoredThread:
        with self._connect() as connection:
            return _stored(connection, _POSTGRES, thread_id, channel)

    @contextmanager
    def _connect(self) -> Iterator[Any]:
        import psycopg

        from coldsnap.adapters.sql.postgres import describe, without_secrets

        parameters: dict[str, Any] = self._parameters
        try:
            with psycopg.connect(**parameters) as connection:
                connection.execute(f"SET LOCAL statement_timeout = '{TIMEOUT}s'")
                yield connection
        except psycopg.Error as error:
            said = f"{describe(parameters)} cannot be used: {error}"
            raise BackendError(without_secrets(said, parameters)) from error
