"""Letting a worker thread run beside a loop that never idles.

Such a loop drops the GIL at each poll, and has it back before a thread on another core has woken.
That also restarts the thread's wait for a forced switch, so it can starve for good. Hence the loop
pauses for a worker that is trying to run, for no longer than it has just computed itself.
"""

import threading
import time
from collections.abc import Callable
from functools import partial

import anyio

# Seconds between looks: beside a busy loop, beside an idle one, and at most.
_BRISK, _CALM, _RAREST = 0.001, 0.015, 0.05
_FIRST_PAUSE, _LONGEST_TURN = 0.0003, 0.005
# A loop that computes for less of its time leaves gaps enough. The least is more than a look costs.
_BUSY_SHARE, _BUSY_SECONDS = 0.4, 0.0007
# A thread that only wakes to find the GIL taken uses more CPU than this. One that waits uses none.
_STIRRED = 2e-6


class _Loop(threading.local):
    """What all the workers of one loop share."""

    was_busy = False
    credit = 0.0  # The seconds for which it may pause.
    counted_until = 0.0


_loop = _Loop()


def _cpu_clock() -> Callable[[], float]:
    """The calling thread's CPU time, for another thread to read."""
    if hasattr(time, "pthread_getcpuclockid"):
        return partial(time.clock_gettime, time.pthread_getcpuclockid(threading.get_ident()))
    return lambda: time.process_time() - time.thread_time()  # That of all but the reader.


class Worker:
    """One call in a thread, as the loop sees it. The thread runs the call inside `with`."""

    def __init__(self) -> None:
        self._clock: Callable[[], float] | None = None
        self._used = 0.0
        self._working = threading.Lock()
        self._working.acquire()

    def __enter__(self) -> None:
        self._clock = _cpu_clock()

    def __exit__(self, *error: object) -> None:
        self._clock = None
        self._working.release()

    async def attend(self, ended: anyio.Event) -> None:
        """Give way to the thread until `ended`. The looks thin out while none is needed."""
        wait = _BRISK if _loop.was_busy else _CALM
        while not ended.is_set():
            began, computed = time.perf_counter(), time.thread_time()
            with anyio.move_on_after(wait):
                await ended.wait()
                return
            least = max(_BUSY_SHARE * (time.perf_counter() - began), _BUSY_SECONDS)
            _loop.was_busy = time.thread_time() - computed > least
            if _loop.was_busy and self._has_stirred():
                self._give_way()
                wait = _BRISK
            else:
                wait = min(max(2 * wait, _BRISK if _loop.was_busy else _CALM), _RAREST)

    def _has_stirred(self) -> bool:
        if (clock := self._clock) is None:
            return True  # It needs the GIL to begin, or to hand over its result.
        try:
            before, self._used = self._used, clock()
        except OSError:  # The thread has just ended.
            return False
        return self._used - before > _STIRRED

    def _give_way(self) -> None:
        computed = time.thread_time()
        allowed = min(_loop.credit + computed - _loop.counted_until, _LONGEST_TURN)
        until, pause = time.perf_counter() + allowed, _FIRST_PAUSE
        while (left := until - time.perf_counter()) > 0:
            if self._working.acquire(timeout=min(pause, left)) or not self._has_stirred():
                break
            pause *= 2
        _loop.credit = max(until - time.perf_counter(), 0)
        _loop.counted_until = time.thread_time()
