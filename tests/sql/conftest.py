import pytest

from coldsnap.adapters.sql import open_store
from tests.postgres import postgres_or_skip
from tests.sql.databases import PostgresDatabase, SqliteDatabase


@pytest.fixture(scope="package")
def postgres():
    # The smallest lock table that a server can have, so that a lock for each Session would fill it.
    with postgres_or_skip(max_locks_per_transaction=10, max_connections=50) as server:
        yield server


@pytest.fixture
def lite(tmp_path):
    return SqliteDatabase(tmp_path / "host.db")


@pytest.fixture(scope="package")
def shared_database(postgres):
    return PostgresDatabase(postgres, postgres.create_database())


@pytest.fixture
def pg(shared_database):
    shared_database.server.start()  # In case a test left it down.
    shared_database.empty()
    return shared_database


@pytest.fixture(params=["lite", "pg"])
def database(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
async def store(database):
    async with open_store(database.url) as store:
        yield store
