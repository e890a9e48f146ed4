"""A test's own way into a database, past the store."""

import sqlite3
from contextlib import closing, contextmanager

import anyio

from tests.postgres import wait_for

CWD = "/srv/shop"


def note(text="hello"):
    return [{"type": "note", "data": {"text": text}}]


async def write(store, session_id="s1", events=None, **options):
    async with store.run(session_id, **{"cwd": CWD, **options}) as session:
        await session.append(note() if events is None else events)


async def texts(store, session_id="s1"):
    return [event.data["text"] for event in (await store.sessions.inspect(session_id)).events]


async def revision(store, session_id="s1"):
    [snapshot] = await store.sessions.snapshots_of([session_id])
    return snapshot.revision


async def is_live(store, session_id="s1"):
    return bool(await store.agents.live([session_id]))


async def until(condition, seconds=20):
    """Wait for something that happens outside this process. `condition` may be async."""
    with anyio.fail_after(seconds):
        while not (await seen if hasattr(seen := condition(), "__await__") else seen):  # noqa: ASYNC110
            await anyio.sleep(0.02)


async def until_nobody_is_live(store, ids=("s1",)):
    async def nobody():
        return not await store.agents.live(ids)

    await until(nobody, seconds=5)


class SqliteDatabase:
    def __init__(self, path):
        self.path = path
        self.url = f"sqlite:///{path}"

    def connect(self):
        return closing(sqlite3.connect(self.path, isolation_level=None))

    def sql(self, query, *values):
        with self.connect() as connection:
            return connection.execute(query, values).fetchall()

    @contextmanager
    def locked(self, table):
        """Writes wait for the length of the block."""
        with self.connect() as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield

    def copy(self):
        other = SqliteDatabase(self.path.with_name("copy.db"))
        self.sql("VACUUM INTO ?", str(other.path))
        return other

    def cut_claims(self):
        self.path.with_name(f"{self.path.name}-live").unlink()


class PostgresDatabase:
    def __init__(self, server, url):
        self.server = server
        self.url = url
        self.name = url.rpartition("/")[2]

    def sql(self, query, *values):
        with self.server.connect(self.url) as connection:
            cursor = connection.execute(query.replace("?", "%s"), values or None)
            return cursor.fetchall() if cursor.description else []

    def empty(self):
        self.sql(
            f"ALTER DATABASE {self.name} RESET ALL;"
            " DROP SCHEMA IF EXISTS public, other CASCADE; CREATE SCHEMA public"
        )
        wait_for(lambda: not self.connections(), "an earlier test's connections to end")

    @contextmanager
    def locked(self, table):
        """Every use of the table waits for the length of the block."""
        with self.server.connect(self.url) as connection:
            connection.execute(f"BEGIN; LOCK TABLE {table}")
            yield
            connection.close()

    def copy(self):
        return PostgresDatabase(self.server, self.server.create_database(f"TEMPLATE {self.name}"))

    def cut_claims(self):
        self.sql(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_locks JOIN pg_database d"
            " ON d.oid = database WHERE locktype = 'advisory' AND datname = current_database()"
        )

    def connections(self, condition="true"):
        [(count,)] = self.sql(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
            f" AND application_name = 'coldsnap' AND {condition}"
        )
        return count

    def waiting(self):
        return self.connections("wait_event_type = 'Lock'")
