"""The tables of LangGraph's SQLite and PostgreSQL savers, read on connections of our own."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from coldsnap.adapters.frameworks.conversations import TIMEOUT, fetch_revisions, open_sqlite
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
    ) AS revision
FROM ends WHERE newest IS NOT NULL
"""
_ROOT = "thread_id = id AND checkpoint_ns = ''"  # Subgraphs have other namespaces.
_PARENTS = """
SELECT checkpoint_id, parent_checkpoint_id FROM checkpoints
WHERE thread_id = {mark} AND checkpoint_ns = ''
"""
_WRITES = """
SELECT checkpoint_id, type, {value} FROM {writes}
WHERE thread_id = {mark} AND checkpoint_ns = '' AND channel = {mark}
"""


class ChannelWrite(NamedTuple):
    """It is filed under the checkpoint that its step began from, and shows in the next."""

    checkpoint_id: str
    type: str
    value: bytes


class ChannelHistory(NamedTuple):
    """Each checkpoint's parent, and the writes to one channel."""

    parents: dict[str, str | None]
    writes: list[ChannelWrite]


def ends_of(revision: str) -> tuple[str, str]:
    """The ids of the thread's oldest and newest checkpoints."""
    oldest, newest, _ = revision.split(" ", 2)
    return oldest, newest


class SqliteTables:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).absolute()

    def revisions(self, ids: Sequence[str] | None) -> dict[str, str]:
        among = _EVERY_ID if ids is None else "SELECT DISTINCT value FROM json_each(:ids)"
        query = _THREADS.format(ids=among, root=_ROOT, version="rowid", writes="writes")
        with open_sqlite(self._path) as connection:
            return fetch_revisions(connection, query, ids)

    def history(self, thread_id: str, channel: str) -> ChannelHistory:
        query = _WRITES.format(value="value", writes="writes", mark="?")
        with open_sqlite(self._path) as connection:
            parents = dict(connection.execute(_PARENTS.format(mark="?"), [thread_id]))
            writes = connection.execute(query, [thread_id, channel])
            return ChannelHistory(parents, list(map(ChannelWrite._make, writes)))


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

    def history(self, thread_id: str, channel: str) -> ChannelHistory:
        query = _WRITES.format(value="blob", writes="checkpoint_writes", mark="%s")
        with self._connect() as connection:
            parents = dict(connection.execute(_PARENTS.format(mark="%s"), [thread_id]).fetchall())
            writes = connection.execute(query, [thread_id, channel])
            return ChannelHistory(parents, list(map(ChannelWrite._make, writes)))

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
