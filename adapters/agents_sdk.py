"""The conversations of the OpenAI Agents SDK's `SQLiteSession`, as a `SessionPersistence`."""

import json
import os
import re
import shlex
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256
from typing import Any

from coldsnap.adapters.frameworks.conversations import (
    Conversations,
    FrameworkMessage,
    fetch_revisions,
    no_such,
    open_sqlite,
    sqlite_path,
)
from coldsnap.adapters.frameworks.owners import Owners
from coldsnap.ports.errors import CorruptSession
from coldsnap.ports.limits import DEFAULT_LIMITS, Limits, limit_exceeded
from coldsnap.ports.turns import Work
from coldsnap.runtime.telemetry import logger

__all__ = ["AgentsSdkSessions"]

Item = dict[str, Any]
_log = logger("frameworks")

# The SDK stores a tool's failure as ordinary output, and a handoff's digest as a message.
_TOOL_FAILED = re.compile(r"An error occurred while running the tool\.|Tool '.*' timed out after ")
_HANDOFF = re.compile(r"For context, here is the conversation so far[^\n]*:\s*<")
_REJECTED = "Tool execution was not approved."

# The SDK only adds and deletes rows, and never uses an id twice. So with the same last id, the same
# count means the same rows. The last row's time and size tell a table that was made anew.
_REVISIONS = """
SELECT s.session_id AS id,
    coalesce(1000 * strftime('%s', s.created_at), '')
    || ':' || coalesce(1000 * strftime('%s', s.updated_at), '')
    || ':{store}:' || (SELECT count(*) FROM {messages} WHERE session_id = s.session_id)
    || coalesce((
        SELECT printf(':%d:%d:%d', id, strftime('%s', created_at), length(message_data))
        FROM {messages} WHERE session_id = s.session_id ORDER BY id DESC LIMIT 1
    ), '') AS revision
FROM {sessions} AS s WHERE s.session_id <> ''
"""


class AgentsSdkSessions(Conversations):
    """Reads the SDK's tables on connections of its own, on trio or asyncio.

    It adds nothing to the database, and removes the table and triggers that release 0.2 added.

    Args:
        path: The `db_path` of the Host's `SQLiteSession`s.
        owners: Given Session ids, gives `{id: user id}`. It may be async; a plain function runs in
            a thread. A Session that it leaves out is `missing-cwd`, and never reviewed.
        secret: As for `coldsnap.user_cwd`.
        is_summary: Says which items the Host's own summarizer wrote. They stay out of reviews.
        exclude: Given an item, says whether to keep its whole turn out of reviews.
        is_rejection: Says which outputs of tool calls are the Host's own `rejection_message`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        owners: Owners,
        secret: bytes = b"",
        is_summary: Callable[[Item], bool] | None = None,
        exclude: Callable[[Item], bool] | None = None,
        is_rejection: Callable[[Item], bool] | None = None,
        sessions_table: str = "agent_sessions",
        messages_table: str = "agent_messages",
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        super().__init__(owners, secret)
        for table in (sessions_table, messages_table):
            if not table.isidentifier():
                raise ValueError(f"{table!r} is not a plain table name")
        self._path, self._is_summary, self._exclude = sqlite_path(path), is_summary, exclude
        self._messages, self._limits, self._is_rejection = messages_table, limits, is_rejection
        store = sha256(bytes(self._path)).hexdigest()[:16]  # A copy is another store.
        self._query = _REVISIONS.format(
            store=store, sessions=sessions_table, messages=messages_table
        )
        self._old_stamps: str | None = f"coldsnap_{sessions_table}_stamps"

    def _revisions(self, ids: Sequence[str] | None) -> dict[str, str]:
        with self._transaction() as connection:
            return self._select(connection, ids)

    def _times(self, revision: str) -> tuple[int, int | None]:
        created_at, modified_at, _ = revision.split(":", 2)
        return int(created_at or 0), int(modified_at) if modified_at else None

    def _read(self, session_id: str) -> tuple[str, list[FrameworkMessage]]:
        # Not `get_items()`, which passes over damaged items and cannot say which revision it read.
        with self._transaction() as connection:
            revision = self._select(connection, [session_id]).get(session_id)
            self._require_within_limits(connection, session_id)
            rows = connection.execute(
                f"SELECT id, message_data, 1000 * strftime('%s', created_at) FROM {self._messages}"
                " WHERE session_id = ? ORDER BY id",
                [session_id],
            ).fetchall()
        if revision is None:
            raise no_such(session_id)
        calls: dict[str, tuple[str, Item]] = {}
        messages: list[FrameworkMessage] = []
        for number, data, time in rows:
            try:
                item = json.loads(data)
                if item.get("type") == "compaction":
                    start = _first_written_back(messages, time)
                    _backdate(messages, start, self._times(revision)[0])
                    if self._exclude:
                        _exclude_from(messages, start)
                messages += self._messages_in(item, time, calls)
            except (ValueError, RecursionError, TypeError, AttributeError, KeyError) as error:
                where = f"row {number} of {self._messages}, in conversation {session_id!r},"
                raise CorruptSession(f"{where} is damaged, or encrypted") from error
            if self._exclude and self._exclude(item):
                messages.append(FrameworkMessage("exclusion", "", time))
        return revision, messages

    def _require_within_limits(self, connection: sqlite3.Connection, session_id: str) -> None:
        size = "length(CAST(message_data AS BLOB))"
        query = f"SELECT total({size}), max({size}) FROM {self._messages} WHERE session_id = ?"
        [(whole, largest)] = connection.execute(query, [session_id])
        subject = f"conversation {session_id!r}"
        if whole > self._limits.max_session_bytes:
            raise limit_exceeded(self._limits, "max_session_bytes", subject)
        if whole and largest > self._limits.max_event_bytes:
            raise limit_exceeded(self._limits, "max_event_bytes", f"an item of {subject}")

    def _messages_in(
        self, item: Item, time: int, calls: dict[str, tuple[str, Item]]
    ) -> Iterator[FrameworkMessage]:
        kind = item.get("type") or "message"
        if kind == "message":
            role, text = item["role"], _text(item.get("content") or "")
            # The rows that a summary retells may be deleted, and nothing tells what they held.
            # A handoff's digest keeps their `<private>` tags, but may quote a blocked input.
            if _HANDOFF.match(text):
                yield FrameworkMessage("summary", "" if self._exclude else text, time)
            elif self._is_summary and self._is_summary(item):
                yield FrameworkMessage("summary", "", time)
            elif role in ("user", "assistant"):
                yield FrameworkMessage(role, text, time)
        elif kind.endswith("_call"):
            name = str(item.get("name") or "").strip() or kind.removesuffix("_call")
            if "call_id" in item:
                calls[item["call_id"]] = name, item
                yield FrameworkMessage("step", "", time)
            else:  # The provider ran it, so no output follows.
                succeeded = item.get("status") != "failed" and not item.get("error")
                yield FrameworkMessage("tool", name, time, succeeded)
        elif kind.endswith("_call_output") and item.get("call_id") in calls:
            output = str(item.get("output"))
            # A shell's rejection, and that of a tool with an output schema, is inside an object.
            refused = _REJECTED in output[:200]
            refused |= bool(self._is_rejection and self._is_rejection(item))
            failed = refused or _TOOL_FAILED.match(output) or item.get("status") == "failed"
            name, call = calls[item["call_id"]]
            work = _work(call, item, refused=refused)
            yield FrameworkMessage("tool", name, time, not failed, work=work)

    def _select(self, connection: sqlite3.Connection, ids: Sequence[str] | None) -> dict[str, str]:
        query = self._query
        if ids is not None:
            query += " AND s.session_id IN (SELECT value FROM json_each(:ids))"
        return fetch_revisions(connection, query, ids)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with open_sqlite(self._path) as connection:
            if stamps := self._old_stamps:
                try:
                    _drop_stamps(connection, stamps)
                except sqlite3.OperationalError as error:  # Reading does not depend on it.
                    _log.warning("%s and its triggers could not be dropped: %s", stamps, error)
                self._old_stamps = None
            connection.execute("BEGIN")
            yield connection


def _work(call: Item, result: Item, *, refused: bool) -> Work:
    """Only the SDK's own tools have fields that we know."""
    match call:
        case {"type": "shell_call", "action": {"commands": [*commands]}}:
            code, output = _first_failure(result.get("output"))
            command = "\n".join(map(str, commands))
            return Work(command=command, exit_code=code, output=output, refused=refused)
        case {"type": "local_shell_call", "action": {"command": [*words]}}:
            return Work(command=shlex.join(map(str, words)), refused=refused)
        case {"type": "apply_patch_call", "operation": {"path": str(path)}}:
            code = 1 if result.get("status") == "failed" and not refused else None
            return Work(paths=(path,), exit_code=code, refused=refused)
    return Work(refused=refused)


