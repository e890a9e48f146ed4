"""The frame of a source that is an agent's folder: the ports, the threads and the damage found."""

import errno
import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence, Set
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from anyio.from_thread import check_cancelled

from coldsnap.adapters.homes.lines import LogChanged
from coldsnap.ports import (
    BackendError,
    CorruptSession,
    Inspection,
    LimitExceeded,
    Limits,
    Problem,
    Snapshot,
    SourceNotFound,
    UnsupportedFormat,
)
from coldsnap.ports._internal.paths import absolute
from coldsnap.ports.sources import AdviceTable, Source, SourceReport
from coldsnap.runtime.threads import run_blocking

DESKTOP_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")
# These say that this process is in trouble, not that a file is.
OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)

Remedies = Mapping[type[Exception], str]
"""The first that fits is given, so the last is for `Exception`."""

_GENERAL: Remedies = {
    LimitExceeded: "Raise that limit if you trust the file and have the memory.",
    PermissionError: "Run coldsnap as the user who owns the home, or mend the permissions.",
}

DEFAULT_QUIET_FOR = 600.0
# Only a catalog asks about so many ids, and it has listed them a moment ago.
MANY_IDS = 1000
# How long before an agent deletes a log that is reported.
NOTICE_DAYS = 7

checkpoint = check_cancelled


class Damage:
    """What one scan left out. A damaged file hides no other."""

    def __init__(self, remedies: Remedies) -> None:
        self.problems: list[Problem] = []
        self.empty: dict[str, str] = {}
        self.first_error: BackendError | None = None
        self._remedies = remedies

    def pass_over(self, path: str, error: Exception) -> None:
        if isinstance(error, OSError) and error.errno in OUT_OF_RESOURCES:
            raise error
        if isinstance(error, FileNotFoundError) and not os.path.islink(path):
            return  # Deleted since it was listed.
        remedies = {**_GENERAL, **self._remedies}
        remedy = next(text for kind, text in remedies.items() if isinstance(error, kind))
        self.problems.append(Problem(path=path, cause=_cause_of(error), remedy=remedy))
        self.first_error = self.first_error or located(path, error)


def located(path: str, error: Exception) -> BackendError:
    """The same kind of error, naming the file."""
    kinds = (LimitExceeded, UnsupportedFormat, CorruptSession)
    kind = next((kind for kind in kinds if isinstance(error, kind)), BackendError)
    return kind(f"{path}: {_cause_of(error)}")


def duplicate(path: str, session_id: str) -> Problem:
    cause = f"another log also has the id {session_id!r}, so neither can be frozen"
    return Problem(path=path, cause=cause, remedy="Keep one, and move the others out.")


