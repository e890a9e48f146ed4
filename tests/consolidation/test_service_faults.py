"""Whatever a port does, and whenever the Host is cancelled, the service's block behaves."""

import asyncio
from contextlib import asynccontextmanager

import anyio
import pytest

from coldsnap.consolidation import open_service
from coldsnap.pipeline import open_pipeline
from tests.sql.databases import until

pytestmark = pytest.mark.anyio
on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])

CALLS = [
    "sessions.list_snapshots",
    "sessions.inspect",
    "agents.live",
    "memory.resolve",
    "memory.read",
    "memory.commit_once",
    "memory.landed",
    "reviews.write",
    "reviews.read",
    "reviews.latest_receipts",
    "model.complete",
]
# These give nothing, or yes or no, so no answer of theirs can be told to be nonsense.
NO_ANSWER = ("write", "commit_once", "landed")
# The first is what a port raises when a future that it awaited is cancelled.
FAULTS = [asyncio.CancelledError(), ExceptionGroup("of its own tasks", [OSError()]), None]


@pytest.mark.parametrize("call", CALLS)
async def test_it_outlives_a_port_that_fails_or_gives_nonsense(host, call):
    port, method = call.split(".")
    real, faults = getattr(getattr(host, port), method), [*FAULTS]

    async def faulty(*arguments, **options):
        if not faults:
            return await real(*arguments, **options)
        if fault := faults.pop(0):
            raise fault
        return await real(*arguments, **options) if method in NO_ANSWER else object()

    setattr(getattr(host, port), method, faulty)
    host.start("s1", "set a=1;")
    async with open_pipeline(host.sessions, host.agents, host.memory) as host.pipeline:
        options = {"idle": 0, "interval": 0.005, "daily_tokens": 10**6}
        async with open_service(host.reviewer(), **options) as service:
            await until(lambda: service.status().done and not service.status().waiting)
    assert (faults, await host.remembered()) == ([], {"a": "1"})


@pytest.mark.parametrize("method", ["lock", "try_lock"])
async def test_it_outlives_a_lock_whose_release_fails(host, method):
    real, faults = getattr(host.reviews, method), FAULTS[:1]

    @asynccontextmanager
    async def faulty(name):
        async with real(name) as won:
            yield won
        if faults:
            raise faults.pop(0)

    setattr(host.reviews, method, faulty)
    host.start("s1", "set a=1;")
    async with open_service(host.reviewer(), idle=0, interval=0.005, daily_tokens=10**6) as service:
        await until(host.remembered)
        await until(lambda: not service.status().waiting)
    assert (faults, len(host.model.requests)) == ([], 1)


@on_asyncio
@pytest.mark.parametrize("steps", range(6))
async def test_a_native_cancellation_while_it_closes_is_not_lost(host, steps):
    async def lifespan():
        async with open_service(host.reviewer(), idle=0, daily_tokens=10**6):
            await until(lambda: host.model.requests)
            leaving.set()
        await anyio.sleep(1)

    host.start("s1", "set a=1;")
    host.model.script.append(lambda data: anyio.sleep_forever())
    leaving, before = asyncio.Event(), asyncio.all_tasks()
    task = asyncio.create_task(lifespan())
    await leaving.wait()
    for _ in range(steps):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
    await until(lambda: asyncio.all_tasks() <= before)
    assert (await host.latest("s1")).state == "cancelled"


@on_asyncio
async def test_a_host_that_cancels_every_task_but_its_own_goes_on(host):
    before, went_on = asyncio.all_tasks(), False
    async with open_service(host.reviewer()):
        await anyio.wait_all_tasks_blocked()
        for task in asyncio.all_tasks() - before:
            task.cancel()
        await anyio.wait_all_tasks_blocked()
        went_on = True
    assert went_on
