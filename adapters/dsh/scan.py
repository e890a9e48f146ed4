"""Finding the logs under a Session root. Damage is noted, and hides nothing else."""

import os
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping

import msgspec
import zstandard

from coldsnap.adapters._files import open_regular, read_start
from coldsnap.adapters.dsh import layout
from coldsnap.adapters.dsh.folders import OUT_OF_RESOURCES, folders_of, projects
from coldsnap.adapters.dsh.header import PEEK_BYTES, peek_header, read_header
from coldsnap.adapters.dsh.labels import Labels, file_stamp
from coldsnap.adapters.dsh.layout import Stamp, stamp_of
from coldsnap.adapters.dsh.problems import Misplaced, problem_of, stray
from coldsnap.ports import BackendError, Limits, Problem, SessionHeader, Snapshot, UnsupportedFormat
from coldsnap.ports.base import bulk_builder

_DESKTOP_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")
_FOLDERS_AT_ONCE = 64
# Longer than any file system's tick. A folder that changed more lately than this could change
# again within the same tick, and keep its stamp.
_SETTLED_NS = 3 * 10**9
_build_snapshot = bulk_builder(Snapshot)


class Log(msgspec.Struct, gc=False):
    """A log whose header could be read, and the stamps of the files that it was made from."""

    folder: str
    path: str
    version: int
    snapshot: Snapshot
    in_its_project: bool
    stamp: Stamp
    title_path: str | None
    title_stamp: Stamp | None
    folder_stamp: Stamp | None
    """While the folder has this stamp, this is its one newest log. None if that is not certain."""


class Scan:
    """One observation, in one thread.

    Every folder, log and title file is asked for its stamp. `known`, by folder, only saves
    reading again what has the same stamp.
    """

    def __init__(
        self,
        root: str,
        labels: Labels,
        known: Mapping[str, Log],
        limits: Limits,
        checkpoint: Callable[[], None],
        *,
        trust_folders: bool,
    ) -> None:
        self.problems: list[Problem] = []
        self.errors: list[tuple[str, Exception]] = []
        self._root = root
        self._labels = labels
        self._archived = labels.archived_ids()
        self._known = known
        self._limits = limits
        self._checkpoint = checkpoint
        self._settled_before = time.time_ns() - _SETTLED_NS if trust_folders else 0
        self._zstd = zstandard.ZstdDecompressor()
        self._logs: list[Log] = []

    def everything(self) -> list[Log]:
        for project in self._directories(projects(self._root)):
            try:
                with os.scandir(project) as entries:
                    folders = self._directories(list(entries))
            except OSError as error:
                self._pass_over(project, error)
                continue
            for start in range(0, len(folders), _FOLDERS_AT_ONCE):
                self._checkpoint()
                for folder in folders[start : start + _FOLDERS_AT_ONCE]:
                    self._visit(folder, self._known.get(folder))
        return self._without_misplaced()

    def only(self, session_ids: Collection[str]) -> list[Log]:
        """Uses nothing that is known: a freeze rests on these."""
        for _, folder in folders_of(self._root, session_ids):
            self._checkpoint()
            if os.path.islink(folder):
                self.problems.append(stray(folder, link=True))
            else:
                self._visit(folder, None)
        return self._without_misplaced()

    def _directories(self, entries: list[os.DirEntry[str]]) -> list[str]:
        directories = []
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                directories.append(entry.path)
            elif entry.name not in _DESKTOP_LITTER:
                self.problems.append(stray(entry.path, link=entry.is_symlink()))
        return directories

    def _visit(self, folder: str, known: Log | None) -> None:
        if known is not None and not self._is_unchanged(known):
            known = None
        try:
            status = os.stat(folder)
            if known is not None and stamp_of(status) == known.folder_stamp:
                self._logs.append(known)
                return
            names = os.listdir(folder)
        except OSError as error:
            self._pass_over(folder, error)
            return
        version, logs = layout.newest_logs(names)
        settled = len(logs) == 1 and status.st_ctime_ns < self._settled_before
        for name in logs:
            path = f"{folder}/{name}"
            try:
                log = known if known and known.path == path else self._read(folder, path, version)
            except (OSError, BackendError) as error:
                self._pass_over(path, error)
            else:
                log.folder_stamp = stamp_of(status) if settled else None
                self._logs.append(log)
        if not logs:
            for name in set(names) - {layout.LOCK_NAME, *_DESKTOP_LITTER}:
                if not name.endswith(".tmp"):  # A log that DSH is about to put in place.
                    self.problems.append(stray(f"{folder}/{name}", link=False))

    def _is_unchanged(self, log: Log) -> bool:
        return (
            file_stamp(log.path) == log.stamp
            and (log.title_path is None or file_stamp(log.title_path) == log.title_stamp)
            and (log.snapshot.header.id in self._archived) == log.snapshot.archived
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
        snapshot = _build_snapshot(
            {
                "header": header,
                "revision": layout.revision_of(status),
                "modified_at": status.st_mtime_ns // 1_000_000,
                "title": title,
                "archived": header.id in self._archived,
            }
        )
        in_its_project = project == layout.project_folder(header.cwd)
        stamps = (stamp_of(status), title_path, title_stamp, None)
        return Log(folder, path, version, snapshot, in_its_project, *stamps)

    def _header(self, path: str, status: os.stat_result, version: int) -> SessionHeader:
        zstd = self._zstd if path.endswith(".zstd") else None
        if stored := peek_header(read_start(path, status, PEEK_BYTES), version, zstd, self._limits):
            return stored.header
        with open_regular(path) as file:
            return read_header(file, version, zstd, self._limits).header

    def _without_misplaced(self) -> list[Log]:
        """A log in the wrong project is passed over, unless it makes an id ambiguous."""
        if all(log.in_its_project for log in self._logs):
            return self._logs
        counts = Counter(log.snapshot.header.id for log in self._logs)
        kept = []
        for log in self._logs:
            if log.in_its_project or counts[log.snapshot.header.id] > 1:
                kept.append(log)
            else:
                self._pass_over(log.path, _misplaced(log.snapshot.header))
        return kept

    def _pass_over(self, path: str, error: OSError | BackendError) -> None:
        if isinstance(error, OSError) and error.errno in OUT_OF_RESOURCES:
            raise error
        if isinstance(error, FileNotFoundError) and not os.path.islink(path):
            return  # Deleted since it was listed.
        self.problems.append(problem_of(path, error))
        self.errors.append((path, error.with_traceback(None)))


def _misplaced(header: SessionHeader) -> Misplaced:
    place = f"{layout.project_folder(header.cwd)}/{layout.session_folder(header.id)}"
    return Misplaced(f"it is misplaced: by its header it belongs in {place}")
