"""The conversations of the OpenAI Agents SDK's `SQLiteSession`, as a `SessionPersistence`."""

import json
import os
import re
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from coldsnap.adapters.frameworks.conversations import (
    Conversations,
    FrameworkMessage,
    Owners,
    fetch_revisions,
    no_such,
    open_sqlite,
)
from coldsnap.ports.errors import CorruptSession

__all__ = ["AgentsSdkSessions"]

Item = dict[str, Any]

# The SDK stores a tool's failure as ordinary output, and a handoff's digest as a message.
_TOOL_FAILED = re.compile(r"An error occurred while running the tool\.|Tool '.*' timed out after ")
_HANDOFF = re.compile(r"For context, here is the conversation so far[^\n]*:\s*<")

_NOW = "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)"
# Not INSERT OR REPLACE: in a trigger, the outer statement's OR IGNORE would take its place.
_STAMP = f"""
    INSERT INTO {{stamps}} VALUES ({{row}}.session_id, hex(randomblob(16)), {_NOW})
    ON CONFLICT (session_id) DO UPDATE SET stamp = excluded.stamp, time = excluded.time;
"""


class AgentsSdkSessions(Conversations):
    """Reads the SDK's tables on connections of its own, on trio or asyncio.

    Nothing in them can be a revision: after `pop_item()` the count, the last id and `updated_at`
    are all as before. So the first call adds a table of stamps, and triggers that renew a stamp
    in the transaction of each change.

    Args:
        path: The `db_path` of the Host's `SQLiteSession`s.
        owners: Given Session ids, gives `{id: user id}`. It may be async; a plain function runs in
            a thread. A Session that it leaves out is `missing-cwd`, and never reviewed.
        secret: As for `coldsnap.user_cwd`.
        is_summary: Says which items the Host's own summarizer wrote.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        owners: Owners,
        secret: bytes = b"",
        is_summary: Callable[[Item], bool] | None = None,
        sessions_table: str = "agent_sessions",
        messages_table: str = "agent_messages",
    ) -> None:
        super().__init__(owners, secret)
        for table in (sessions_table, messages_table):
            if not table.isidentifier():
                raise ValueError(f"{table!r} is not a plain table name")
        self._path, self._is_summary = Path(path).absolute(), is_summary
        self._sessions, self._messages = sessions_table, messages_table
        self._stamps = stamps = f"coldsnap_{sessions_table}_stamps"
        new, old = (_STAMP.format(stamps=stamps, row=row) for row in ("new", "old"))
        changes = {
            f"{stamps}_create": f"INSERT ON {sessions_table} BEGIN {new}",
            f"{stamps}_add": f"INSERT ON {messages_table} BEGIN {new}",
            f"{stamps}_edit": f"UPDATE ON {messages_table} BEGIN {old} {new}",
            f"{stamps}_remove": f"DELETE ON {messages_table} BEGIN {old}",
            f"{stamps}_clear": f"DELETE ON {sessions_table} BEGIN "
            f"DELETE FROM {stamps} WHERE session_id = old.session_id;",
        }
        self._triggers = {
            name: f"CREATE TRIGGER {name} AFTER {change} END" for name, change in changes.items()
        }

    def _revisions(self, ids: Sequence[str] | None) -> dict[str, str]:
        with self._transaction() as connection:
            return self._select(connection, ids)

    def _times(self, revision: str) -> tuple[int, int | None]:
        _, created_at, modified_at = revision.split(":")
        return int(created_at or 0), int(modified_at) if modified_at else None

    def _read(self, session_id: str) -> tuple[str, list[FrameworkMessage]]:
        # Not `get_items()`, which passes over damaged items and cannot say which revision it read.
        with self._transaction() as connection:
            revision = self._select(connection, [session_id]).get(session_id)
            rows = connection.execute(
                f"SELECT id, message_data, 1000 * strftime('%s', created_at) FROM {self._messages}"
                " WHERE session_id = ? ORDER BY id",
                [session_id],
            ).fetchall()
        if revision is None:
            raise no_such(session_id)
        calls: dict[str, str] = {}
        messages: list[FrameworkMessage] = []
        for number, data, time in rows:
            try:
                item = json.loads(data)
                if item.get("type") == "compaction":
                    _backdate(messages, time, self._times(revision)[0])
                messages += self._messages_in(item, time, calls)
            except (ValueError, TypeError, AttributeError, KeyError) as error:
                where = f"row {number} of {self._messages}, in conversation {session_id!r},"
                raise CorruptSession(f"{where} is damaged, or encrypted") from error
        return revision, messages

    def _messages_in(
        self, item: Item, time: int, calls: dict[str, str]
    ) -> Iterator[FrameworkMessage]:
        kind = item.get("type") or "message"
        if kind == "message":
            role, text = item["role"], _text(item.get("content") or "")
            if _HANDOFF.match(text) or (self._is_summary and self._is_summary(item)):
                yield FrameworkMessage("summary", text, time)
            elif role in ("user", "assistant"):
                yield FrameworkMessage(role, text, time)
        elif kind.endswith("_call"):
            name = str(item.get("name") or "").strip() or kind.removesuffix("_call")
            if "call_id" in item:
                calls[item["call_id"]] = name
                yield FrameworkMessage("step", "", time)
            else:  # The provider ran it, so no output follows.
                succeeded = item.get("status") != "failed" and not item.get("error")
                yield FrameworkMessage("tool", name, time, succeeded)
        elif kind.endswith("_call_output") and item.get("call_id") in calls:
            failed = _TOOL_FAILED.match(str(item.get("output")))
            yield FrameworkMessage("tool", calls[item["call_id"]], time, not failed)

    def _select(self, connection: sqlite3.Connection, ids: Sequence[str] | None) -> dict[str, str]:
        query = (
            "SELECT session_id AS id, stamp"
            " || ':' || coalesce(1000 * strftime('%s', created_at), '')"
            " || ':' || coalesce(time, '') AS revision"
            f" FROM {self._sessions} JOIN {self._stamps} USING (session_id) WHERE session_id <> ''"
        )
        if ids is not None:
            query += " AND session_id IN (SELECT value FROM json_each(:ids))"
        return fetch_revisions(connection, query, ids)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with open_sqlite(self._path) as connection:
            # Asked each time: a migration that rebuilds a table drops its triggers, and one
            # that renames it takes them along.
            if not self._is_watched(connection):
                with connection:
                    connection.execute("BEGIN IMMEDIATE")
                    if not self._is_watched(connection):
                        self._watch(connection)
            connection.execute("BEGIN")
            yield connection

    def _is_watched(self, connection: sqlite3.Connection) -> bool:
        found = connection.execute("SELECT name, sql FROM sqlite_master WHERE type = 'trigger'")
        return self._triggers.items() <= set(found)

    def _watch(self, connection: sqlite3.Connection) -> None:
        connection.execute(
            f"CREATE TABLE IF NOT EXISTS {self._stamps}"
            " (session_id TEXT PRIMARY KEY, stamp TEXT NOT NULL, time INTEGER)"
        )
        connection.execute(
            f"INSERT OR REPLACE INTO {self._stamps} SELECT session_id, hex(randomblob(16)),"
            f" 1000 * strftime('%s', updated_at) FROM {self._sessions}"
        )
        for name, statement in self._triggers.items():
            connection.execute(f"DROP TRIGGER IF EXISTS {name}")
            connection.execute(statement)


def _backdate(messages: list[FrameworkMessage], compacted_at: int, created_at: int) -> None:
    """Give what a compaction wrote back, before its own item, the earliest date that it can have.

    Those rows are new, so old words would pass for a repetition, and bring back a removed record.
    """
    kept = len(messages)
    # Times count whole seconds, and one may end between two rows.
    while kept and (messages[kept - 1].time or 0) >= compacted_at - 1000:
        kept -= 1
    earliest = messages[kept - 1].time if kept else created_at
    messages[kept:] = [each._replace(time=earliest) for each in messages[kept:]]


def _text(content: str | list[Item]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if part.get("text"))
