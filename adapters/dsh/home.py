"""`DshHome`: the ports over a DSH home."""

import os
import sys
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import timedelta
from hashlib import sha256
from typing import ClassVar, NamedTuple

from coldsnap.adapters.dsh import layout
from coldsnap.adapters.dsh.layout import REMEDIES, SessionRoot
from coldsnap.adapters.dsh.log import read_log
from coldsnap.adapters.dsh.scan import DshLog, Labels, Scan
from coldsnap.adapters.homes.holders import Candidate, PossibleHolders
from coldsnap.adapters.homes.home import DEFAULT_QUIET_FOR, MANY_IDS, Damage, FileHome, checkpoint
from coldsnap.ports import Inspection, Limits, Snapshot
from coldsnap.ports.limits import DEFAULT_LIMITS
from coldsnap.ports.sources import Advice, AdviceTable, Source
from coldsnap.system.lock_table import (
    AskedLocks,
    HeldLocks,
    held_locks,
    is_local,
    why_locks_may_be_hidden,
    why_semaphores_may_be_hidden,
)
from coldsnap.system.spelling import true_spelling

_PROGRAMS = "dsh", "deepseek-harness"


class _Survey(NamedTuple):
    """What is found out once about the place."""

    folders: SessionRoot
    home: str | None
    labels: Labels
    locks_hidden: str | None


