import pytest


@pytest.fixture(autouse=True, scope="package")
def no_tracing():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LANGSMITH_TRACING_V2", "false")
        yield
