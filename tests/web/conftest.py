import pytest

from tests.web.sites import open_site


@pytest.fixture
async def site():
    async with open_site() as opened:
        yield opened


@pytest.fixture
def anyio_backend():
    """Routes decide alike on either loop. What waits or is cancelled is marked `on_both_loops`."""
    return "trio"
