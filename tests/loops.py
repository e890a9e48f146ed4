"""For a module of rules that no loop can affect: import `anyio_backend`, and it runs on one."""

import pytest

on_both_loops = pytest.mark.parametrize("anyio_backend", ["trio", "asyncio"])


@pytest.fixture
def anyio_backend():
    return "asyncio"
