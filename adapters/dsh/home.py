"""`DshHome`: the ports over a DSH home."""

import os
from collections.abc import Callable, Collection, Sequence
from datetime import timedelta
from typing import NamedTuple

from coldsnap.adapters._home import DEFAULT_QUIET_FOR, FileHome, checkpoint
from coldsnap.adapters._problems import Damage
from coldsnap.adapters.dsh import layout
from coldsnap.adapters.dsh.folders import Folders
from coldsnap.adapters.dsh.labels import Labels
from coldsnap.adapters.dsh.liveness import live_sessions
from coldsnap.adapters.dsh.log import read_log
from coldsnap.adapters.dsh.problems import REMEDIES
from coldsnap.adapters.dsh.scan import Log, Scan
from coldsnap.ports import Inspection, Limits, Problem, Snapshot
from coldsnap.ports._internal.paths import absolute
from coldsnap.ports.limits import DEFAULT_LIMITS
from coldsnap.system.lock_table import is_local, why_locks_may_be_hidden

# Only a catalog asks about so many ids, and it has listed them a moment ago.
_MANY_IDS = 1000


class Diagnosis(NamedTuple):
    root: str
    sessions: int
    problems: Sequence[Problem]
    locks_hidden: str | None
    """Why a held lock might not show here; None where every one does."""
    lockless: int
    """Sessions in format v0, whose writers take no lock."""


class _Location(NamedTuple):
    """What is found out once about the place."""

    folders: Folders
    home: str | None
    labels: Labels
    locks_hidden: str | None


class DshHome(FileHome[Log]):
    """A `SessionPersistence` with lookup, and an `AgentRegistry`, over a DSH home.

    It creates no file and takes no lock. Cancelling a call stops its thread.

    Args:
        path: A home, or a Session root such as `.sessions`. Default: `$DSH_HOME`, else `~/.dsh`.
        quiet_for: Where a lock cannot show whether a Session is live, it counts as live for this
            many seconds after its last write.
    """

    remedies = REMEDIES

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        quiet_for: float | timedelta = DEFAULT_QUIET_FOR,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        place = layout.default_home() if path is None else absolute(path)
        super().__init__(place, quiet_for=quiet_for, limits=limits)
        self._found: _Location | None = None
        # Threads share it, so a listing replaces it whole and never changes it in place.
        self._known: dict[str, Log] = {}
        self._looked_up: Sequence[Log] = ()

    async def memory_root(self) -> str:
        """Where this home's memory belongs. Raises SourceNotFound if there is no home."""
        location = await self._in_thread(self._location)
        return os.path.join(location.home or layout.default_home(), "memory")

    async def list_revisions(self) -> Sequence[Snapshot]:
        """As `list_snapshots`, but the title of an unchanged log is the one last seen."""
        return await self._in_thread(
            lambda: [log.snapshot for log in self._everything(Damage(REMEDIES), titles=False)]
        )

    async def diagnose(
        self, *, read_logs: bool = True, progress: Callable[[int, int], None] | None = None
    ) -> Diagnosis:
        """Find all damage. `progress(done, total)` is called as the logs are read."""
        logs, problems = await self._examine(read_logs, progress)
        location, sessions = self._location(), len({log.session_id for log in logs})
        return Diagnosis(
            location.folders.root, sessions, problems, location.locks_hidden, _lockless(logs)
        )

    def _location(self) -> _Location:
        if self._found is None:
            root, home = layout.find_layout(self._path)
            labels = Labels(home, self._limits)
            folders = Folders(root, local=is_local(root))
            self._found = _Location(folders, home, labels, why_locks_may_be_hidden(root))
        return self._found

    def _scan(self, damage: Damage, *, titles: bool = True) -> Scan:
        location = self._location()
        return Scan(
            location.folders,
            location.labels,
            self._known,
            self._limits,
            damage,
            checkpoint,
            titles=titles,
        )

    def _everything(self, damage: Damage, *, titles: bool = True) -> list[Log]:
        scan = self._scan(damage, titles=titles)
        try:
            logs = scan.everything()
        except BaseException:
            # Or a home whose first listing outlasts a timeout would never be listed at all.
            self._known = self._known | {log.folder: log for log in scan.logs}
            raise
        self._known = {log.folder: log for log in logs}
        return logs

    def _only(self, session_ids: Collection[str], damage: Damage) -> list[Log]:
        found = self._location().folders.of(session_ids)
        logs = self._scan(damage).only(folder for _, folder in found)
        self._looked_up = logs
        return logs

    def _to_read(self, session_id: str, damage: Damage) -> list[Log]:
        # Searching every project is for observations, and a freeze makes one before and after.
        folders = [log.folder for log in self._looked_up if log.session_id == session_id]
        if len(folders) == 1 and (logs := self._scan(Damage(REMEDIES)).only(folders)):
            return logs
        return self._only([session_id], damage)

    def _read(self, log: Log, *, strict: bool) -> Inspection:
        return read_log(log.path, log.version, self._limits, checkpoint, strict=strict)

    def _live(self, session_ids: Collection[str]) -> set[str]:
        location = self._location()
        return live_sessions(
            location.folders,
            session_ids,
            locks_visible=location.locks_hidden is None,
            listed=self._known if len(session_ids) >= _MANY_IDS else {},
            quiet_for=self._quiet_for,
            checkpoint=checkpoint,
        )

    def _liveness(self, logs: Sequence[Log]) -> str:
        if hidden := self._location().locks_hidden:
            return f"uncertain, because {hidden}. So a Session also {self._guess}"
        if lockless := _lockless(logs):
            sessions = "1 Session" if lockless == 1 else f"{lockless:,} Sessions"
            return (
                f"exact from /proc/locks, except for {sessions} in format v0, "
                f"whose writers take no lock. Each of those {self._guess}"
            )
        return "exact. /proc/locks shows every lock that DSH holds here."


def _lockless(logs: Sequence[Log]) -> int:
    return sum(log.version == 0 for log in logs)
