"""Dated Sessions, hand edits, undos, outages, crashes and two reviewers, in a seeded order.

The model ignores dates. Each value is written once, so a record tells which statement it came from.
"""

import json
import os
import random
import re
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import count
from types import SimpleNamespace

import pytest

from coldsnap.adapters.inmemory import InMemoryMemory, InMemoryReviews
from coldsnap.consolidation import ModelError, ModelReply, ReviewFailed, StalePlan, UndoConflict
from coldsnap.pipeline import open_pipeline
from coldsnap.ports import BackendError, SessionRefused
from tests.consolidation.host import Host, delete, proposal, put, record

SEEDS = range(int(os.environ.get("COLDSNAP_TEST_SEEDS", 4)))
STEPS = 70
NAMES, SESSIONS = "abcd", "stuv"
ORDER = re.compile(r"(set|drop) (\w)#(\d+);")


class Disk(InMemoryMemory):
    """Knows when a person saved or removed each record, as a folder does."""

    def __init__(self):
        super().__init__()
        self.saved = {}

    async def modified_times(self, workspace, names):
        return {name: self.saved[name] for name in names if name in self.saved}


class Fragile(InMemoryReviews):
    """After `puts_left` more writes, its process is as good as dead."""

    puts_left = float("inf")

    async def write(self, work):
        self.puts_left -= 1
        if self.puts_left < 0:
            raise OSError("power cut")
        return await super().write(work)


