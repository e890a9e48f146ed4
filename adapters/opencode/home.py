"""`OpenCodeHome`: the ports over a home, whose Sessions are rows of a SQLite database.

The database also holds credentials, and a log of events that keeps undone text. No query here
names either. Every call has a connection of its own, and reads in one transaction.
"""

import json
import os
import sqlite3
import stat
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import timedelta
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import msgspec

from coldsnap.adapters.homes.folders import names_in
from coldsnap.adapters.homes.holders import Candidate, PossibleHolders
from coldsnap.adapters.homes.home import (
    DEFAULT_QUIET_FOR,
    MANY_IDS,
    Damage,
    FileHome,
    Remedies,
    checkpoint,
    located,
)
from coldsnap.adapters.homes.lines import LogChanged
from coldsnap.adapters.homes.rows import Row, objects, row_of, string
from coldsnap.adapters.homes.turns import events_of
from coldsnap.adapters.opencode.conversation import OpenCodeConversation
from coldsnap.ports import (
    BackendError,
    CorruptSession,
    Inspection,
    Limits,
    SessionHeader,
    Snapshot,
    UnsupportedFormat,
)
from coldsnap.ports._internal import jsontext
from coldsnap.ports._internal.paths import absolute
from coldsnap.ports._internal.values import bulk_builder
from coldsnap.ports.limits import DEFAULT_LIMITS, limit_exceeded
from coldsnap.ports.sources import Advice, AdviceTable
from coldsnap.system.stamps import file_stamp, stat_of

PREFIX = "opencode:"
_DATABASE = "opencode.db"
_PROGRAMS = ("opencode", ".opencode", "opencode-cli")
_BUSY_SECONDS = 2
# The next runtime keeps its conversation in these.
_NEWER_TABLES = ("session_message", "session_input")

_SESSIONS = """
    SELECT id, {counter}, time_created, time_updated, directory, title, parent_id, time_archived,
        revert, permission
    FROM session
"""
# `time_updated` is no revision: parts are written after it. Each change raises `seq`. A Session
# that was imported, or last written by an older release, has none, so its rows are summed up.
_SEQ = "(SELECT seq FROM event_sequence WHERE aggregate_id = session.id)"
_SUMS = " || '+' || ".join(
    f"(SELECT count(*) || '-' || ifnull(sum(time_updated), 0) FROM {table}"
    " WHERE session_id = session.id)"
    for table in ("message", "part")
)
_LAST_WRITE = """
    SELECT max(time_updated,
        ifnull((SELECT max(time_updated) FROM part WHERE message_id = message.id), 0))
    FROM message WHERE session_id = ? ORDER BY time_created DESC, id DESC LIMIT 1
"""

_build_header, _build_snapshot = bulk_builder(SessionHeader), bulk_builder(Snapshot)


def default_home() -> str:
    return absolute(os.path.join(os.environ.get("XDG_DATA_HOME") or "~/.local/share", "opencode"))


def is_home(path: str) -> bool:
    return bool(_databases_in(path)) or os.path.isdir(f"{path}/storage/session")


def _databases_in(home: str) -> list[str]:
    """Each channel of releases has its own, and `OPENCODE_DB` names yet another."""
    names = [n for n in names_in(home) if n == _DATABASE or fnmatchcase(n, "opencode-*.db")]
    paths = {os.path.join(home, name) for name in names}
    if (named := os.environ.get("OPENCODE_DB")) and home == default_home():
        paths.update(filter(os.path.exists, [os.path.join(home, named)]))
    return sorted(paths)


class _Session(msgspec.Struct, gc=False):
    path: str
    snapshot: Snapshot
    row: tuple[Any, ...]
    """What the Snapshot was made of."""
    written: int
    revert: Row


