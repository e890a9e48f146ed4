import secrets
from contextlib import asynccontextmanager, nullcontext

import pytest

from coldsnap import testing
from coldsnap.adapters.inmemory import InMemoryMemory, InMemoryReviews
from coldsnap.adapters.markdown import MarkdownMemory
from coldsnap.adapters.markdown.reviews import MarkdownReviews
from coldsnap.adapters.sql import open_store
from coldsnap.testing import agents, memory, reviews, sessions
from tests.conformance.harnesses import DshHarness, HandleHarness, InMemoryHarness, SqlHarness

pytestmark = pytest.mark.anyio


@pytest.fixture
def new_path(tmp_path):
    return lambda: tmp_path / secrets.token_hex(4)


@pytest.fixture(params=["sqlite", "postgres"])
def open_sql(request, new_path):
    server = request.getfixturevalue("postgres") if request.param == "postgres" else None

    def new_url():
        if server is None:
            return f"sqlite:///{new_path()}"
        schema = f"store_{secrets.token_hex(4)}"
        with server.connect() as connection:
            connection.execute(f"CREATE SCHEMA {schema}")
        return f"{server.url()}?options=-csearch_path%3D{schema}"

    @asynccontextmanager
    async def open_sql(part=None):
        async with open_store(new_url()) as store:
            yield getattr(store, part) if part else SqlHarness(store)

    return open_sql


# The rules of optional methods, and who is expected to have those.
FILES = [
    "tells-when-records-were-saved",
    "commit-files-is-a-commit",
    "global-text-is-no-workspaces",
    "check-commit-changes-nothing",
]
STORED = ["scrub-keeps-the-present"]


def every_rule(module, *, but=()):
    but = [*but, "revision-follows-pending-writes"]  # None of these stores has any.
    return tuple(name for name in module.RULES.by_name if name not in but)


# An engine blocks in a thread and never sees the loop, except for its locks.
each_engine_on_one_loop = pytest.mark.parametrize(
    ("open_sql", "anyio_backend"),
    [("sqlite", "trio"), ("postgres", "asyncio")],
    indirect=["open_sql"],
)


@each_engine_on_one_loop
async def test_sql_sessions(open_sql):
    assert await testing.check_sessions(open_sql) == every_rule(sessions)


async def test_sql_agents(open_sql):
    assert await testing.check_agents(open_sql) == every_rule(agents)


@each_engine_on_one_loop
async def test_sql_memory(open_sql):
    kept = await testing.check_memory(lambda: open_sql("memory"))
    assert kept == every_rule(memory, but=FILES)


async def test_sql_reviews(open_sql):
    assert await testing.check_reviews(lambda: open_sql("reviews")) == every_rule(reviews)


async def test_in_memory():
    def open_harness():
        return nullcontext(InMemoryHarness())

    assert await testing.check_sessions(open_harness) == every_rule(sessions)
    assert await testing.check_agents(open_harness) == every_rule(agents)
    kept = await testing.check_memory(lambda: nullcontext(InMemoryMemory()))
    assert kept == every_rule(memory, but=FILES + STORED)
    kept = await testing.check_reviews(lambda: nullcontext(InMemoryReviews()))
    assert kept == every_rule(reviews)


async def test_handles():
    kept = await testing.check_sessions(lambda: nullcontext(HandleHarness()))
    assert kept == every_rule(sessions, but=["lookup-agrees-with-listing"])


async def test_dsh_sessions(new_path):
    kept = await testing.check_sessions(lambda: nullcontext(DshHarness(new_path())))
    assert set(kept) >= set(every_rule(sessions, but=["inspection-is-of-one-revision"]))


async def test_dsh_agents(new_path):
    kept = await testing.check_agents(lambda: nullcontext(DshHarness(new_path())))
    assert kept == every_rule(agents)


async def test_markdown_memory(new_path):
    kept = await testing.check_memory(lambda: nullcontext(MarkdownMemory(new_path())))
    assert kept == every_rule(memory)


async def test_markdown_reviews(new_path):
    kept = await testing.check_reviews(lambda: nullcontext(MarkdownReviews(new_path())))
    assert kept == every_rule(reviews)
