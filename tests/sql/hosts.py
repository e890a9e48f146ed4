"""Hosts in processes of their own."""

import os
import resource
import sys
import threading
import warnings
from contextlib import AsyncExitStack, suppress

import anyio

from coldsnap.adapters.sql import open_store, schema
from coldsnap.ports import BackendError, MemoryRecord, SessionRefused, TargetConflict
from tests.forks import forked
from tests.sql.databases import CWD, note, write

TRIAL_STEP = "ALTER TABLE coldsnap_sessions ADD trial BIGINT; CREATE TABLE trial (a {binary})"


def host(job, url, *arguments):
    """The process, which is killed when the block ends."""
    return forked(anyio.run, globals()[job], url, *arguments)


async def heard(process):
    return (await anyio.to_thread.run_sync(process.stdout.readline)).strip()


async def start_together(processes):
    for process in processes:
        assert await heard(process) == "ready"
    for process in processes:
        print("go", file=process.stdin, flush=True)


def say_and_wait(word):
    print(word, flush=True)
    sys.stdin.readline()


async def hold(url, count):
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
    async with open_store(url) as store, AsyncExitStack() as stack:
        for number in range(1, count + 1):
            await stack.enter_async_context(store.run(f"s{number}", cwd=CWD))
        await stack.enter_async_context(store.reviews.lock("name"))
        say_and_wait("holding")


async def upgrade(url, stall=False):
    def apply_and_stall(*arguments, apply=schema._apply_missing_steps):
        apply(*arguments)
        say_and_wait("half-way")

    schema.MIGRATIONS += (TRIAL_STEP,)
    if stall:
        schema._apply_missing_steps = apply_and_stall
    say_and_wait("ready")
    async with open_store(url):
        say_and_wait("opened")


async def hold_and_fork(url):
    async with open_store(url) as store, store.run("s1", cwd=CWD):
        warnings.simplefilter("ignore", DeprecationWarning)  # About forking with threads.
        if os.fork() == 0:
            say_and_wait("forked")
            print("the child lived on", flush=True)
            os._exit(0)
        await anyio.sleep_forever()


def _fork_a_host(url):
    """The child opens a store of its own. This returns once it has written, or was refused."""
    warnings.simplefilter("ignore", DeprecationWarning)  # About forking with threads.
    from_child, to_parent = os.pipe()

    async def child():
        try:
            async with open_store(url) as store, store.run("child", cwd=CWD) as session:
                await session.append(note("with parent"))
                os.write(to_parent, b".")
                sys.stdin.readline()
                await session.append(note("alone"))
        except BackendError as error:
            print(error, flush=True)
            os.write(to_parent, b".")

    if os.fork() == 0:
        thread = threading.Thread(target=anyio.run, args=(child,))  # This one has a loop.
        thread.start()
        thread.join()
        os._exit(0)
    os.read(from_child, 1)


async def fork_and_leave(url):
    async with open_store(url) as store:
        await write(store)
        _fork_a_host(url)


async def fork_during_a_query(url):
    began, forked = threading.Event(), threading.Event()
    async with open_store(url) as store, anyio.create_task_group() as tasks:
        tasks.start_soon(store._database.read, lambda connection: (began.set(), forked.wait()))
        await anyio.to_thread.run_sync(began.wait)
        _fork_a_host(url)
        forked.set()


async def append_for_ever(url):
    async with open_store(url) as store, store.run("s1", cwd=CWD) as session:
        while True:
            stored = await session.append(note() * 50)
            print(stored[-1].seq + 1, flush=True)


async def compete(url, name, laps):
    """Open the store, then add to one Session and count up in memory, against other Hosts."""
    say_and_wait("ready")
    async with open_store(url) as store:
        workspace = await store.memory.resolve(CWD)
        for lap in range(laps):
            await _until_done(_add_turn, store, f"{name}-{lap}")
            await _until_done(_count_up, store, workspace)
    print("done", flush=True)


async def _until_done(step, *arguments):
    while True:
        with suppress(SessionRefused, TargetConflict):
            return await step(*arguments)
        await anyio.sleep(0.002)


async def _add_turn(store, text):
    async with store.run("s1", cwd=CWD) as session:
        await session.append(note(text))
        await session.append(note(text))


async def _count_up(store, workspace):
    generation = await store.memory.read(workspace)
    count = sum(int(record.content) for record in generation.records) + 1
    record = MemoryRecord(name="count", description="Laps", type="project", content=str(count))
    await store.memory.commit(workspace, [record], expected=generation.revision)
