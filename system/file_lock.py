"""Locks across threads and processes, which the kernel releases when their holder dies.

They belong to an open file. Unlike classic record locks, they survive when other code in the
process opens and closes the file, and two holders in one process see each other.
"""

import os
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from coldsnap.runtime.backoff import Busy
from coldsnap.system import forks
from coldsnap.system.files import make_folders, patiently

if sys.platform == "win32":
    from coldsnap.system import windows
else:
    import fcntl

_FLAGS = os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0)
_DARWIN_OFD_SETLK, _DARWIN_OFD_GETLK = 90, 92  # Older builds of Python lack their names.


class FileLock:
    """An exclusive lock on a file that is made when first needed. One object per holder."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None

    def acquire(self) -> None:
        """Take the lock, or raise Busy. It never waits, since nothing interrupts a `flock`."""
        if not self.try_acquire():
            raise Busy

    def try_acquire(self) -> bool:
        if self._descriptor is not None:
            raise RuntimeError(f"this object already holds {self._path}")
        make_folders(self._path.parent)
        self._descriptor = patiently(os.open, self._path, _FLAGS, 0o600)
        forks.withhold(self, self._descriptor)
        held = False
        try:
            with suppress(BlockingIOError, FileNotFoundError):
                if sys.platform == "win32":
                    lock_byte(self._descriptor, 0)
                else:
                    fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # A lock on a file that has just been deleted keeps nobody out.
                held = os.path.samestat(os.fstat(self._descriptor), os.stat(self._path))
        finally:
            if not held:
                self._close()
        return held

    def release(self, *, delete: bool = False) -> None:
        """Give the lock up, from any thread. Does nothing if it is not held."""
        if self._descriptor is None:
            return
        try:
            if sys.platform == "win32":
                unlock_byte(self._descriptor, 0)
                self._close()  # First: Windows deletes no file that any holder has open.
            if delete:
                with suppress(OSError):
                    self._path.unlink()
            if sys.platform != "win32":
                fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        finally:
            self._close()

    def _close(self) -> None:
        forks.forget(self)
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)


@contextmanager
def hold_lock(path: Path) -> Iterator[None]:
    """Hold the lock for the block, or raise Busy."""
    lock = FileLock(path)
    lock.acquire()
    try:
        yield
    finally:
        lock.release()


if sys.platform == "win32":

    def lock_byte(descriptor: int, offset: int) -> None:
        if not windows.lock_byte(descriptor, offset):
            raise BlockingIOError("it is locked")

    unlock_byte = windows.unlock_byte

    def is_byte_locked(descriptor: int, offset: int) -> bool:
        """Only for a lock of ours, because asking holds it, shared, for an instant."""
        if free := windows.lock_byte(descriptor, offset, shared=True):
            unlock_byte(descriptor, offset)
        return not free

else:

    def lock_byte(descriptor: int, offset: int) -> None:
        _control_byte(descriptor, offset, fcntl.F_WRLCK)

    def unlock_byte(descriptor: int, offset: int) -> None:
        _control_byte(descriptor, offset, fcntl.F_UNLCK)

    def is_byte_locked(descriptor: int, offset: int) -> bool:
        return _control_byte(descriptor, offset, fcntl.F_WRLCK, ask=True) != fcntl.F_UNLCK

    def _control_byte(descriptor: int, offset: int, kind: int, *, ask: bool = False) -> int:
        """Gives the kind of lock in the answer."""
        if sys.platform == "darwin":
            command = _DARWIN_OFD_GETLK if ask else _DARWIN_OFD_SETLK
            layout, fields, kind_at = "qqihh", (offset, 1, 0, kind, os.SEEK_SET), 3
        else:
            command = fcntl.F_OFD_GETLK if ask else fcntl.F_OFD_SETLK
            layout, fields, kind_at = "hhqqi0q", (kind, os.SEEK_SET, offset, 1, 0), 0
        answer = fcntl.fcntl(descriptor, command, struct.pack(layout, *fields))
        return int(struct.unpack(layout, answer)[kind_at])
