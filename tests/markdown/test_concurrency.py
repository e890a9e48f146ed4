import asyncio
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count, groupby

import anyio
import pytest

from coldsnap.system.file_lock import FileLock
from tests.forks import context
from tests.markdown import children
from tests.markdown.support import WORKSPACE, Site, around_the_note, before_each_step, record


def test_eight_processes_adding_records_lose_none(site, start):
    barrier = context.Barrier(8)
    writers = [start(children.add_records_on_cue, site.root, f"p{n}", 5, barrier) for n in range(8)]
    for writer in writers:
        writer.join()
    assert [writer.exitcode for writer in writers] == [0] * 8
    names = {found.name for found in site.read().records}
    assert names == {f"p{writer}-{number}" for writer in range(8) for number in range(5)}


@pytest.mark.anyio
async def test_eight_tasks_adding_records_lose_none(site):
    async with anyio.create_task_group() as tasks:
        for number in range(8):
            tasks.start_soon(children.add_records, site.store, f"t{number}", 2)
    assert len((await site.store.read(WORKSPACE)).records) == 16


def test_a_reader_never_sees_a_mix_or_a_gap(site, start):
    names = [f"r{number}" for number in range(12)]
    site.commit(*map(record, names))
    writer, seen = start(children.rewrite_all, site.root, names, 40), set()
    while writer.is_alive():
        records = site.read().records
        assert len(records) == 12
        [content] = {found.content for found in records}
        seen.add(content)
    assert writer.exitcode == 0
    assert len(seen) > 1


def test_a_reader_sees_one_whole_generation_at_each_step_of_a_commit(site):
    old = site.commit(record("a"), record("b"), record("c")).records
    new, seen = (record("a", "New."), record("b", "New."), record("d")), []
    with ThreadPoolExecutor(1) as reader:
        with before_each_step(lambda *_: seen.append(reader.submit(site.read).result().records)):
            site.commit(*new)
    assert [records for records, _ in groupby(seen)] == [old, new]


@pytest.mark.parametrize("fork", [False, pytest.param(True, marks=pytest.mark.posix)])
def test_a_dead_holder_releases_the_lock(tmp_path, start, fork):
    ours, theirs = multiprocessing.Pipe()
    with ours, theirs:
        holder, lock = (
            start(children.hold, tmp_path / "lock", theirs, fork),
            FileLock(tmp_path / "lock"),
        )
        assert ours.recv() == "held"
        assert not lock.try_acquire()
        holder.kill()
        holder.join()
        assert lock.try_acquire()
        lock.release()


@pytest.mark.anyio
async def test_a_held_lock_stops_no_reader_and_the_wait_for_it_can_be_cancelled(site, monkeypatch):
    old = await site.replace(record("old"))
    lock, real = FileLock(site.root / "coldsnap/commit/lock"), FileLock.acquire

    def cancel_while_waiting(self):
        anyio.from_thread.run_sync(scope.cancel)
        real(self)

    monkeypatch.setattr(FileLock, "acquire", cancel_while_waiting)
    assert lock.try_acquire()
    with anyio.CancelScope() as scope:
        await site.replace(record("new"))
    assert scope.cancelled_caught
    assert await site.store.read(WORKSPACE) == old
    lock.release()


@pytest.mark.anyio
async def test_a_commit_cancelled_at_any_step_is_all_or_nothing(tmp_path):
    outcomes = set()
    for step in count(1):
        site, new = Site(tmp_path / str(step)), (record("a"), record("c"))
        old = await site.replace(record("a"), record("b"))

        scope = anyio.CancelScope()

        def cancel(number, *_, step=step, scope=scope):
            if number == step:
                anyio.from_thread.run_sync(scope.cancel)

        with before_each_step(cancel), scope:
            await site.store.commit_once(WORKSPACE, new, expected=old.revision, token="token")
        if not scope.cancel_called:
            break
        assert site.leftovers() == []
        outcomes.add(landed := await site.store.landed(WORKSPACE, "token"))
        assert (await site.store.read(WORKSPACE)).records == (new if landed else old.records)
    assert outcomes == {False, True}


def test_a_native_cancellation_waits_for_the_commit_to_end(site):
    site.commit(record("old"))
    arrived, go_on = threading.Event(), threading.Event()

    async def main():
        task = asyncio.create_task(site.replace(record("new")))
        await asyncio.to_thread(arrived.wait)
        try:
            for _ in range(20):
                task.cancel()
                await asyncio.sleep(0)
            assert not task.done()
        finally:
            go_on.set()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert site.leftovers() == []

    with around_the_note(lambda: (arrived.set(), go_on.wait())):
        asyncio.run(main())
    assert site.read().records == (record("new"),)