def _first_failure(outputs: object) -> tuple[int | None, str]:
    for each in outputs if isinstance(outputs, list) else ():
        match each:
            case {"outcome": {"type": "timeout"}}:
                return -1, "timed out"
            case {"outcome": {"exit_code": int(code)}} if code:
                return int(code), f"{each.get('stdout') or ''}\n{each.get('stderr') or ''}"
    return None, ""


def _drop_stamps(connection: sqlite3.Connection, table: str) -> None:
    """Together: a trigger without its table fails every write of the Host's."""
    names = [f"{table}_{change}" for change in ("create", "add", "edit", "remove", "clear")]
    query = "SELECT type, name FROM sqlite_master WHERE name IN (SELECT value FROM json_each(?))"
    if found := connection.execute(query, [json.dumps([table, *names])]).fetchall():
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            for kind, name in found:
                connection.execute(f"DROP {kind} IF EXISTS {name}")


def _first_written_back(messages: Sequence[FrameworkMessage], compacted_at: int) -> int:
    """Where those begin that a compaction wrote back, before its own item."""
    start = len(messages)
    # Times count whole seconds, and one may end between two rows.
    while start and (messages[start - 1].time or 0) >= compacted_at - 1000:
        start -= 1
    return start


def _backdate(messages: list[FrameworkMessage], start: int, created_at: int) -> None:
    """Give what a compaction wrote back the earliest date that it can have.

    Those rows are new, so old words would pass for a repetition, and bring back a removed record.
    """
    earliest = messages[start - 1].time if start else created_at
    messages[start:] = [each._replace(time=earliest) for each in messages[start:]]


def _exclude_from(messages: list[FrameworkMessage], start: int) -> None:
    """Keep out what a compaction wrote back, since it drops the items that `exclude` goes by."""
    # It may have replaced only the newest rows, and with them the answers to older ones.
    while start and messages[start - 1].role != "assistant":
        start -= 1
    for at in reversed(range(start, len(messages))):
        if messages[at].role == "user":
            messages.insert(at + 1, FrameworkMessage("exclusion", ""))


def _text(content: str | list[Item]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if part.get("text"))
