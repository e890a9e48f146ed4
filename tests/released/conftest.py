import os
import shutil

import pytest

from tests.released.copies import Copy
from tests.released.support import DATA


@pytest.fixture
def anyio_backend():
    """What is stored does not depend on the loop."""
    return "asyncio"


@pytest.fixture(scope="package")
def database_url(postgres):
    return postgres.create_database()


@pytest.fixture
def markdown(tmp_path):
    home = shutil.copytree(DATA / "dsh", tmp_path / "dsh")
    for log in home.glob("sessions/*/*/*.jsonl"):
        os.utime(log, (1_750_000_100, 1_750_000_100))  # Git keeps no times.
    return Copy("markdown", str(home))


@pytest.fixture(params=["markdown", "sqlite", "postgres"])
def copy(request, tmp_path, monkeypatch):
    if request.param == "markdown":
        return request.getfixturevalue("markdown")
    if request.param == "sqlite":
        return Copy("sqlite", f"sqlite:///{shutil.copy(DATA / 'store.sqlite', tmp_path)}")
    # As on a server that has long been up. A new one would wait for the crashed Hosts to return.
    monkeypatch.setattr("coldsnap.adapters.sql.advisory._DOUBT_AFTER_RESTART", 0)
    url = request.getfixturevalue("database_url")
    with request.getfixturevalue("postgres").connect(url) as connection:
        # Much cheaper than a new database, and as empty.
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        connection.execute((DATA / "postgres.sql").read_bytes())
    return Copy("postgres", url)
