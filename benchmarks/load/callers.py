"""The callers of one phase: they freeze, list, and sometimes give up."""

import math
import random
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import anyio

from benchmarks.load.oracle import checksum
from benchmarks.load.strategies import Counted, freezer
from benchmarks.load.writer import pick, session_id
from benchmarks.meters import watch_collections, watch_stalls
from coldsnap import ColdsnapError, Pipeline

THINK_SECONDS = 0.05
CANCEL_SHARE = 0.05
CATALOG_EVERY = 2.0  # Seconds, among all callers. Not random: each strategy must pay for as many.


class Phase(NamedTuple):
    """It ends after `seconds`, or once `freezes` have been accepted or refused."""

    strategy: str
    rate: int
    seconds: float = math.inf
    freezes: float = math.inf


@dataclass
class Tally:
    seconds: float = 0.0
    catalogs: int = 0
    writer_steps: int = 0
    reading_planned: float = 0.0
    reading_saved: float = 0.0
    outcomes: Counter[str] = field(default_factory=Counter)
    calls: Counter[str] = field(default_factory=Counter)
    cancelled_calls: Counter[str] = field(default_factory=Counter)
    latencies: list[float] = field(default_factory=list)
    stalls: list[float] = field(default_factory=list)
    collections: dict[int, float] = field(default_factory=dict)
    # Plain tuples of `oracle.Accepted`: the collector stops tracking those.
    accepted: list[tuple[Any, ...]] = field(default_factory=list)


async def call(
    phase: Phase, pipeline: Pipeline, ports: Counted, *, callers: int, sessions: int, seed: int
) -> Tally:
    tally, freeze = Tally(), freezer(phase.strategy, pipeline, ports)
    start = next_catalog = time.monotonic()

    async def caller(rng: random.Random) -> None:
        nonlocal next_catalog
        while time.monotonic() - start < phase.seconds and len(tally.latencies) < phase.freezes:
            await anyio.sleep(rng.expovariate(1 / THINK_SECONDS))
            if time.monotonic() >= next_catalog:
                next_catalog += CATALOG_EVERY
                with anyio.move_on_after(start + phase.seconds - time.monotonic()):
                    await pipeline.catalog.list()
                    tally.catalogs += 1
                continue
            patience = rng.uniform(0, 0.05) if rng.random() < CANCEL_SHARE else math.inf
            with anyio.move_on_after(patience) as scope:
                await one_freeze(session_id(pick(rng, range(sessions))))
            tally.outcomes["cancelled"] += scope.cancelled_caught

    async def one_freeze(key: str) -> None:
        began = time.monotonic()
        try:
            revision, events = await freeze(key)
        except ColdsnapError as error:
            tally.outcomes[error.code] += 1
            tally.latencies.append(time.monotonic() - began)
            return
        ended = time.monotonic()
        tally.outcomes["accepted"] += 1
        tally.latencies.append(ended - began)
        tally.accepted.append((key, revision, checksum(each.data for each in events), began, ended))

    ports.calls, ports.cancelled = tally.calls, tally.cancelled_calls
    with watch_collections(tally.collections, tally.stalls):
        async with watch_stalls(tally.stalls), anyio.create_task_group() as tasks:
            for number in range(callers):
                tasks.start_soon(caller, random.Random(f"{seed} {phase} {number}"))
    tally.seconds = time.monotonic() - start
    return tally
