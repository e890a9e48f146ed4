"""Writes logs as the agents do, for the benchmarks and the tests."""

import json
import os
import re
import sqlite3
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

import psutil
import zstandard

from coldsnap.connections import Connections, SessionReport
from coldsnap.system.files import state_folder

Row = dict[str, Any]


def timestamp(moment: datetime | None = None) -> str:
    moment = (moment or datetime.now(UTC)).astimezone(UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def lock_whole(file: IO[str]) -> None:
    """Exclusive, tried once, and held until the file is closed."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 2**31 - 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _own_start() -> str:
    """As Claude Code states when its process began."""
    if sys.platform == "linux":
        return Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19]
    began = psutil.Process().create_time()
    if sys.platform == "win32":
        return str(int((began + 11644473600) * 10**7))
    return time.asctime(time.gmtime(began))


def _append(path: Path, rows: list[Row]) -> None:
    text = "".join(
        json.dumps(row, ensure_ascii=False, separators=(",", ":")) + "\n" for row in rows
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab", buffering=0) as file:
        file.write(text.encode("utf-8", "backslashreplace"))


class ClaudeCodeLog:
    """A transcript, which its first row creates."""

    def __init__(
        self, home: Path, cwd: str | Path, id: str | None = None, *, version: str = "2.1.358"
    ) -> None:
        self.home, self.cwd, self.version = Path(home), str(cwd), version
        self.id = id or str(uuid.uuid4())
        self.session_id = f"claude-code:{self.id}"
        self.leaf: str | None = None
        self._before_turns: list[str | None] = []
        (self.home / "sessions").mkdir(parents=True, exist_ok=True)

    @property
    def path(self) -> Path:
        return self.home / "projects" / re.sub("[^A-Za-z0-9]", "-", self.cwd) / f"{self.id}.jsonl"

    @property
    def paths(self) -> list[Path]:
        return [self.path]

    def write(self, *rows: Row) -> None:
        _append(self.path, list(rows))

    def row(self, type: str, **fields: Any) -> Row:
        """A row of the tree, which hangs from the one made last."""
        parent, self.leaf = self.leaf, str(uuid.uuid4())
        row = {"parentUuid": parent, "isSidechain": False, "type": type, "uuid": self.leaf}
        where = {"cwd": self.cwd, "sessionId": self.id, "version": self.version}
        return row | {"timestamp": timestamp(), "userType": "external"} | where | fields

    def user(self, content: Any, **fields: Any) -> Row:
        return self.row("user", message={"role": "user", "content": content}, **fields)

    def assistant(self, content: Any, message: Row | None = None, **fields: Any) -> Row:
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        stop = "tool_use" if blocks[-1]["type"] == "tool_use" else "end_turn"
        body = {"id": f"msg_{uuid.uuid4().hex}", "role": "assistant", "model": "a-model"}
        body |= {"content": blocks, "stop_reason": stop}
        return self.row("assistant", message=body | (message or {}), **fields)

    def turn(self, user: str, answer: str = "Noted.", *, tool_output: str | None = None) -> None:
        self._before_turns.append(self.leaf)
        rows = [self.user(user)]
        if tool_output is not None:
            call = f"toolu_{uuid.uuid4().hex}"
            result = {"type": "tool_result", "tool_use_id": call, "content": tool_output}
            rows += [
                self.assistant([{"type": "tool_use", "id": call, "name": "Bash", "input": {}}])
            ]
            rows += [self.user([result])]
        self.write(*rows, self.assistant(answer))

    def take_back(self, turns: int) -> None:
        """It shows in the file with the next turn."""
        self.leaf = self._before_turns[-turns]
        del self._before_turns[-turns:]

    def move(self, cwd: str | Path) -> None:
        old, self.cwd = self.path, str(cwd)
        self.path.parent.mkdir(exist_ok=True)
        old.rename(self.path)
        self.write({"type": "relocated", "relocatedCwd": self.cwd, "sessionId": self.id})

    def rename(self, title: str) -> None:
        self.write({"type": "custom-title", "customTitle": title, "sessionId": self.id})

    def held(self, **fields: Any) -> AbstractContextManager[Path]:
        return self.hold(self.home, self.id, **fields)

    @staticmethod
    @contextmanager
    def hold(home: Path, id: str, **fields: Any) -> Iterator[Path]:
        """Lists this process as having the Session open."""
        entry = {"pid": os.getpid(), "sessionId": id, "procStart": _own_start()} | fields
        # A real process holds one Session. This one may hold several, so each needs another name.
        path = home / "sessions" / f"{uuid.uuid4().int % 10**12}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".tmp").write_text(json.dumps(entry))
        path.with_suffix(".tmp").rename(path)
        try:
            yield path
        finally:
            path.unlink()


def rising_id() -> str:
    """As a UUID of version 7, it sorts by time."""
    milliseconds, rest = divmod(time.time_ns(), 10**6)
    bits = milliseconds << 80 | 7 << 76 | 2 << 62 | rest << 40 | uuid.uuid4().int % 2**40
    return str(uuid.UUID(int=bits))


class CodexLog:
    """A paginated rollout. `meta` goes into its header."""

    def __init__(
        self,
        home: Path,
        cwd: str | Path,
        id: str | None = None,
        *,
        began: datetime | None = None,
        **meta: Any,
    ) -> None:
        self.home, self.cwd, self.id = Path(home), str(cwd), id or rising_id()
        self.session_id = f"codex:{self.id}"
        self.paths: list[Path] = []
        self._meta = meta
        self._ordinal = 0
        self._before_turns: list[Row] = []
        self._begin(self.id, began or datetime.now(), {})

    @property
    def path(self) -> Path:
        return self.paths[-1]

    def _begin(self, rollout_id: str, moment: datetime, meta: Row) -> None:
        self._rollout_id = rollout_id
        name = self.id if rollout_id == self.id else f"{self.id}_{rollout_id}"
        day = self.home / "sessions" / f"{moment:%Y/%m/%d}"
        self.paths.append(day / f"rollout-{moment:%Y-%m-%dT%H-%M-%S}-{name}.jsonl")
        header = {"id": self.id, "timestamp": timestamp(moment), "cwd": self.cwd, "source": "cli"}
        header |= {"originator": "codex_cli_rs", "cli_version": "0.167.0"}
        header |= {"model_provider": "mock", "history_mode": "paginated"}
        self.write(("session_meta", header | self._meta | meta))

    def write(self, *rows: tuple[str, Row]) -> None:
        """Each is a type and a payload."""
        _append(
            self.path,
            [
                {"timestamp": timestamp(), "ordinal": ordinal, "type": type, "payload": payload}
                for ordinal, (type, payload) in enumerate(rows, self._ordinal)
            ],
        )
        self._ordinal += len(rows)

    @staticmethod
    def event(type: str, **fields: Any) -> tuple[str, Row]:
        return "event_msg", {"type": type} | fields

    @staticmethod
    def response(type: str, **fields: Any) -> tuple[str, Row]:
        return "response_item", {"type": type} | fields

    def item(self, type: str, **fields: Any) -> tuple[str, Row]:
        item = {"type": type, "id": str(uuid.uuid4())} | fields
        return self.event("item_completed", thread_id=self.id, turn_id="turn", item=item)

    def message(self, text: str, kind: str | None = "user.text") -> tuple[str, Row]:
        """One in the user's role. Old releases give no `kind`."""
        marks = {"internal_chat_message_metadata_passthrough": {"content_item_kinds": [kind]}}
        content = [{"type": "input_text", "text": text}]
        return self.response("message", role="user", content=content, **marks if kind else {})

    def user(self, text: str) -> list[tuple[str, Row]]:
        content = [{"type": "text", "text": text}]
        return [self.message(text), self.item("UserMessage", content=content)]

    def answer(self, text: str, phase: str | None = "final_answer") -> tuple[str, Row]:
        return self.item("AgentMessage", content=[{"type": "Text", "text": text}], phase=phase)

    def turn(self, user: str, answer: str = "Noted.", *, tool_output: str | None = None) -> None:
        base = {"thread_id": self._rollout_id, "end_ordinal_exclusive": self._ordinal}
        self._before_turns.append(base | {"end_byte_offset": self.path.stat().st_size})
        rows = [self.event("task_started", turn_id="turn"), *self.user(user)]
        if tool_output is not None:
            call = f"call_{self._ordinal}"
            rows += [self.response("function_call", name="shell", arguments="{}", call_id=call)]
            rows += [self.response("function_call_output", call_id=call, output=tool_output)]
        self.write(*rows, self.answer(answer), self.event("task_complete", turn_id="turn"))

    def take_back(self, turns: int) -> None:
        """A revert, which begins another file."""
        base = self._before_turns[-turns]
        del self._before_turns[-turns:]
        self._ordinal = base["end_ordinal_exclusive"] if self._before_turns else 0
        meta = {"history_base": base} if self._before_turns else {}
        self._begin(rising_id(), datetime.now(), meta)

    def archive(self) -> None:
        (folder := self.home / "archived_sessions").mkdir(exist_ok=True)
        self.paths = [path.rename(folder / path.name) for path in self.paths]

    def compress(self) -> None:
        for at, path in enumerate(self.paths):
            self.paths[at] = path.with_suffix(".jsonl.zst")
            path.with_suffix(".tmp").write_bytes(zstandard.compress(path.read_bytes()))
            path.with_suffix(".tmp").rename(self.paths[at])
            path.unlink()

    def rename(self, title: str) -> None:
        row = {"id": self.id, "thread_name": title, "updated_at": timestamp()}
        _append(self.home / "session_index.jsonl", [row])

    def held(self) -> AbstractContextManager[Path]:
        return self.hold(self.home, self.id)

    @staticmethod
    @contextmanager
    def hold(home: Path, id: str) -> Iterator[Path]:
        (folder := home / "thread-writer-locks").mkdir(parents=True, exist_ok=True)
        with (path := folder / f"{id}.lock").open("a") as lock:
            lock_whole(lock)
            try:
                yield path
            finally:
                if sys.platform == "win32":
                    lock.close()
                with suppress(FileNotFoundError):
                    path.unlink()


def _now() -> int:
    return time.time_ns() // 10**6


@contextmanager
def _reported(session_id: str) -> Iterator[Path]:
    """As the hooks of an agent that gives no other sign of an open Session."""
    connections = Connections(state_folder() / "hooks")
    connections.save_report(session_id, SessionReport("/"))
    try:
        yield connections.folder
    finally:
        connections.save_report(session_id, SessionReport("/", ended_at=_now()))


class GeminiCliLog:
    """A chat. `header` goes into its first row."""

    def __init__(self, home: Path, cwd: str | Path, id: str | None = None, **header: Any) -> None:
        self.home, self.cwd, self.id = Path(home), str(cwd), id or str(uuid.uuid4())
        self.session_id = f"gemini-cli:{self.id}"
        project = self.home / "tmp" / Path(cwd).name
        self.path = project / "chats" / f"session-2026-03-01T12-00-{self.id[:8]}.jsonl"
        while self.path.exists():  # Only made-up ids begin alike.
            self.path = self.path.with_name(f"session-{time.time_ns()}-{self.id[:8]}.jsonl")
        self.paths = [self.path]
        self._prompts: list[str] = []
        project.mkdir(parents=True, exist_ok=True)
        if not (project / ".project_root").exists():
            (staged := project / f".{self.id}").write_text(self.cwd)
            staged.rename(project / ".project_root")
        first = {"sessionId": self.id, "startTime": timestamp(), "kind": "main"} | header
        self.write(first, self.user("<session_context>\nThis is the Gemini CLI.</session_context>"))

    def write(self, *rows: Row) -> None:
        _append(self.path, list(rows))

    @staticmethod
    def message(type: str, content: Any, **fields: Any) -> Row:
        row = {"id": str(uuid.uuid4()), "timestamp": timestamp(), "type": type}
        return row | {"content": content} | fields

    def user(self, *texts: str, **fields: Any) -> Row:
        return self.message("user", [{"text": text} for text in texts], **fields)

    def reply(self, text: str, **fields: Any) -> Row:
        return self.message("gemini", text, model="a-model", **fields)

    def call(self, name: str, args: Row, status: str = "success", **response: str) -> Row:
        result = [{"functionResponse": {"name": name, "response": response}}]
        call = {"name": name, "args": args, "status": status, "result": result}
        return self.reply("", toolCalls=[call])

    def turn(self, user: str, answer: str = "Noted.", *, tool_output: str | None = None) -> None:
        rows = [self.user(user)]
        self._prompts.append(rows[0]["id"])
        if tool_output is not None:
            rows += [self.call("run_shell_command", {}, output=tool_output)]
        self.write(*rows, self.reply(answer), {"$set": {"lastUpdated": timestamp()}})

    def take_back(self, turns: int) -> None:
        self.write({"$rewindTo": self._prompts[-turns]})
        del self._prompts[-turns:]

    def rename(self, title: str) -> None:
        """As a later start does."""
        self.write({"$set": {"summary": title}})

    def held(self) -> AbstractContextManager[Path]:
        return self.hold(self.home, self.id)

    @staticmethod
    def hold(home: Path, id: str) -> AbstractContextManager[Path]:
        return _reported(f"gemini-cli:{id}")


_OPENCODE_TABLES = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE session (id TEXT PRIMARY KEY, parent_id, directory, title, revert, permission,
        time_created, time_updated, time_archived);
    CREATE TABLE message (id TEXT PRIMARY KEY, session_id TEXT, time_created, time_updated, data);
    CREATE TABLE part (id TEXT PRIMARY KEY, message_id TEXT, session_id TEXT, time_updated, data);
    CREATE TABLE event_sequence (aggregate_id TEXT PRIMARY KEY, seq);
    CREATE TABLE session_message (session_id);
    CREATE INDEX message_order ON message (session_id, time_created, id);
    CREATE INDEX part_order ON part (message_id, id);
    CREATE INDEX part_session ON part (session_id);
"""


class OpenCodeLog:
    """A Session's rows, in those columns that coldsnap reads. `columns` are of its own row."""

    def __init__(self, home: Path, cwd: str | Path, id: str | None = None, **columns: Any) -> None:
        self.home, self.cwd, self.id = Path(home), str(cwd), id or f"ses_{uuid.uuid4().hex}"
        self.session_id = f"opencode:{self.id}"
        self.path = self.create(self.home)
        self.paths = [self.path]
        self.size = 0
        self.prompts: list[str] = []
        self.began = _now()
        row = {"id": self.id, "directory": self.cwd, "title": "", "time_created": self.began}
        row |= {"time_updated": self.began} | columns
        with self.change() as database:
            marks = ", ".join("?" * len(row))
            database.execute(
                f"INSERT INTO session ({', '.join(row)}) VALUES ({marks})", [*row.values()]
            )

    @staticmethod
    def create(home: Path) -> Path:
        if not (path := home / "opencode.db").exists():
            home.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(staged := home / uuid.uuid4().hex)) as database:
                database.executescript(_OPENCODE_TABLES)
            with suppress(FileExistsError):  # Another writer was first.
                os.link(staged, path)
            staged.unlink()
        return path

    @contextmanager
    def change(self) -> Iterator[sqlite3.Connection]:
        """One event. As in OpenCode, it need not touch the Session's `time_updated`."""
        database = sqlite3.connect(self.path, timeout=60, isolation_level=None)
        with closing(database), database:
            database.executescript("PRAGMA synchronous = OFF; BEGIN IMMEDIATE")
            (self.seq,) = database.execute(
                "INSERT INTO event_sequence VALUES (?, 0) "
                "ON CONFLICT DO UPDATE SET seq = seq + 1 RETURNING seq",
                [self.id],
            ).fetchone()
            yield database

    def write(self, *messages: tuple[Row, list[Row]], time: int | None = None) -> None:
        """Each is a message with its parts. A reply is to the last prompt."""
        with self.change() as database:
            self._finish_undo(database)
            for message, parts in messages:
                name, created = f"msg_{rising_id()}", time or _now()
                self.prompts += [name] * (message["role"] == "user")
                data = {"time": {"created": created}, "parentID": self.prompts[-1]} | message
                row = [name, self.id, created, _now(), text := json.dumps(data)]
                database.execute("INSERT INTO message VALUES (?, ?, ?, ?, ?)", row)
                self.size += len(text)
                for part in parts:
                    row = [f"prt_{rising_id()}", name, self.id, _now(), text := json.dumps(part)]
                    database.execute("INSERT INTO part VALUES (?, ?, ?, ?, ?)", row)
                    self.size += len(text)

    def _finish_undo(self, database: sqlite3.Connection) -> None:
        query = "SELECT json_extract(revert, '$.messageID') FROM session WHERE id = ?"
        if first := database.execute(query, [self.id]).fetchone()[0]:
            for table, column in ("message", "id"), ("part", "message_id"):
                query = f"DELETE FROM {table} WHERE session_id = ? AND {column} >= ?"
                database.execute(query, [self.id, first])
            database.execute("UPDATE session SET revert = NULL WHERE id = ?", [self.id])

    @staticmethod
    def user(text: str, **fields: Any) -> tuple[Row, list[Row]]:
        return {"role": "user"}, [{"type": "text", "text": text} | fields]

    @staticmethod
    def reply(text: str, **fields: Any) -> tuple[Row, list[Row]]:
        return {"role": "assistant", "finish": "stop"} | fields, [{"type": "text", "text": text}]

    @staticmethod
    def call(
        tool: str, given: Row, status: str = "completed", **state: Any
    ) -> tuple[Row, list[Row]]:
        part = {"type": "tool", "tool": tool, "state": {"status": status, "input": given} | state}
        return {"role": "assistant", "finish": "tool-calls"}, [part]

    def exchange(
        self, user: str, answer: str, tool_output: str | None = None
    ) -> list[tuple[Row, list[Row]]]:
        calls = [] if tool_output is None else [self.call("bash", {}, output=tool_output)]
        return [self.user(user), *calls, self.reply(answer)]

    def turn(self, user: str, answer: str = "Noted.", *, tool_output: str | None = None) -> None:
        self.write(*self.exchange(user, answer, tool_output))

    def update(self, **columns: Any) -> None:
        with self.change() as database:
            for name, value in columns.items():
                database.execute(f"UPDATE session SET {name} = ? WHERE id = ?", [value, self.id])

    def take_back(self, turns: int) -> None:
        """The rows stay until the next prompt."""
        self.update(revert=json.dumps({"messageID": self.prompts[-turns]}))
        del self.prompts[-turns:]

    def rename(self, title: str) -> None:
        self.update(title=title)

    def delete(self) -> None:
        with self.change() as database:
            for table, column in [
                ("session", "id"),
                ("message", "session_id"),
                ("part", "session_id"),
                ("event_sequence", "aggregate_id"),
            ]:
                database.execute(f"DELETE FROM {table} WHERE {column} = ?", [self.id])

    def held(self) -> AbstractContextManager[Path]:
        return self.hold(self.home, self.id)

    @staticmethod
    def hold(home: Path, id: str) -> AbstractContextManager[Path]:
        return _reported(f"opencode:{id}")


AgentLog = ClaudeCodeLog | CodexLog | GeminiCliLog | OpenCodeLog
