import pytest

from coldsnap.adapters.sql import advisory, open_store
from tests.sql.databases import PostgresDatabase, SqliteDatabase


@pytest.fixture
def lite(tmp_path):
    return SqliteDatabase(tmp_path / "host.db")


@pytest.fixture(scope="package")
def shared_database(postgres):
    return PostgresDatabase(postgres, postgres.create_database())


@pytest.fixture
def pg(shared_database):
    shared_database.empty()
    yield shared_database
    shared_database.server.start()  # In case the test left it down.


@pytest.fixture
def late_keeper(monkeypatch):
    """Stores take a lost lock again only when they next need it."""
    monkeypatch.setattr(advisory, "_BETWEEN_LOOKS", 100_000)


@pytest.fixture(params=["lite", "pg"])
def database(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
async def store(database):
    async with open_store(database.url) as store:
        yield store
