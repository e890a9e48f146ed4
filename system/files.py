"""Opening files that somebody else controls, and writing ours safely. All of it blocks."""

import errno
import os
import signal
import stat
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import TypeVar

from coldsnap.ports._internal.paths import absolute

if sys.platform == "win32":
    from coldsnap.system import windows
else:
    import fcntl

Result = TypeVar("Result")

RENDERED = "rendered"
"""In the `state_folder`: the copies of memory that keep hooks quick. Forgetting deletes them."""


def xdg_folder(variable: str, default: str) -> str:
    """Our folder below an XDG base directory, whose variable counts only if it is absolute."""
    base = os.environ.get(variable, "")
    return os.path.join(base if os.path.isabs(base) else absolute(default), "coldsnap")


def state_folder() -> Path:
    return Path(xdg_folder("XDG_STATE_HOME", "~/.local/state"))


def patiently(call: Callable[..., Result], *arguments: object, seconds: float = 2) -> Result:
    """Windows refuses a file for as long as another program, such as a virus scanner, uses it."""
    if sys.platform == "win32":
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            try:
                return call(*arguments)
            except OSError as error:  # A deleted file stays in its folder until it is closed.
                if error.errno not in (errno.EACCES, errno.ENOTEMPTY):
                    raise
            time.sleep(0.005)
    return call(*arguments)


def _open_to_read(path: str | os.PathLike[str]) -> int:
    if sys.platform == "win32":
        return patiently(windows.open_shared, path, seconds=0.5)
    # Non-blocking, so that a FIFO swapped in after the stat cannot hang the open.
    return os.open(path, os.O_RDONLY | os.O_NONBLOCK)


def open_regular(path: str | os.PathLike[str]) -> FileIO:
    """Open for unbuffered reading. Raises OSError for anything but a regular file.

    Others can still rename and delete it.
    """
    if stat.S_ISREG(os.stat(path).st_mode):
        descriptor = _open_to_read(path)
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            return open(descriptor, "rb", buffering=0)
        os.close(descriptor)
    raise OSError("not a regular file")


def read_file(path: str | os.PathLike[str]) -> bytes:
    with open_regular(path) as file:
        return file.read()


def read_start(path: str, status: os.stat_result, size: int) -> bytes:
    """The first bytes of a file that was just given to `stat`, in the fewest system calls."""
    if not stat.S_ISREG(status.st_mode):
        raise OSError("not a regular file")
    descriptor = _open_to_read(path)
    try:
        return os.read(descriptor, size)
    finally:
        os.close(descriptor)


def _flush(descriptor: int) -> None:
    if sys.platform == "darwin":  # There, fsync leaves the data in the drive's cache.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync(path: Path) -> None:
    """Make a file's bytes, or a folder's list of names, durable."""
    if sys.platform == "win32":  # It flushes only what is open for writing, and no folder.
        if path.is_dir():
            return
        descriptor = os.open(path, os.O_RDWR)
    else:
        descriptor = os.open(path, os.O_RDONLY)
    try:
        _flush(descriptor)
    finally:
        os.close(descriptor)


def make_folders(folder: Path) -> None:
    """Create the folder and its missing parents, durably and each with mode 0700."""
    if not folder.is_dir():
        if folder.parent != folder:  # A drive may be absent.
            make_folders(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync(folder.parent)


def create_file(
    path: Path, data: bytes, *, mode: int = 0o600, like: os.stat_result | None = None
) -> None:
    """Write a new file, with the owner and mode of `like` if that is given.

    Its name is durable once the caller syncs its folder.
    """
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(data)
        file.flush()
        if sys.platform != "win32" and like:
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
            patiently(os.replace, temporary, path)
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
        unlink(path)
        sync(path.parent)


def unlink(path: Path) -> None:
    """Delete a file, even a read-only one."""
    if sys.platform == "win32" and not path.is_symlink():
        path.chmod(stat.S_IWRITE)
    patiently(os.unlink, path)


def rename_new(source: Path, target: Path) -> None:
    """Rename a file, but raise FileExistsError rather than replace one.

    A kill may leave it under both names.
    """
    if sys.platform == "win32":
        patiently(os.rename, source, target)
        return
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:  # Each file system without hard links has its own error.
        if os.path.lexists(target):  # Without them, nothing closes the gap after this look.
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(target)) from None
        os.rename(source, target)
    else:
        os.unlink(source)


def share_a_mount(one: Path, other: Path) -> bool:
    """Whether a file can be renamed from one folder into the other."""
    absent = f".coldsnap-{os.urandom(6).hex()}"
    try:  # Linux tells two mounts of one disk apart before it looks for the file.
        os.rename(one / absent, other / absent)
    except OSError as error:
        if error.errno == errno.EXDEV:
            return False
    return one.stat().st_dev == other.stat().st_dev


def is_open_for_writing(path: Path) -> bool:
    """Whether any process may still write to this regular file. False where nobody can tell."""
    if sys.platform == "linux":
        with suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                # A writer who comes in this instant signals us, by default with a fatal SIGIO.
                fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            except BlockingIOError:  # A read lease is refused for just that reason.
                return True
            finally:
                os.close(descriptor)
    return False
