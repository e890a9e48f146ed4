import pytest

from coldsnap.adapters.inmemory import InMemoryMemory
from coldsnap.pipeline import open_pipeline
from tests.consolidation.host import Host


@pytest.fixture
def memory():
    return InMemoryMemory()


@pytest.fixture
async def host(memory):
    host = Host(memory)
    async with open_pipeline(host.sessions, host.agents, memory, receipts=host.reviews) as pipeline:
        host.pipeline = pipeline
        yield host
