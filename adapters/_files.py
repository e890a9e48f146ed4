"""Opening files that somebody else controls."""

import os
import stat
from typing import BinaryIO

# Non-blocking, so that a FIFO swapped in after the stat cannot hang the open.
_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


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
