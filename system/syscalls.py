"""Two things that the `os` module does not offer."""

import ctypes
import errno
import os
import platform
import signal
import sys
from contextlib import suppress
from pathlib import Path

_libc = ctypes.CDLL(None if os.name == "posix" else "msvcrt", use_errno=True)

_AT_FDCWD = -100
_SWAP = 2  # RENAME_EXCHANGE on Linux, RENAME_SWAP on macOS.
_RENAMEAT2_BY_MACHINE = {"x86_64": 316, "aarch64": 276}  # For a libc with no wrapper, as musl.

NO_EXCHANGE = frozenset(
    {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EXDEV, errno.EBUSY}
)


def exchange(first: Path, second: Path) -> None:
    """Swap two names atomically. Where that cannot be done, the errno is in `NO_EXCHANGE`."""
    one, other = os.fsencode(first), os.fsencode(second)
    if hasattr(_libc, "renameat2"):
        result = _libc.renameat2(_AT_FDCWD, one, _AT_FDCWD, other, _SWAP)
    elif hasattr(_libc, "renamex_np"):
        result = _libc.renamex_np(one, other, _SWAP)
    elif sys.platform == "linux" and (call := _RENAMEAT2_BY_MACHINE.get(platform.machine())):
        here = ctypes.c_long(_AT_FDCWD)
        result = _libc.syscall(ctypes.c_long(call), here, one, here, other, ctypes.c_long(_SWAP))
    else:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    if result != 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code), str(first), None, str(second))


def is_open_for_writing(path: Path) -> bool:
    """Whether any process may still write to this regular file. False where nobody can tell."""
    if sys.platform == "linux":
        import fcntl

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