class OpenCodeHome(FileHome[_Session]):
    """A `SessionPersistence` with lookup, and an `AgentRegistry`, over an OpenCode home.

    Ids are `opencode:<id>`. SQLite may create its `-wal` and `-shm` files; nothing else changes.
    Cancelling a call stops its thread.

    Args:
        path: Default: `$XDG_DATA_HOME/opencode`, else `~/.local/share/opencode`.
        quiet_for: Where OpenCode's processes may be out of sight, a Session counts as live for
            this many seconds after its last write.
    """

    kind = "opencode"
    agent = "OpenCode"
    default_home = staticmethod(default_home)
    is_home = staticmethod(is_home)
    advice: ClassVar[AdviceTable] = {
        "live": Advice(
            "It was written lately, and an OpenCode that may have it open is running.",
            "Quit OpenCode, or wait until the Session has been quiet for some hours.",
        ),
    }
    remedies: ClassVar[Remedies] = {
        UnsupportedFormat: "Upgrade coldsnap and OpenCode, and start OpenCode once.",
        Exception: "Try again. If it stays so, restore the database with its -wal file.",
    }

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        quiet_for: float | timedelta = DEFAULT_QUIET_FOR,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        super().__init__(path, quiet_for=quiet_for, limits=limits)
        # One server can serve any folder, but it keeps its database open.
        self._holders = PossibleHolders(
            _PROGRAMS,
            self._path,
            quiet_for=self._quiet_for,
            files=partial(_databases_in, self._path),
        )
        # Threads share this, so a listing replaces it whole.
        self._listed: Mapping[str, _Session] = {}

    def _everything(self, damage: Damage) -> list[_Session]:
        sessions = self._listed = self._find(None, damage)
        return list(sessions.values())

    def _only(self, session_ids: Collection[str], damage: Damage) -> list[_Session]:
        names = [each.removeprefix(PREFIX) for each in session_ids if each.startswith(PREFIX)]
        found = self._find(names if len(names) < MANY_IDS else None, damage)
        return [found[name] for name in found.keys() & names]

    def _find(self, names: list[str] | None, damage: Damage) -> dict[str, _Session]:
        """By OpenCode's id. Of one that is in several databases, the last to be written."""
        self._require_home()
        paths, found = _databases_in(self._path), dict[str, _Session]()
        if not paths and is_home(self._path):
            older = UnsupportedFormat("an older release kept Sessions here, which are not read")
            damage.pass_over(os.path.join(self._path, "storage"), older)
        for path in paths if names != [] else ():
            try:
                with _reading(path, self._limits) as database:
                    for session in self._sessions(database, path, names, damage):
                        other = found.get(name := session.row[0])
                        if other is None or other.written < session.written:
                            found[name] = session
            except (OSError, BackendError) as error:
                if len(paths) == 1 and not isinstance(error, FileNotFoundError):
                    raise located(path, error) from None  # Not the same as no Sessions.
                damage.pass_over(path, error)
        return found

    def _sessions(
        self, database: sqlite3.Connection, path: str, names: list[str] | None, damage: Damage
    ) -> Iterator[_Session]:
        if not (tables := _tables_of(database)):
            return  # OpenCode is just creating it.
        counter = f"ifnull({_SEQ}, {_SUMS})" if "event_sequence" in tables else _SUMS
        query = _SESSIONS.format(counter=counter)
        if names is None:
            rows = database.execute(query)
        else:
            query += "WHERE id IN (SELECT value FROM json_each(?))"
            rows = database.execute(query, [json.dumps(names)])
        status = stat_of(path)
        store = f"{status.st_dev}:{status.st_ino}:"
        for count, row in enumerate(rows):
            if count % 256 == 0:
                checkpoint()
            known = self._listed.get(row[0])
            if known and known.row == row and known.snapshot.revision.startswith(store):
                yield known
                continue
            try:
                yield _session_of(database, path, store, row)
            except CorruptSession as error:
                damage.pass_over(path, error)

    def _read(self, log: _Session, *, strict: bool) -> Inspection:
        name, header = log.row[0], log.snapshot.header
        with _reading(log.path, self._limits) as database:
            present = self._sessions(database, log.path, [name], Damage(self.remedies))
            if [each.snapshot.revision for each in present] != [log.snapshot.revision]:
                raise LogChanged("it changed while it was read")
            messages = _Messages(database, log, self._limits)
            conversation = OpenCodeConversation(log.snapshot, messages)
            unknown = conversation.unknown_rows + sum(
                database.execute(
                    f"SELECT count(*) FROM {table} WHERE session_id = ?", [name]
                ).fetchone()[0]
                for table in _tables_of(database).intersection(_NEWER_TABLES)
            )
        turns = conversation.take_turns()
        try:
            if messages.broken and (strict or not turns):
                raise CorruptSession(f"row {messages.broken} is not JSON and is passed over")
            events = events_of(turns, unknown_rows=0 if header.subagent else unknown, strict=strict)
        except BackendError as error:  # The path alone does not say which Session it is.
            raise type(error)(f"in {name}, {error}") from None
        return Inspection(header=header, events=events, revision=log.snapshot.revision)

    def _live(self, session_ids: Collection[str]) -> set[str]:
        unheld = len(session_ids) >= MANY_IDS and not self._holders.running()
        return self._holders.live(
            Candidate(log.snapshot.header.id, log.written / 1000, shows=unheld)
            for log in self._as_listed(session_ids, self._listed.values() if unheld else ())
        )

    def _liveness(self, logs: Sequence[_Session]) -> str:
        return f"OpenCode marks none as open. A Session {self._holders.describe(self.agent)}"


