"""Finding the logs under a Session root. Damage is noted, and hides nothing else."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

import msgspec
import zstandard

from coldsnap.adapters._problems import DESKTOP_LITTER, Damage
from coldsnap.adapters.dsh import layout
from coldsnap.adapters.dsh.folders import Folders
from coldsnap.adapters.dsh.header import PEEK_BYTES, peek_header, read_header
from coldsnap.adapters.dsh.labels import Labels
from coldsnap.adapters.dsh.problems import Misplaced, stray
from coldsnap.ports import BackendError, Limits, SessionHeader, Snapshot, UnsupportedFormat
from coldsnap.ports._internal.values import bulk_builder
from coldsnap.system.files import open_regular, read_start
from coldsnap.system.stamps import Stamp, file_stamp, is_settled, revision_of, stamp_of

_FOLDERS_AT_ONCE = 64
_build_snapshot = bulk_builder(Snapshot)


class Log(msgspec.Struct, gc=False):
    """A log whose header could be read, and the stamps of the files that it was made from."""

    folder: str
    path: str
    version: int
    snapshot: Snapshot
    session_id: str
    archived: bool
    """As in the snapshot, which a listing need not touch: that would miss the CPU's cache."""
    in_its_project: bool
    stamp: Stamp
    title_path: str | None
    title_stamp: Stamp | None
    folder_stamp: Stamp | None
    """While the folder has this stamp, this is its one newest log. None if that is not certain."""


class Scan:
    """One observation, in one thread.

    Every folder and log is asked for its stamp, and with `titles` every title file. `known`, by
    folder, only saves reading again what has the same stamp.
    """

    def __init__(
        self,
        folders: Folders,
        labels: Labels,
        known: Mapping[str, Log],
        limits: Limits,
        damage: Damage,
        checkpoint: Callable[[], None],
        *,
        titles: bool,
    ) -> None:
        self._titles = titles
        self._damage = damage
        self._folders = folders
        self._labels = labels
        self._archived = labels.archived_ids()
        self._known = known
        self._limits = limits
        self._checkpoint = checkpoint
        self._began = time.time_ns()
        self._zstd = zstandard.ZstdDecompressor()
        self.logs: list[Log] = []
        """Those found so far."""

    def everything(self) -> list[Log]:
        projects = self._folders.projects()
        self._damage.problems += projects.strays
        for project in projects.folders.values():
            try:
                sessions = self._folders.sessions(project)
            except OSError as error:
                self._damage.pass_over(project, error)
                continue
            self._damage.problems += sessions.strays
            folders = list(sessions.folders.values())
            for start in range(0, len(folders), _FOLDERS_AT_ONCE):
                self._checkpoint()
                for folder in folders[start : start + _FOLDERS_AT_ONCE]:
                    self._visit(folder, self._known.get(folder))
        self._folders.keep_only(projects.folders.values())
        return self._without_misplaced()

    def only(self, folders: Iterable[str]) -> list[Log]:
        """Uses no log that is known: a freeze rests on these."""
        for folder in folders:
            self._checkpoint()
            if os.path.islink(folder):
                self._damage.problems.append(stray(folder, link=True))
            else:
                self._visit(folder, None)
        return self._without_misplaced()

    def _visit(self, folder: str, known: Log | None) -> None:
        if known is not None and not self._is_unchanged(known):
            known = None
        try:
            status = os.stat(folder)
            if known is not None and stamp_of(status) == known.folder_stamp:
                self.logs.append(known)
                return
            names = os.listdir(folder)
        except OSError as error:
            self._damage.pass_over(folder, error)
            return
        version, logs = layout.newest_logs(*names)
        settled = len(logs) == 1 and self._folders.local and is_settled(status, self._began)
        for name in logs:
            path = f"{folder}/{name}"
            try:
                log = known if known and known.path == path else self._read(folder, path, version)
            except (OSError, BackendError) as error:
                self._damage.pass_over(path, error)
            else:
                log.folder_stamp = stamp_of(status) if settled else None
                self.logs.append(log)
        if not logs:
            for name in set(names) - {layout.LOCK_NAME, *DESKTOP_LITTER}:
                if not name.endswith(".tmp"):  # A log that DSH is about to put in place.
                    self._damage.problems.append(stray(f"{folder}/{name}", link=False))

    def _is_unchanged(self, log: Log) -> bool:
        title_path = log.title_path if self._titles else None
        return (
            file_stamp(log.path) == log.stamp
            and (title_path is None or file_stamp(title_path) == log.title_stamp)
            and (log.session_id in self._archived) == log.archived
        )

    def _read(self, folder: str, path: str, version: int) -> Log:
        if version not in layout.READABLE_VERSIONS:
            raise UnsupportedFormat(f"it has format v{version}, which is unsupported")
        # Before the header: a write in between then shows as drift, never as agreement.
        status = os.stat(path)
        header = self._header(path, status, version)
        _, project, name = folder.replace(os.sep, "/").rsplit("/", 2)
        if name != layout.session_folder(header.id):
            raise _misplaced(header)
        title_path = self._labels.title_path(header.id)
        title_stamp, title = self._labels.title(title_path) if title_path else (None, None)
        archived = header.id in self._archived
        snapshot = _build_snapshot(
            {
                "header": header,
                "revision": revision_of(status),
                "modified_at": status.st_mtime_ns // 1_000_000,
                "title": title,
                "archived": archived,
            }
        )
        in_its_project = project == layout.project_folder(header.cwd)
        stamps = (stamp_of(status), title_path, title_stamp, None)
        return Log(folder, path, version, snapshot, header.id, archived, in_its_project, *stamps)

    def _header(self, path: str, status: os.stat_result, version: int) -> SessionHeader:
        zstd = self._zstd if path.endswith(".zstd") else None
        if stored := peek_header(read_start(path, status, PEEK_BYTES), version, zstd, self._limits):
            return stored.header
        with open_regular(path) as file:
            return read_header(file, version, zstd, self._limits).header

    def _without_misplaced(self) -> list[Log]:
        """A log in the wrong project is passed over, unless it makes an id ambiguous."""
        if all(log.in_its_project for log in self.logs):
            return self.logs
        counts = Counter(log.session_id for log in self.logs)
        kept = []
        for log in self.logs:
            if log.in_its_project or counts[log.session_id] > 1:
                kept.append(log)
            else:
                self._damage.pass_over(log.path, _misplaced(log.snapshot.header))
        return kept


def _misplaced(header: SessionHeader) -> Misplaced:
    place = f"{layout.project_folder(header.cwd)}/{layout.session_folder(header.id)}"
    return Misplaced(f"it is misplaced: by its header it belongs in {place}")
