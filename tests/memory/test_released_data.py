"""Forgetting and moving what the first release stored, with its drafts and crashed writes."""

import pytest

from coldsnap.memory import MemoryManager
from coldsnap.ports import workspace_for
from tests.released.conftest import copy, markdown  # noqa: F401 - for pytest to find

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.parametrize("copy", ["markdown", "sqlite"], indirect=True),
]


def holders(tmp_path, text):
    """The Sessions' own logs have what the user said, but none has a record's description."""
    files = (path for path in tmp_path.rglob("*") if path.is_file())
    return [path for path in files if text.encode() in path.read_bytes()]


async def test_a_session_is_forgotten(copy, tmp_path):  # noqa: F811
    async with copy.open(in_place=True) as host:
        manager = MemoryManager(host.connection.memory, host.connection.reviews)
        for session_id, name in {
            "grown": "second",
            "undone": "mistake",
            "planned": "planned",
            "half-drafted": "paid",
        }.items():
            assert holders(tmp_path, f"About {name}")
            await manager.forget_session(workspace_for(f"/srv/{session_id}"), session_id)
            assert holders(tmp_path, f"About {name}") == []
            await host.reviewer.propose(session_id, redo="all")
        assert host.model.turns == []

        for crashed in "before-swap", "mid-swap", "after-swap", "undo-before-swap":
            await manager.forget_session(workspace_for(f"/srv/{crashed}"), crashed)
            assert await host.remembered(crashed) == {"port": "80"}
        await manager.forget_session(workspace_for("/srv/shop"), "committed")
        shop = await host.remembered("shop")
        assert (shop["port"], shop["obsolete"]) == ("80", "Gone soon")


async def test_everything_is_moved_and_then_forgotten(copy, tmp_path):  # noqa: F811
    async with copy.open() as host:
        manager = MemoryManager(host.connection.memory, host.connection.reviews)
        shop = await host.remembered("shop")
        await manager.move("/srv/shop", "/srv/store")
        assert await host.remembered("store") == shop
        await host.review("committed")
        assert host.model.turns == []

        for info in await manager.workspaces():
            await manager.forget_all(info.workspace)
        assert holders(tmp_path, "About ") == []