class DshHome(FileHome[DshLog]):
    """A `SessionPersistence` with lookup, and an `AgentRegistry`, over a DSH home.

    It creates no file and takes no lock. Cancelling a call stops its thread.

    Args:
        path: A home, or a Session root such as `.sessions`. Default: `$DSH_HOME`, else `~/.dsh`.
        quiet_for: Where a lock cannot show whether a Session is live, it counts as live for this
            many seconds after its last write.
    """

    kind = "dsh"
    agent = "DSH"
    default_home = staticmethod(layout.default_home)
    is_home = staticmethod(layout.is_home)
    advice: ClassVar[AdviceTable] = {
        "live": Advice(
            "An Agent has it open, or it was written a moment ago where locks cannot be seen.",
            "Close it, or quit the Host: "
            "DSH's web app keeps a Session open once it has been viewed.",
        ),
    }
    remedies = REMEDIES

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        quiet_for: float | timedelta = DEFAULT_QUIET_FOR,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        super().__init__(path, quiet_for=quiet_for, limits=limits)
        self._holders = PossibleHolders(_PROGRAMS, self._path, quiet_for=self._quiet_for)
        self._found: _Survey | None = None
        # Threads share it, so a listing replaces it whole and never changes it in place.
        self._known: dict[str, DshLog] = {}
        self._looked_up: Sequence[DshLog] = ()

    async def memory_root(self) -> str:
        """Where this home's memory belongs. Raises SourceNotFound if there is no home."""
        survey = await self._in_thread(self._survey)
        return os.path.join(survey.home or layout.default_home(), "memory")

    async def list_revisions(self) -> Sequence[Snapshot]:
        """As `list_snapshots`, but the title of an unchanged log is the one last seen."""
        return await self._in_thread(
            lambda: [log.snapshot for log in self._everything(Damage(REMEDIES), titles=False)]
        )

    async def _as_source(self) -> Source:
        memory = await self.memory_root()
        source = await super()._as_source()
        return replace(source, memory=memory, list_revisions=self.list_revisions)

    def _survey(self) -> _Survey:
        if self._found is None:
            root, home = layout.find_layout(self._path)
            labels = Labels(home, self._limits)
            folders = SessionRoot(root, local=is_local(root))
            self._found = _Survey(folders, home, labels, why_locks_may_be_hidden(root))
        return self._found

    def _scan(self, damage: Damage, *, titles: bool = True) -> Scan:
        survey = self._survey()
        return Scan(survey.folders, survey.labels, self._known, self._limits, damage, titles=titles)

    def _everything(self, damage: Damage, *, titles: bool = True) -> list[DshLog]:
        scan = self._scan(damage, titles=titles)
        try:
            logs = scan.everything()
        except BaseException:
            # Or a home whose first listing outlasts a timeout would never be listed at all.
            self._known = self._known | {log.folder: log for log in scan.logs}
            raise
        self._known = {log.folder: log for log in logs}
        return logs

    def _only(self, session_ids: Collection[str], damage: Damage) -> list[DshLog]:
        found = self._survey().folders.of(session_ids)
        logs = self._scan(damage).only(folder for _, folder in found)
        self._looked_up = logs
        return logs

    def _to_read(self, session_id: str, damage: Damage) -> list[DshLog]:
        # Searching every project is for observations, and a freeze makes one before and after.
        folders = [log.folder for log in self._looked_up if log.session_id == session_id]
        if len(folders) == 1 and (logs := self._scan(Damage(REMEDIES)).only(folders)):
            return logs
        return self._only([session_id], damage)

    def _read(self, log: DshLog, *, strict: bool) -> Inspection:
        return read_log(log.path, log.version, self._limits, checkpoint, strict=strict)

    def _live(self, session_ids: Collection[str]) -> set[str]:
        survey = self._survey()
        # The latest listing saves looking up again which format each Session has.
        listed = self._known if len(session_ids) >= MANY_IDS else {}
        held = held_locks()
        sees_locks = held is not None and not why_semaphores_may_be_hidden()
        lock_tells_all = survey.locks_hidden is None and sees_locks
        live, unclear = set(), []
        for count, (session_id, folder) in enumerate(survey.folders.of(session_ids)):
            if count % 64 == 0:
                checkpoint()
            takes_lock = (log := listed.get(folder)) is not None and log.version > 0
            try:
                if _is_locked(folder, held):
                    live.add(session_id)
                elif self._quiet_for and not (lock_tells_all and takes_lock):
                    each = _candidate(session_id, folder, sees_locks=sees_locks)
                    unclear += [] if lock_tells_all and each.shows else [each]
            except (FileNotFoundError, NotADirectoryError):
                pass
            except OSError:
                live.add(session_id)  # Doubt never reads as idle.
        return live | self._holders.live(unclear, hidden=True) if unclear else live

    def _liveness(self, logs: Sequence[DshLog]) -> str:
        guess = self._holders.describe(self.agent, hidden=True)
        if hidden := self._survey().locks_hidden or why_semaphores_may_be_hidden():
            return f"uncertain, because {hidden}. So a Session also {guess}"
        if lockless := sum(log.version == 0 for log in logs):
            sessions = "1 Session" if lockless == 1 else f"{lockless:,} Sessions"
            return (
                f"exact from DSH's locks, except for {sessions} in format v0, "
                f"whose writers take no lock. Each of those {guess}"
            )
        return "exact. The system shows every lock that DSH holds here."


def _is_locked(folder: str, held: HeldLocks | AskedLocks | None) -> bool:
    path = f"{folder}/{layout.LOCK_NAME}"
    if sys.platform == "win32":  # There, DSH holds a semaphore that is named after the path.
        from coldsnap.system.windows import semaphore_exists

        names = {os.path.abspath(path).lower(), true_spelling(path).lower()}
        digests = (sha256(name.encode(errors="replace")).hexdigest() for name in names)
        return any(semaphore_exists(f"Local\\dsh-session-lock-{each}") for each in digests)
    return held is not None and held.holds(path)


def _candidate(session_id: str, folder: str, *, sees_locks: bool) -> Candidate:
    names = os.listdir(folder)
    version, logs = layout.newest_logs(*names)
    files = [*logs, layout.LOCK_NAME] if layout.LOCK_NAME in names else logs
    written = max((os.stat(f"{folder}/{name}").st_mtime for name in files), default=0)
    return Candidate(session_id, written, shows=sees_locks and version != 0)  # v0 takes no lock.
