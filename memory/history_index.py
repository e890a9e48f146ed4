"""The file in which past turns are searched: a cache, private to the user. All of it blocks.

It is filled under one `stamp`, which stands for all the rules of what is kept out, and is emptied
when that changes. Whoever takes a Session out changes the `epoch`, so that a search which began
before, and may have read turns that are now forgotten, can neither write nor answer.
"""

import json
import os
import secrets
import sqlite3
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from coldsnap.ports._internal.paths import absolute
from coldsnap.ports.errors import BackendError
from coldsnap.system.files import make_folders, xdg_folder

_SCHEMA = (
    "CREATE TABLE state (stamp TEXT, epoch TEXT)",
    "CREATE TABLE sessions (id BLOB PRIMARY KEY, kind, workspace, created_at, revision BLOB)",
    "CREATE TABLE turns (id INTEGER PRIMARY KEY, session BLOB, number INT, time INT, said TEXT)",
    "CREATE INDEX turns_by_session ON turns (session, number)",
    # It is given finished terms, and must only split them at the spaces.
    "CREATE VIRTUAL TABLE words USING fts5(terms, tokenize = \"ascii tokenchars '.+#_-'\")",
)
_PATIENCE = 10.0


class Superseded(Exception):
    """The index was emptied, or lost a Session, after this search began."""


class IndexedSession(NamedTuple):
    kind: str
    workspace_id: str
    created_at: int
    revision: str


class IndexedTurn(NamedTuple):
    """`said` has each speaker with their text. A Session's turns are numbered from 1."""

    session_id: str
    number: int
    time: int | None
    said: Sequence[Sequence[str]]


def index_folder() -> Path:
    return Path(xdg_folder("XDG_CACHE_HOME", "~/.cache"), "history")


def erase_indexes() -> None:
    """Empty them all, since a copy of a forgotten turn can be in any Session of any Workspace."""
    # Also the default place: agents start their MCP servers without the user's XDG variables.
    for folder in {index_folder(), Path(absolute("~/.cache/coldsnap/history"))}:
        for path in folder.glob("*.sqlite"):
            with suppress(Superseded), _transaction(path) as sql:
                _empty(sql, stamp="")