def _cause_of(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"it cannot be read: {error.strerror or error}"
    return "it does not fit in memory" if isinstance(error, MemoryError) else str(error)


class ListedLog(Protocol):
    """A stored Session that can be listed."""

    @property
    def path(self) -> str: ...
    @property
    def snapshot(self) -> Snapshot: ...


Found = TypeVar("Found", bound=ListedLog)
Result = TypeVar("Result")


class FileHome(ABC, Generic[Found]):
    """A `SessionPersistence` with lookup, and an `AgentRegistry`, over an agent's folder.

    An agent gives the class variables and the abstract methods. Those block, each in a worker
    thread, and call `checkpoint()` between batches.
    """

    kind: ClassVar[str]
    """Its key in the table of kinds."""
    agent: ClassVar[str]
    advice: ClassVar[AdviceTable]
    remedies: ClassVar[Remedies]
    retention_setting: ClassVar[str] = ""
    """Where it has `_expiring` logs, what makes it keep them."""

    def __init__(
        self, path: str | os.PathLike[str] | None, *, quiet_for: float | timedelta, limits: Limits
    ) -> None:
        seconds = quiet_for.total_seconds() if isinstance(quiet_for, timedelta) else quiet_for
        if not seconds >= 0:
            raise ValueError(f"quiet_for must be 0 seconds or more, not {quiet_for!r}")
        self._path = self.default_home() if path is None else absolute(path)
        self._quiet_for = seconds
        self._limits = limits
        self._passed_over: Sequence[Problem] = ()

    @staticmethod
    @abstractmethod
    def default_home() -> str:
        """The absolute path that the agent itself would use."""

    @staticmethod
    @abstractmethod
    def is_home(path: str) -> bool:
        """Whether the layout there is this agent's."""

    @abstractmethod
    def _everything(self, damage: Damage) -> list[Found]: ...

    @abstractmethod
    def _only(self, session_ids: Collection[str], damage: Damage) -> list[Found]: ...

    @abstractmethod
    def _read(self, log: Found, *, strict: bool) -> Inspection:
        """With `strict`, damage that a freeze would tolerate is an error too."""

    @abstractmethod
    def _live(self, session_ids: Collection[str]) -> set[str]: ...

    @abstractmethod
    def _liveness(self, logs: Sequence[Found]) -> str:
        """How well a running Agent can be seen, as `coldsnap doctor` says it."""

    def _expiring(self, logs: Sequence[Found]) -> list[Snapshot]:
        """Those that the agent may delete within `NOTICE_DAYS`."""
        return []

    @classmethod
    @asynccontextmanager
    async def open_source(
        cls, place: str, *, quiet_for: float, limits: Limits
    ) -> AsyncIterator[Source]:
        """Raises SourceNotFound if there is no home."""
        yield await cls(place, quiet_for=quiet_for, limits=limits)._as_source()

    async def _as_source(self) -> Source:
        await self._in_thread(self._require_home)
        return Source(
            kind=self.kind,
            sessions=self,
            agents=self,
            diagnostics=_HomeDiagnostics(self),
            advice=self.advice,
        )

    def _require_home(self) -> None:
        if not os.path.isdir(self._path):
            raise SourceNotFound(f"there is no {self.agent} home at {self._path}")

    @property
    def passed_over(self) -> Sequence[Problem]:
        """What the latest listing left out."""
        return self._passed_over

    async def list_snapshots(self) -> Sequence[Snapshot]:
        return await self._in_thread(lambda: [log.snapshot for log in self._list()[0]])

    async def snapshots_of(self, session_ids: Collection[str]) -> Sequence[Snapshot]:
        logs = await self._in_thread(lambda: self._only(session_ids, Damage(self.remedies)))
        return [log.snapshot for log in logs]

    async def inspect(self, session_id: str) -> Inspection:
        return await self._in_thread(lambda: self._inspect(session_id))

    async def live(self, session_ids: Collection[str]) -> Set[str]:
        return await self._in_thread(lambda: self._live(session_ids))

    async def problems_of(self, session_id: str) -> Sequence[Problem]:
        """Why a Session that has files is not listed."""
        damage = Damage(self.remedies)
        await self._in_thread(lambda: self._only([session_id], damage))
        return damage.problems

    async def report(
        self, *, read_logs: bool = True, progress: Callable[[int, int], None] | None = None
    ) -> SourceReport:
        """Find all damage. `progress(done, total)` is called as the logs are read."""
        logs, damage = await self._in_thread(self._list)
        counts = Counter(log.snapshot.header.id for log in logs)
        for done, log in enumerate(logs, 1):
            if counts[log.snapshot.header.id] > 1:
                damage.problems.append(duplicate(log.path, log.snapshot.header.id))
            if read_logs:
                await self._in_thread(self._check, log, damage)
            if progress is not None:
                progress(done, len(logs))
        return SourceReport(
            sessions=len(counts),
            liveness=await self._in_thread(self._liveness, logs),
            problems=tuple(sorted(damage.problems, key=lambda problem: problem.path)),
            empty={key: path for key, path in damage.empty.items() if key not in counts},
            expiring=tuple(await self._in_thread(self._expiring, logs)),
            retention_setting=self.retention_setting,
        )

    async def _in_thread(self, work: Callable[..., Result], *arguments: object) -> Result:
        try:
            return await run_blocking(work, *arguments)
        except OSError as error:
            raise located(error.filename or self._path, error) from error

    def _list(self) -> tuple[list[Found], Damage]:
        damage = Damage(self.remedies)
        logs = self._everything(damage)
        self._passed_over = tuple(damage.problems)
        return logs, damage

    def _as_listed(self, session_ids: Collection[str], listed: Iterable[Found]) -> list[Found]:
        """As `_only`, for a guess at liveness: those in `listed` get no further look."""
        wanted = set(session_ids)
        known = [log for log in listed if log.snapshot.header.id in wanted]
        wanted.difference_update(log.snapshot.header.id for log in known)
        return known + self._only(wanted, Damage(self.remedies))

    def _to_read(self, session_id: str, damage: Damage) -> list[Found]:
        return self._only([session_id], damage)

    def _inspect(self, session_id: str) -> Inspection:
        damage = Damage(self.remedies)
        logs = self._to_read(session_id, damage)
        if not logs and damage.first_error is not None:
            raise damage.first_error
        if len(logs) != 1:
            raise BackendError(f"Session {session_id!r} has {len(logs) or 'no'} logs")
        try:
            return self._read(logs[0], strict=False)
        except BackendError as error:
            raise located(logs[0].path, error) from None

    def _check(self, log: Found, damage: Damage) -> None:
        try:
            self._read(log, strict=True)
        except LogChanged:
            pass  # In use, not damaged.
        except (BackendError, OSError, MemoryError) as error:
            damage.pass_over(log.path, error)


@dataclass(frozen=True)
class _HomeDiagnostics:
    home: FileHome[Any]

    def passed_over(self) -> Sequence[Problem]:
        return self.home.passed_over

    async def problems_of(self, session_id: str) -> Sequence[Problem]:
        return await self.home.problems_of(session_id)

    async def report(
        self, *, read_logs: bool, progress: Callable[[int, int], None]
    ) -> SourceReport:
        return await self.home.report(read_logs=read_logs, progress=progress)
