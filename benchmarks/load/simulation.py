"""One run of the load: its processes, its phases, and the oracle's verdict on each."""

import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from threading import Barrier
from typing import Any, NamedTuple

import anyio

import coldsnap
from benchmarks.agent_load import open_agent
from benchmarks.load import oracle
from benchmarks.load.callers import Phase, Tally, call
from benchmarks.load.media import DshFiles, SqlRows
from benchmarks.load.simulated import CONNECTIONS, ListOnly, WithLookup
from benchmarks.load.strategies import Counted
from benchmarks.load.writer import Medium, Writer
from benchmarks.meters import SPAWN, in_processes, percentile, stall_summary
from coldsnap.adapters.dsh import DshHome
from coldsnap.adapters.inmemory import InMemoryMemory
from coldsnap.adapters.markdown import MarkdownMemory
from coldsnap.adapters.sql import open_store

SIMULATED = {"list-only": ListOnly, "lookup": WithLookup}
AGENTS, ENGINES = ("claude-code", "codex", "opencode", "gemini-cli"), ("sqlite", "postgresql")
BACKENDS = (*SIMULATED, "dsh", *AGENTS, *ENGINES)
# Processes. A step in SQL is several transactions, so it takes more of them to keep up a rate.
FILE_WRITERS, SQL_WRITERS = 2, 4


class Load(NamedTuple):
    backend: str
    phases: Sequence[Phase]
    sessions: int
    callers: int
    seed: int


class Report(NamedTuple):
    tallies: list[Tally]
    histories: dict[str, oracle.History]
    lock_attempts: int
    locks_refused: int


@asynccontextmanager
async def _open(load: Load, place: str) -> AsyncIterator[tuple[Medium, Counted]]:
    if load.backend in SIMULATED:
        simulated = SIMULATED[load.backend](load.seed)
        yield simulated, Counted(simulated, simulated, InMemoryMemory())
    elif load.backend == "dsh":
        home = DshHome(place, quiet_for=0)
        yield DshFiles(place), Counted(home, home, MarkdownMemory(f"{place}/memory"))
    elif load.backend in AGENTS:
        with open_agent(load.backend, place) as (files, named):
            yield files, Counted(named, named, MarkdownMemory(f"{place}/memory"))
    else:
        async with open_store(place) as store:
            yield SqlRows(store), Counted(store.sessions, store.agents, store.memory)


async def _take_part(
    load: Load, place: str, owned: range, callers: int, barrier: Barrier
) -> Report:
    """One process. It writes to the Sessions that it owns, and its callers may freeze any."""
    seed, tallies = load.seed + owned.start, []
    async with AsyncExitStack() as stack:
        stack.push(lambda kind, *_: kind and barrier.abort())  # Or the others would wait forever.
        medium, ports = await stack.enter_async_context(_open(load, place))
        simulated = isinstance(medium, ListOnly)
        options: dict[str, Any] = {"max_inspections": CONNECTIONS - 2} if simulated else {}
        opening = coldsnap.open_pipeline(ports, ports, ports, **options)
        pipeline = await stack.enter_async_context(opening)
        writer = Writer(medium, owned, seed)
        await writer.populate()
        tasks = await stack.enter_async_context(anyio.create_task_group())
        if owned:
            tasks.start_soon(writer.run)
        await anyio.to_thread.run_sync(barrier.wait)
        if callers:
            await pipeline.catalog.list()
        for phase in load.phases:
            await anyio.to_thread.run_sync(barrier.wait)
            writer.rate, writer.steps = phase.rate * len(owned) / load.sessions, 0
            tally = await call(
                phase, pipeline, ports, callers=callers, sessions=load.sessions, seed=seed
            )
            await anyio.to_thread.run_sync(barrier.wait)
            tally.writer_steps = writer.steps
            if isinstance(medium, ListOnly):
                tally.reading_planned, medium.reading_planned = medium.reading_planned, 0
                tally.reading_saved, medium.reading_saved = medium.reading_saved, 0
            tallies.append(tally)
        writer.finish()
    return Report(tallies, writer.histories, writer.lock_attempts, writer.locks_refused)


def simulate(load: Load, loop: str, url: str | None = None) -> list[dict[str, Any]]:
    """One row for each phase. `url` is that of an empty PostgreSQL database."""
    if load.backend in SIMULATED:
        roles = [(range(load.sessions), load.callers)]
    else:
        writers = SQL_WRITERS if load.backend in ENGINES else FILE_WRITERS
        roles = [(range(n, load.sessions, writers), 0) for n in range(writers)]
        roles.append((range(0), load.callers))
    with tempfile.TemporaryDirectory() as folder, SPAWN.Manager() as manager:
        place = url or (f"sqlite:///{folder}/load.db" if load.backend == "sqlite" else folder)
        barrier = manager.Barrier(len(roles))
        reports = in_processes(loop, _take_part, *[(load, place, *role, barrier) for role in roles])

    histories = {key: each for report in reports for key, each in report.histories.items()}
    run = {
        "backend": load.backend,
        "loop": loop,
        "run_lock_attempts": sum(report.lock_attempts for report in reports),
        "run_locks_refused": sum(report.locks_refused for report in reports),
    }
    return [
        run | _row(phase, [report.tallies[index] for report in reports], histories)
        for index, phase in enumerate(load.phases)
    ]


def _row(
    phase: Phase, tallies: list[Tally], histories: dict[str, oracle.History]
) -> dict[str, Any]:
    seconds = max(tally.seconds for tally in tallies)
    latencies = [latency for tally in tallies for latency in tally.latencies]
    outcomes = sum((tally.outcomes for tally in tallies), Counter[str]())
    accepted = (oracle.Accepted(*freeze) for tally in tallies for freeze in tally.accepted)
    faults = Counter(filter(None, (oracle.fault(freeze, histories) for freeze in accepted)))
    planned = sum(tally.reading_planned for tally in tallies)
    calling = tallies[-1]  # A writer's stalls are its own.
    between = (stall for at, stall in enumerate(calling.stalls) if at not in calling.collections)
    return {
        "strategy": phase.strategy,
        "rate": phase.rate,
        "writes_per_second": sum(tally.writer_steps for tally in tallies) / seconds,
        "freezes": len(latencies),
        "freezes_per_second": len(latencies) / seconds,
        "catalogs": sum(tally.catalogs for tally in tallies),
        "p50_ms": percentile(latencies, 0.5) * 1e3,
        "p99_ms": percentile(latencies, 0.99) * 1e3,
        "outcomes": dict(outcomes),
        "false_accepts": faults.total(),
        "faults": dict(faults),
        "calls_per_freeze": sum(tally.calls.total() for tally in tallies) / outcomes.total(),
        "inspections_cancelled": sum(tally.cancelled_calls["inspect"] for tally in tallies),
        "reading_saved": sum(t.reading_saved for t in tallies) / planned if planned else None,
        "collection_worst_ms": max(calling.collections.values(), default=0) * 1e3,
        "stall_between_collections_ms": max(between, default=0) * 1e3,
        **stall_summary(calling.stalls),
    }
