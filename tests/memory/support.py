"""What the tests of every kind of store share."""

from contextlib import asynccontextmanager, contextmanager
from itertools import count

import anyio
import pytest

from coldsnap.ports import BackendError
from tests.consolidation.host import CWD, obey

SECRET = "zebra"
NEW = "/srv/数据 管道"

every_store = pytest.mark.parametrize(
    "kind", ["markdown", "sqlite", "postgresql", "in-memory", "plain"]
)
# What only orders calls to the stores needs each of them on one loop.
on_both_loops = pytest.mark.parametrize(
    ("kind", "anyio_backend"),
    [
        *((kind, "trio") for kind in ("markdown", "postgresql", "in-memory")),
        *((kind, "asyncio") for kind in ("sqlite", "plain")),
    ],
)


async def traces(host, *cwds):
    """Every file, entry and record that holds the secret."""
    files = (path for path in host.root.rglob("*") if path.is_file())
    found = [path for path in files if SECRET.encode() in path.read_bytes() + bytes(path)]
    for cwd in cwds or (CWD, NEW):
        workspace = await host.memory.store.resolve(cwd)
        stored = [*await host.entries(workspace), await host.memory.read(workspace)]
        found += [each for each in stored if SECRET in repr(each)]
    return found


async def live_a_little(host, cwd=CWD, prefix=""):
    host.start(f"{prefix}before", "set db=Postgres;", cwd=cwd)
    host.start(f"{prefix}secret", "set db=zebra one; set zebra-plan=zebra two;", cwd=cwd)
    host.start(f"{prefix}after", "set db=still zebra; set ci=Jenkins;", cwd=cwd)
    host.start(f"{prefix}waiting", "set db=MySQL;", cwd=cwd)
    receipts = [await host.review(prefix + each) for each in ("before", "secret", "after")]
    await host.reviewer().propose(f"{prefix}waiting")
    return receipts


@contextmanager
def power_cut(host, *, after):
    """Lets so many writes through. Gives a list that holds True once one has been refused."""
    calls, cut = count(), []

    def failing(write):
        async def call(*args, **options):
            if next(calls) >= after:
                cut.append(True)
                raise BackendError("the power is off")
            return await write(*args, **options)

        return call

    writes = "write", "compact", "scrub", "commit", "commit_once", "commit_files"
    with pytest.MonkeyPatch.context() as patch:
        for port in host.reviews, host.memory, host.memory.store:
            for name in writes:
                if hasattr(port, name) and (port is not host.memory or name in vars(port)):
                    patch.setattr(port, name, failing(getattr(port, name)))
        try:
            yield cut
        except BackendError:
            assert cut


class Gate:
    """Holds up whoever passes, until it is opened."""

    def __init__(self):
        self.reached, self.opened = anyio.Event(), anyio.Event()

    async def passing(self):
        self.reached.set()
        await self.opened.wait()


@asynccontextmanager
async def model_thinking(host, call, *args):
    """The block runs while `call` waits for the model's answer. Gives a group for more tasks."""
    gate = Gate()

    async def slowly(data):
        await gate.passing()
        return obey(data)

    host.model.script = [slowly]
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(call, *args)
        await gate.reached.wait()
        yield tasks
        gate.opened.set()


def next_lock(host, kind, monkeypatch, *, hold=False):
    """A gate that is reached when a lock of this kind is next asked for."""
    gate, lock = Gate(), host.reviews.lock

    @asynccontextmanager
    async def watched(name):
        if name.startswith(kind) and not gate.reached.is_set():
            gate.reached.set()
            if hold:
                await gate.opened.wait()
        async with lock(name):
            yield

    monkeypatch.setattr(host.reviews, "lock", watched)
    return gate
