"""Claim locks on one machine: each claim locks one byte of an empty file beside the database."""

import os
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
from coldsnap.system.file_lock import is_byte_locked, lock_byte, unlock_byte
from coldsnap.system.files import open_regular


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
            return {c for c in claims if is_byte_locked(file.fileno(), c.lock_number)}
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
                lock_byte(self._open(), token)
            except OSError as error:
                raise BackendError(f"cannot lock {self._path}: {error}") from error

    def _drop(self, token: int) -> None:
        with self._guard:
            if self._descriptor is not None:
                try:
                    unlock_byte(self._descriptor, token)
                except OSError:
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
        if sys.platform != "win32":
            with suppress(OSError):
                os.fchmod(descriptor, mode)
                os.fchown(descriptor, database.st_uid, database.st_gid)
        return descriptor

    def _release_all(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            forks.forget(self)
            os.close(descriptor)
