"""Finding the logs under a Session root. Damage is noted, and hides nothing else."""

import os
import re
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import zstandard

from coldsnap.adapters.dsh import layout
from coldsnap.adapters.dsh.layout import Misplaced, SessionRoot, stray
from coldsnap.adapters.dsh.log import PEEK_BYTES, peek_header, read_header
from coldsnap.adapters.homes.home import DESKTOP_LITTER, Damage, checkpoint
from coldsnap.ports import BackendError, Limits, SessionHeader, Snapshot, UnsupportedFormat
from coldsnap.ports._internal import jsontext
from coldsnap.ports._internal.text import well_formed
from coldsnap.ports._internal.values import bulk_builder
from coldsnap.system.files import open_regular, read_start
from coldsnap.system.stamps import Stamp, file_stamp, is_settled, revision_of, stamp_of, stat_of

_CACHEABLE_ID = re.compile(r"[A-Za-z0-9_-]+")
_MAX_BYTES = 16 << 20

_FOLDERS_AT_ONCE = 64
_build_snapshot = bulk_builder(Snapshot)


class _Cell(msgspec.Struct, gc=False):
    val: str | None


class _CachedRows(msgspec.Struct, gc=False):
    title: _Cell


class _CachedRecord(msgspec.Struct, gc=False):
    rows: _CachedRows


class _TitleFile(msgspec.Struct, gc=False):
    record: _CachedRecord


_decode_title_file = msgspec.json.Decoder(_TitleFile).decode


class Labels:
    """Titles and archive flags, from the files in which DSH caches them.

    They decide nothing, so one that cannot be read is simply absent.
    """

    def __init__(self, home: str | None, limits: Limits) -> None:
        self._storages = home and os.path.join(home, "storages")
        self._limits = limits
        self._archived: tuple[Stamp | None, frozenset[str]] = (None, frozenset())

    def title_path(self, session_id: str) -> str | None:
        if self._storages and _CACHEABLE_ID.fullmatch(session_id):
            return f"{self._storages}/session_projcache/sessions/{session_id}.json"
        return None

    def title(self, path: str) -> tuple[Stamp | None, str | None]:
        """The title, and the stamp of the file that it was read from."""
        stamp, text = _read_cache(path)
        try:
            return stamp, _decode_title_file(text).record.rows.title.val if text else None
        except (msgspec.DecodeError, ValueError, RecursionError):
            title = self._dig(text, "record", "rows", "title", "val")
            return stamp, well_formed(title) if isinstance(title, str) else None

    def archived_ids(self) -> frozenset[str]:
        if not self._storages:
            return frozenset()
        path = f"{self._storages}/workspace.json"
        known, ids = self._archived
        if file_stamp(path) != known:
            stamp, text = _read_cache(path)
            listed = self._dig(text, "global", "archivedSessionIds")
            listed = listed if isinstance(listed, list) else []
            ids = frozenset(entry for entry in listed if isinstance(entry, str))
            self._archived = (stamp, ids)
        return ids

    def _dig(self, text: bytes, *keys: str) -> Any:
        if jsontext.nests_deeper(text, self._limits.max_depth):
            return None
        try:
            value = jsontext.decode(text.removeprefix(b"\xef\xbb\xbf"))
        except (ValueError, RecursionError):
            return None
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value


def _read_cache(path: str) -> tuple[Stamp | None, bytes]:
    try:
        status = stat_of(path)
        return stamp_of(status), read_start(path, status, min(status.st_size, _MAX_BYTES))
    except OSError:
        return None, b""


class DshLog(msgspec.Struct, gc=False):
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
        folders: SessionRoot,
        labels: Labels,
        known: Mapping[str, DshLog],
        limits: Limits,
        damage: Damage,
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
        self._began = time.time_ns()
        self._zstd = zstandard.ZstdDecompressor()
        self.logs: list[DshLog] = []
        """Those found so far."""

    def everything(self) -> list[DshLog]:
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
                checkpoint()
                for folder in folders[start : start + _FOLDERS_AT_ONCE]:
                    self._visit(folder, self._known.get(folder))
        self._folders.keep_only(projects.folders.values())
        return self._without_misplaced()

    def only(self, folders: Iterable[str]) -> list[DshLog]:
        """Uses no log that is known: a freeze rests on these."""
        for folder in folders:
            checkpoint()
            if os.path.islink(folder):
                self._damage.problems.append(stray(folder, link=True))
            else:
                self._visit(folder, None)
        return self._without_misplaced()

    def _visit(self, folder: str, known: DshLog | None) -> None:
        if known is not None and not self._is_unchanged(known):
            known = None
        try:
            status = stat_of(folder)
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

    def _is_unchanged(self, log: DshLog) -> bool:
        title_path = log.title_path if self._titles else None
        return (
            file_stamp(log.path) == log.stamp
            and (title_path is None or file_stamp(title_path) == log.title_stamp)
            and (log.session_id in self._archived) == log.archived
        )

    def _read(self, folder: str, path: str, version: int) -> DshLog:
        if version not in layout.READABLE_VERSIONS:
            raise UnsupportedFormat(f"it has format v{version}, which is unsupported")
        # Before the header: a write in between then shows as drift, never as agreement.
        status = stat_of(path)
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
                "automated": False,
            }
        )
        in_its_project = project == layout.project_folder(header.cwd)
        stamps = (stamp_of(status), title_path, title_stamp, None)
        return DshLog(folder, path, version, snapshot, header.id, archived, in_its_project, *stamps)

    def _header(self, path: str, status: os.stat_result, version: int) -> SessionHeader:
        zstd = self._zstd if path.endswith(".zstd") else None
        if stored := peek_header(read_start(path, status, PEEK_BYTES), version, zstd, self._limits):
            return stored.header
        with open_regular(path) as file:
            return read_header(file, version, zstd, self._limits).header

    def _without_misplaced(self) -> list[DshLog]:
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
