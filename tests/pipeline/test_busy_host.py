"""When the loop gives way to a worker thread. How much that gains is in the benchmarks."""

import os
import threading

import anyio
import anyio.lowlevel
import pytest

from coldsnap.runtime import gil
from coldsnap.runtime.tasks import open_tasks
from coldsnap.runtime.threads import run_blocking

pytestmark = pytest.mark.anyio


@pytest.fixture
def pauses(monkeypatch):
    """Each time that the loop gives way. It counts as busy however little CPU the machine gives."""
    made, give_way = [], gil.Worker._give_way
    monkeypatch.setattr(gil.Worker, "_give_way", lambda self: made.append(give_way(self)))
    monkeypatch.setattr(gil, "_BUSY_SHARE", 0)
    monkeypatch.setattr(gil, "_BUSY_SECONDS", 0)
    monkeypatch.setattr(gil, "_RAREST", gil._BRISK)
    return made


@pytest.mark.parametrize("cancelled", [False, True])
async def test_the_loop_gives_way_to_a_thread_that_works(pauses, cancelled):
    started, stop = threading.Event(), threading.Event()

    def work():
        started.set()
        while not stop.is_set():
            os.stat(".")

    async with open_tasks() as tasks:
        tasks.start_soon(run_blocking, work)
        try:
            with anyio.fail_after(60, shield=True):
                while not started.is_set():
                    await anyio.lowlevel.checkpoint()
                if cancelled:
                    tasks.cancel_scope.cancel()
                wanted = len(pauses) + 3
                while len(pauses) < wanted:
                    await anyio.lowlevel.checkpoint()
        finally:
            stop.set()
    assert len(pauses) >= wanted


@pytest.mark.skipif(not hasattr(gil.time, "pthread_getcpuclockid"), reason="no clock per thread")
async def test_it_does_not_for_one_that_waits_or_has_no_thread_yet(pauses):
    answered, limiter = threading.Event(), anyio.CapacityLimiter(1)
    async with open_tasks() as tasks:
        for _ in range(2):
            tasks.start_soon(lambda: run_blocking(answered.wait, limiter=limiter))
        try:
            with anyio.fail_after(60):
                quiet_turns = 0
                while quiet_turns < 30:
                    pauses.clear()
                    await anyio.sleep(2 * gil._BRISK)
                    quiet_turns = 0 if pauses else quiet_turns + 1
            assert limiter.statistics().tasks_waiting == 1
        finally:
            answered.set()
