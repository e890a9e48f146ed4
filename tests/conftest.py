import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(params=["trio", "asyncio"])
def anyio_backend(request):
    return request.param


@pytest.fixture(scope="session")
def corpus():
    """Homes that real DSH releases wrote. They are not part of this repository."""
    if not (SHARED / "corpus").is_dir():
        pytest.skip("the recorded DSH homes are absent: ../shared/corpus")
    return SHARED / "corpus"


@pytest.fixture(scope="session")
def dsh_tools():
    """The Python that has the real DSH installed, and the folder of tools that run it offline."""
    tools = SHARED / "hosts" / "tools"
    if not tools.is_dir():
        pytest.skip("the tools that drive DSH are absent: ../shared/hosts/tools")
    if not (python := os.environ.get("COLDSNAP_TEST_DSH_PYTHON")):
        pytest.skip("set COLDSNAP_TEST_DSH_PYTHON to a Python that has deepseek-harness-sdk")
    return python, tools
