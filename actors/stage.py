"""The one task group in which a pipeline's actors and their calls run."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing, suppress
from typing import Any

import anyio
from anyio.abc import TaskGroup

from coldsnap.actors.mailbox import Answer, Mailbox, Question
from coldsnap.actors.serving import AnswerAll, serve_side_by_side, serve_together
from coldsnap.ports.tasks import open_tasks

Ask = Callable[[Question], Awaitable[Answer]]


class Stage:
    """Starts an actor, and gives back the function that asks it."""

    def __init__(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        self._mailboxes: list[Mailbox[Any, Any]] = []

    def together(
        self, name: str, answer_all: AnswerAll[Question, Answer], linger: float = 0
    ) -> Ask[Question, Answer]:
        return self._start(name, serve_together, answer_all, linger)

    def side_by_side(
        self, name: str, answer_one: Ask[Question, Answer], limit: int | None = None
    ) -> Ask[Question, Answer]:
        return self._start(name, serve_side_by_side, answer_one, limit)

    def _start(self, name: str, serve: Callable[..., Any], *how: object) -> Ask[Any, Any]:
        mailbox = Mailbox[Any, Any]()
        self._mailboxes.append(mailbox)
        self._tasks.start_soon(serve, self._tasks, mailbox, *how, name=f"coldsnap {name}")
        return mailbox.ask

    def close(self) -> None:
        for mailbox in self._mailboxes:
            mailbox.close()


@asynccontextmanager
async def open_stage() -> AsyncIterator[Stage]:
    """On exit, fails all who are waiting, cancels all work, and waits until it has ended."""
    stages: list[Stage] = []
    ready = anyio.Event()
    # Shielded, so that the actors still serve the block's own clean-up after a cancellation.
    lifetime = anyio.CancelScope(shield=True)

    # The group lives in a child task, so that stopping it never cancels the Host's own task:
    # on asyncio that could absorb a Task.cancel() arriving in the same moment.
    async def run() -> None:
        # Past the shield comes only Task.cancel(), as when a Host cancels all tasks. It ends this
        # task here and closes the pipeline; passed on, it would silently cut the block short.
        with suppress(anyio.get_cancelled_exc_class()), lifetime:
            async with anyio.create_task_group() as tasks:
                with closing(Stage(tasks)) as stage:
                    stages.append(stage)
                    ready.set()
                    await anyio.sleep_forever()

    async with open_tasks() as owner:
        owner.start_soon(run, name="coldsnap pipeline")
        try:
            await ready.wait()
            yield stages[0]
        finally:
            for stage in stages:
                stage.close()
            lifetime.cancel()
