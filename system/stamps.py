"""Telling that a file has changed, without reading it."""

import os
import sys
import time
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

import msgspec

from coldsnap.system.files import patiently

Content = TypeVar("Content")

# A stamp is made only from what this gives, for a path or a descriptor.
if sys.platform == "win32":
    from coldsnap.system import windows

    stat_of = windows.stat
else:
    stat_of = os.stat

# Longer than a tick of the kernel's clock; and than that of a file system that counts seconds.
_TICK_NS = 50 * 10**6
_COARSE_TICK_NS = 3 * 10**9


class Stamp(msgspec.Struct, frozen=True, gc=False):
    """What a file's revision is made of. It changes with every write, rename or change of mode.

    Not a tuple: a listing keeps thousands, and tuples would count towards a garbage collection.
    """

    device: int
    inode: int
    size: int
    modified_ns: int
    changed_ns: int


def stamp_of(status: os.stat_result) -> Stamp:
    return Stamp(
        status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    )


def is_settled(status: os.stat_result, now_ns: int) -> bool:
    """Whether any change after `now_ns` must alter the stamp. Only for a local file system."""
    changed = status.st_ctime_ns
    return now_ns - changed > (_TICK_NS if changed % 10**9 else _COARSE_TICK_NS)


def file_stamp(path: str) -> Stamp | None:
    try:
        return stamp_of(stat_of(path))
    except OSError:
        return None


def statuses_in(
    folder: str | os.PathLike[str], wanted: Callable[[str], bool]
) -> dict[str, os.stat_result]:
    """By name, with no link followed. Raises FileNotFoundError if one goes meanwhile."""
    if sys.platform == "win32":  # What a listing says of a file may be out of date.
        paths = {name: os.path.join(folder, name) for name in os.listdir(folder) if wanted(name)}
        return {
            name: os.lstat(path) if os.path.islink(path) else patiently(stat_of, path)
            for name, path in paths.items()
        }
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)  # No path is walked for each.
    try:
        with os.scandir(descriptor) as entries:
            return {e.name: e.stat(follow_symlinks=False) for e in entries if wanted(e.name)}
    finally:
        os.close(descriptor)


def revision_of(*statuses: os.stat_result) -> str:
    """The revision of a Session that is stored in these files."""
    return "+".join(
        [f"{s.st_dev}:{s.st_ino}:{s.st_size}:{s.st_mtime_ns}:{s.st_ctime_ns}" for s in statuses]
    )


class StampCache(Generic[Content]):
    """Checks the file on every call, and reads it only if it has changed. Threads may share it."""

    def __init__(self, read: Callable[[str, os.stat_result], Content]) -> None:
        self._read = read
        self._known: dict[str, tuple[Stamp, Content]] = {}

    def __len__(self) -> int:
        return len(self._known)

    def get(self, path: str) -> Content:
        # Before the reading: a write in between then shows as a change, never as agreement.
        status = stat_of(path)
        stamp, known = stamp_of(status), self._known.get(path)
        if known is None or known[0] != stamp:
            known = self._known[path] = (stamp, self._read(path, status))
        return known[1]

    def keep_only(self, paths: Iterable[str]) -> None:
        for path in self._known.copy().keys() - paths:
            self._known.pop(path, None)


class FolderCache(Generic[Content]):
    """As `StampCache`, for what is made of a folder's names.

    A folder can change twice within one tick and keep its stamp. So one that has just changed is
    listed again, and so is any that is not `local`, since its times come from another clock.
    """

    def __init__(self, read: Callable[[str], Content], *, local: bool) -> None:
        self._read = read
        self._local = local
        self._known: dict[str, tuple[Stamp, Content]] = {}

    def get(self, folder: str) -> Content:
        if not self._local:
            return self._read(folder)
        now, status = time.time_ns(), stat_of(folder)
        stamp, known = stamp_of(status), self._known.get(folder)
        if known is not None and known[0] == stamp:
            return known[1]
        content = self._read(folder)
        if is_settled(status, now):
            self._known[folder] = (stamp, content)
        return content

    def keep_only(self, folders: Iterable[str]) -> None:
        for folder in self._known.copy().keys() - folders:
            self._known.pop(folder, None)
