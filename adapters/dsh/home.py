"""`DshHome`: the ports over a home, each call in a worker thread."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Sequence, Set
from datetime import timedelta
from typing import NamedTuple, TypeVar

from anyio.from_thread import check_cancelled

from coldsnap.adapters.dsh import layout, problems
from coldsnap.adapters.dsh.labels import Labels
from coldsnap.adapters.dsh.liveness import live_sessions
from coldsnap.adapters.dsh.locks import is_local, why_locks_may_be_hidden
from coldsnap.adapters.dsh.log import LogChanged, read_log
from coldsnap.adapters.dsh.scan import Log, Scan
from coldsnap.ports import BackendError, Inspection, Limits, Problem, Snapshot
from coldsnap.ports.identity import absolute
from coldsnap.ports.limits import DEFAULT_LIMITS
from coldsnap.ports.threads import run_blocking

Result = TypeVar("Result")

DEFAULT_QUIET_FOR = 600.0
# Only a catalog asks about so many ids, and it has listed them a moment ago.
_A_CATALOG = 1000


class Diagnosis(NamedTuple):
    root: str
    sessions: int
    problems: Sequence[Problem]
    locks_hidden: str | None
    """Why a held lock might not show here; None where every one does."""
    lockless: int
    """Sessions in format v0, whose writers take no lock."""


class _Site(NamedTuple):
    """What is found out once about the place."""

    root: str
    home: str | None
    labels: Labels
    locks_hidden: str | None
    local: bool
    """The file system's times come from this machine's clock."""


class DshHome:
    """A `SessionPersistence` with lookup, and an `AgentRegistry`, over a DSH home.

    It creates no file and takes no lock. Cancelling a call stops its thread.

    Args:
        path: A home, or a Session root such as `.sessions`. Default: `$DSH_HOME`, else `~/.dsh`.
        quiet_for: Where a lock cannot show whether a Session is live, it counts as live for this
            many seconds after its last write.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        quiet_for: float | timedelta = DEFAULT_QUIET_FOR,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        seconds = quiet_for.total_seconds() if isinstance(quiet_for, timedelta) else quiet_for
        if not seconds >= 0:
            raise ValueError(f"quiet_for must be 0 seconds or more, not {quiet_for!r}")
        self._path = layout.default_home() if path is None else absolute(path)
        self._quiet_for = seconds
        self._limits = limits
        self._found: _Site | None = None
        # Threads share these, so each is replaced whole by a listing and never changed in place.
        self._known: dict[str, Log] = {}
        self._passed_over: Sequence[Problem] = ()

    @property
    def passed_over(self) -> Sequence[Problem]:
        """What the latest listing left out."""
        return self._passed_over

    async def memory_root(self) -> str:
        """Where this home's memory belongs. Raises SourceNotFound if there is no home."""
        site = await self._in_thread(self._site)
        return os.path.join(site.home or layout.default_home(), "memory")

    async def list_snapshots(self) -> Sequence[Snapshot]:
        return await self._in_thread(lambda: [log.snapshot for log in self._list()])

    async def snapshots_of(self, session_ids: Collection[str]) -> Sequence[Snapshot]:
        logs = await self._in_thread(lambda: self._scan().only(session_ids))
        return [log.snapshot for log in logs]

    async def inspect(self, session_id: str) -> Inspection:
        return await self._in_thread(lambda: self._inspect(session_id))

    async def live(self, session_ids: Collection[str]) -> Set[str]:
        return await self._in_thread(lambda: self._live(session_ids))

    async def diagnose(
        self, *, read_logs: bool = True, progress: Callable[[int, int], None] | None = None
    ) -> Diagnosis:
        """Find all damage. `progress(done, total)` is called as the logs are read."""
        logs = await self._in_thread(self._list)
        found = list(self._passed_over)
        counts = Counter(log.snapshot.header.id for log in logs)
        for done, log in enumerate(logs, 1):
            if counts[log.snapshot.header.id] > 1:
                found.append(problems.duplicate(log.path, log.snapshot.header.id))
            if read_logs:
                found += await run_blocking(self._damage_in, log)
            if progress is not None:
                progress(done, len(logs))
        found.sort(key=lambda problem: problem.path)
        site, lockless = self._site(), sum(log.version == 0 for log in logs)
        return Diagnosis(site.root, len(counts), found, site.locks_hidden, lockless)

    async def problems_of(self, session_id: str) -> Sequence[Problem]:
        """Why a Session that has a folder is not listed."""

        def look() -> list[Problem]:
            scan = self._scan()
            scan.only([session_id])
            return scan.problems

        return await self._in_thread(look)

    async def _in_thread(self, work: Callable[[], Result]) -> Result:
        try:
            return await run_blocking(work)
        except OSError as error:
            raise problems.located(error.filename or self._path, error) from error

    def _site(self) -> _Site:
        if self._found is None:
            root, home = layout.find_layout(self._path)
            labels = Labels(home, self._limits)
            self._found = _Site(root, home, labels, why_locks_may_be_hidden(root), is_local(root))
        return self._found

    def _scan(self) -> Scan:
        site = self._site()
        return Scan(
            site.root,
            site.labels,
            self._known,
            self._limits,
            check_cancelled,
            trust_folders=site.local,
        )

    def _list(self) -> list[Log]:
        scan = self._scan()
        logs = scan.everything()
        self._known = {log.folder: log for log in logs}
        self._passed_over = tuple(scan.problems)
        return logs

    def _inspect(self, session_id: str) -> Inspection:
        scan = self._scan()
        logs = scan.only([session_id])
        if not logs and scan.errors:
            raise problems.located(*scan.errors[0])
        if len(logs) != 1:
            raise BackendError(f"Session {session_id!r} has {len(logs) or 'no'} logs")
        try:
            return read_log(logs[0].path, logs[0].version, self._limits, check_cancelled)
        except BackendError as error:
            raise problems.located(logs[0].path, error) from None

    def _live(self, session_ids: Collection[str]) -> set[str]:
        site = self._site()
        return live_sessions(
            site.root,
            session_ids,
            locks_visible=site.locks_hidden is None,
            listed=self._known if len(session_ids) >= _A_CATALOG else {},
            quiet_for=self._quiet_for,
            checkpoint=check_cancelled,
        )

    def _damage_in(self, log: Log) -> list[Problem]:
        try:
            read_log(log.path, log.version, self._limits, check_cancelled, strict=True)
        except (LogChanged, FileNotFoundError):
            pass  # In use, not damaged.
        except (BackendError, OSError, MemoryError) as error:
            return [problems.problem_of(log.path, error)]
        return []
