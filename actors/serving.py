"""The two ways in which an actor serves its mailbox.

Both take requests from the channel first and start the call afterwards. That order is what the
freeze rests on: a request is only ever answered by a call that began after it was made.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing

import anyio
from anyio.abc import TaskGroup

from coldsnap.actors.mailbox import Answer, Mailbox, Question, Request

AnswerAll = Callable[[list[Question]], Awaitable[Sequence[Answer]]]

_CROWD = 8
# A backend that is stuck for good must not collect calls, or their threads, without end.
_MAX_OVERTAKEN = 32


async def serve_together(
    tasks: TaskGroup,
    mailbox: Mailbox[Question, Answer],
    answer_all: AnswerAll[Question, Answer],
    linger: float = 0,
) -> None:
    """One call at a time answers all who waited for it. A call that takes too long is overtaken.

    After a crowd, the next call waits `linger` seconds for the stragglers of that crowd.
    """
    patience, slots = _Patience(), anyio.Semaphore(_MAX_OVERTAKEN, fast_acquire=True)

    async def call(batch: list[Request[Question, Answer]], ended: anyio.Event) -> None:
        started = anyio.current_time()
        if await _answer(batch, answer_all):
            patience.call_took(anyio.current_time() - started)
        ended.set()
        slots.release()

    with closing(mailbox):
        while batch := await mailbox.receive():
            await slots.acquire()
            ended = anyio.Event()
            tasks.start_soon(call, batch, ended)
            with anyio.move_on_after(patience.seconds):
                await ended.wait()
            patience.overtaken = 0 if ended.is_set() else patience.overtaken + 1
            if linger and len(batch) >= _CROWD:
                await anyio.sleep(linger)


async def serve_side_by_side(
    tasks: TaskGroup,
    mailbox: Mailbox[Question, Answer],
    answer_one: Callable[[Question], Awaitable[Answer]],
    limit: int | None = None,
) -> None:
    """Each distinct question gets a call of its own, at most `limit` at a time."""
    slots = None if limit is None else anyio.Semaphore(limit, fast_acquire=True)

    async def answer_all(questions: list[Question]) -> Sequence[Answer]:
        return [await answer_one(questions[0])] * len(questions)

    async def call(alike: list[Request[Question, Answer]]) -> None:
        await _answer(alike, answer_all)
        if slots is not None:
            slots.release()

    with closing(mailbox):
        while batch := await mailbox.receive():
            by_question: dict[Question, list[Request[Question, Answer]]] = {}
            for request in batch:
                by_question.setdefault(request.question, []).append(request)
            for alike in by_question.values():
                if slots is not None:
                    await slots.acquire()
                tasks.start_soon(call, alike)


async def _answer(
    batch: list[Request[Question, Answer]], answer_all: AnswerAll[Question, Answer]
) -> bool:
    """Make one call for the batch, and cancel it if all withdraw. True if it gave answers."""
    requests = [request for request in batch if request.waiting]
    if not (askers := len(requests)):
        return False

    def one_fewer() -> None:
        nonlocal askers
        askers -= 1
        if not askers:
            scope.cancel()

    with anyio.CancelScope() as scope:
        for request in requests:
            request.on_withdrawn = one_fewer
        try:
            answers = await answer_all([request.question for request in requests])
        except Exception as error:
            requests[0].fail(error)
            for request in requests[1:]:
                request.fail(_twin(error))
        else:
            for request, answer in zip(requests, answers, strict=True):
                request.answer(answer)
            return True
    return False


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
