"""The demo's Host: a few Sessions, and the tasks that keep some of them busy."""

from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import count

import anyio

from coldsnap.adapters.inmemory import InMemoryAgents, InMemoryMemory, InMemorySessions
from coldsnap.ports import Inspection, Snapshot
from coldsnap.ports.tasks import open_tasks
from coldsnap.ports.turns import turn_events

IDLE, LONG = "code-style", "migration"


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

    def start(self, session_id: str, cwd: str | None, title: str, *turns: tuple[str, str]) -> None:
        self.sessions.create(session_id, cwd=cwd, title=title)
        for user, assistant in turns:
            self.sessions.append(session_id, turn_events(user=user, assistant=assistant))

    async def run_agent(self, session_id: str) -> None:
        with self.agents.running(session_id):
            for step in count(1):
                turn = turn_events(assistant=f"Test run {step} failed.", tools=[("bash", "failed")])
                self.sessions.append(session_id, turn)
                await anyio.sleep(1)

    async def keep_syncing(self, session_id: str) -> None:
        """A writer that is no Agent, so that only the revision gives it away."""
        for batch in count(1):
            self.sessions.replace(session_id, turn_events(user=f"Synced copy {batch}."))
            await anyio.sleep(0.01)


@asynccontextmanager
async def open_demo_host() -> AsyncIterator[DemoHost]:
    host = DemoHost()
    host.start(
        IDLE,
        "/srv/shop",
        "Code style for the shop",
        ("Always keep prices in integer cents, never in floats.", "Understood: integer cents."),
        ("Run the linter before each commit.", "I will run it first from now on."),
    )
    tables = [(f"Migrate table {number}.", "Done.") for number in range(1, 301)]
    host.start(LONG, "/srv/billing", "Migrate the billing tables", *tables)
    host.start("flaky-test", "/srv/shop", "Fix the flaky test", ("Fix test_cart.", "Looking."))
    host.start("laptop-sync", "/srv/blog", "Draft synced from a laptop")
    host.start("quick-question", None, "What is a monad?", ("What is a monad?", "A pattern."))
    host.start("scratch", "tmp/scratch", "Try out a regex", ("Match dates.", "Here is one."))
    async with open_tasks() as tasks:
        tasks.start_soon(host.run_agent, "flaky-test")
        tasks.start_soon(host.keep_syncing, "laptop-sync")
        yield host
        tasks.cancel_scope.cancel()
