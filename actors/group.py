"""The one task group in which a pipeline's actors and their calls run."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing, suppress
from typing import Any

import anyio
from anyio.abc import TaskGroup

from coldsnap.actors.mailbox import Answer, Ask, Mailbox, Question
from coldsnap.actors.serving import AnswerAll, Batched, Concurrent
from coldsnap.runtime.tasks import open_tasks


class ActorGroup:
    """Starts an actor, and gives back the function that asks it."""

    def __init__(self, tasks: TaskGroup) -> None:
        self.tasks = tasks
        self._mailboxes: list[Mailbox[Any, Any]] = []

    def batched(
        self, name: str, answer_all: AnswerAll[Question, Answer], linger: float = 0
    ) -> Ask[Question, Answer]:
        return self._keep(Batched(self.tasks, name, answer_all, linger).mailbox)

    def concurrent(
        self, name: str, answer_one: Callable[[Question], Awaitable[Answer]], limit: int
    ) -> Ask[Question, Answer]:
        return self._keep(Concurrent(self.tasks, name, answer_one, limit).mailbox)

    def _keep(self, mailbox: Mailbox[Question, Answer]) -> Ask[Question, Answer]:
        self._mailboxes.append(mailbox)
        return mailbox.ask

    def close(self) -> None:
        for mailbox in self._mailboxes:
            mailbox.close()


@asynccontextmanager
async def open_actor_group() -> AsyncIterator[ActorGroup]:
    """On exit, fails all who are waiting, cancels all work, and waits until it has ended."""
    groups: list[ActorGroup] = []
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
                with closing(ActorGroup(tasks)) as group:
                    groups.append(group)
                    ready.set()
                    await anyio.sleep_forever()

    async with open_tasks() as owner:
        owner.start_soon(run, name="coldsnap pipeline")
        try:
            await ready.wait()
            yield groups[0]
        finally:
            for group in groups:
                group.close()
            lifetime.cancel()