class World:
    def __init__(self, host, seed):
        self.host, self.random = host, random.Random(seed)
        self.ticks, self.numbers = count(10**12), count()
        self.history = iter(self.random.sample(range(10**11, 10**12), 1000))
        self.said = {}  # By number: the name, the date, and the value or None.
        self.person = defaultdict(list)  # By name: the date and value of each edit and undo.
        self.versions = Counter()
        self.answers = {}  # By number: the records that its answer touched, as they then were.
        self.sent, self.understood = set(), set()
        self.plans, self.receipts, self.memory = [], [], {}
        self.calm, self.busy, self.faults = False, None, []

    async def complete(self, request):
        try:
            return await self.answer(request)
        except AssertionError as fault:  # A Reviewer would take it for the model's failure.
            self.faults.append(fault)
            raise

    async def answer(self, request):
        data = json.loads(request.data)
        shown = {each["name"]: each["content"] for each in data["workspaceRecords"]}
        orders = [
            (verb, name, int(number), turn)
            for turn in data["turns"]
            for verb, name, number in ORDER.findall(" ".join(turn["summaries"] + turn["user"]))
        ]
        await self.look()
        for _, _, number, _ in orders:
            if (touched := self.answers.pop(number, None)) is not None:
                now = {name: (shown.get(name), self.versions[name]) for name in touched}
                assert now != touched, f"statement {number} was bought twice without need"
        if not self.calm and self.random.random() < 0.15:
            raise ModelError("down")
        changes = {}
        for verb, name, number, turn in orders:
            self.sent.add(number)
            changes.pop(name, None)
            self.understood.discard(number)
            if verb == "set" or name in shown:  # Nobody can withdraw what is not there yet.
                changes[name] = (
                    number,
                    put(name, str(number), turn) if verb == "set" else delete(name, turn),
                )
        self.understood.update(number for number, _ in changes.values())
        if self.host.reviews.puts_left > 0:
            touched = {name: (shown.get(name), self.versions[name]) for name in changes}
            self.answers.update({number: touched for _, _, number, _ in orders})
        if self.busy and self.random.random() < 0.3:
            await self.meanwhile()
        return ModelReply(arguments=json.dumps(proposal(*(c for _, c in changes.values()))))

    async def meanwhile(self):
        busy, self.busy = self.busy, None
        other = self.random.choice([each for each in SESSIONS if each != busy])
        await self.random.choice([self.speak, self.edit, self.undo, lambda: self.review(other)])()

    async def speak(self, session_id=None, date=None):
        name, number = self.random.choice(NAMES), next(self.numbers)
        verb = "drop" if self.random.random() < 0.2 else "set"
        date = date or next(self.ticks)
        self.said[number] = name, date, str(number) if verb == "set" else None
        text = f"{verb} {name}#{number};" + " filler" * self.random.choice([0, 0, 900])
        self.host.say(session_id or self.random.choice(SESSIONS), text, at=date)

    async def edit(self):
        if memory := await self.look():
            name = self.random.choice(sorted(memory))
            value = self.random.choice([None, f"mine-{next(self.numbers)}"])
            await self.host.write(*(record(n, v) for n, v in (memory | {name: value}).items() if v))
            self.host.memory.saved[name] = next(self.ticks)
            self.person[name].append((next(self.ticks), value))

    async def undo(self):
        if self.receipts:
            receipt = self.receipts.pop(self.random.randrange(len(self.receipts)))
            with suppress(UndoConflict):
                await self.reviewer().undo(receipt.review_id)
                # It gives way to any turn that is later than those that the review rested on.
                [dates] = (e.dates for e in await self.host.entries() if e.id == receipt.review_id)
                for change in receipt.changes:
                    value = change.before and change.before.content.strip()
                    self.person[change.name].append((dates[change.name] + 0.5, value))

    async def propose(self, session_id=None):
        with suppress(ReviewFailed, SessionRefused):
            self.plans.append(await self.reviewer().propose(session_id or self.pick_busy()))
        self.busy = None

    async def commit(self, position=None):
        if self.plans:
            plan = self.plans.pop(position or self.random.randrange(len(self.plans)))
            with suppress(StalePlan):
                receipt = await self.reviewer().commit(plan, allow_empty=True)
                if receipt.state == "committed" and receipt not in self.receipts:
                    self.receipts.append(receipt)

    async def review(self, session_id=None):
        await self.propose(session_id)
        await self.commit(-1)

    async def crash(self):
        self.host.reviews.puts_left = self.random.randrange(5)
        with suppress(BackendError):
            await self.review(self.random.choice(SESSIONS))
        self.host.reviews.puts_left = float("inf")

    async def compact(self):
        session_id = self.random.choice(SESSIONS)
        latest = await self.host.latest(session_id)
        if latest and latest.current and latest.state in ("committed", "undone"):
            events = (await self.host.sessions.inspect(session_id)).events
            orders = ORDER.finditer(repr([event.data for event in events]))
            await self.host.compact(session_id, " ".join(order[0] for order in orders))

    async def touch(self):
        self.host.touch(self.random.choice(SESSIONS))

    def pick_busy(self):
        self.busy = self.random.choice(SESSIONS)
        return self.busy

    def reviewer(self):
        return self.host.reviewer(max_request_bytes=16_384)

    async def look(self):
        """Nothing that a person changed or removed is replaced by an older statement."""
        memory = await self.host.remembered()
        for name in NAMES:
            value = memory.get(name)
            self.versions[name] += value != self.memory.get(name)
            if self.person[name] and value not in (None, self.person[name][-1][1]):
                assert self.said[int(value)][1] > self.person[name][-1][0]
        self.memory = memory
        return memory

    def newest(self):
        dated = {name: list(self.person[name]) for name in NAMES}
        for number in self.understood:
            name, date, value = self.said[number]
            dated[name].append((date, value))
        return {name: value for name in NAMES if dated[name] and (value := max(dated[name])[1])}


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("seed", SEEDS)
async def test_the_newest_statement_wins_and_nothing_is_lost_or_bought_twice(seed, monkeypatch):
    host = Host(Disk(), Fragile())
    host.model = world = World(host, seed)
    clock = SimpleNamespace(time_ns=lambda: next(world.ticks) * 1_000_000)
    monkeypatch.setattr("coldsnap.runtime.clock.time", clock)
    for session_id in SESSIONS:
        host.start(session_id)
        for date in sorted(next(world.history) for _ in range(3)):
            await world.speak(session_id, date)
    steps = [world.speak, world.review] * 3 + [world.propose, world.commit] * 2
    steps += [world.edit, world.undo, world.crash, world.compact, world.touch]
    opening = open_pipeline(host.sessions, host.agents, host.memory, receipts=host.reviews)
    async with opening as host.pipeline:
        for _ in range(STEPS):
            await world.random.choice(steps)()
            await world.look()
        world.calm = True
        await world.reviewer().review_all(idle=0, allow_empty=True, max_failures=99)
        assert (await world.reviewer().review_all(idle=0)).receipts == ()
    assert world.faults == []
    assert world.sent == set(world.said)
    assert await world.look() == world.newest()
    assert await host.unfinished() == []
    assert not any("filler" in repr(each) for each in await host.entries())
