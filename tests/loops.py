"""For rules that no loop can affect. A module that imports `anyio_backend` runs on one loop."""

import pytest

on_one_loop = pytest.mark.parametrize("anyio_backend", ["asyncio"])
on_both_loops = pytest.mark.parametrize("anyio_backend", ["trio", "asyncio"])


@pytest.fixture
def anyio_backend():
    return "asyncio"
