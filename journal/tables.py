"""The journal's tables, in SQL that SQLite and PostgreSQL share. All of it blocks.

A row is one value as JSON with a checksum, beside the columns that it is found by. Text in those
is a digest: an index entry is bounded, and PostgreSQL's text cannot hold every string.
"""

import json
import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, Generic, TypeVar
from zlib import crc32

import msgspec

from coldsnap.journal.entry import Entry
from coldsnap.journal.history import RecordState, Removal
from coldsnap.journal.kinds import (
    Block,
    Checkout,
    Day,
    Forgetting,
    ForgottenSession,
    Move,
    Place,
    RequestSize,
    TakenTurn,
)
from coldsnap.journal.review import Review
from coldsnap.journal.states import Phase
from coldsnap.ports.errors import BackendError, JournalDamaged
from coldsnap.ports.reviews import Transaction
from coldsnap.ports.sources import Problem

Stored = TypeVar("Stored")

# `serial` counts the writes. A row that says what may be sent has the serial of its last write, and
# `total` is the sum of those, so that none can be lost or put back unnoticed.
_SCHEMA = """
CREATE TABLE coldsnap_journal (
    id {binary} NOT NULL, serial BIGINT NOT NULL, total BIGINT NOT NULL
);

CREATE TABLE coldsnap_entries (
    id {binary} NOT NULL PRIMARY KEY,
    workspace {binary} NOT NULL,
    session {binary} NOT NULL,
    place BIGINT NOT NULL,
    unfinished BIGINT NOT NULL,
    waiting BIGINT NOT NULL,
    serial BIGINT NOT NULL,
    head {binary} NOT NULL,
    value {binary} NOT NULL
);
CREATE INDEX coldsnap_entries_by_workspace ON coldsnap_entries (workspace, place);
CREATE INDEX coldsnap_entries_by_session ON coldsnap_entries (session);
CREATE INDEX coldsnap_entries_by_serial ON coldsnap_entries (serial);
CREATE INDEX coldsnap_entries_unfinished ON coldsnap_entries (unfinished);
CREATE INDEX coldsnap_entries_waiting ON coldsnap_entries (waiting);

CREATE TABLE coldsnap_record_states (
    id {binary} NOT NULL PRIMARY KEY,
    workspace {binary} NOT NULL,
    present BIGINT NOT NULL,
    gone_at BIGINT NOT NULL,
    value {binary} NOT NULL
);
CREATE INDEX coldsnap_record_states_by_workspace
    ON coldsnap_record_states (workspace, present, gone_at);

CREATE TABLE coldsnap_removals (
    id {binary} NOT NULL PRIMARY KEY, workspace {binary} NOT NULL, value {binary} NOT NULL
);
CREATE INDEX coldsnap_removals_by_workspace ON coldsnap_removals (workspace);

CREATE TABLE coldsnap_forgettings (
    id {binary} NOT NULL PRIMARY KEY,
    workspace {binary} NOT NULL,
    unfinished BIGINT NOT NULL,
    serial BIGINT NOT NULL,
    value {binary} NOT NULL
);
CREATE INDEX coldsnap_forgettings_by_workspace ON coldsnap_forgettings (workspace);
CREATE INDEX coldsnap_forgettings_unfinished ON coldsnap_forgettings (unfinished);

CREATE TABLE coldsnap_places (
    id {binary} NOT NULL PRIMARY KEY,
    moved BIGINT NOT NULL,
    serial BIGINT NOT NULL,
    value {binary} NOT NULL
);
CREATE INDEX coldsnap_places_moved ON coldsnap_places (moved);

CREATE TABLE coldsnap_blocks (
    id {binary} NOT NULL PRIMARY KEY, workspace {binary} NOT NULL, value {binary} NOT NULL
);
CREATE INDEX coldsnap_blocks_by_workspace ON coldsnap_blocks (workspace);

CREATE TABLE coldsnap_forgotten_sessions (
    id {binary} NOT NULL PRIMARY KEY, serial BIGINT NOT NULL, value {binary} NOT NULL
);
CREATE TABLE coldsnap_checkouts (id {binary} NOT NULL PRIMARY KEY, value {binary} NOT NULL);
CREATE TABLE coldsnap_taken_turns (id {binary} NOT NULL PRIMARY KEY, value {binary} NOT NULL);
CREATE TABLE coldsnap_moves (id {binary} NOT NULL PRIMARY KEY, value {binary} NOT NULL);
CREATE TABLE coldsnap_days (id {binary} NOT NULL PRIMARY KEY, value {binary} NOT NULL);
CREATE TABLE coldsnap_request_sizes (id {binary} NOT NULL PRIMARY KEY, value {binary} NOT NULL)
"""

