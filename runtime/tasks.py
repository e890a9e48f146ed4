"""A task group that never shows its ExceptionGroup, and steps that run to their end."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar, TypeVarTuple

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from coldsnap.ports.errors import BackendError

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

GRACE_SECONDS = 30.0


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for member in error.exceptions for leaf in _leaves(member)]
    return [error]


def asyncio_task() -> asyncio.Task[Any] | None:
    """The running task; None on trio."""
    on_asyncio = anyio.get_cancelled_exc_class() is asyncio.CancelledError
    return asyncio.current_task() if on_asyncio else None


def native_cancellations() -> int:
    """How often asyncio has been asked to cancel this task; 0 on trio."""
    task = asyncio_task()
    return task.cancelling() if task else 0


def in_cancelled_scope() -> bool:
    return anyio.current_effective_deadline() == -math.inf


@asynccontextmanager
async def open_tasks() -> AsyncIterator[TaskGroup]:
    """As `anyio.create_task_group()`, but a failure comes out as itself.

    The body's own exception wins, else the first one of a task. Others become notes on it.
    """
    cancelled = anyio.get_cancelled_exc_class()
    cancellations = native_cancellations()
    raised: list[BaseException] = []
    try:
        async with anyio.create_task_group() as tasks:
            try:
                yield tasks
            except BaseException as error:
                raised.append(error)
                if not isinstance(error, cancelled):  # The body has dealt with any so far.
                    cancellations = native_cancellations()
                raise
        return
    except BaseExceptionGroup as group:
        failures = [leaf for leaf in _leaves(group) if not isinstance(leaf, cancelled)]
        if not failures:
            raise
    own = [leaf for error in raised for leaf in _leaves(error) if not isinstance(leaf, cancelled)]
    first = raised[0] if own else failures[0]
    # A cancel scope raises again at the next await. Task.cancel() does not, so it must win here.
    if not in_cancelled_scope() and native_cancellations() > cancellations:
        first, own = asyncio.CancelledError(), []
    for other in failures:
        if other is not first and not any(other is leaf for leaf in own):
            first.add_note(f"also failed: {other!r}")
    try:
        raise first  # Outside the handler, so that its own cause and context survive.
    finally:
        del first, own, failures, raised  # Or the traceback holds its frames in a cycle.


async def run_in_child(
    step: Callable[[], Awaitable[Result]],
    on_cancel: Callable[[], Awaitable[None]] | None = None,
    attend: Callable[[anyio.Event], Awaitable[None]] = lambda ended: ended.wait(),
) -> Result:
    """Run `step` in a child task, and never return or raise before it has ended.

    A native asyncio cancellation pierces shields and abandons threads. It reaches a child as a
    scope's cancellation, which does neither. `on_cancel` runs from then until the step ends.
    `attend` waits for the event that marks that end, and is begun again after a cancellation.
    """
    results: list[Result] = []
    ended = anyio.Event()

    async def run() -> None:
        try:
            results.append(await step())
        finally:
            ended.set()

    async def react() -> None:
        if on_cancel and not ended.is_set():
            await on_cancel()

    async def see_out() -> None:
        with anyio.CancelScope(shield=True):
            async with open_tasks() as reactions:
                reactions.start_soon(react)
                await attend(ended)
                reactions.cancel_scope.cancel()

    async with open_tasks() as tasks:
        tasks.start_soon(run)
        try:
            await attend(ended)
        finally:
            if not ended.is_set():
                tasks.start_soon(see_out)
    if not results:
        await anyio.lowlevel.checkpoint()
        raise BackendError("a store raised a cancellation that nobody had asked for")
    return results.pop()


async def cancel_after(seconds: float, scope: anyio.CancelScope) -> None:
    await anyio.sleep(seconds)
    scope.cancel()


async def finish(
    step: Callable[[*Arguments], Awaitable[Result]],
    *arguments: *Arguments,
    grace: float | None = None,
) -> Result:
    """Run `step` to its end, and only then let a cancellation through.

    After `grace` more seconds it is cancelled too, so that a hung store cannot hold the caller.
    """
    seconds = GRACE_SECONDS if grace is None else grace
    shield = anyio.CancelScope(shield=True)

    async def shielded() -> Result:
        with shield:
            return await step(*arguments)
        raise BackendError(f"a store did not answer within {seconds:g} s of a cancellation")

    try:
        return await run_in_child(shielded, lambda: cancel_after(seconds, shield))
    finally:
        await anyio.lowlevel.checkpoint_if_cancelled()  # It wins over the step's failure too.


async def clean_up(step: Callable[[*Arguments], Awaitable[None]], *arguments: *Arguments) -> None:
    """`finish` for a `finally`: it has no deadline, and a cancelled scope raises nothing here."""
    with anyio.CancelScope(shield=True):
        await finish(step, *arguments, grace=math.inf)
