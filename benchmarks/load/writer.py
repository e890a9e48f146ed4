"""A seeded writer that starts, appends to, stops, replaces, duplicates and deletes Sessions."""

import random
import time
from collections.abc import Sequence
from typing import Protocol

import anyio

from benchmarks.load.oracle import History, checksum

HOT_SESSIONS = 200
HOT_SHARE = 0.8
WORKSPACES = 100
INITIAL_EVENTS = 12


def pick(rng: random.Random, numbers: range) -> int:
    """Most traffic goes to a few Sessions, so that writers and callers really meet."""
    hot = range(numbers.start, min(HOT_SESSIONS, numbers.stop), numbers.step)
    return rng.choice(hot if rng.random() < HOT_SHARE else numbers)


def session_id(number: int) -> str:
    return f"session-{number}"


def cwd(number: int) -> str:
    return f"/srv/app-{number % WORKSPACES}"


class Medium(Protocol):
    """A backend as its writers see it. A write gives the new revision."""

    can_duplicate: bool

    async def put(self, number: int, texts: Sequence[str]) -> str:
        """Create the Session, or replace it whole."""

    async def append(self, number: int, first_seq: int, texts: Sequence[str]) -> str: ...
    async def delete(self, number: int) -> None: ...
    async def set_duplicated(self, number: int, duplicated: bool) -> None: ...
    async def start(self, number: int) -> bool:
        """False if the lock was refused."""

    async def stop(self, number: int) -> None: ...


class Writer:
    """The only one to write to its Sessions, so its history of them is the truth."""

    def __init__(self, medium: Medium, numbers: range, seed: int) -> None:
        self.rate = 0.0
        self.histories = {session_id(number): History() for number in numbers}
        self.steps = self.lock_attempts = self.locks_refused = 0
        self._medium, self._numbers, self._rng = medium, numbers, random.Random(seed)
        self._logs: dict[int, tuple[int, int]] = {}  # The length and checksum of each.
        self._live: dict[int, float] = {}
        self._duplicated: dict[int, float] = {}
        self._finishing = False

    async def populate(self) -> None:
        for number in self._numbers:
            await self._put(number)

    async def run(self) -> None:
        """Take `rate` steps a second, or as many as the backend allows, until `finish`."""
        owed, then = 0.0, time.monotonic()
        while not self._finishing:
            await anyio.sleep(0.002)
            now = time.monotonic()
            owed, then = min(owed + (now - then) * self.rate, 1 + self.rate / 20), now
            while owed >= 1:
                await self._step()
                owed, self.steps = owed - 1, self.steps + 1
        for number in list(self._live):
            await self._stop(number)
        for number in list(self._duplicated):
            await self._unduplicate(number)

    def finish(self) -> None:
        self._finishing = True

    async def _step(self) -> None:
        number, chance = pick(self._rng, self._numbers), self._rng.random()
        if number not in self._logs:
            await self._put(number)
        elif number in self._duplicated:
            await self._unduplicate(number)
        elif number in self._live:
            await (self._append(number) if chance < 0.4 else self._stop(number))
        elif chance < 0.7:
            self.lock_attempts += 1
            if not await self._medium.start(number):
                self.locks_refused += 1
                return
            self._live[number] = time.monotonic()
            await self._append(number)
            if chance < 0.6:  # A visit so short that no probe need see it.
                await self._stop(number)
        elif chance < 0.75:
            began = time.monotonic()
            await self._medium.delete(number)
            del self._logs[number]
            self.histories[session_id(number)].wrote(None, 0, began, time.monotonic())
        elif chance < 0.8 and self._medium.can_duplicate:
            await self._medium.set_duplicated(number, True)
            self._duplicated[number] = time.monotonic()
        else:
            await self._put(number)

    def _texts(self, count: int) -> list[str]:
        return [f"{self._rng.getrandbits(96):024x}" for _ in range(count)]

    async def _put(self, number: int) -> None:
        texts, began = self._texts(INITIAL_EVENTS), time.monotonic()
        self._logs[number] = (len(texts), checksum(texts))
        self._wrote(number, await self._medium.put(number, texts), began)

    async def _append(self, number: int) -> None:
        texts, began = self._texts(2), time.monotonic()
        length, content = self._logs[number]
        self._logs[number] = (length + len(texts), checksum(texts, content))
        self._wrote(number, await self._medium.append(number, length, texts), began)

    def _wrote(self, number: int, revision: str, began: float) -> None:
        history = self.histories[session_id(number)]
        history.wrote(revision, self._logs[number][1], began, time.monotonic())

    async def _stop(self, number: int) -> None:
        self.histories[session_id(number)].barred += ((self._live.pop(number), time.monotonic()),)
        await self._medium.stop(number)

    async def _unduplicate(self, number: int) -> None:
        since = self._duplicated.pop(number)
        self.histories[session_id(number)].barred += ((since, time.monotonic()),)
        await self._medium.set_duplicated(number, False)