_IDS_PER_QUERY = 500
_ACCEPTED = -1  # The total by which a person accepts that rows were lost.
CONSEQUENCE = "Nothing is reviewed or forgotten until that is mended; agents still get their memory"


def create_tables(sql: Transaction, binary_type: str) -> None:
    for statement in _SCHEMA.format(binary=binary_type).split(";"):
        sql.execute(statement)
    sql.execute("INSERT INTO coldsnap_journal VALUES (?, 1, 0)", os.urandom(16))


class RowsDamaged(JournalDamaged):
    """Raised where only the tables are known. A store that is a file says more."""

    def __init__(self, fault: str) -> None:
        super().__init__(fault)
        self.fault = fault

    def __str__(self) -> str:
        return f"the journal is damaged: {self.fault}. {CONSEQUENCE}. Restore it from a backup"


def problem_of(place: str, error: BackendError) -> Problem:
    """For `coldsnap doctor`."""
    cause, _, remedy = str(error).partition(f" {CONSEQUENCE}. ")
    return Problem(
        path=place, cause=cause, remedy=remedy or "No review can run until it is mended."
    )


def key_of(text: str) -> bytes:
    return sha256(text.encode("utf-8", "surrogatepass")).digest()[:16]


def pack(value: object) -> bytes:
    fields = msgspec.to_builtins(value, enc_hook=lambda model: model.model_dump())
    # Not msgspec's JSON, which rejects the lone surrogates that a path may hold.
    text = json.dumps(fields, separators=(",", ":")).encode()
    return b"%08x%s" % (crc32(text), text)


def is_whole(stored: object) -> bool:
    return isinstance(stored, bytes) and b"%08x" % crc32(stored[8:]) == stored[:8]


def fields_of(stored: bytes) -> Any:
    if not is_whole(stored):
        raise RowsDamaged("a row does not match its checksum")
    return json.loads(stored[8:].decode())


def convert(fields: object, kind: type[Stored]) -> Stored:
    return msgspec.convert(fields, kind, dec_hook=lambda model, each: model.model_validate(each))


class Table(Generic[Stored]):
    """The values of one kind, each under its `key`, and to be found by the other `columns`."""

    def __init__(
        self,
        name: str,
        kind: type[Stored],
        key: Callable[[Stored], str],
        **columns: Callable[[Stored], str | int],
    ) -> None:
        self.name, self._kind, self._key, self._columns = f"coldsnap_{name}", kind, key, columns

    def get(self, sql: Transaction, key: str) -> Stored | None:
        return next(iter(self.where(sql, id=key)), None)

    def get_each(self, sql: Transaction, keys: Collection[str]) -> Iterator[Stored]:
        ids = list(map(key_of, keys))
        for start in range(0, len(ids), _IDS_PER_QUERY):
            some = ids[start : start + _IDS_PER_QUERY]
            yield from self._select(sql, f"id IN ({', '.join('?' * len(some))})", *some)

    def where(self, sql: Transaction, **equal: str | int) -> list[Stored]:
        return self._select(sql, _condition(equal), *map(_column, equal.values()))

    def last(self, sql: Transaction, count: int, by: str, **equal: str | int) -> list[Stored]:
        condition = f"{_condition(equal)} ORDER BY {by} DESC LIMIT {count}"
        return self._select(sql, condition, *map(_column, equal.values()))

    def put(self, sql: Transaction, value: Stored, **more: bytes | int) -> None:
        row = {name: _column(of(value)) for name, of in self._columns.items()}
        row |= {**more, "value": pack(value)}
        sql.execute(
            f"INSERT INTO {self.name} (id, {', '.join(row)}) VALUES (?{', ?' * len(row)}) "
            f"ON CONFLICT (id) DO UPDATE SET {', '.join(f'{c} = excluded.{c}' for c in row)}",
            key_of(self._key(value)),
            *row.values(),
        )

    def delete(self, sql: Transaction, **equal: str | int) -> None:
        query = f"DELETE FROM {self.name} WHERE {_condition(equal)}"
        sql.execute(query, *map(_column, equal.values()))

    def _select(self, sql: Transaction, condition: str, *values: object) -> list[Stored]:
        rows = sql.rows(f"SELECT value FROM {self.name} WHERE {condition}", *values)
        return [self._decode(fields_of(stored)) for (stored,) in rows]

    def _decode(self, fields: Any) -> Stored:
        return convert(fields, self._kind)


