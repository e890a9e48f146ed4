"""Claim locks across machines: one advisory lock, on one connection, for all of a store's claims.

A lock for each claim would fill the server's lock table, which every client shares. The lock's
first key is the claims table, so that stores in other schemas never meet ours.

A restart of the server frees every lock, whether its process lives or not. So a token tells which
run of the server it was made in, and those of an earlier run count until their processes have had
time to take their locks again.
"""

import secrets
import threading
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from typing import Protocol

import anyio
from anyio.from_thread import check_cancelled

from coldsnap.adapters.sql.calls import QueryCall, run_interruptibly, with_own_errors
from coldsnap.adapters.sql.engine import KEY_BITS, Claim, Engine, SqlConnection
from coldsnap.ports.errors import BackendError
from coldsnap.runtime.tasks import clean_up
from coldsnap.runtime.telemetry import logger

_TABLE = "'coldsnap_claims'::regclass::oid"
_HELD = f"""
    SELECT pg_is_in_recovery(), ARRAY(
        SELECT objid::bigint FROM pg_locks
        WHERE locktype = 'advisory' AND granted AND classid = {_TABLE} AND objsubid = 2
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    )
"""
# A crash of one backend restarts them all under the same postmaster, and resets the statistics.
_RUN = f"""
    SELECT (extract(epoch FROM began) * 1000)::bigint % {1 << (62 - KEY_BITS)},
        extract(epoch FROM clock_timestamp() - began)::float8
    FROM greatest(pg_postmaster_start_time(), (SELECT stats_reset FROM pg_stat_bgwriter)) AS began
"""
# A release need not wait for the disk: a row that a crash brings back is deleted again.
# Through pg_settings, which passes over those that an older server lacks.
_SETTINGS = """
    SELECT set_config(name, wanted, false) FROM pg_settings JOIN (VALUES
        ('idle_session_timeout', '0'), ('synchronous_commit', 'off'), ('lock_timeout', '1s'),
        ('default_transaction_isolation', 'read committed')
    ) AS ours (name, wanted) USING (name)
"""
# Seconds of silence after which the server counts as gone.
_TIMEOUT = 10
# With no other claim at stake, hanging up is as good as a release.
_LAST_RELEASE_TIMEOUT = 2
# Longer than a keepalive takes to find that the server's machine has rebooted.
_DOUBT_AFTER_RESTART = 20
_BETWEEN_LOOKS = 0.2

_log = logger("sql")


class LockingEngine(Engine, Protocol):
    can_hold_locks: bool
    """Whether that is known already."""

    def connect_for_locks(self, call: QueryCall, check: Callable[[], None]) -> SqlConnection:
        """A connection with a server process of its own. `check` raises to stop the attempt."""


def _delete_claims(connection: SqlConnection, tokens: list[int]) -> None:
    connection.execute("DELETE FROM coldsnap_claims WHERE token = ANY(?::bigint[])", tokens)


