"""Names that are held until their process ends: live Sessions, and review locks.

A claim is a row with a token of its own and the number of a lock of the engine's `ClaimLocks`. It
counts while that lock is held. The lock is taken before the row is written, so anyone may replace
a row whose lock is free, and its token then fences the old writer out.

An exclusive claim's key is the digest of its name. A shared one's is that, followed by its token.
"""

import secrets
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager

from coldsnap.adapters.sql.database import Database
from coldsnap.adapters.sql.engine import (
    KEY_BITS,
    Claim,
    SqlConnection,
    digest_of,
    to_bytes,
    to_text,
)
from coldsnap.runtime.tasks import clean_up

_NO_LOCK = -1
_FEW_NAMES = 100
_CLAIMS_BETWEEN_SWEEPS = 64


def _new_key() -> int:
    return secrets.randbits(KEY_BITS)


class Claims:
    """The names of one kind."""

    def __init__(self, database: Database, kind: str) -> None:
        self._database = database
        self._claim_locks = database.engine.claim_locks
        self._prefix = f"{kind}:"
        self._until_sweep = 0

    @asynccontextmanager
    async def attempt(
        self, name: str, then: Callable[[SqlConnection], None] | None = None
    ) -> AsyncIterator[Claim | None]:
        """Hold `name` for the block, or give None if it is held. `then` joins the transaction.

        No cancel scope or task spans the block, so blocks may end in any order.
        """

        def acquire(connection: SqlConnection) -> bool:
            if (won := self._acquire(connection, name, claim)) and then is not None:
                then(connection)
            return won

        async with self._new_claim() as claim:
            yield claim if await self._database.write(acquire) else None

    @asynccontextmanager
    async def share(self, name: str) -> AsyncIterator[None]:
        """Hold `name` for the block, beside anybody else who does."""
        name = self._prefix + name
        async with self._new_claim() as claim:
            row = digest_of(name) + claim.token.to_bytes(8), to_bytes(name), *claim
            query = "INSERT INTO coldsnap_claims VALUES (?, ?, ?, ?)"
            await self._database.write(lambda connection: connection.execute(query, *row))
            yield

    async def renew(self) -> None:
        """Take a lost lock again now, where the engine can."""
        async with self._new_claim():
            pass

    @asynccontextmanager
    async def _new_claim(self) -> AsyncIterator[Claim]:
        self._database.require_open()
        key = _new_key()
        try:
            claim = await self._claim_locks.take(key)
            await self._sweep_when_due()  # Second, so that it finds a lost lock of ours held again.
            yield claim
        finally:  # Also after a failure: a write that was cancelled or cut off may have landed.
            if not self._database.is_inherited:
                await clean_up(self._claim_locks.drop, key)

    def exclude(self, connection: SqlConnection, name: str) -> bool:
        """Keep others from claiming `name` until the transaction ends. False if it is held."""
        claim = Claim(_new_key(), _NO_LOCK)
        if won := self._acquire(connection, name, claim):
            connection.execute("DELETE FROM coldsnap_claims WHERE token = ?", claim.token)
        return won and not self._held(connection, [name])

    def pin(self, connection: SqlConnection, claim: Claim) -> bool:
        """Keep others from replacing the claim until the transaction ends. False if one has."""
        query = f"SELECT 1 FROM coldsnap_claims WHERE token = ?{connection.for_update}"
        return bool(connection.rows(query, claim.token))

    def counts(self, connection: SqlConnection, claim: Claim) -> bool:
        return bool(self._claim_locks.held(connection, [claim]))

    async def held(self, names: Collection[str]) -> frozenset[str]:
        """Those of the names that are held. Costs little more for many names than for few."""
        return await self._database.read(lambda connection: self._held(connection, names))

    def _held(self, connection: SqlConnection, names: Collection[str]) -> frozenset[str]:
        query, prefix = "SELECT name, token, lock_number FROM coldsnap_claims", self._prefix
        bounds = []
        if 0 < len(names) <= _FEW_NAMES:
            query += " WHERE " + " OR ".join(["digest BETWEEN ? AND ?"] * len(names))
            for name in names:
                bounds += [digest := digest_of(prefix + name), digest + b"\xff"]
        rows = {Claim(*claim): name for name, *claim in connection.rows(query, *bounds)}
        held = self._claim_locks.held(connection, rows)
        held.update(filter(self._claim_locks.owns, rows))
        claimed = (to_text(rows[claim]) for claim in held)
        ours = frozenset(name[len(prefix) :] for name in claimed if name.startswith(prefix))
        return ours.intersection(names) if ours else ours

    def _acquire(self, connection: SqlConnection, name: str, claim: Claim) -> bool:
        name = self._prefix + name
        digest = digest_of(name)
        while True:
            rows = connection.rows(
                "SELECT token, lock_number FROM coldsnap_claims WHERE digest = ?", digest
            )
            for token, number in rows:
                if self._claim_locks.held(connection, [Claim(token, number)]):
                    return False
                connection.execute("DELETE FROM coldsnap_claims WHERE token = ?", token)
            if connection.execute(
                "INSERT INTO coldsnap_claims VALUES (?, ?, ?, ?) ON CONFLICT (digest) DO NOTHING",
                digest,
                to_bytes(name),
                claim.token,
                claim.lock_number,
            ):
                return True

    async def _sweep_when_due(self) -> None:
        """Dead rows are harmless, but would slow every probe if they piled up."""

        def sweep(connection: SqlConnection) -> int:
            # In one order, so that two Hosts' sweeps cannot deadlock.
            rows = connection.rows("SELECT token, lock_number FROM coldsnap_claims ORDER BY token")
            claims = [Claim(*row) for row in rows]
            held = self._claim_locks.held(connection, claims)
            dead = [claim.token for claim in claims if claim not in held]
            for token in dead:
                connection.execute("DELETE FROM coldsnap_claims WHERE token = ?", token)
            return len(rows) - len(dead)

        self._until_sweep -= 1
        if self._until_sweep < 0:
            self._until_sweep = _CLAIMS_BETWEEN_SWEEPS
            surviving = await self._database.write(sweep)
            self._until_sweep += surviving