class HistoryIndex:
    """One search's use of the file. Each method raises Superseded if it must start again."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._epoch = ""
        self._stamp = ""

    def begin(self) -> None:
        """Call it before the journal is read: a later forgetting then changes the epoch."""
        with _transaction(self._path) as sql:
            self._stamp, self._epoch = _state(sql) or ("", _empty(sql, stamp=""))

    def require_stamp(self, stamp: str) -> None:
        if stamp != self._stamp:
            with self._current() as sql:
                self._stamp, self._epoch = stamp, _empty(sql, stamp)

    def sweep(self, stays: Callable[[str, IndexedSession], bool]) -> dict[str, IndexedSession]:
        """Erase each Session but those that stay, and give those by id."""
        with self._current() as sql:
            rows = sql.execute("SELECT * FROM sessions")
            held = {
                _text(key): IndexedSession(kind, workspace_id, created_at, _text(revision))
                for key, kind, workspace_id, created_at, revision in rows
            }
            if gone := [key for key, session in held.items() if not stays(key, session)]:
                for key in gone:
                    _delete(sql, key)
                    del held[key]
                _purge(sql)
                self._epoch = secrets.token_hex(16)
                sql.execute("UPDATE state SET epoch = ?", [self._epoch])
            return held

    def put(self, sessions: Mapping[str, IndexedSession], turns: Sequence[IndexedTurn]) -> None:
        """These Sessions now hold exactly these turns."""
        from coldsnap.memory.terms import terms  # Forgetting does not pay for its patterns.

        words = [" ".join(terms("\n".join(text for _, text in turn.said))) for turn in turns]
        texts = [json.dumps(turn.said, ensure_ascii=False) for turn in turns]
        with self._current() as sql:
            before = {said for key in sessions for said in _delete(sql, key)}
            for key, (kind, workspace_id, created_at, revision) in sessions.items():
                row = _bytes(key), kind, workspace_id, created_at, _bytes(revision)
                sql.execute("INSERT INTO sessions VALUES (?, ?, ?, ?, ?)", row)
            for turn, said, found in zip(turns, texts, words, strict=True):
                values = _bytes(turn.session_id), turn.number, turn.time, said
                added = sql.execute("INSERT INTO turns VALUES (NULL, ?, ?, ?, ?)", values)
                sql.execute(
                    "INSERT INTO words (rowid, terms) VALUES (?, ?)", (added.lastrowid, found)
                )
            if not before.issubset(texts):  # As when a turn was taken back.
                _purge(sql)

    def search(
        self,
        terms: Collection[str],
        shorter: Collection[str],
        among: Container[str],
        since: int | None,
        limit: int,
    ) -> list[IndexedTurn]:
        """The best turns of those Sessions, by BM25 and then the newest, without copies.

        Those that have only `shorter` words come last, however rare such a word is.
        """
        # A word scores by both of these, so one that only starts with it has half the weight.
        phrases = [f'"{term}"' for term in terms]
        phrases += [f'"{term}"{"*" * (len(term) >= 4 and term.isalpha())}' for term in terms]
        own = " OR ".join(phrases)
        wider = " OR ".join([own, *(f'"{term}"' for term in shorter)])
        found: dict[object, IndexedTurn] = {}
        ranking = (
            "SELECT turns.id, session FROM words JOIN turns ON turns.id = words.rowid "
            "WHERE words MATCH ? AND (?2 IS NULL OR time >= ?2) "
            "ORDER BY turns.id NOT IN (SELECT rowid FROM words WHERE words MATCH ?3), "
            "bm25(words), time DESC, session, number DESC"
        )
        with self._current() as sql:
            for row, key in sql.execute(ranking, [wider, since, own]).fetchall():
                if len(found) == limit:
                    break
                if _text(key) in among:
                    (turn,) = _turns(sql, "id = ?", row)
                    found.setdefault((turn.time, repr(turn.said)), turn)
        return list(found.values())

    def turns_of(self, session_id: str) -> list[IndexedTurn]:
        with self._current() as sql:
            return _turns(sql, "session = ? ORDER BY number", _bytes(session_id))

    @contextmanager
    def _current(self) -> Iterator[sqlite3.Connection]:
        with _transaction(self._path) as sql:
            if _state(sql) != (self._stamp, self._epoch):
                raise Superseded
            yield sql


@contextmanager
def _transaction(path: Path) -> Iterator[sqlite3.Connection]:
    """No connection outlives it, so the file can be deleted at any other time, on any system."""
    try:
        try:
            make_folders(path.parent)
            # Only a new file is opened here: a close would drop other threads' locks on an old one.
            with suppress(FileExistsError):
                os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
            sql = sqlite3.connect(path, timeout=_PATIENCE, isolation_level=None)
            with closing(sql), sql:
                # What is deleted is overwritten, and the file shrinks. Nothing spills elsewhere.
                sql.execute("PRAGMA secure_delete = ON")
                sql.execute("PRAGMA temp_store = MEMORY")
                if not path.stat().st_size:
                    sql.execute("PRAGMA auto_vacuum = FULL")
                sql.execute("BEGIN IMMEDIATE")
                yield sql
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise
            path.unlink(missing_ok=True)
            raise Superseded from error
    except (OSError, sqlite3.Error) as error:
        raise BackendError(f"the history index {path} cannot be used: {error}") from error


def _state(sql: sqlite3.Connection) -> tuple[str, str] | None:
    """The stamp and the epoch, unless the file is new."""
    exists = sql.execute("SELECT 1 FROM sqlite_master WHERE name = 'state'").fetchall()
    return sql.execute("SELECT stamp, epoch FROM state").fetchone() if exists else None


def _empty(sql: sqlite3.Connection, stamp: str) -> str:
    """Gives the new epoch."""
    for table in "words", "turns", "sessions", "state":
        sql.execute(f"DROP TABLE IF EXISTS {table}")
    for statement in _SCHEMA:
        sql.execute(statement)
    sql.execute("INSERT INTO state VALUES (?, ?)", (stamp, epoch := secrets.token_hex(16)))
    return epoch


def _delete(sql: sqlite3.Connection, session_id: str) -> list[str]:
    """Gives what its turns said."""
    key = [_bytes(session_id)]
    rows = sql.execute("SELECT id, said FROM turns WHERE session = ?", key).fetchall()
    sql.executemany("DELETE FROM words WHERE rowid = ?", [(row,) for row, _ in rows])
    sql.execute("DELETE FROM turns WHERE session = ?", key)
    sql.execute("DELETE FROM sessions WHERE id = ?", key)
    return [said for _, said in rows]


def _purge(sql: sqlite3.Connection) -> None:
    """FTS5 only marks a row as deleted. Its terms stay until the segments are merged."""
    sql.execute("INSERT INTO words (words) VALUES ('optimize')")


def _turns(sql: sqlite3.Connection, condition: str, value: object) -> list[IndexedTurn]:
    rows = sql.execute(f"SELECT session, number, time, said FROM turns WHERE {condition}", [value])
    return [IndexedTurn(_text(key), n, time, json.loads(said)) for key, n, time, said in rows]


def _bytes(text: str) -> bytes:
    """An id may come from a file's name, and so hold what SQLite's text cannot."""
    return text.encode("utf-8", "surrogatepass")


def _text(stored: bytes) -> str:
    return stored.decode("utf-8", "surrogatepass")
