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
# Each call that hangs costs its time and a thread, so there are fewer, and shorter ones.
_SAMPLES_IF_LATE, _SHARE_IF_LATE, _RETRY_IF_LATE = 2, 0.1, 900.0
_log = logger("frameworks")


class _OwnersFailed(BackendError):
    pass


class _OwnersLate(_OwnersFailed):
    pass


class OwnerLookup:
    """A conversation for which `owners` fails has no owner for a while, and stops no other."""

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
            return await self._ask(ids, TIMEOUT) if ids else {}
        except _OwnersFailed as error:
            late = isinstance(error, _OwnersLate)
            count = _SAMPLES_IF_LATE if late else _SAMPLES
            seconds = TIMEOUT * _SHARE_IF_LATE if late else TIMEOUT
            # Or an outage would cost two calls for each conversation.
            samples = [*self._answered, *ids[:: -max(len(ids) // count, 1)], ids[0]]
            if not await self._answers_for_any(list(dict.fromkeys(samples)), seconds):
                raise
            return await self._in_halves(ids, error, seconds)

    async def _answers_for_any(self, ids: Sequence[str], seconds: float) -> bool:
        for each in ids:
            try:
                await self._ask([each], seconds)
            except _OwnersFailed:
                continue
            return True
        return False

    async def _in_halves(self, ids: list[str], error: _OwnersFailed, seconds: float) -> UserIds:
        if len(ids) == 1:
            pause = _RETRY_IF_LATE if isinstance(error, _OwnersLate) else RETRY_AFTER
            self._retry_at[ids[0]] = time.monotonic() + pause
            _log.warning("conversation %r is set aside, because %s", ids[0], error)
            return {}
        users: dict[str, str | None] = {}
        for half in ids[: len(ids) // 2], ids[len(ids) // 2 :]:
            try:
                users |= await self._ask(half, seconds)
            except _OwnersFailed as again:
                users |= await self._in_halves(half, again, seconds)
        return users

    async def _ask(self, ids: list[str], seconds: float) -> UserIds:
        with anyio.move_on_after(seconds) as waiting:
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
                raise _OwnersFailed(f"owners raised {type(error).__name__}: {error}") from error
        if waiting.cancelled_caught:
            raise _OwnersLate(f"owners did not answer within {seconds:g} s")
        if not isinstance(users, Mapping):
            raise TypeError(f"owners must give {{id: user id}}, not {type(users).__name__}")
        # A driver may give UUIDs or numbers, and no conversation would ever have an owner.
        if odd := {kind.__name__ for kind in set(map(type, users)) if not issubclass(kind, str)}:
            raise TypeError(f"owners must give each id as a string, not as {min(odd)}")
        self._answered = ids[:1]
        return users
