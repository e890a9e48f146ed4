"""Waiting for a lock that can only be tried."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import anyio

Result = TypeVar("Result")


class Busy(Exception):
    """Somebody else holds the lock, and the attempt has changed nothing."""


async def retry_while_busy(
    attempt: Callable[[], Awaitable[Result]], *, longest_pause: float
) -> Result:
    """Call `attempt` until it does not raise Busy. The pauses double, and can be cancelled."""
    pause = longest_pause / 32
    while True:
        with suppress(Busy):
            return await attempt()
        await anyio.sleep(pause)
        pause = min(2 * pause, longest_pause)
