"""How anyone asks an actor: a request over a bounded memory channel, and one reply."""

from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

import anyio

from coldsnap.ports import PipelineClosed

Question = TypeVar("Question")
Answer = TypeVar("Answer")

CAPACITY = 256


class Request(Generic[Question, Answer]):
    """A question whose asker is waiting, until it is answered, failed or withdrawn."""

    def __init__(self, question: Question) -> None:
        self.question = question
        self.on_withdrawn: Callable[[], None] | None = None
        self._settled = anyio.Event()
        # Emptied by the asker, so that an idle actor keeps no log alive.
        self._answer: list[Answer] = []
        self._error: list[BaseException] = []

    @property
    def waiting(self) -> bool:
        return not self._settled.is_set()

    def answer(self, answer: Answer) -> None:
        if self.waiting:
            self._answer.append(answer)
            self._settled.set()

    def fail(self, error: BaseException) -> None:
        if self.waiting:
            self._error.append(error)
            self._settled.set()

    def withdraw(self) -> None:
        notify, self.on_withdrawn = self.on_withdrawn, None
        self._answer.clear()
        self._error.clear()
        if self.waiting:
            self._settled.set()
            if notify is not None:
                notify()

    async def reply(self) -> Answer:
        await self._settled.wait()
        if self._error:
            raise self._error.pop()
        return self._answer.pop()


class Mailbox(Generic[Question, Answer]):
    """One actor's inbox. Any task may `ask`; only the actor may `receive`."""

    def __init__(self) -> None:
        self._send, self._receive = anyio.create_memory_object_stream[Request[Question, Answer]](
            CAPACITY
        )
        self._asked: set[Request[Question, Answer]] = set()
        self._closed = False

    async def ask(self, question: Question) -> Answer:
        """Cancelling this withdraws the question, and disturbs no other asker."""
        if self._closed:
            raise _closed()
        request = Request[Question, Answer](question)
        self._asked.add(request)
        try:
            try:
                await self._send.send(request)
            except (anyio.BrokenResourceError, anyio.ClosedResourceError):
                request.fail(_closed())
            return await request.reply()
        finally:
            self._asked.discard(request)
            request.withdraw()

    async def receive(self) -> list[Request[Question, Answer]]:
        """Wait for a request, and take with it all that are queued. Empty once closed."""
        batch = []
        with suppress(anyio.WouldBlock, anyio.EndOfStream, anyio.ClosedResourceError):
            batch.append(await self._receive.receive())
            while True:
                batch.append(self._receive.receive_nowait())
        return batch

    def close(self) -> None:
        """Fail every request that is waiting, and every later one."""
        self._closed = True
        for request in self._asked:
            request.fail(_closed())
        self._send.close()
        self._receive.close()


def _closed() -> PipelineClosed:
    return PipelineClosed("the pipeline is closed: its `async with` block has ended")
