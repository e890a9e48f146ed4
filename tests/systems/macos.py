"""A stand-in, on Linux, for the calls that only macOS has, as its manual describes them."""

import errno
import os
import struct
import sys
import unicodedata
from pathlib import Path
from types import SimpleNamespace

import psutil  # noqa: F401 - it chooses its system as it is imported.

from coldsnap.system import lock_table

F_GETLK, F_GETPATH, F_FULLFSYNC, F_OFD_SETLK, F_OFD_GETLK = 7, 50, 51, 90, 92
F_UNLCK, F_WRLCK = 2, 3
FLOCK = "qqihh"  # Start, length, pid, kind, whence.


def as_on_macos(patch):
    """Gives the list of the `fcntl` commands that are used."""
    import fcntl as linux

    commands, real_open, real_isdir = [], os.open, os.path.isdir

    def fcntl(descriptor, command, argument=None):
        commands.append(command)
        path = os.readlink(f"/proc/self/fd/{descriptor}")
        if command == F_FULLFSYNC:
            return os.fsync(descriptor)
        if command == F_GETPATH:
            assert len(argument) == 1024
            return os.fsencode(path).ljust(1024, b"\0")
        start, length, _, kind, whence = struct.unpack(FLOCK, argument)
        if command == F_GETLK and kind == F_WRLCK:  # It also reports a `flock`, with a pid of -1.
            inode = f":{os.fstat(descriptor).st_ino} "
            lines = Path("/proc/locks").read_text().splitlines()
            held = any("FLOCK" in line and inode in line for line in lines)
            return struct.pack(FLOCK, 0, 0, -1, F_WRLCK if held else F_UNLCK, 0)
        if command not in (F_OFD_SETLK, F_OFD_GETLK) or kind not in (F_UNLCK, F_WRLCK):
            raise OSError(errno.EINVAL, "Invalid argument")
        own = linux.F_OFD_SETLK if command == F_OFD_SETLK else linux.F_OFD_GETLK
        kind = linux.F_WRLCK if kind == F_WRLCK else linux.F_UNLCK
        question = struct.pack("hhqqi0q", kind, whence, start, length, 0)
        free = struct.unpack_from("h", linux.fcntl(descriptor, own, question))[0] == linux.F_UNLCK
        return struct.pack(FLOCK, start, length, -1, F_UNLCK if free else F_WRLCK, whence)

    def open_(path, flags, *rest, **options):
        is_folder = flags & os.O_DIRECTORY and not options
        return real_open(_on_apfs(path) if is_folder else path, flags, *rest, **options)

    names = {name: value for name, value in globals().items() if name.startswith("F_")}
    flock = {name: value for name, value in vars(linux).items() if name.lower().startswith("lock_")}
    module = SimpleNamespace(fcntl=fcntl, flock=linux.flock, **names, **flock)
    for name in "file_lock", "files", "lock_table", "spelling":
        patch.setattr(f"coldsnap.system.{name}.fcntl", module)
    patch.setattr(sys, "platform", "darwin")
    patch.setattr(os, "open", open_)
    patch.setattr(os.path, "isdir", lambda path: real_isdir(_on_apfs(path)))
    patch.setattr(lock_table, "_TABLE", "/absent")
    patch.setattr("coldsnap.adapters.codex.writers.names_in", lambda _: [])
    return commands


def _on_apfs(path):
    """It finds a name in any case and Unicode form."""

    def key(name):
        return unicodedata.normalize("NFD", name).lower()

    found = Path("/")
    for part in Path(path).absolute().parts[1:]:
        if not (found / part).exists() and found.is_dir():
            part = next((name for name in os.listdir(found) if key(name) == key(part)), part)
        found /= part
    return found
