"""Ways to run a step: to its end, or in somebody else's port."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar, TypeVarTuple

import anyio

from coldsnap.ports.errors import BackendError, ColdsnapError
from coldsnap.ports.tasks import in_cancelled_scope, native_cancellations, open_tasks

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

GRACE_SECONDS = 30.0


async def finish(step: Callable[[*Arguments], Awaitable[Result]], *arguments: *Arguments) -> Result:
    """Run `step` to its end, and only then let a cancellation through.

    After `GRACE_SECONDS` more it is cancelled too, so that a hung store cannot hold the caller.
    """
    results: list[Result] = []
    failures: list[Exception] = []
    shield = anyio.CancelScope(shield=True)
    ended = anyio.Event()

    # In a child task, because a native asyncio cancellation ignores shields.
    async def run() -> None:
        try:
            with shield:
                results.append(await step(*arguments))
        except Exception as error:
            failures.append(error)  # Raised from here, it would replace the cancellation.
        finally:
            ended.set()

    async with open_tasks() as tasks:
        tasks.start_soon(run)
        try:
            await ended.wait()
        finally:
            shield.deadline = anyio.current_time() + GRACE_SECONDS
    if failures:
        raise failures.pop()
    if not results:
        raise BackendError("a store raised a cancellation that nobody had asked for")
    return results.pop()


@contextmanager
def calling(port: str) -> Iterator[None]:
    """Let a port's own exception out as a BackendError."""
    try:
        yield
    except ColdsnapError:
        raise
    except (Exception, asyncio.CancelledError) as error:
        # One that nobody asked for, as of a future that the port awaited, would end a whole
        # batch in silence.
        if isinstance(error, asyncio.CancelledError) and _being_cancelled():
            raise
        detail = f"{type(error).__name__}: {error}".removesuffix(": ")
        raise BackendError(f"the {port} failed: {detail}") from error


def _being_cancelled() -> bool:
    return native_cancellations() > 0 or in_cancelled_scope()
