"""Finding the logs under a Session root. Damage is noted, and hides nothing else."""

import errno
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping

import msgspec
import zstandard

from coldsnap.adapters._files import open_regular
from coldsnap.adapters.dsh import layout
from coldsnap.adapters.dsh.header import read_header
from coldsnap.adapters.dsh.labels import Labels, file_revision
from coldsnap.adapters.dsh.problems import Misplaced, problem_of, stray
from coldsnap.ports import (
    BackendError,
    Limits,
    Problem,
    SessionHeader,
    Snapshot,
    UnsupportedFormat,
)
from coldsnap.ports.base import bulk_builder

# These say that this process is in trouble, not that a file is.
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
_DESKTOP_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")
# Up to this many ids, asking each project for each is cheaper than listing every project.
_FEW_IDS = 8
_build_snapshot = bulk_builder(Snapshot)


class Log(msgspec.Struct, frozen=True, gc=False):
    """A log whose header could be read."""

    path: str
    version: int
    snapshot: Snapshot
    in_its_project: bool
    title_path: str | None
    title_revision: str | None


def projects(root: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(root) as entries:
            return list(entries)
    except FileNotFoundError:
        return []  # DSH makes the root with its first Session.


def folders_of(root: str, session_ids: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each id with each folder that has its name. Any project may hold one."""
    wanted = {layout.session_folder(session_id): session_id for session_id in session_ids}
    wanted.pop("", None)
    for project in projects(root):
        if not project.is_dir(follow_symlinks=False):
            continue
        if len(wanted) <= _FEW_IDS:
            names = [name for name in wanted if os.access(f"{project.path}/{name}", os.F_OK)]
        else:
            try:
                names = [name for name in os.listdir(project.path) if name in wanted]
            except OSError as error:
                if error.errno in _OUT_OF_RESOURCES:
                    raise
                continue
        for name in names:
            yield wanted[name], f"{project.path}/{name}"


class Scan:
    """One observation, in one thread.

    Every log is looked at anew. `known` only saves reading a file again at the same revision.
    """

    def __init__(
        self,
        root: str,
        labels: Labels,
        known: Mapping[str, Log],
        limits: Limits,
        checkpoint: Callable[[], None],
    ) -> None:
        self.problems: list[Problem] = []
        self.errors: list[tuple[str, Exception]] = []
        self._root = root
        self._labels = labels
        self._archived = labels.archived_ids()
        self._known = known
        self._limits = limits
        self._checkpoint = checkpoint
        self._zstd: zstandard.ZstdDecompressor | None = None
        self._logs: list[Log] = []

    def everything(self) -> list[Log]:
        for project in self._directories(projects(self._root)):
            try:
                with os.scandir(project.path) as entries:
                    folders = self._directories(list(entries))
            except OSError as error:
                self._pass_over(project.path, error)
                continue
            for folder in folders:
                self._visit(folder.path)
        return self._without_misplaced()

    def only(self, session_ids: Collection[str]) -> list[Log]:
        for _, folder in folders_of(self._root, session_ids):
            if os.path.islink(folder):
                self.problems.append(stray(folder, link=True))
            else:
                self._visit(folder)
        return self._without_misplaced()

    def _directories(self, entries: list[os.DirEntry[str]]) -> list[os.DirEntry[str]]:
        self._checkpoint()
        directories = []
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                directories.append(entry)
            elif entry.name not in _DESKTOP_LITTER:
                self.problems.append(stray(entry.path, link=entry.is_symlink()))
        return directories

    def _visit(self, folder: str) -> None:
        self._checkpoint()
        try:
            names = os.listdir(folder)
        except OSError as error:
            self._pass_over(folder, error)
            return
        version, logs = layout.newest_logs(names)
        for name in logs:
            path = f"{folder}/{name}"
            try:
                self._logs.append(self._look_at(path, version))
            except (OSError, BackendError) as error:
                self._pass_over(path, error)
        if not logs:
            for name in set(names) - {layout.LOCK_NAME, *_DESKTOP_LITTER}:
                if not name.endswith(".tmp"):  # A log that DSH is about to put in place.
                    self.problems.append(stray(f"{folder}/{name}", link=False))

    def _look_at(self, path: str, version: int) -> Log:
        if (log := self._known.get(path)) is None:
            return self._read(path, version)
        snapshot = log.snapshot
        if layout.revision_of(os.stat(path)) != snapshot.revision:
            return self._read(path, version)
        same_title = not log.title_path or file_revision(log.title_path) == log.title_revision
        if same_title and snapshot.archived == (snapshot.header.id in self._archived):
            return log
        return self._read(path, version)

    def _read(self, path: str, version: int) -> Log:
        if version not in layout.READABLE_VERSIONS:
            raise UnsupportedFormat(f"it has format v{version}, which is unsupported")
        with open_regular(path) as file:
            # Before the header: a write in between then shows as drift, never as agreement.
            status = os.fstat(file.fileno())
            header = read_header(file, version, self._decompressor(path), self._limits).header
        return self._describe(path, version, header, status)

    def _decompressor(self, path: str) -> zstandard.ZstdDecompressor | None:
        if not path.endswith(".zstd"):
            return None
        self._zstd = self._zstd or zstandard.ZstdDecompressor()
        return self._zstd

    def _describe(
        self, path: str, version: int, header: SessionHeader, status: os.stat_result
    ) -> Log:
        _, project, folder, _ = path.replace(os.sep, "/").rsplit("/", 3)
        if folder != layout.session_folder(header.id):
            raise _misplaced(header)
        title_path = self._labels.title_path(header.id)
        title_revision = title_path and file_revision(title_path)
        snapshot = _build_snapshot(
            {
                "header": header,
                "revision": layout.revision_of(status),
                "modified_at": status.st_mtime_ns // 1_000_000,
                "title": self._labels.title(title_path) if title_path and title_revision else None,
                "archived": header.id in self._archived,
            }
        )
        in_its_project = project == layout.project_folder(header.cwd)
        return Log(path, version, snapshot, in_its_project, title_path, title_revision)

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
        if isinstance(error, OSError) and error.errno in _OUT_OF_RESOURCES:
            raise error
        if isinstance(error, FileNotFoundError) and not os.path.islink(path):
            return  # Deleted since it was listed.
        self.problems.append(problem_of(path, error))
        self.errors.append((path, error.with_traceback(None)))


def _misplaced(header: SessionHeader) -> Misplaced:
    place = f"{layout.project_folder(header.cwd)}/{layout.session_folder(header.id)}"
    return Misplaced(f"it is misplaced: by its header it belongs in {place}")
