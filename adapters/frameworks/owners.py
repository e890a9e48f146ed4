"""Asking the Host's own function who owns each conversation."""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from inspect import isawaitable

import anyio
import anyio.to_thread

from coldsnap.ports.errors import BackendError
from coldsnap.runtime.telemetry import logger

UserIds = Mapping[str, str | None]
Owners = Callable[[Sequence[str]], UserIds | Awaitable[UserIds]]

TIMEOUT = 30.0
RETRY_AFTER = 60.0
_SAMPLES = 16
_log = logger("frameworks")


class _OwnersRaised(BackendError):
    pass


class OwnerLookup:
    """A conversation for which `owners` raises has no owner for a while, and stops no other."""

    def __init__(self, owners: Owners) -> None:
        if not callable(owners):
            raise TypeError("owners takes a function from conversation ids to {id: user id}")
        self._owners = owners
        self._retry_at: dict[str, float] = {}
        self._answered: list[str] = []

    async def of(self, ids: list[str]) -> UserIds:
        """Raises BackendError if `owners` fails for all, as when its database is down."""
        if self._retry_at:
            now = time.monotonic()
            self._retry_at = {each: at for each, at in self._retry_at.items() if at > now}
            ids = [each for each in ids if each not in self._retry_at]
        try:
            return await self._ask(ids) if ids else {}
        except _OwnersRaised as error:
            # Or an outage would cost two calls for each conversation.
            samples = [*self._answered, *ids[:: -max(len(ids) // _SAMPLES, 1)]]
            if not await self._answers_for_any(samples):
                raise
            return await self._in_halves(ids, error)

    async def _answers_for_any(self, ids: Sequence[str]) -> bool:
        for each in ids:
            try:
                await self._ask([each])
            except _OwnersRaised:
                continue
            return True
        return False

    async def _in_halves(self, ids: list[str], error: _OwnersRaised) -> UserIds:
        if len(ids) == 1:
            self._retry_at[ids[0]] = time.monotonic() + RETRY_AFTER
            _log.warning("conversation %r is set aside, because %s", ids[0], error)
            return {}
        users: dict[str, str | None] = {}
        for half in ids[: len(ids) // 2], ids[len(ids) // 2 :]:
            try:
                users |= await self._ask(half)
            except _OwnersRaised as again:
                users |= await self._in_halves(half, again)
        return users

    async def _ask(self, ids: list[str]) -> UserIds:
        with anyio.move_on_after(TIMEOUT) as waiting:
            try:
                # In a thread, since a plain function may well query a database. Nothing can stop
                # the Host's code there, so it is left to end by itself.
                answer = await anyio.to_thread.run_sync(
                    self._owners,
                    list(ids),
                    abandon_on_cancel=True,
                    limiter=anyio.CapacityLimiter(1),
                )
                users = await answer if isawaitable(answer) else answer
            except Exception as error:
                raise _OwnersRaised(f"owners raised {type(error).__name__}: {error}") from error
        if waiting.cancelled_caught:
            raise BackendError(f"owners did not answer within {TIMEOUT:g} s")
        if not isinstance(users, Mapping):
            raise TypeError(f"owners must give {{id: user id}}, not {type(users).__name__}")
        # A driver may give UUIDs or numbers, and no conversation would ever have an owner.
        if odd := {kind.__name__ for kind in set(map(type, users)) if not issubclass(kind, str)}:
            raise TypeError(f"owners must give each id as a string, not as {min(odd)}")
        self._answered = ids[:1]
        return users
