"""A task group that never shows its ExceptionGroup, for every layer that owns tasks."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from anyio.abc import TaskGroup


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for member in error.exceptions for leaf in _leaves(member)]
    return [error]


def native_cancellations() -> int:
    """How often asyncio has been asked to cancel this task; 0 on trio."""
    on_asyncio = anyio.get_cancelled_exc_class() is asyncio.CancelledError
    task = asyncio.current_task() if on_asyncio else None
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
