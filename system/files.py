"""Opening files that somebody else controls, and writing ours safely. All of it blocks."""

import os
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from coldsnap.ports._internal.paths import absolute

# Non-blocking, so that a FIFO swapped in after the stat cannot hang the open.
_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)

RENDERED = "rendered"
"""In the `state_folder`: the copies of memory that keep hooks quick. Forgetting deletes them."""


def xdg_folder(variable: str, default: str) -> str:
    """Our folder below an XDG base directory, whose variable counts only if it is absolute."""
    base = os.environ.get(variable, "")
    return os.path.join(base if os.path.isabs(base) else absolute(default), "coldsnap")


def state_folder() -> Path:
    return Path(xdg_folder("XDG_STATE_HOME", "~/.local/state"))


def open_regular(path: str | os.PathLike[str]) -> BinaryIO:
    """Open for unbuffered reading. Raises OSError for anything but a regular file."""
    if stat.S_ISREG(os.stat(path).st_mode):
        descriptor = os.open(path, _FLAGS)
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            return open(descriptor, "rb", buffering=0)
        os.close(descriptor)
    raise OSError("not a regular file")


def read_start(path: str, status: os.stat_result, size: int) -> bytes:
    """The first bytes of a file that was just given to `stat`, in the fewest system calls."""
    if not stat.S_ISREG(status.st_mode):
        raise OSError("not a regular file")
    descriptor = os.open(path, _FLAGS)
    try:
        return os.read(descriptor, size)
    finally:
        os.close(descriptor)


def _flush(descriptor: int) -> None:
    if sys.platform == "darwin":  # There, fsync leaves the data in the drive's cache.
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync(path: Path) -> None:
    """Make a file's bytes, or a folder's list of names, durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        _flush(descriptor)
    finally:
        os.close(descriptor)


def make_folders(folder: Path) -> None:
    """Create the folder and its missing parents, durably and each with mode 0700."""
    if not folder.is_dir():
        make_folders(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync(folder.parent)


def create_file(
    path: Path, data: bytes, *, mode: int = 0o600, like: os.stat_result | None = None
) -> None:
    """Write a new file, with the owner and mode of `like` if that is given.

    Its name is durable once the caller syncs its folder.
    """
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(data)
        file.flush()
        if like and hasattr(os, "fchown"):
            with suppress(PermissionError):
                os.fchown(file.fileno(), like.st_uid, like.st_gid)
            os.fchmod(file.fileno(), stat.S_IMODE(like.st_mode))
        _flush(file.fileno())


def replace_file(
    path: Path,
    data: bytes,
    *,
    temporary: Path | None = None,
    mode: int = 0o600,
    like: os.stat_result | None = None,
    only_if: Callable[[], bool] = lambda: True,
) -> bool:
    """Create or replace a file atomically. False if `only_if`, asked at the last moment, says no.

    A caller that holds a lock can name the `temporary` file, so that crashes leave at most one.
    """
    temporary = temporary or path.with_name(f".coldsnap-{os.urandom(6).hex()}.tmp")
    temporary.unlink(missing_ok=True)
    replaced = False
    try:
        create_file(temporary, data, mode=mode, like=like)
        if only_if():
            os.replace(temporary, path)
            replaced = True
    finally:
        if not replaced:
            temporary.unlink(missing_ok=True)
    return replaced


def save_file(path: Path, data: bytes, *, temporary: Path | None = None) -> None:
    """As `replace_file`, for a private file that must outlast a power cut, with its folders."""
    make_folders(path.parent)
    replace_file(path, data, temporary=temporary)
    sync(path.parent)


def remove_file(path: Path) -> None:
    """Delete a file durably, if it is there."""
    with suppress(FileNotFoundError):
        path.unlink()
        sync(path.parent)
