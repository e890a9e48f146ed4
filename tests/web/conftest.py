import pytest

from tests.web.sites import open_site


@pytest.fixture
async def site():
    async with open_site() as opened:
        yield opened
