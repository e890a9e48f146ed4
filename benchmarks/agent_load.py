"""Agents' homes under the mutation load, written to as those programs do it."""

import os
import random
import shutil
import sqlite3
import time
import uuid
import zlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar
from unittest.mock import patch

from benchmarks.agent_logs import ClaudeCodeLog, CodexLog, GeminiCliLog, OpenCodeLog
from benchmarks.load.writer import cwd, session_id
from coldsnap import Inspection, SessionHeader, Snapshot
from coldsnap.adapters.claude_code import ClaudeCodeHome
from coldsnap.adapters.codex import CodexHome
from coldsnap.adapters.gemini_cli import GeminiCliHome
from coldsnap.adapters.homes import holders
from coldsnap.adapters.homes.home import FileHome
from coldsnap.adapters.opencode import OpenCodeHome
from coldsnap.system.processes import RunningProgram

Log = TypeVar("Log", ClaudeCodeLog, CodexLog, GeminiCliLog, OpenCodeLog)


def uuid_of(name: str) -> str:
    """It holds a name of up to 13 bytes, and sorts before every id that is made from a time."""
    start = (zlib.crc32(name.encode()) & 0xFFFF).to_bytes(3)  # Gemini CLI names a file after it.
    return str(uuid.UUID(bytes=start + name.encode().rjust(13, b"\0")))


@contextmanager
def agent_running(kind: str, home: Path) -> Iterator[None]:
    """This process stands in for an agent that could hold any Session, so its hooks decide."""
    stand_in = [RunningProgram(os.getpid(), cwd=None)]
    with ExitStack() as stack:
        if kind in ("opencode", "gemini-cli"):
            stack.enter_context(patch.object(holders, "running_programs", lambda _: stand_in))
        if kind == "opencode":
            database = stack.enter_context(closing(sqlite3.connect(OpenCodeLog.create(home))))
            database.execute("SELECT count(*) FROM session").fetchall()
        yield


class NamedHome:
    """A home's ports with plain names for ids, where the agents allow only UUIDs."""

    def __init__(self, kind: str, home: FileHome[Any]) -> None:
        self._prefix, self._home = f"{kind}:", home

    def _id(self, name: str) -> str:
        return self._prefix + uuid_of(name)

    def _name(self, key: str) -> str:
        return uuid.UUID(key.removeprefix(self._prefix)).bytes[3:].lstrip(b"\0").decode()

    def _named(self, value: Any) -> Any:
        header: SessionHeader = value.header.model_copy(update={"id": self._name(value.header.id)})
        return value.model_copy(update={"header": header})

    async def list_snapshots(self) -> list[Snapshot]:
        return list(map(self._named, await self._home.list_snapshots()))

    async def snapshots_of(self, names: Collection[str]) -> list[Snapshot]:
        return list(map(self._named, await self._home.snapshots_of(set(map(self._id, names)))))

    async def inspect(self, name: str) -> Inspection:
        return self._named(await self._home.inspect(self._id(name)))

    async def live(self, names: Collection[str]) -> set[str]:
        return set(map(self._name, await self._home.live(set(map(self._id, names)))))


class _AsNotes(NamedHome):
    """One event for each text, which is what the oracle sums."""

    async def inspect(self, name: str) -> Inspection:
        found = await super().inspect(name)
        messages = [each.data for each in found.events if each.type.endswith("/message")]
        texts = [each.get("message", each)["content"][0]["text"] for each in messages]
        notes = [{"type": "note", "data": text} for text in texts]
        return Inspection(header=found.header, events=notes, revision=found.revision)