@contextmanager
def _reading(path: str, limits: Limits) -> Iterator[sqlite3.Connection]:
    """One read transaction, which holds up no writer, and sees what is only in the WAL."""
    # Only SQLite may open it: closing a descriptor drops the locks of all of this process.
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError("not a regular file")
    if not os.access(path, os.R_OK):
        raise PermissionError("Permission denied")
    # In a read-only folder SQLite cannot make its files. With no WAL, it does not need them.
    before = file_stamp(path)
    alone = not (os.access(os.path.dirname(path), os.W_OK) or os.path.exists(f"{path}-wal"))
    uri = f"{Path(path).as_uri()}?mode=ro&immutable={alone:d}"
    try:
        with closing(sqlite3.connect(uri, timeout=_BUSY_SECONDS, uri=True)) as database:
            database.text_factory = lambda text: text.decode(errors="replace")
            database.execute("BEGIN")
            yield database
    except sqlite3.Error as error:
        if "no such" in str(error):
            raise UnsupportedFormat(f"its tables are not those of OpenCode 1.19: {error}") from None
        if isinstance(error, sqlite3.DataError):
            raise limit_exceeded(limits, "max_event_bytes", "a row") from None
        kind = BackendError if isinstance(error, sqlite3.OperationalError) else CorruptSession
        raise kind(f"SQLite cannot read it: {error}") from None
    if alone and file_stamp(path) != before:
        raise LogChanged("it changed while it was read")


def _tables_of(database: sqlite3.Connection) -> set[str]:
    return {name for (name,) in database.execute("SELECT tbl_name FROM sqlite_master")}


def _session_of(
    database: sqlite3.Connection, path: str, store: str, row: tuple[Any, ...]
) -> _Session:
    name, counter, created, updated, cwd, title, parent, archived, revert, permission = row
    (written,) = database.execute(_LAST_WRITE, [name]).fetchone() or (updated,)
    mark = row_of(string(revert).encode()) if revert else {}
    # Without its mark, undone turns would pass for the conversation.
    if mark is None or not (
        string(name) and type(created) is type(updated) is type(written) is int
    ):
        raise CorruptSession(f"the row of Session {name!r} has no valid id, time or undo mark")
    written = max(written, updated)
    header = {
        "id": PREFIX + name,
        "created_at": created,
        "cwd": string(cwd) or None,
        "subagent": bool(parent),
    }
    snapshot = {
        "header": _build_header(header),
        "revision": f"{store}{created}:{updated}:{counter}",
        "modified_at": written,
        "title": string(title) or None,
        "archived": bool(archived),
        "automated": bool(permission) and not parent and _is_unattended(string(permission)),
    }
    return _Session(path, _build_snapshot(snapshot), row, written, mark)


def _is_unattended(permission: str) -> bool:
    """`opencode run` denies the tool that asks questions, since nobody is there to answer."""
    rules = objects((row_of(f'{{"rules":{permission}}}'.encode()) or {}).get("rules"))
    return {"permission": "question", "action": "deny", "pattern": "*"} in rules


class _Messages:
    """A Session's own messages, each with its id and its parts, within the limits.

    Undone rows stay until the next prompt. A fork's copies keep times from before it began.
    """

    def __init__(self, database: sqlite3.Connection, session: _Session, limits: Limits) -> None:
        self.broken: str | None = None
        """Afterwards: the id of the first row that was passed over."""
        self._database, self._session, self._limits = database, session, limits
        self._size = 0

    def __iter__(self) -> Iterator[tuple[str, Row, Iterator[Row]]]:
        session = self._session
        longest = self._database.getlimit(sqlite3.SQLITE_LIMIT_LENGTH)
        self._database.setlimit(
            sqlite3.SQLITE_LIMIT_LENGTH, min(longest, self._limits.max_event_bytes)
        )
        for name, created, data in self._database.execute(
            "SELECT id, time_created, CAST(data AS BLOB) FROM message WHERE session_id = ? "
            "ORDER BY time_created, id",
            [session.row[0]],
        ):
            is_undone = name == session.revert.get("messageID")
            first_undone = string(session.revert.get("partID")) if is_undone else None
            if first_undone == "":
                return
            is_inherited = isinstance(created, int) and created < session.snapshot.header.created_at
            if not is_inherited and (message := self._parsed(name, data)):
                yield name, message, self._parts(name, first_undone)
            if is_undone:
                return

    def _parts(self, message: str, first_undone: str | None) -> Iterator[Row]:
        query = "SELECT id, CAST(data AS BLOB) FROM part WHERE message_id = ? ORDER BY id"
        for name, data in self._database.execute(query, [message]):
            if name == first_undone:
                return
            if part := self._parsed(name, data):
                yield part

    def _parsed(self, name: str, data: bytes) -> Row | None:
        checkpoint()
        self._size += len(data)
        if self._size > self._limits.max_session_bytes:
            raise limit_exceeded(self._limits, "max_session_bytes", "the Session")
        if jsontext.nests_deeper(data, self._limits.max_depth):
            raise limit_exceeded(self._limits, "max_depth", "a row")
        if (row := row_of(data)) is None:
            self.broken = self.broken or name
        return row
