"""A lock across threads and processes, which the kernel releases when its holder dies."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from coldsnap.ports.errors import BackendError
from coldsnap.runtime.backoff import Busy
from coldsnap.system import forks
from coldsnap.system.files import make_folders

try:
    import fcntl
except ImportError:  # Reading takes no lock, so it works without.
    _CAN_LOCK = False
else:
    _CAN_LOCK = True


class FileLock:
    """An exclusive `flock` on a file that is made when first needed. One object per holder."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None

    def acquire(self) -> None:
        """Take the lock, or raise Busy. It never waits, since nothing interrupts a `flock`."""
        if not self.try_acquire():
            raise Busy

    def try_acquire(self) -> bool:
        if not _CAN_LOCK:
            raise BackendError("changing Markdown memory needs Linux or macOS; use PostgreSQL here")
        if self._descriptor is not None:
            raise RuntimeError(f"this object already holds {self._path}")
        make_folders(self._path.parent)
        self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        forks.withhold(self, self._descriptor)
        held = False
        try:
            with suppress(BlockingIOError, FileNotFoundError):
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # A lock on a file that has just been deleted keeps nobody out.
                held = os.path.samestat(os.fstat(self._descriptor), os.stat(self._path))
        finally:
            if not held:
                self._close()
        return held

    def release(self) -> None:
        """Give the lock up, from any thread. Does nothing if it is not held."""
        if self._descriptor is not None:
            try:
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