class _AgentFiles(ABC, Generic[Log]):
    """Each pair of texts is a turn. Like the agents, it writes only to a Session that it holds."""

    can_duplicate = True

    def __init__(self, kind: type[Log], home: str) -> None:
        self._kind: type[Log] = kind
        self._home = Path(home)
        self._rng = random.Random(0)
        self._logs: dict[int, Log] = {}
        self._holds: dict[int, ExitStack] = {}

    @abstractmethod
    def _move(self, log: Log) -> None: ...

    @abstractmethod
    def _copy_of(self, log: Log) -> Path: ...

    def _write(self, log: Log, texts: Sequence[str]) -> str:
        for user, answer in zip(texts[::2], texts[1::2], strict=True):
            log.turn(user, answer)
        if self._rng.random() < 0.1:
            self._move(log)
        return self._revision(log)

    def _revision(self, log: Log) -> str:
        return "+".join(
            f"{s.st_dev}:{s.st_ino}:{s.st_size}:{s.st_mtime_ns}:{s.st_ctime_ns}"
            for s in map(Path.stat, log.paths)
        )

    async def put(self, number: int, texts: Sequence[str]) -> str:
        if number in self._logs:
            await self.delete(number)
        name = uuid_of(session_id(number))
        with self._kind.hold(self._home, name):
            log = self._logs[number] = self._kind(self._home, cwd(number), name)
            return self._write(log, texts)

    async def append(self, number: int, first_seq: int, texts: Sequence[str]) -> str:
        log = self._logs[number]
        if self._rng.random() < 0.2:
            log.turn("This is taken back.")
            log.take_back(1)
        return self._write(log, texts)

    async def delete(self, number: int) -> None:
        log = self._logs.pop(number)
        with log.held():
            self._remove(log)

    def _remove(self, log: Log) -> None:
        for path in log.paths:
            path.unlink()

    async def set_duplicated(self, number: int, duplicated: bool) -> None:
        log = self._logs[number]
        if duplicated:
            self._copy_of(log).parent.mkdir(exist_ok=True)
            shutil.copyfile(log.path, self._copy_of(log))
        else:
            self._copy_of(log).unlink()

    async def start(self, number: int) -> bool:
        hold = ExitStack()
        try:
            hold.enter_context(self._logs[number].held())
        except BlockingIOError:
            return False
        self._holds[number] = hold
        return True

    async def stop(self, number: int) -> None:
        self._holds.pop(number).close()


class _ClaudeCodeFiles(_AgentFiles[ClaudeCodeLog]):
    def _move(self, log: ClaudeCodeLog) -> None:
        log.move(cwd(self._rng.randrange(100)))

    def _copy_of(self, log: ClaudeCodeLog) -> Path:
        return self._home / "projects" / "-srv-copies" / log.path.name


class _CodexFiles(_AgentFiles[CodexLog]):
    def _move(self, log: CodexLog) -> None:
        log.archive()

    def _copy_of(self, log: CodexLog) -> Path:
        return self._home / "sessions" / "2020" / log.path.name


class _GeminiCliFiles(_AgentFiles[GeminiCliLog]):
    def _move(self, log: GeminiCliLog) -> None:
        log.rename("What a later start adds")

    def _copy_of(self, log: GeminiCliLog) -> Path:
        (project := self._home / "tmp" / "copies").mkdir(exist_ok=True)
        return project / "chats" / f"session-{uuid.UUID(log.id).int}-{log.id[:8]}.jsonl"


class _OpenCodeRows(_AgentFiles[OpenCodeLog]):
    can_duplicate = False

    def _move(self, log: OpenCodeLog) -> None:
        log.update(time_archived=1)

    def _copy_of(self, log: OpenCodeLog) -> Path:
        raise AssertionError("an id is a primary key")

    def _revision(self, log: OpenCodeLog) -> str:
        status = log.path.stat()
        return f"{status.st_dev}:{status.st_ino}:{log.began}:{log.began}:{log.seq}"

    def _remove(self, log: OpenCodeLog) -> None:
        log.delete()
        time.sleep(0.001)  # OpenCode never uses an id again, let alone within a millisecond.


@contextmanager
def open_agent(kind: str, place: str) -> Iterator[tuple[_AgentFiles[Any], NamedHome]]:
    """The medium for the writers, and the ports for the callers."""
    medium, home = {
        "claude-code": (_ClaudeCodeFiles(ClaudeCodeLog, place), ClaudeCodeHome),
        "codex": (_CodexFiles(CodexLog, place), CodexHome),
        "gemini-cli": (_GeminiCliFiles(GeminiCliLog, place), GeminiCliHome),
        "opencode": (_OpenCodeRows(OpenCodeLog, place), OpenCodeHome),
    }[kind]
    with patch.dict(os.environ, XDG_STATE_HOME=f"{place}/state"), agent_running(kind, Path(place)):
        yield medium, _AsNotes(kind, home(place, quiet_for=0))