class AdvisoryLock:
    """If its connection drops, the claims do not count until the same lock is taken again.

    So while there are claims, no caller's cancellation interrupts it; only the server's silence.
    A thread takes it again, and not a task, since an Agent may block its loop for any time.
    """

    def __init__(self, engine: LockingEngine) -> None:
        self._engine = engine
        self._turn = anyio.Lock()
        self._guard = threading.Lock()
        self._connection: SqlConnection | None = None
        self._number: int | None = None
        self._server_run = 0
        self._tokens: dict[int, int] = {}  # By key.
        self._ended: set[int] = set()
        self._closed = threading.Event()
        self._keeper = threading.Thread(target=self._keep, name="coldsnap claims", daemon=True)
        self._keepers_call = QueryCall()

    async def take(self, key: int) -> Claim:
        claims: list[Claim] = []

        async def take() -> None:
            await self._run(lambda call: claims.append(self._take(call, key)), _TIMEOUT)

        async with self._turn:
            await (clean_up(take) if self._tokens else take())
        if not claims:
            raise BackendError(f"{self._engine} did not answer for {_TIMEOUT} s")
        return claims[0]

    async def drop(self, key: int) -> None:
        if key in self._tokens:
            async with self._turn:
                seconds = _TIMEOUT if len(self._tokens) > 1 else _LAST_RELEASE_TIMEOUT
                await self._run(lambda call: self._drop(call, key), seconds)

    def held(self, connection: SqlConnection, claims: Collection[Claim]) -> set[Claim]:
        [(is_replica, numbers)] = connection.rows(_HELD)
        if is_replica:
            raise BackendError(f"{self._engine} is a replica, where liveness cannot be seen")
        locked = set(numbers)
        possible = {each for each in claims if each.lock_number != self._number or self.owns(each)}
        held = {each for each in possible if each.lock_number in locked}
        if free := possible - held:
            [(server_run, age)] = connection.rows(_RUN)
            if age < _DOUBT_AFTER_RESTART:
                held.update(each for each in free if each.token >> KEY_BITS != server_run)
        return held

    def owns(self, claim: Claim) -> bool:
        return self._tokens.get(claim.token % (1 << KEY_BITS)) == claim.token

    def check(self, call: QueryCall) -> None:
        if not self._engine.can_hold_locks:
            with closing(self._engine.connect_for_locks(call, check_cancelled)):
                call.detach()

    def close(self) -> None:
        self._closed.set()
        with self._guard:
            self._tokens.clear()
            self._hang_up()
        while self._keeper.is_alive():
            self._keepers_call.interrupt(force=True)
            self._keeper.join(0.05)

    async def _run(self, work: Callable[[QueryCall], None], seconds: float) -> None:
        began = threading.Event()

        def guarded(call: QueryCall) -> None:
            began.set()
            with self._guard:
                work(call)

        while not began.is_set():  # A blocked loop can use the time up before the server is asked.
            with anyio.move_on_after(seconds):
                await run_interruptibly(guarded, anyio.CapacityLimiter(1))

    def _require_open(self) -> None:
        if self._closed.is_set():
            raise BackendError("the store is closed: its open_store() block has ended")

    def _take(self, call: QueryCall, key: int) -> Claim:
        self._require_open()
        self._tidy(call)
        check_cancelled()
        if self._connection is None:
            self._adopt(*with_own_errors(self._engine, lambda: self._lock(call, check_cancelled)))
        assert self._number is not None
        self._tokens[key] = token = self._server_run << KEY_BITS | key
        return Claim(token, self._number)

    def _drop(self, call: QueryCall, key: int) -> None:
        if key in self._tokens:
            self._ended.add(self._tokens.pop(key))
            self._tidy(call)

    def _lock(self, call: QueryCall, check: Callable[[], None]) -> tuple[SqlConnection, int, int]:
        """A new connection that holds the lock, the lock's number, and the server's run."""
        connection = self._engine.connect_for_locks(call, check)
        try:
            if (number := self._number) is None:
                number = secrets.randbits(31)
            else:
                self._delete_ended(connection, number)  # Or the lock would revive them.
            # Shared, since the server may not know yet that our last connection is gone.
            connection.execute(f"SELECT pg_advisory_lock_shared({_TABLE}::int, ?::int)", number)
            connection.execute(_SETTINGS)
            [(server_run, _)] = connection.rows(_RUN)
            if not call.detach():  # A late request to stop could hit a later query.
                check()
                raise BackendError(f"the connection to {self._engine} was interrupted")
        except BaseException:
            call.detach()
            connection.close()
            raise
        return connection, number, server_run

    def _delete_ended(self, connection: SqlConnection, number: int) -> None:
        rows = connection.rows("SELECT token FROM coldsnap_claims WHERE lock_number = ?", number)
        if ended := [token for (token,) in rows if not self.owns(Claim(token, number))]:
            _delete_claims(connection, ended)

    def _adopt(self, connection: SqlConnection, number: int, server_run: int) -> None:
        if self._number is None:
            self._keeper.start()
        elif self._tokens:
            _log.info("took %d claims again on a new connection", len(self._tokens))
        self._connection, self._number, self._server_run = connection, number, server_run
        self._ended.clear()

    def _keep(self) -> None:
        while not self._closed.wait(_BETWEEN_LOOKS):
            with self._guard:
                if self._connection is not None and not self._connection.is_stale():
                    continue
                self._hang_up()
                ended = set(self._ended)
            # Without the guard: a caller who waited for that could not be cancelled.
            with suppress(BackendError, *self._engine.errors):
                connection, number, server_run = self._lock(self._keepers_call, self._require_open)
                with self._guard:
                    overtaken = self._connection is not None or self._ended != ended
                    if overtaken or self._closed.is_set():
                        connection.close()
                    else:
                        self._adopt(connection, number, server_run)

    def _tidy(self, call: QueryCall) -> None:
        """Delete the rows of ended claims, and find out whether the connection still works."""
        if (connection := self._connection) is None:
            return
        call.attach(connection)
        with suppress(*self._engine.errors):
            if self._ended:
                _delete_claims(connection, list(self._ended))
                self._ended.clear()
            else:
                connection.execute("SELECT 1")
        # Rows that could not be deleted are tried again next time, or end with the lock.
        if not call.detach() or connection.is_stale() or (self._ended and not self._tokens):
            self._hang_up()

    def _hang_up(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()
            if self._tokens:
                _log.warning("lost the connection that holds %d claims", len(self._tokens))
