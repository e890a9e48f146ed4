"""Forgetting and moving, at the worst moment of a review, an edit or each other."""

from contextlib import suppress
from functools import partial

import anyio
import pytest

from coldsnap.consolidation import ReviewFailed, StalePlan
from coldsnap.ports import TargetConflict
from tests.consolidation.host import CWD, WORKSPACE
from tests.memory.support import (
    NEW,
    Gate,
    live_a_little,
    model_thinking,
    next_lock,
    on_both_loops,
    traces,
)

pytestmark = [pytest.mark.anyio, on_both_loops, pytest.mark.usefixtures("threads")]


@pytest.mark.parametrize("in_flight", ["secret", "other"])
async def test_an_answer_in_flight_is_erased_too(host, in_flight, monkeypatch):
    host.start("secret", "set db=zebra;")
    await host.review("secret")
    host.start("other")
    host.say(in_flight, "set db=zebra, as you know;")
    forget = partial(host.manager.forget_record, WORKSPACE, "db")
    if in_flight == "secret":
        forget = partial(host.manager.forget_session, WORKSPACE, "secret")
    async with model_thinking(host, host.reviewer().propose, in_flight) as tasks:
        waiting = next_lock(host, "session", monkeypatch)
        tasks.start_soon(forget)
        await waiting.reached.wait()
    assert await traces(host) == []


async def test_an_edit_made_while_forgetting_waits_is_kept(host, monkeypatch):
    host.start("secret", "set db=zebra;")
    await host.review("secret")
    host.start("other", "set db=zebra, as you know;")
    async with model_thinking(host, host.reviewer().propose, "other") as tasks:
        waiting = next_lock(host, "session", monkeypatch)
        tasks.start_soon(host.manager.forget_all, WORKSPACE)
        await waiting.reached.wait()
        added = await host.manager.add(WORKSPACE, "Oracle", name="db")
    assert (await host.remembered(), await traces(host)) == ({"db": "Oracle"}, [])
    assert await host.manager.entry(added.id) == added


async def test_a_plan_that_lands_while_a_user_is_forgotten_goes_too(host, monkeypatch):
    host.start("secret", "set db=zebra;")
    plan = await host.reviewer().propose("secret")
    waiting = next_lock(host, "session", monkeypatch, hold=True)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(partial(host.manager.forget_all, WORKSPACE, unreviewed=True))
        await waiting.reached.wait()
        await host.reviewer().commit(plan)
        waiting.opened.set()
    assert (await host.remembered(), await traces(host)) == ({}, [])


async def test_an_edit_that_waited_for_the_lock_does_not_bring_the_text_back(host, monkeypatch):
    await live_a_little(host)
    waiting = next_lock(host, "workspace", monkeypatch, hold=True)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(partial(host.manager.edit, WORKSPACE, "db", description="Storage"))
        await waiting.reached.wait()
        await host.manager.forget_session(WORKSPACE, "secret")
        waiting.opened.set()
    assert (await host.remembered())["db"] == "Postgres"
    assert await traces(host) == []


async def test_an_answer_in_flight_follows_a_move(host, monkeypatch):
    await host.manager.add(WORKSPACE, "Jenkins", name="ci")
    host.start("s", "set db=Postgres;")

    async def review():
        with suppress(StalePlan):
            await host.review("s")

    async with model_thinking(host, review) as tasks:
        waiting = next_lock(host, "session", monkeypatch)
        tasks.start_soon(host.manager.move, CWD, NEW)
        await waiting.reached.wait()
    await host.review("s")
    assert await host.remembered(NEW) == {"ci": "Jenkins", "db": "Postgres"}
    assert (await host.remembered(), len(host.model.sent)) == ({}, 1)


async def test_a_review_frozen_before_a_move_lands_after_it(host, monkeypatch):
    await host.manager.add(WORKSPACE, "Jenkins", name="ci")
    host.start("s", "set db=Postgres;")
    frozen = next_lock(host, "session", monkeypatch, hold=True)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(host.review, "s")
        await frozen.reached.wait()
        await host.manager.move(CWD, NEW)
        frozen.opened.set()
    await host.review("s")
    assert await host.remembered(NEW) == {"ci": "Jenkins", "db": "Postgres"}
    assert (await host.remembered(), len(host.model.sent)) == ({}, 1)


@pytest.mark.parametrize("late", ["add", "forget"])
async def test_a_change_that_a_move_overtook_is_refused(host, late, monkeypatch):
    await host.manager.add(WORKSPACE, "Jenkins", name="ci")

    async def change():
        manager = host.manager
        with pytest.raises(TargetConflict, match="was moved to '数据 管道'"):
            await (manager.add(WORKSPACE, "x") if late == "add" else manager.forget_all(WORKSPACE))

    waiting = next_lock(host, "workspace", monkeypatch, hold=True)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(change)
        await waiting.reached.wait()
        await host.manager.move(CWD, NEW)
        waiting.opened.set()
    assert (await host.remembered(), await host.remembered(NEW)) == ({}, {"ci": "Jenkins"})


async def test_a_move_while_forgetting_waits_takes_nothing_along(host, monkeypatch):
    await live_a_little(host)
    await host.manager.forget_record(WORKSPACE, "zebra-plan")
    waiting = next_lock(host, "session", monkeypatch, hold=True)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(host.manager.forget_record, WORKSPACE, "db")
        await waiting.reached.wait()
        moved = await host.manager.move(CWD, NEW)
        waiting.opened.set()
    assert (await host.remembered(NEW), await traces(host)) == ({"ci": "Jenkins"}, [])
    assert "forgetting" not in {each.state for each in await host.manager.log(moved.new)}


@pytest.mark.parametrize("remembered", [True, False], ids=["a record", "a user with none"])
async def test_a_review_that_was_not_stored_yet_sends_nothing(host, remembered, monkeypatch):
    if remembered:
        await host.manager.add(WORKSPACE, "zebra", name="db")
    host.start("s", "set db=zebra, as you know;")
    assessed, check = Gate(), host.memory.check_commit

    async def check_slowly(workspace):
        await assessed.passing()
        await check(workspace)

    async def propose():
        with pytest.raises(ReviewFailed) as failure:
            await host.reviewer().propose("s")
        assert failure.value.receipt.state == "target-conflict"

    monkeypatch.setattr(host.memory, "check_commit", check_slowly)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(propose)
        await assessed.reached.wait()
        await host.manager.forget_all(WORKSPACE, unreviewed=not remembered)
        assessed.opened.set()
    assert (host.model.sent, await traces(host)) == ([], [])
