"""Both ways of serving, under seeded schedules of bursts, failures, hangs and withdrawals."""

import random
from contextlib import suppress
from itertools import count

import anyio
import pytest

from coldsnap.actors import mailbox
from coldsnap.actors.group import open_actor_group
from coldsnap.runtime.tasks import open_tasks

# Equal durations, and that of a spare worker's wait, make things happen in the same turn.
SECONDS = (0, 0, 0.05, 0.1, 0.1, 0.3)


@pytest.mark.trio
@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("way", ["batched", "concurrent"])
async def test_every_asker_gets_a_fresh_answer_to_its_own_question(
    way, seed, monkeypatch, autojump_clock
):
    monkeypatch.setattr(mailbox, "CAPACITY", 3)
    rng, clock, answered = random.Random(seed), count(), []

    async def answer_all(questions):
        began = next(clock)
        if set(questions) == {"hang"}:
            await anyio.sleep_forever()
        if rng.random() < 0.7:
            await anyio.sleep(rng.choice(SECONDS))
        if rng.random() < 0.1:
            raise OSError("down")
        return [(question, began) for question in questions]

    async def answer_one(question):
        return (await answer_all([question]))[0]

    async def asker():
        for _ in range(8):
            await anyio.sleep(rng.choice(SECONDS))
            question, asked = rng.choice(["hang", *range(9)]), next(clock)
            gives_up = question == "hang" or rng.random() < 0.2
            patience = rng.choice(SECONDS) if gives_up else 3600
            with anyio.move_on_after(patience) as scope, suppress(OSError):
                answer, began = await ask(question)
                answered.append(answer == question and began > asked)
            assert gives_up or not scope.cancelled_caught

    async with open_actor_group() as group:
        if way == "batched":
            ask = group.batched(way, answer_all, linger=0.05)
        else:
            ask = group.concurrent(way, answer_one, limit=1 + seed)
        standing = len(anyio.get_running_tasks())
        async with open_tasks() as tasks:
            for _ in range(1 + 2 * seed):
                tasks.start_soon(asker)
        await anyio.sleep(1)
        assert len(anyio.get_running_tasks()) == standing
    assert set(answered) == {True}
