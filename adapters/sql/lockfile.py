"""Claim locks on one machine: each claim locks one byte of an empty file beside the database.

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

from coldsnap.adapters.sql.calls import QueryCall
from coldsnap.adapters.sql.engine import Claim, SqlConnection
from coldsnap.ports.errors import BackendError
from coldsnap.runtime.threads import run_blocking
from coldsnap.system import forks
from coldsnap.system.files import open_regular

_NO_LOCKS = "liveness on SQLite needs Linux or macOS; use PostgreSQL here"


def _lock_call(descriptor: int, offset: int, *, ask: bool = False, unlock: bool = False) -> bool:
    """Lock, unlock or ask about one byte. When asked, says whether it is locked."""
    if sys.platform not in ("linux", "darwin"):
        raise BackendError(_NO_LOCKS)
    try:
        import fcntl
    except ImportError:
        raise BackendError(_NO_LOCKS) from None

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

    async def take(self, key: int) -> Claim:
        await run_blocking(self._take, key, limiter=self._thread)
        return Claim(key, key)

    async def drop(self, key: int) -> None:
        # The claim's row stays until it is swept, so this need not wait for the database.
        await run_blocking(self._drop, key, limiter=self._thread)

    def held(self, connection: SqlConnection, claims: Collection[Claim]) -> set[Claim]:
        if not claims:
            return set()
        with suppress(FileNotFoundError), open_regular(self._path) as file:
            return {c for c in claims if _lock_call(file.fileno(), c.lock_number, ask=True)}
        return set()

    def owns(self, claim: Claim) -> bool:
        return False  # Only a person who deletes the file can end a lock, and that is for good.

    def check(self, call: QueryCall) -> None:
        pass

    def close(self) -> None:
        with self._guard:
            self._closed = True
            self._release_all()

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
                    self._release_all()

    def _open(self) -> int:
        if self._descriptor is not None:
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(self._descriptor), os.stat(self._path)):
                    return self._descriptor
            self._release_all()  # Somebody deleted the file, so nobody can see its locks.
        database = os.stat(self._database)
        mode = database.st_mode & 0o666
        self._descriptor = descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, mode)
        forks.withhold(self, descriptor)
        # Whoever may use the database may use this, as SQLite arranges for its own side files.
        with suppress(OSError):
            os.fchmod(descriptor, mode)
            os.fchown(descriptor, database.st_uid, database.st_gid)
        return descriptor

    def _release_all(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            forks.forget(self)
            os.close(descriptor)
