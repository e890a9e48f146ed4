"""A lock across threads and processes, which the kernel releases when its holder dies."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from anyio.from_thread import check_cancelled

from coldsnap.adapters.markdown.durable import make_folders

_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.02


class FileLock:
    """An exclusive `flock` on a file that is made when first needed. One object per holder."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None

    def try_acquire(self) -> bool:
        """Take the lock if nobody holds it. Never waits."""
        if self._descriptor is not None:
            raise RuntimeError(f"this object already holds {self._path}")
        make_folders(self._path.parent)
        self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        _open_locks.add(self)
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
        _open_locks.discard(self)
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)


@contextmanager
def hold_lock(path: Path) -> Iterator[None]:
    """Wait for the lock, inside `run_blocking`. Cancelling that call ends the wait."""
    lock, pause = FileLock(path), _FIRST_PAUSE
    while not lock.try_acquire():  # Polled, because nothing interrupts a blocking flock.
        check_cancelled()
        time.sleep(pause)
        pause = min(pause * 2, _LONGEST_PAUSE)
    try:
        yield
    finally:
        lock.release()


_open_locks: set[FileLock] = set()


def _close_inherited_locks() -> None:
    """A forked child shares each flock, and would keep it held after its parent's death."""
    for lock in list(_open_locks):
        lock._close()


os.register_at_fork(after_in_child=_close_inherited_locks)
