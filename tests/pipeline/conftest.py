import pytest

from tests.pipeline.world import LookupWorld, World


@pytest.fixture(params=[World, LookupWorld], ids=["list-only", "lookup"])
def world(request):
    return request.param("s")
