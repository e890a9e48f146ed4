from contextlib import AsyncExitStack

import pytest

from coldsnap.adapters.inmemory import InMemoryMemory, InMemoryReviews
from coldsnap.adapters.markdown import MarkdownMemory, MarkdownReviews
from coldsnap.adapters.sql import open_store
from coldsnap.memory import MemoryManager, WorkspaceRouter, moving, router
from coldsnap.pipeline import open_pipeline
from tests.consolidation.host import Host


class PlainMemory:
    """Only the methods that every memory store has."""

    def __init__(self):
        full = InMemoryMemory()
        self.resolve, self.read, self.commit = full.resolve, full.read, full.commit


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["markdown", "sqlite", "in-memory", "plain"])
def kind(request):
    return request.param


@pytest.fixture
def by():
    return "directory"


@pytest.fixture
async def host(kind, by, tmp_path, request, monkeypatch):
    """With a `manager`, and the `root` that holds every file of its stores."""
    for module in router, moving:
        monkeypatch.setattr(module, "LEASE", 0.01)
    (root := tmp_path / "store").mkdir()
    async with AsyncExitStack() as stack:
        if kind == "markdown":
            memory, reviews = MarkdownMemory(root), MarkdownReviews(root)
        elif kind == "in-memory":
            memory, reviews = InMemoryMemory(), InMemoryReviews()
        elif kind == "plain":
            memory, reviews = PlainMemory(), InMemoryReviews()
        else:
            url = f"sqlite:///{root}/memory.db"
            if kind == "postgresql":
                url = request.getfixturevalue("postgres").create_database()
            store = await stack.enter_async_context(open_store(url))
            memory, reviews = store.memory, store.reviews
        host = Host(WorkspaceRouter(memory, reviews, by=by), reviews)
        opening = open_pipeline(host.sessions, host.agents, host.memory, receipts=reviews)
        host.pipeline = await stack.enter_async_context(opening)
        host.manager, host.root = MemoryManager(host.memory, reviews), root
        yield host
