"""Exclusive names that end with their process: live Sessions, and review locks.

A claim is a row with a token of its own and the number of a lock of the engine's `Presence`. It
counts while that lock is held. The lock is taken before the row is written, so a row whose lock
is free is dead for good: anyone may replace it, and its token then fences the old writer out.
"""

import secrets
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass

from coldsnap.adapters.sql.calls import finish
from coldsnap.adapters.sql.columns import digest_of, placeholders, to_bytes, to_text
from coldsnap.adapters.sql.database import Database
from coldsnap.adapters.sql.engine import Link

_NO_LOCK = -1
_FEW_NAMES = 100
_CLAIMS_BETWEEN_SWEEPS = 64


def _new_token() -> int:
    return secrets.randbits(62)


@dataclass(frozen=True)
class Claim:
    token: int
    lock_number: int


class Claims:
    """The names of one kind."""

    def __init__(self, database: Database, kind: str) -> None:
        self._database = database
        self._presence = database.engine.presence
        self._prefix = f"{kind}:"
        self._until_sweep = 0

    @asynccontextmanager
    async def attempt(
        self, name: str, then: Callable[[Link], None] | None = None
    ) -> AsyncIterator[Claim | None]:
        """Hold `name` for the block, or give None if it is held. `then` joins the transaction.

        No cancel scope or task spans the block, so blocks may end in any order.
        """
        self._database.require_open()
        token = _new_token()

        def acquire(link: Link) -> bool:
            if (won := self._acquire(link, name, claim)) and then is not None:
                then(link)
            return won

        try:
            await self._sweep_when_due()
            claim = Claim(token, await self._presence.take(token))
            yield claim if await self._database.write(acquire) else None
        finally:  # Also after a failure: a write that was cancelled or cut off may have landed.
            if not self._database.is_inherited:
                await finish(lambda: self._presence.drop(token))

    def exclude(self, link: Link, name: str) -> bool:
        """Keep others from claiming `name` until the transaction ends. False if it is held."""
        claim = Claim(_new_token(), _NO_LOCK)
        if won := self._acquire(link, name, claim):
            link.execute("DELETE FROM coldsnap_claims WHERE token = ?", claim.token)
        return won

    def pin(self, link: Link, claim: Claim) -> bool:
        """Keep others from replacing the claim until the transaction ends. False if one has."""
        query = f"SELECT 1 FROM coldsnap_claims WHERE token = ?{link.for_update}"
        return bool(link.rows(query, claim.token))

    def counts(self, link: Link, claim: Claim) -> bool:
        return bool(self._presence.held(link, [claim.lock_number]))

    async def held(self, names: Collection[str]) -> frozenset[str]:
        """Those of the names that are held. Costs little more for many names than for few."""

        def probe(link: Link) -> frozenset[str]:
            query = "SELECT name, lock_number FROM coldsnap_claims"
            if 0 < len(names) <= _FEW_NAMES:
                digests = [digest_of(self._prefix + name) for name in names]
                rows = link.rows(f"{query} WHERE digest IN ({placeholders(len(names))})", *digests)
            else:
                rows = link.rows(query)
            locked = self._presence.held(link, {number for _, number in rows})
            claimed = (to_text(name) for name, number in rows if number in locked)
            prefix = self._prefix
            ours = frozenset(name[len(prefix) :] for name in claimed if name.startswith(prefix))
            return ours.intersection(names) if ours else ours

        return await self._database.read(probe)

    def _acquire(self, link: Link, name: str, claim: Claim) -> bool:
        name = self._prefix + name
        digest = digest_of(name)
        while True:
            rows = link.rows(
                "SELECT token, lock_number FROM coldsnap_claims WHERE digest = ?", digest
            )
            for token, number in rows:
                if self._presence.held(link, [number]):
                    return False
                link.execute("DELETE FROM coldsnap_claims WHERE token = ?", token)
            if link.execute(
                "INSERT INTO coldsnap_claims VALUES (?, ?, ?, ?) ON CONFLICT (digest) DO NOTHING",
                digest,
                to_bytes(name),
                claim.token,
                claim.lock_number,
            ):
                return True

    async def _sweep_when_due(self) -> None:
        """Dead rows are harmless, but would slow every probe if they piled up."""

        def sweep(link: Link) -> int:
            # In one order, so that two Hosts' sweeps cannot deadlock.
            rows = link.rows("SELECT token, lock_number FROM coldsnap_claims ORDER BY token")
            locked = self._presence.held(link, {number for _, number in rows})
            dead = [token for token, number in rows if number not in locked]
            for token in dead:
                link.execute("DELETE FROM coldsnap_claims WHERE token = ?", token)
            return len(rows) - len(dead)

        self._until_sweep -= 1
        if self._until_sweep < 0:
            self._until_sweep = _CLAIMS_BETWEEN_SWEEPS
            surviving = await self._database.write(sweep)
            self._until_sweep += surviving
