"""The two ways in which an actor serves its mailbox.

Both take requests from the channel first and start the call afterwards. That order is what the
freeze rests on: a request is only ever answered by a call that began after it was made.

Calls are made by standing workers, since a new task costs more than a quick call. An asker only
wakes them and never starts one, which would hand its context variables to the ports.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Generic

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from coldsnap.actors.mailbox import Answer, Mailbox, Question, Request
from coldsnap.runtime.tasks import asyncio_task

AnswerAll = Callable[[list[Question]], Awaitable[Sequence[Answer]]]

_CROWD = 8
# A backend that is stuck for good must not collect calls, or their threads, without end.
_MAX_OVERTAKEN = 32
_STANDING = 2
_SPARE_SECONDS = 0.1  # For this long, further workers wait for the next burst.
_CALLS_PER_CHECKPOINT = 8


class Bell:
    """Wakes one task, if it is waiting."""

    def __init__(self) -> None:
        self._event: anyio.Event | None = None

    def wait(self) -> Awaitable[None]:
        self._event = anyio.Event()
        return self._event.wait()

    def ring(self) -> None:
        if self._event is not None:
            self._event.set()
            self._event = None


class _Actor(Generic[Question, Answer]):
    def __init__(
        self, tasks: TaskGroup, name: str, answer_all: AnswerAll[Question, Answer]
    ) -> None:
        self.mailbox: Mailbox[Question, Answer] = Mailbox(self._on_arrival)
        self._tasks, self._name, self._answer_all = tasks, f"coldsnap {name}", answer_all

    def _on_arrival(self) -> None:
        raise NotImplementedError

    def _start(self, serve: Callable[["_Calls"], Awaitable[bool]]) -> None:
        self._tasks.start_soon(self._work, serve, name=self._name)

    async def _work(self, serve: Callable[["_Calls"], Awaitable[bool]]) -> None:
        """Repeat `serve` until it gives False. One cancel scope lasts until it is used."""
        task = asyncio_task()
        try:
            while True:
                with anyio.CancelScope() as scope:
                    calls = _Calls(scope)
                    while not scope.cancel_called:
                        if not await serve(calls):
                            return
                        # A port's timeout may cancel this task and never `uncancel` it. A later
                        # call would take that count for the Host's wish to stop the pipeline.
                        while task and task.cancelling():
                            task.uncancel()
        except BaseException:
            self.mailbox.close()  # Or its askers would wait for ever.
            raise


class Batched(_Actor[Question, Answer]):
    """One call at a time answers all who waited for it. A call that takes too long is overtaken.

    After a crowd, the next call waits `linger` seconds for the stragglers of that crowd.
    """

    def __init__(
        self, tasks: TaskGroup, name: str, answer_all: AnswerAll[Question, Answer], linger: float
    ) -> None:
        super().__init__(tasks, name, answer_all)
        self._linger = linger
        self._patience = _Patience()
        self._mail, self._held_up = Bell(), Bell()
        self._calling_since: float | None = None
        self._overtaken = 0
        self._turn = 0
        self._start(partial(self._serve, self._turn))
        self._start(self._overtake)

    def _on_arrival(self) -> None:
        (self._mail if self._calling_since is None else self._held_up).ring()

    async def _serve(self, turn: int, calls: "_Calls") -> bool:
        if turn != self._turn:
            return False
        if not self.mailbox.has_mail:
            await self._mail.wait()
        if not (batch := self.mailbox.take()):
            return True
        began = self._calling_since = anyio.current_time()
        try:
            if await calls.answer(batch, self._answer_all):
                self._patience.call_took(anyio.current_time() - began)
        finally:
            if turn == self._turn:
                self._calling_since, self._patience.overtaken = None, 0
            else:
                self._overtaken -= 1
                self._held_up.ring()
        if self._linger and len(batch) >= _CROWD:
            await anyio.sleep(self._linger)
        return True

    async def _overtake(self, calls: "_Calls") -> bool:
        """Hand the mailbox to a new worker when requests have waited too long behind a call."""
        since = self._calling_since
        if since is None or not self.mailbox.has_mail or self._overtaken + 1 >= _MAX_OVERTAKEN:
            await self._held_up.wait()
        elif anyio.current_time() < (due := since + self._patience.seconds):
            await anyio.sleep_until(due)
        else:
            self._calling_since = None
            self._turn += 1
            self._overtaken += 1
            self._patience.overtaken += 1
            self._start(partial(self._serve, self._turn))
        return True


class _Idle:
    """A worker that waits for work."""

    def __init__(self) -> None:
        self.woken = anyio.Event()
        self.needed = False

    def wake(self, *, needed: bool) -> None:
        self.needed = needed
        self.woken.set()


class Concurrent(_Actor[Question, Answer]):
    """Each distinct question gets a call of its own, at most `limit` at a time."""

    def __init__(
        self,
        tasks: TaskGroup,
        name: str,
        answer_one: Callable[[Question], Awaitable[Answer]],
        limit: int,
    ) -> None:
        async def answer_all(questions: list[Question]) -> Sequence[Answer]:
            return [await answer_one(questions[0])] * len(questions)

        super().__init__(tasks, name, answer_all)
        self._limit = limit
        self._taken: deque[list[Request[Question, Answer]]] = deque()
        self._idle: list[_Idle] = []
        self._workers = self._calling = self._served = 0
        for _ in range(min(limit, _STANDING)):
            self._hire()

    @property
    def _on_their_way(self) -> int:
        return self._workers - self._calling - len(self._idle)

    def _hire(self) -> None:
        self._workers += 1
        self._start(self._serve)

    def _on_arrival(self) -> None:
        if self._idle and not self._on_their_way:
            self._idle.pop().wake(needed=True)

    async def _serve(self, calls: "_Calls") -> bool:
        if not self._taken and self.mailbox.has_mail:
            by_question: dict[Question, list[Request[Question, Answer]]] = {}
            for request in self.mailbox.take():
                by_question.setdefault(request.question, []).append(request)
            self._taken.extend(by_question.values())
        if not self._taken:
            return await self._rest()
        if alike := [request for request in self._taken.popleft() if request.waiting]:
            self._calling += 1
            try:
                self._find_relief()
                await calls.answer(alike, self._answer_all)
            finally:
                self._calling -= 1
        self._served += 1
        if self._taken and self._served % _CALLS_PER_CHECKPOINT == 0:
            await anyio.lowlevel.checkpoint()  # A port that does no I/O never yields by itself.
        return True

    async def _rest(self) -> bool:
        """Wait to be woken. False for a worker that is no longer needed."""
        self._idle.append(idle := _Idle())
        if len(self._idle) != _STANDING + 1:
            await idle.woken.wait()
            return idle.needed
        # The last to rest is woken first. So the first spare worker keeps the time for all.
        with anyio.move_on_after(_SPARE_SECONDS):
            await idle.woken.wait()
        while not idle.woken.is_set():
            self._workers -= 1
            self._idle.pop().wake(needed=False)
        return idle.needed

    def _find_relief(self) -> None:
        """This call may hang, so others must be there for what is left, and for what arrives.

        The workers double with each turn of the loop, unless the calls turn out not to wait.
        """
        wanted = min(len(self._taken) + self.mailbox.has_mail, 2 * self._calling)
        while self._idle and self._on_their_way < wanted:
            self._idle.pop().wake(needed=True)
        while self._workers < self._limit and self._workers - self._calling < max(wanted, 1):
            self._hire()


class _Calls:
    """Makes one worker's calls, and cancels one from which all askers have withdrawn."""

    def __init__(self, scope: anyio.CancelScope) -> None:
        self._scope = scope
        self._askers = 0

    async def answer(
        self, requests: list[Request[Question, Answer]], answer_all: AnswerAll[Question, Answer]
    ) -> bool:
        """True if the call gave answers."""
        self._askers, one_fewer = len(requests), self._one_fewer
        for request in requests:
            request.on_withdrawn = one_fewer
        try:
            answers = await answer_all([request.question for request in requests])
        except Exception as error:
            for request in requests:
                request.on_withdrawn = None
                request.fail(error if request is requests[0] else _twin(error))
            return False
        for request, answer in zip(requests, answers, strict=True):
            request.on_withdrawn = None
            request.answer(answer)
        return True

    def _one_fewer(self) -> None:
        self._askers -= 1
        if not self._askers:
            self._scope.cancel()


def _twin(error: Exception) -> Exception:
    """Raising writes to an exception, so each asker gets its own."""
    twin = type(error).__new__(type(error))
    twin.args, twin.__cause__ = error.args, error.__cause__
    twin.__dict__.update(error.__dict__)
    return twin.with_traceback(error.__traceback__)


class _Patience:
    """How long new requests wait for the running call before another starts beside it."""

    def __init__(self) -> None:
        self.overtaken = 0
        self._durations = deque([0.0, 0.0], maxlen=2)

    def call_took(self, seconds: float) -> None:
        self._durations.append(seconds)

    @property
    def seconds(self) -> float:
        # The shorter of two, so that one hang does not pass for the backend's usual speed.
        usual = min(2 * min(self._durations), 30.0)
        # Until that speed is known, back off: a slow backend must not be buried in calls.
        return max(usual, 0.1 * (1 << min(self.overtaken, 4)))
