"""Seeded lives of two projects, in which each Session says words that no other does."""

import json
import os
import random
import re
import shutil
from contextlib import suppress
from time import time_ns
from types import SimpleNamespace

import anyio
import pytest

from coldsnap.adapters.markdown import MarkdownMemory, MarkdownReviews
from coldsnap.consolidation import ModelReply, ReviewFailed
from coldsnap.memory import (
    MemoryManager,
    NothingToMove,
    NothingToUndo,
    RecordExists,
    RecordNotFound,
    UndoConflict,
)
from coldsnap.pipeline import open_pipeline
from coldsnap.runtime import clock
from coldsnap.runtime.clock import now
from tests.consolidation.host import CWD, WORKSPACE, obey
from tests.memory.support import NEW, power_cut, traces

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("kind", ["in-memory"])]

WORD = re.compile(r"w[0-9]+x")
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


class Person:
    """Each statement has a word of its own, so that the oracle can follow it."""

    def __init__(self, host, seed, folder):
        self.host, self.dice, self.folder = host, random.Random(seed), folder
        self.said = {name: [] for name in "stu"}
        self.forgotten, self.declined, self.unanswered = set(), set(), {}
        self.leaks, self.during_request, self.skew = [], None, 0

    @property
    def manager(self):
        return MemoryManager(self.host.memory, self.host.reviews, sessions=self.host.sessions)

    async def complete(self, request):
        self.leaks += self.forgotten.intersection(WORD.findall(request.data))
        if interruption := self.during_request:
            self.during_request = None
            await interruption()
        return ModelReply(arguments=json.dumps(obey(json.loads(request.data))))

    async def speak(self, session_id):
        word = f"w{sum(map(len, self.said.values()))}x"
        self.said[session_id].append(word)
        text = f"set {self.dice.choice('abc')}={word};" + " filler" * self.dice.choice([0, 900])
        self.host.say(session_id, text, at=now() + self.dice.choice([0, 0, 5000]))

    async def answer(self, session_id):
        reviewer = self.host.reviewer(max_request_bytes=16_384)
        plan = await reviewer.propose(session_id)
        words = {each.name: each.after.content.strip() for each in plan.changes}
        if self.dice.random() < 0.4:
            self.unanswered[session_id] = set(words.values())
            return
        only = [name for name in words if self.dice.random() < 0.5]
        self.unanswered.pop(session_id, None)
        if (await reviewer.commit(plan, only=only)).state in ("committed", "declined"):
            self.declined.update(word for name, word in words.items() if name not in only)

    async def run_unattended(self, session_id):
        await self.host.reviewer(max_request_bytes=16_384).review_all(idle=0)

    async def forget(self, session_id):
        await self.manager.forget_session(WORKSPACE, session_id)
        self.forgotten.update(self.said[session_id])

    async def forget_in_flight(self, session_id):
        async def begin():
            tasks.start_soon(self.forget, session_id)
            while not await self.manager.recovery.unfinished() and not self.forgotten >= said:
                await anyio.lowlevel.checkpoint()
            self.forgotten |= said

        said, self.during_request = set(self.said[session_id]), begin
        async with anyio.create_task_group() as tasks:
            await self.run_unattended(session_id)
        self.during_request = None

    async def copy_the_store(self, session_id):
        copy = self.folder.with_name(f"{self.folder.name}+")
        self.folder = shutil.copytree(self.folder, copy, copy_function=shutil.copyfile)
        self.host.memory, self.host.reviews = MarkdownMemory(copy), MarkdownReviews(copy)

    async def set_the_clock(self, session_id):
        self.skew = self.dice.choice([0, 0, 3600, -3600, 10**8]) * 10**9


@pytest.mark.parametrize("seed", range(int(os.environ.get("COLDSNAP_TEST_SEEDS", 3))))
async def test_nothing_that_was_kept_out_is_in_a_request_or_a_record(host, seed, monkeypatch):
    host.model = person = Person(host, seed, host.root)
    host.memory, host.reviews = MarkdownMemory(host.root), MarkdownReviews(host.root)
    monkeypatch.setattr(clock, "time", SimpleNamespace(time_ns=lambda: time_ns() + person.skew))
    for session_id in person.said:
        host.start(session_id)
    steps = [person.speak] * 6 + [person.answer, person.run_unattended] * 2
    steps += [person.forget, person.forget_in_flight, person.copy_the_store, person.set_the_clock]
    async with open_pipeline(host.sessions, host.agents, FollowsHost(host)) as host.pipeline:
        for _ in range(40):
            with suppress(ReviewFailed):
                await person.dice.choice(steps)(person.dice.choice("stu"))
            kept_out = person.forgotten.union(person.declined, *person.unanswered.values())
            assert kept_out.isdisjoint((await host.remembered()).values())
    assert person.leaks == []


class FollowsHost:
    def __init__(self, host):
        self.resolve, self.read = host.memory.resolve, lambda each: host.memory.read(each)
