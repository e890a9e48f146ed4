"""The frame of a source that is a folder of logs: the ports, the threads and the diagnosis."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Sequence, Set
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from anyio.from_thread import check_cancelled

from coldsnap.adapters._lines import LogChanged
from coldsnap.adapters._problems import Damage, Remedies, duplicate, located
from coldsnap.ports import BackendError, Inspection, Limits, Problem, Snapshot
from coldsnap.ports.sources import AdviceTable, Source, SourceReport
from coldsnap.runtime.threads import run_blocking

DEFAULT_QUIET_FOR = 600.0

checkpoint = check_cancelled


class Log(Protocol):
    """A stored Session that can be listed."""

    @property
    def path(self) -> str: ...
    @property
    def snapshot(self) -> Snapshot: ...


Found = TypeVar("Found", bound=Log)
Result = TypeVar("Result")


class FileHome(ABC, Generic[Found]):
    """A `SessionPersistence` with lookup, and an `AgentRegistry`, over an agent's folder.

    The abstract methods block, each in a worker thread, and call `checkpoint()` between batches.
    """

    remedies: ClassVar[Remedies]

    def __init__(self, path: str, *, quiet_for: float | timedelta, limits: Limits) -> None:
        seconds = quiet_for.total_seconds() if isinstance(quiet_for, timedelta) else quiet_for
        if not seconds >= 0:
            raise ValueError(f"quiet_for must be 0 seconds or more, not {quiet_for!r}")
        self._path = path
        self._quiet_for = seconds
        self._guess = f"counts as live for {seconds:g} seconds after its last write (--quiet-for)."
        self._limits = limits
        self._passed_over: Sequence[Problem] = ()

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
        logs, problems = await self._examine(read_logs, progress)
        return SourceReport(
            sessions=len({log.snapshot.header.id for log in logs}),
            liveness=await self._in_thread(lambda: self._liveness(logs)),
            problems=tuple(problems),
        )

    async def _examine(
        self, read_logs: bool, progress: Callable[[int, int], None] | None
    ) -> tuple[list[Found], list[Problem]]:
        logs, damage = await self._in_thread(self._list)
        counts = Counter(log.snapshot.header.id for log in logs)
        for done, log in enumerate(logs, 1):
            if counts[log.snapshot.header.id] > 1:
                damage.problems.append(duplicate(log.path, log.snapshot.header.id))
            if read_logs:
                await self._in_thread(self._check, log, damage)
            if progress is not None:
                progress(done, len(logs))
        return logs, sorted(damage.problems, key=lambda problem: problem.path)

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


def source_of(home: FileHome[Any], *, kind: str, advice: AdviceTable, memory: str | None) -> Source:
    return Source(
        kind=kind,
        sessions=home,
        agents=home,
        diagnostics=_Diagnostics(home),
        advice=advice,
        memory=memory,
    )


@dataclass(frozen=True)
class _Diagnostics:
    home: FileHome[Any]

    def passed_over(self) -> Sequence[Problem]:
        return self.home.passed_over

    async def problems_of(self, session_id: str) -> Sequence[Problem]:
        return await self.home.problems_of(session_id)

    async def report(
        self, *, read_logs: bool, progress: Callable[[int, int], None]
    ) -> SourceReport:
        return await self.home.report(read_logs=read_logs, progress=progress)
