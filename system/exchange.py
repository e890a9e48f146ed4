"""Swapping two names in one step, which Linux and macOS can do on most disks."""

import ctypes
import errno
import os
import platform
import sys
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
