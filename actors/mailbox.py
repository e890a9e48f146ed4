"""How anyone asks an actor: a request over a bounded memory channel, and one reply."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar

import anyio

from coldsnap.ports import PipelineClosed

Question = TypeVar("Question")
Answer = TypeVar("Answer")
Question_contra = TypeVar("Question_contra", contravariant=True)
Answer_co = TypeVar("Answer_co", covariant=True)

CAPACITY = 256


class Request(Generic[Question, Answer]):
    """A question whose asker is waiting, until it is answered, failed or withdrawn."""

    __slots__ = ("_answer", "_error", "on_withdrawn", "question", "settled", "waiting")

    def __init__(self, question: Question) -> None:
        self.question = question
        self.waiting = True
        self.settled = anyio.Event()
        self.on_withdrawn: Callable[[], None] | None = None
        self._answer: Any = None
        self._error: BaseException | None = None

    def answer(self, answer: Answer) -> None:
        if self.waiting:
            self.waiting, self._answer = False, answer
            self.settled.set()

    def fail(self, error: BaseException) -> None:
        if self.waiting:
            self.waiting, self._error = False, error
            self.settled.set()

    def withdraw(self) -> None:
        """Also drops the reply, so that an idle actor keeps no log alive."""
        notify, self.on_withdrawn = self.on_withdrawn, None
        self.waiting, self._answer, self._error = False, None, None
        if notify is not None:
            notify()

    def reply(self) -> Answer:
        if self._error is not None:
            raise self._error
        return self._answer  # type: ignore[no-any-return]


class Alarm:
    """Lets another task end an asker's wait with an error.

    A cancel scope would do, but on asyncio it can absorb the Host's own `Task.cancel()`.
    """

    def __init__(self) -> None:
        self.error: Exception | None = None
        self.request: Request[Any, Any] | None = None

    def ring(self, error: Exception) -> None:
        self.error = error
        if self.request is not None:
            self.request.fail(error)


class Ask(Protocol[Question_contra, Answer_co]):
    def __call__(
        self, question: Question_contra, alarm: Alarm | None = None, /
    ) -> Awaitable[Answer_co]: ...


class Mailbox(Generic[Question, Answer]):
    """One actor's inbox. Any task may `ask`; only the actor may `take`, once told of an arrival."""

    def __init__(self, on_arrival: Callable[[], None]) -> None:
        self._send, self._receive = anyio.create_memory_object_stream[Request[Question, Answer]](
            CAPACITY
        )
        self._on_arrival = on_arrival
        self._asked: set[Request[Question, Answer]] = set()
        self._closed = False
        self.has_mail = False

    async def ask(self, question: Question, alarm: Alarm | None = None) -> Answer:
        """Cancelling this withdraws the question, and disturbs no other asker."""
        if self._closed:
            raise _closed()
        request: Request[Question, Answer] = Request(question)
        if alarm is not None:
            if alarm.error is not None:
                raise alarm.error
            alarm.request = request
        self._asked.add(request)
        try:
            try:
                self._send.send_nowait(request)
            except anyio.WouldBlock:
                with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                    await self._send.send(request)  # Closing fails the request.
            self.has_mail = not self._closed
            self._on_arrival()
            await request.settled.wait()
            return request.reply()
        finally:
            self._asked.discard(request)
            request.withdraw()

    def take(self) -> list[Request[Question, Answer]]:
        """All the requests that are queued, and whose askers still wait."""
        batch = []
        try:
            while self.has_mail:
                if (request := self._receive.receive_nowait()).waiting:
                    batch.append(request)
        except anyio.WouldBlock:
            self.has_mail = False
        return batch

    def close(self) -> None:
        """Fail every request that is waiting, and every later one."""
        self._closed, self.has_mail = True, False
        for request in self._asked:
            request.fail(_closed())
        self._send.close()
        self._receive.close()


def _closed() -> PipelineClosed:
    return PipelineClosed("the pipeline is closed: its `async with` block has ended")
