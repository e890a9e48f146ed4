"""Presence on one machine: each claim locks one byte of an empty file beside the database.

The locks belong to an open file description. Unlike classic record locks, they survive when
other code in the process opens and closes the file, and two stores in a process see each other's.
"""

import os
import struct
import sys
import threading
from collections.abc import Collection
from contextlib import suppress

import anyio

from coldsnap.adapters.sql import forks
from coldsnap.adapters.sql.engine import Link
from coldsnap.ports.errors import BackendError
from coldsnap.ports.threads import run_blocking


def _lock_call(descriptor: int, offset: int, *, ask: bool = False, unlock: bool = False) -> bool:
    """Lock, unlock or ask about one byte. When asked, says whether it is locked."""
    if sys.platform not in ("linux", "darwin"):
        raise BackendError("liveness on SQLite needs Linux or macOS; use PostgreSQL here")
    import fcntl

    kind = fcntl.F_UNLCK if unlock else fcntl.F_WRLCK
    if sys.platform == "darwin":
        command = 92 if ask else 90  # F_OFD_GETLK and F_OFD_SETLK, which older builds lack.
        layout, fields, kind_at = "qqihh", (offset, 1, 0, kind, os.SEEK_SET), 3
    else:
        command = fcntl.F_OFD_GETLK if ask else fcntl.F_OFD_SETLK
        layout, fields, kind_at = "hhqqi0q", (kind, os.SEEK_SET, offset, 1, 0), 0
    answer = fcntl.fcntl(descriptor, command, struct.pack(layout, *fields))
    return bool(struct.unpack(layout, answer)[kind_at] != fcntl.F_UNLCK)


class LockFile:
    """Any number of claims cost one descriptor. A claim's token is its byte's offset."""

    def __init__(self, database: str) -> None:
        self._database = database
        self._path = f"{database}-live"
        self._thread = anyio.CapacityLimiter(1)
        self._guard = threading.Lock()
        self._descriptor: int | None = None
        self._closed = False

    async def take(self, token: int) -> int:
        await run_blocking(self._take, token, limiter=self._thread)
        return token

    async def drop(self, token: int) -> None:
        # The claim's row stays until it is swept, so this need not wait for the database.
        await run_blocking(self._drop, token, limiter=self._thread)

    def held(self, link: Link, numbers: Collection[int]) -> set[int]:
        if not numbers:
            return set()
        try:
            descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
        except FileNotFoundError:
            return set()
        try:
            return {number for number in numbers if _lock_call(descriptor, number, ask=True)}
        finally:
            os.close(descriptor)

    def close(self) -> None:
        with self._guard:
            self._closed = True
            self._let_go()

    def _take(self, token: int) -> None:
        with self._guard:
            if self._closed:
                raise BackendError("the store is closed: its open_store() block has ended")
            try:
                _lock_call(self._open(), token)
            except OSError as error:
                raise BackendError(f"cannot lock {self._path}: {error}") from error

    def _drop(self, token: int) -> None:
        with self._guard:
            if self._descriptor is not None:
                try:
                    _lock_call(self._descriptor, token, unlock=True)
                except (OSError, BackendError):
                    self._let_go()

    def _open(self) -> int:
        if self._descriptor is not None:
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(self._descriptor), os.stat(self._path)):
                    return self._descriptor
            self._let_go()  # Somebody deleted the file, so nobody can see its locks.
        database = os.stat(self._database)
        mode = database.st_mode & 0o666
        self._descriptor = descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, mode)
        forks.withhold(self, descriptor)
        # Whoever may use the database may use this, as SQLite arranges for its own side files.
        with suppress(OSError):
            os.fchmod(descriptor, mode)
            os.fchown(descriptor, database.st_uid, database.st_gid)
        return descriptor

    def _let_go(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            forks.forget(self)
            os.close(descriptor)
