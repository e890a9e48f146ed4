"""The catalog of a large SQL store, beside the bare driver fetching the same rows twice."""

import sqlite3
import time
from contextlib import closing
from statistics import median
from typing import Any

import anyio

from coldsnap.adapters.sql import open_store
from coldsnap.adapters.sql.engine import digest_of, new_stamp
from coldsnap.adapters.sql.sessions import COLUMNS


def _connect(url: str) -> Any:
    if url.startswith("sqlite"):
        return closing(sqlite3.connect(url.removeprefix("sqlite:///")))
    import psycopg

    return psycopg.connect(url)


def _row(number: int) -> tuple[object, ...]:
    key, cwd, title = f"session-{number}", b"/srv/app-%d" % (number % 100), b"Chat %d" % number
    return digest_of(key), key.encode(), number, cwd, 0, new_stamp(), number, title, 0, 0, 0


def fill(url: str, sessions: int) -> None:
    """Straight into the table: a listing reads no events, so none are needed."""

    async def create() -> None:
        async with open_store(url):
            pass

    anyio.run(create)
    rows = list(map(_row, range(sessions)))
    marks = ", ".join(["?" if url.startswith("sqlite") else "%s"] * len(rows[0]))
    with _connect(url) as connection:
        connection.cursor().executemany(f"INSERT INTO coldsnap_sessions VALUES ({marks})", rows)
        connection.commit()


def bare_fetches(url: str) -> float:
    seconds = []
    with _connect(url) as connection:
        for _ in range(5):
            began = time.perf_counter()
            for _ in range(2):
                connection.execute(f"SELECT {COLUMNS} FROM coldsnap_sessions").fetchall()
            seconds.append(time.perf_counter() - began)
    return median(seconds)
