"""Seeing an agent's locks without touching them.

An agent tries its `flock` once, so even a shared lock taken for an instant can make a user's
resume fail. Linux has a table of who holds what, and macOS answers for one file. On Windows a
locked file refuses to be read. None of these takes a lock.
"""

import os
import re
import struct
import sys
from contextlib import suppress
from typing import NamedTuple

from coldsnap.system.files import open_regular

if sys.platform == "win32":
    from coldsnap.system import windows
else:
    import fcntl

_TABLE = "/proc/locks"
_MOUNTS = "/proc/self/mountinfo"
_ON_THE_STARTUP_DISK = "/private/var"
_INITIAL_PID_NAMESPACE = "pid:[4026531836]"
_PAGE = 4096
_BSD_FLOCK = "qqihh"  # Start, length, pid, kind, whence.
# A holder's line. A waiter's has "->" before the kind.
_HELD = re.compile(rb"^\d+: FLOCK +\S+ +\S+ +\S+ +([0-9a-f]+:[0-9a-f]+:\d+) ", re.MULTILINE)
# File systems that a process under another kernel may have mounted too.
_SHARED = re.compile(
    r"nfs4?|cifs|smb.*|9p|virtiofs|vboxsf|prl_fs|drvfs|fakeowner|fuse(\..*)?"
    r"|ceph|glusterfs|lustre|beegfs|gpfs|afs|gfs2|ocfs2"
)


class Mount(NamedTuple):
    kind: str
    device: int
    """As the table names it, which `stat` may not."""


class HeldLocks(NamedTuple):
    devices_by_inode: dict[int, set[int]]

    def holds(self, path: str) -> bool:
        """Whether this file is locked. Raises OSError if that cannot be told."""
        if not self.devices_by_inode:
            return False
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return False
        devices = self.devices_by_inode.get(status.st_ino)
        if devices is None:
            return False
        if status.st_dev in devices or os.major(status.st_dev) != 0:
            return status.st_dev in devices
        # On btrfs and overlayfs stat gives a made-up device. For an overlay, some kernels list
        # the device of a layer, so there the inode alone decides, which errs towards "live".
        mount = mount_of(path)
        return mount is None or mount.kind == "overlay" or mount.device in devices


class AskedLocks:
    """Where there is no table, each file is asked."""

    def holds(self, path: str) -> bool:
        """Whether this file is locked. Raises OSError if that cannot be told."""
        try:
            return _is_locked(path)
        except (FileNotFoundError, NotADirectoryError):
            return False


if sys.platform == "win32":
    _is_locked = windows.refuses_reading
else:

    def _is_locked(path: str) -> bool:
        """BSD kernels keep `flock` and record locks together, so this question finds either."""
        question = struct.pack(_BSD_FLOCK, 0, 0, 0, fcntl.F_WRLCK, os.SEEK_SET)
        with open_regular(path) as file:
            answer = fcntl.fcntl(file.fileno(), fcntl.F_GETLK, question)
        return bool(struct.unpack(_BSD_FLOCK, answer)[3] != fcntl.F_UNLCK)


def held_locks() -> HeldLocks | AskedLocks | None:
    """Every flock held throughout this call, and perhaps others. None if they cannot be seen."""
    if sys.platform == "win32" or sys.platform == "darwin":
        return AskedLocks()
    try:
        entries = _held_entries()
    except (FileNotFoundError, PermissionError):
        return None
    held: dict[int, set[int]] = {}
    for entry in entries:
        major, minor, inode = entry.split(b":")
        held.setdefault(int(inode), set()).add(os.makedev(int(major, 16), int(minor, 16)))
    return HeldLocks(held)


def _held_entries() -> set[bytes]:
    # The kernel serves the table a page at a time, and an unlock between two pages drops a line
    # at that boundary. So read again with the boundaries moved, until two readings agree.
    pages = _read_table(_PAGE)
    entries = set(_HELD.findall(b"".join(pages)))
    if len(pages) <= 1 and sum(map(len, pages)) < _PAGE // 2:
        return entries  # It came whole, in one piece.
    for first_read in (_PAGE // 2, _PAGE // 4, 3 * _PAGE // 4):
        previous, pages = b"".join(pages), _read_table(first_read)
        if (table := b"".join(pages)) == previous:
            break
        entries.update(_HELD.findall(table))
    return entries


def _read_table(first_read: int) -> list[bytes]:
    with open(_TABLE, "rb", buffering=0) as table:
        pages = [table.read(first_read)]
        while page := table.read(_PAGE):
            pages.append(page)
    return pages


def why_locks_may_be_hidden(root: str) -> str | None:
    """Why a Session under `root` could be held although the table does not show it."""
    if sys.platform == "win32" or sys.platform == "darwin":
        return why_processes_may_be_hidden(root)
    try:
        with open(_TABLE, "rb"):
            namespace = os.readlink("/proc/self/ns/pid")
    except (FileNotFoundError, PermissionError):
        return "/proc cannot be read"
    if namespace != _INITIAL_PID_NAMESPACE:
        return "this process is in a pid namespace (a container), which hides locks held outside"
    if not is_local(root):
        return "the Sessions may be on a shared mount, which hides locks held elsewhere"
    return None


def why_semaphores_may_be_hidden() -> str | None:
    """Each Windows session has its own."""
    if sys.platform == "win32" and windows.has_no_desktop():
        return "this process is a service, a task or an SSH login, which hides the desktop's locks"
    return None


def why_processes_may_be_hidden(root: str) -> str | None:
    """Why a process that cannot be seen from here could have a Session under `root` open."""
    if sys.platform == "linux":
        try:
            if os.readlink("/proc/self/ns/pid") != _INITIAL_PID_NAMESPACE:
                return "this process is in a container, which hides the processes outside"
        except (FileNotFoundError, PermissionError):
            return "/proc cannot be read"
    return None if is_local(root) else "the Sessions may be on a mount that other machines use"


def is_local(root: str) -> bool:
    """Whether `root` is known to lie on a file system that only this kernel uses."""
    if sys.platform == "win32":
        return not windows.is_remote(root)
    if sys.platform == "darwin":  # Only the startup disk is known to be.
        with suppress(OSError):
            return os.stat(root).st_dev == os.stat(_ON_THE_STARTUP_DISK).st_dev
        return False
    mount = mount_of(root)
    return mount is not None and not _SHARED.fullmatch(mount.kind)


def mount_of(path: str) -> Mount | None:
    """The last and deepest mount that holds `path`, if that is known."""
    try:
        with open(_MOUNTS, "rb") as mounts:
            lines = mounts.readlines()
    except (FileNotFoundError, PermissionError):
        return None
    place, deepest, found = os.fsencode(os.path.realpath(path) + "/"), b"", None
    for line in lines:
        mount, _, details = line.partition(b" - ")
        _, _, device, _, point, *_ = mount.split(b" ")
        point = re.sub(rb"\\([0-7]{3})", _unescape, point).rstrip(b"/") + b"/"
        if place.startswith(point) and len(point) >= len(deepest):
            kind = os.fsdecode(details.split(b" ")[0])
            deepest, found = point, Mount(kind, os.makedev(*map(int, device.split(b":"))))
    return found


def _unescape(match: re.Match[bytes]) -> bytes:
    return bytes([int(match[1], 8)])
