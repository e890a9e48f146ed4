import pytest

from tests.postgres import postgres_or_skip


@pytest.fixture(scope="package")
def postgres():
    with postgres_or_skip() as server:
        yield server
