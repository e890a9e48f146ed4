"""The demo's Host: a few Sessions, and the tasks that keep some of them busy."""

import math
import time
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import count

import anyio

from coldsnap.adapters.inmemory import InMemoryAgents, InMemoryMemory, InMemorySessions
from coldsnap.ports import Inspection, Snapshot
from coldsnap.ports.turns import turn_events
from coldsnap.runtime.tasks import open_tasks

IDLE, LONG, LIVE, REVIEWED = "code-style", "migration", "flaky-test", "onboarding"


class SlowSessions(InMemorySessions):
    """Takes as long as a remote store might, which leaves time for things to change."""

    def __init__(self) -> None:
        super().__init__()
        self.events_read = 0

    async def list_snapshots(self) -> Sequence[Snapshot]:
        await anyio.sleep(0.05)
        return await super().list_snapshots()

    async def snapshots_of(self, session_ids: Collection[str]) -> Sequence[Snapshot]:
        await anyio.sleep(0.001)
        return await super().snapshots_of(session_ids)

    async def inspect(self, session_id: str) -> Inspection:
        inspection = await super().inspect(session_id)
        self.events_read = 0
        for _ in inspection.events:
            await anyio.sleep(0.002)
            self.events_read += 1
        return inspection


@dataclass
class DemoHost:
    sessions: SlowSessions = field(default_factory=SlowSessions)
    agents: InMemoryAgents = field(default_factory=InMemoryAgents)
    memory: InMemoryMemory = field(default_factory=InMemoryMemory)

    def start(
        self, session_id: str, cwd: str | None, title: str, *turns: tuple[str, str], minutes: int
    ) -> None:
        """A Session that began `minutes` ago."""
        created_at = int(time.time() - 60 * minutes) * 1000
        self.sessions.create(session_id, cwd=cwd, title=title, created_at=created_at)
        for user, assistant in turns:
            turn = turn_events(user=user, assistant=assistant, time=created_at)
            self.sessions.append(session_id, turn)

    async def run_agent(self, session_id: str, seconds: float) -> None:
        with self.agents.running(session_id):
            with anyio.move_on_after(seconds):
                for step in count(1):
                    report = f"Test run {step} failed."
                    turn = turn_events(assistant=report, tools=[("bash", "failed")])
                    self.sessions.append(session_id, turn)
                    await anyio.sleep(1)
            last = turn_events(
                user="It was the clock. Never sleep in tests; advance the fake clock instead.",
                assistant="test_cart now advances the fake clock, and passes.",
                tools=["edit", "bash"],
            )
            self.sessions.append(session_id, last)

    async def keep_syncing(self, session_id: str) -> None:
        """A writer that is no Agent, so that only the revision gives it away."""
        for batch in count(1):
            self.sessions.replace(session_id, turn_events(user=f"Synced copy {batch}."))
            await anyio.sleep(0.01)


@asynccontextmanager
async def open_demo_host(*, live_for: float = math.inf) -> AsyncIterator[DemoHost]:
    """The Agent of the Session `LIVE` finishes its work after `live_for` seconds."""
    host = DemoHost()
    host.start(LIVE, "/srv/shop", "Fix the flaky test", ("Fix test_cart.", "Looking."), minutes=2)
    host.start(
        IDLE,
        "/srv/shop",
        "Code style for the shop",
        ("Always keep prices in integer cents, never in floats.", "Understood: integer cents."),
        ("Run the linter and the type checker before each commit.", "I will run both first."),
        ("Forget the rule about Friday deploys. We have rollbacks now.", "Noted."),
        minutes=45,
    )
    tables = [(f"Migrate table {number}.", "Done.") for number in range(1, 301)]
    decision = ("We use PostgreSQL advisory locks to keep migrations apart.", "I will take one.")
    host.start(LONG, "/srv/billing", "Migrate the billing tables", decision, *tables, minutes=190)
    host.start("laptop-sync", "/srv/blog", "Draft synced from a laptop", minutes=420)
    host.start(
        REVIEWED,
        "/srv/shop",
        "A tour of the shop's repository",
        ("Run the linter before each commit.", "I will."),
        ("Never start deploys on a Friday.", "Understood."),
        ("The checkout runbook is at https://wiki.example.com/checkout.", "I have read it."),
        minutes=1600,
    )
    monad, regex = ("What is a monad?", "A pattern."), ("Match dates.", "Here is one.")
    host.start("quick-question", None, "What is a monad?", monad, minutes=3100)
    host.start("scratch", "tmp/scratch", "Try out a regex", regex, minutes=7400)
    async with open_tasks() as tasks:
        tasks.start_soon(host.run_agent, LIVE, live_for)
        tasks.start_soon(host.keep_syncing, "laptop-sync")
        yield host
        tasks.cancel_scope.cancel()
