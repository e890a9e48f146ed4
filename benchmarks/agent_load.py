"""Claude Code and Codex homes under the mutation load, written to as those programs do it."""

import random
import shutil
import uuid
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Generic, TypeVar

from benchmarks.agent_logs import ClaudeCodeLog, CodexLog
from benchmarks.load.writer import cwd, session_id
from coldsnap import Inspection, SessionHeader, Snapshot
from coldsnap.adapters.claude_code import ClaudeCodeHome
from coldsnap.adapters.codex import CodexHome

Log = TypeVar("Log", ClaudeCodeLog, CodexLog)


def uuid_of(name: str) -> str:
    """It holds a name of up to 13 bytes, and sorts before every id that is made from a time."""
    return str(uuid.UUID(bytes=name.encode().rjust(16, b"\0")))


class NamedHome:
    """A home's ports with plain names for ids, where the agents allow only UUIDs."""

    def __init__(self, kind: str, home: ClaudeCodeHome | CodexHome) -> None:
        self._prefix, self._home = f"{kind}:", home

    def _id(self, name: str) -> str:
        return self._prefix + uuid_of(name)

    def _name(self, key: str) -> str:
        return uuid.UUID(key.removeprefix(self._prefix)).bytes.lstrip(b"\0").decode()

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


def open_agent(kind: str, place: str) -> tuple[_ClaudeCodeFiles | _CodexFiles, NamedHome]:
    """The medium for the writers, and the ports for the callers."""
    if kind == "claude-code":
        return _ClaudeCodeFiles(ClaudeCodeLog, place), _AsNotes(
            kind, ClaudeCodeHome(place, quiet_for=0)
        )
    return _CodexFiles(CodexLog, place), _AsNotes(kind, CodexHome(place, quiet_for=0))
