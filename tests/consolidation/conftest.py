import pytest

from coldsnap.adapters.inmemory import InMemoryMemory
from coldsnap.pipeline import open_pipeline
from tests.consolidation.endpoint import serve_model
from tests.consolidation.host import Host
from tests.consolidation.sites import Site


@pytest.fixture
def memory():
    return InMemoryMemory()


@pytest.fixture
async def host(memory):
    host = Host(memory)
    async with open_pipeline(host.sessions, host.agents, memory, receipts=host.reviews) as pipeline:
        host.pipeline = pipeline
        yield host


@pytest.fixture
def endpoint(monkeypatch):
    with serve_model() as server:
        monkeypatch.setenv("COLDSNAP_BASE_URL", server.url)
        monkeypatch.setenv("COLDSNAP_MODEL", "scripted")
        monkeypatch.delenv("COLDSNAP_API_KEY", raising=False)
        yield server


@pytest.fixture
def site(tmp_path, capfd, endpoint):
    return Site(tmp_path, capfd)


@pytest.fixture(params=["markdown", "sqlite", "postgresql"])
def any_site(request, tmp_path, capfd, endpoint):
    if request.param == "postgresql":
        return Site(tmp_path, capfd, request.getfixturevalue("postgres").create_database())
    return Site(
        tmp_path, capfd, f"sqlite:///{tmp_path}/host.db" if request.param == "sqlite" else None
    )
