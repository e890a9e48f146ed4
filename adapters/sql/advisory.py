"""Presence across machines: one advisory lock, on one connection, for all of a store's claims.

A lock for each claim would fill the server's lock table, which every client shares. The lock's
first key is the claims table, so that stores in other schemas never meet ours.
"""

import secrets
import threading
from collections.abc import Callable, Collection
from contextlib import suppress

import anyio
from anyio.from_thread import check_cancelled

from coldsnap.adapters.sql.calls import Call, finish, run_interruptibly, with_own_errors
from coldsnap.adapters.sql.engine import Engine, Link
from coldsnap.ports.errors import BackendError

_TABLE = "'coldsnap_claims'::regclass::oid"
_HELD = f"""
    SELECT pg_is_in_recovery(), ARRAY(
        SELECT objid::bigint FROM pg_locks
        WHERE locktype = 'advisory' AND granted AND classid = {_TABLE} AND objsubid = 2
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    )
"""
# Seconds of silence after which the server counts as gone.
_PATIENCE = 10
# With no other claim at stake, hanging up is as good as a release.
_PATIENCE_FOR_THE_LAST = 2


def _delete_claims(link: Link, tokens: list[int]) -> None:
    link.begin(write=True)
    try:
        # This need not wait for the disk: a crash ends every claim anyway.
        link.execute(
            "SELECT set_config('synchronous_commit', 'off', true),"
            " set_config('lock_timeout', '1s', true)"
        )
        link.execute("DELETE FROM coldsnap_claims WHERE token = ANY(?::bigint[])", tokens)
    finally:
        link.end(commit=True)  # Which rolls back after an error.


class AdvisoryLock:
    """If its connection drops, every claim made so far is lost for good.

    So while there are claims, no caller's cancellation interrupts it; only the server's silence.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._turn = anyio.Lock()
        self._guard = threading.Lock()
        self._link: Link | None = None
        self._number = 0
        self._tokens: set[int] = set()
        self._ended: set[int] = set()
        self._closed = False

    async def take(self, token: int) -> int:
        numbers: list[int] = []

        async def take() -> None:
            await self._run(lambda call: numbers.append(self._take(call, token)), _PATIENCE)

        async with self._turn:
            await (finish(take) if self._tokens else take())
        if not numbers:
            raise BackendError(f"{self._engine} did not answer for {_PATIENCE} s")
        return numbers[0]

    async def drop(self, token: int) -> None:
        if token in self._tokens:
            async with self._turn:
                seconds = _PATIENCE if len(self._tokens) > 1 else _PATIENCE_FOR_THE_LAST
                await self._run(lambda call: self._drop(call, token), seconds)

    def held(self, link: Link, numbers: Collection[int]) -> set[int]:
        [(is_replica, held)] = link.rows(_HELD)
        if is_replica:
            raise BackendError(f"{self._engine} is a replica, where liveness cannot be seen")
        return set(held).intersection(numbers)

    def close(self) -> None:
        with self._guard:
            self._closed = True
            self._let_go()

    async def _run(self, work: Callable[[Call], None], seconds: float) -> None:
        began = threading.Event()

        def guarded(call: Call) -> None:
            began.set()
            with self._guard:
                work(call)

        while not began.is_set():  # A blocked loop can use the time up before the server is asked.
            with anyio.move_on_after(seconds):
                await run_interruptibly(guarded, anyio.CapacityLimiter(1))

    def _take(self, call: Call, token: int) -> int:
        if self._closed:
            raise BackendError("the store is closed: its open_store() block has ended")
        self._tidy(call)
        if self._link is None:
            with_own_errors(self._engine, lambda: self._connect(call))
        self._tokens.add(token)
        return self._number

    def _drop(self, call: Call, token: int) -> None:
        if token in self._tokens:
            self._tokens.remove(token)
            self._ended.add(token)
            self._tidy(call)

    def _connect(self, call: Call) -> None:
        link = self._engine.connect()
        call.attach(link)
        try:
            # Through pg_settings, since a server before version 14 has no such setting.
            link.execute(
                "SELECT set_config(name, '0', false) FROM pg_settings"
                " WHERE name = 'idle_session_timeout'"
            )
            lock = f"SELECT pg_try_advisory_lock({_TABLE}::int, ?::int)"
            while link.rows(lock, number := secrets.randbits(31)) != [(True,)]:
                pass
            if call.detach():
                self._link, self._number = link, number
        finally:
            call.detach()
            if self._link is None:
                link.close()
        check_cancelled()  # Raises if the connection was interrupted, and so was not kept.

    def _tidy(self, call: Call) -> None:
        """Delete the rows of ended claims, and find out whether the connection still works."""
        if (link := self._link) is None:
            return
        call.attach(link)
        with suppress(*self._engine.errors):
            if self._ended:
                _delete_claims(link, list(self._ended))
                self._ended.clear()
            else:
                link.execute("SELECT 1")
        # Rows that could not be deleted are tried again next time, or end with the lock.
        if not call.detach() or link.is_stale() or (self._ended and not self._tokens):
            self._let_go()

    def _let_go(self) -> None:
        link, self._link = self._link, None
        self._tokens.clear()
        self._ended.clear()
        if link is not None:
            link.close()