def _condition(columns: Collection[str]) -> str:
    return " AND ".join(f"{name} = ?" for name in columns) or "1 = 1"


def _column(value: str | int) -> bytes | int:
    return key_of(value) if isinstance(value, str) else int(value)


class Head(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What a listing needs of an entry. An edit has "" for its Session and revision."""

    id: str
    workspace_id: str
    session_id: str
    source_revision: str
    phase: Phase
    state: str | None
    attempt: int
    updated_at: int
    completed_at: int | None
    has_excluded: bool = False
    partial: bool = False
    reading: int = 0

    def covers(self, revision: str) -> bool:
        """Whether it is about all that was to review at this revision of its Session."""
        return self.source_revision == revision and not self.partial


def head_of(entry: Entry) -> Head:
    review = entry if isinstance(entry, Review) else None
    return Head(
        entry.id,
        entry.workspace.id,
        review.header.id if review else "",
        review.source_revision if review else "",
        entry.phase,
        review.outcome.state if review and review.outcome else None,
        review.attempt if review else 0,
        entry.updated_at,
        entry.completed_at,
        bool(review and review.has_excluded),
        review is not None and review.said_after is not None,
        review.reading if review else 0,
    )


@dataclass(frozen=True)
class Version:
    """Which journal this is, and how far it has got."""

    id: str
    serial: int
    total: int


def version_of(sql: Transaction) -> Version:
    match sql.rows("SELECT id, serial, total FROM coldsnap_journal"):
        case [(bytes(identity), int(serial), int(total))]:
            return Version(identity.hex(), serial, total)
    raise RowsDamaged("the table coldsnap_journal must have one row")


def begin_write(sql: Transaction) -> None:
    """Also keeps every other writer waiting until this transaction ends."""
    sql.execute("UPDATE coldsnap_journal SET serial = serial + 1")
    if version_of(sql).total == _ACCEPTED:
        sql.execute("UPDATE coldsnap_journal SET total = ?", _sum_of_serials(sql))


def require_every_row(sql: Transaction) -> None:
    if version_of(sql).total not in (_ACCEPTED, _sum_of_serials(sql)):
        raise RowsDamaged("rows were deleted, or replaced by older ones")


def _sum_of_serials(sql: Transaction) -> int:
    return sum(table.sum_of_serials(sql) for table in TABLES if isinstance(table, _SummedTable))


def verify(sql: Transaction) -> None:
    """Reads all of it."""
    require_every_row(sql)
    for table in TABLES:
        if not all(is_whole(value) for (value,) in sql.rows(f"SELECT value FROM {table.name}")):
            raise RowsDamaged(f"a row of {table.name} does not match its checksum")


class _SummedTable(Table[Stored]):
    """One whose rows count in the journal's `total`."""

    def put(self, sql: Transaction, value: Stored, **more: bytes | int) -> None:
        old = self.sum_of_serials(sql, id=self._key(value))
        sql.execute("UPDATE coldsnap_journal SET total = total + serial - ?", old)
        super().put(sql, value, serial=version_of(sql).serial, **more)

    def delete(self, sql: Transaction, **equal: str | int) -> None:
        old = self.sum_of_serials(sql, **equal)
        sql.execute("UPDATE coldsnap_journal SET total = total - ?", old)
        super().delete(sql, **equal)

    def sum_of_serials(self, sql: Transaction, **equal: str | int) -> int:
        query = f"SELECT coalesce(sum(serial), 0) FROM {self.name} WHERE {_condition(equal)}"
        return int(sql.rows(query, *map(_column, equal.values()))[0][0])


class _Entries(_SummedTable[Entry]):
    """Reviews and edits, which share a Workspace's history."""

    def put(self, sql: Transaction, value: Entry, **more: bytes | int) -> None:
        super().put(sql, value, head=pack(head_of(value)))

    def head(self, sql: Transaction, entry_id: str) -> Head | None:
        rows = sql.rows("SELECT head FROM coldsnap_entries WHERE id = ?", key_of(entry_id))
        return convert(fields_of(rows[0][0]), Head) if rows else None

    def heads_after(self, sql: Transaction, serial: int) -> list[tuple[int, Head]]:
        rows = sql.rows("SELECT serial, head FROM coldsnap_entries WHERE serial > ?", serial)
        return [(each, msgspec.convert(fields_of(head), Head)) for each, head in rows]

    def last_place(self, sql: Transaction, workspace_id: str) -> int:
        query = "SELECT max(place) FROM coldsnap_entries WHERE workspace = ?"
        return sql.rows(query, key_of(workspace_id))[0][0] or 0

    def _decode(self, fields: Any) -> Entry:
        return convert(fields, Review if "header" in fields else Entry)


def key_in(workspace_id: str, name: str) -> str:
    return f"{workspace_id} {name}"


ENTRIES = _Entries(
    "entries",
    Entry,
    lambda entry: entry.id,
    workspace=lambda entry: entry.workspace.id,
    session=lambda entry: entry.header.id if isinstance(entry, Review) else "",
    place=lambda entry: max(entry.position, entry.undo_position),
    unfinished=lambda entry: entry.write is not None,
    waiting=lambda entry: isinstance(entry, Review) and entry.waiting,
)
RECORD_STATES = Table(
    "record_states",
    RecordState,
    lambda state: key_in(state.workspace_id, state.name),
    workspace=lambda state: state.workspace_id,
    present=lambda state: state.present,
    gone_at=lambda state: state.gone_at,
)
REMOVALS = Table(
    "removals",
    Removal,
    lambda removal: key_in(removal.workspace_id, removal.digest),
    workspace=lambda removal: removal.workspace_id,
)
FORGETTINGS = _SummedTable(
    "forgettings",
    Forgetting,
    lambda forgetting: forgetting.id,
    workspace=lambda forgetting: forgetting.workspace.id,
    unfinished=lambda forgetting: forgetting.is_unfinished,
)
PLACES = _SummedTable(
    "places", Place, lambda place: place.workspace.id, moved=lambda place: bool(place.moved_to)
)
BLOCKS = Table("blocks", Block, lambda block: block.path, workspace=lambda b: b.workspace.id)
FORGOTTEN_SESSIONS = _SummedTable(
    "forgotten_sessions", ForgottenSession, lambda each: each.session_id
)
CHECKOUTS = Table("checkouts", Checkout, lambda checkout: checkout.directory)
TAKEN_TURNS = Table("taken_turns", TakenTurn, lambda turn: turn.turn_id)
MOVES = Table("moves", Move, lambda move: move.old.workspace.id)
DAYS = Table("days", Day, lambda day: "latest")
REQUEST_SIZES = Table("request_sizes", RequestSize, lambda size: size.model)

TABLES: tuple[Table[Any], ...] = (
    *(ENTRIES, RECORD_STATES, REMOVALS, FORGETTINGS, FORGOTTEN_SESSIONS),
    *(PLACES, CHECKOUTS, MOVES, BLOCKS, DAYS, REQUEST_SIZES, TAKEN_TURNS),
)
