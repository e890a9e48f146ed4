"""Seeded lives of two projects, in which each Session says words that no other does."""

import random
from contextlib import suppress

import pytest

from coldsnap.consolidation import ReviewFailed
from coldsnap.memory import NothingToMove, NothingToUndo, RecordExists, RecordNotFound, UndoConflict
from coldsnap.runtime.clock import now
from tests.consolidation.host import CWD
from tests.memory.support import NEW, power_cut, traces

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("kind", ["in-memory"])]

REFUSALS = NothingToMove, NothingToUndo, RecordExists, RecordNotFound, ReviewFailed, UndoConflict


async def act(host, dice, step):
    manager, name = host.manager, dice.choice("abc")
    session_id = dice.choice(["zebra", "lion", "otter"]).upper()
    workspace = await manager.resolve(cwd := dice.choice([CWD, NEW]))
    match dice.choice(["review"] * 4 + ["propose", "add", "edit", "remove", "undo", "move"]):
        case "review" | "propose" as action:
            order = dice.choice(
                [f"set {name}={session_id.lower()} {step};"] * 4 + [f"drop {name};"]
            )
            host.say(session_id, order, at=now() + step)
            await (host.review if action == "review" else host.reviewer().propose)(session_id)
        case "add":
            await manager.add(workspace, f"added {step}", name=name)
        case "edit":
            await manager.edit(workspace, name, description=f"edited {step}")
        case "remove":
            await manager.remove(workspace, name)
        case "undo":
            if log := await manager.log(workspace):
                await manager.undo(dice.choice(log[:3]).id)
        case "move":
            await manager.move(cwd, NEW if cwd == CWD else CWD)


@pytest.mark.parametrize("seed", [*range(8), 42, 119])
async def test_a_forgotten_session_leaves_no_word(host, seed):
    dice = random.Random(seed)
    for session_id, cwd in ("ZEBRA", CWD), ("LION", CWD), ("OTTER", NEW):
        host.start(session_id, cwd=cwd)
    for step in range(16):
        with power_cut(host, after=dice.randrange(30)), suppress(*REFUSALS):
            await act(host, dice, step)
    workspace = await host.manager.resolve(CWD)
    with power_cut(host, after=dice.randrange(12)):
        await host.manager.forget_session(workspace, "ZEBRA")
    await host.manager.forget_session(workspace, "ZEBRA")
    assert await traces(host) == []
    await host.reviewer().review_all(idle=0)
    assert await traces(host) == []
