"""What is run, at which size, and in which order."""

import os
import platform
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from benchmarks import busy, drift, peer, speed, sql_catalog
from benchmarks.load.callers import Phase
from benchmarks.load.simulation import BACKENDS, ENGINES, SIMULATED, Load, simulate
from benchmarks.load.strategies import ACTORS, OBSERVE_ONCE, SEQUENTIAL
from benchmarks.meters import LOOPS, in_process
from tests.postgres import PostgresUnavailable, temporary_postgres

PARTS = ("speed", "busy", "load", "soak", "sql")
SMALL_EVENTS = 60

Step = tuple[str, Callable[[], None]]


class Size(NamedTuple):
    sessions: int
    events: int
    callers: int
    calls: int
    sql_sessions: int
    rates: tuple[int, ...]
    phase_seconds: float
    repeats: int
    stored_sessions: int
    """Under load, on the backends that take time to fill."""
    parts: tuple[str, ...]


STANDARD = Size(10_000, 100_000, 256, 100_000, 100_000, (1000,), 2, 2, 300, PARTS[:3])
LONG = Size(10_000, 100_000, 256, 100_000, 100_000, (0, 100, 1000), 3, 5, 10_000, PARTS)
QUICK = Size(100, 2000, 32, 500, 1000, (1000,), 0.4, 1, 40, PARTS)


def medians(samples: list[Any]) -> Any:
    """Of each figure; but a worst stall is the worst of all."""
    if not isinstance(samples[0], dict):
        return median(samples)
    return {
        key: (max if key == "stall_worst_ms" else medians)([sample[key] for sample in samples])
        for key in samples[0]
    }


def _measure(loop: str, *call: Any) -> dict[str, Any]:
    """By the name of each call: its time and memory, and from another process its stalls."""
    times, stalls = (in_process(loop, *call, watched) for watched in (False, True))
    return {name: times[name] | stalls[name] for name in times}


class Suite:
    def __init__(self, size: Size, seed: int, folder: Path, stack: ExitStack) -> None:
        self._size, self._seed, self._folder = size, seed, folder
        self._ids: dict[str, str] = {}
        self._rounds: list[dict[str, Any]] = []
        self.results: dict[str, Any] = {
            "machine": {
                "cpus": os.cpu_count(),
                "platform": platform.platform(),
                "python": platform.python_version(),
                **{name: version(name) for name in ("anyio", "trio", "pydantic")},
            },
            "size": size._asdict(),
            "seed": seed,
            "skipped": [],
            "seconds": {},
        }
        try:
            self._postgres = stack.enter_context(temporary_postgres())
        except PostgresUnavailable as reason:
            self._postgres = None
            self.results["skipped"].append(f"PostgreSQL: {reason}")

    def steps(self, part: str) -> Iterator[Step]:
        backends = [name for name in BACKENDS if name != "postgresql" or self._postgres]
        engines = [name for name in backends if name in ENGINES]
        if part == "speed":
            yield "writing the homes", self._make_homes
            if reason := peer.why_no_peer():
                self.results["skipped"].append(f"the real DSH: {reason}")
            for number in range(1, self._size.repeats + 1):
                yield f"single calls, round {number}", self._speed_round
            yield "drift", self._drift
        elif part == "busy":
            yield "beside a busy task", partial(self._busy, engines)
        elif part == "load":
            for number, backend in enumerate(backends):
                one_loop = self._size is QUICK and backend not in SIMULATED
                for loop in [LOOPS[number % 2]] if one_loop else LOOPS:
                    yield f"load: {backend} on {loop}", partial(self._sweep, backend, loop)
        elif part == "soak":
            yield from ((f"soak on {loop}", partial(self._soak, loop)) for loop in LOOPS)
        else:
            for engine in engines:
                yield f"a large catalog on {engine}", partial(self._sql_catalog, engine)

    def _home(self, name: str) -> Path:
        size, path = self._size, self._folder / name
        sessions, events = {
            "many": (size.sessions, SMALL_EVENTS),
            "fewer": (size.sessions // 10, SMALL_EVENTS),
            "small": (16, SMALL_EVENTS),
            "long": (1, size.events),
            "shorter": (1, size.events // 10),
        }[name]
        if name not in self._ids:
            workspaces = max(sessions // 100, 1)
            self._ids[name] = peer.make_home(path, sessions, events, workspaces)
        return path

    def _make_homes(self) -> None:
        with ThreadPoolExecutor(2) as pool:  # The first takes as long as all the others.
            list(pool.map(self._home, ("many", "fewer", "small", "long", "shorter")))
        os.sync()  # Or the writing back would run beside the first measurements.

    def _speed_round(self) -> None:
        """DSH, the floors and both loops take turns, because a machine's speed drifts."""
        many, long = self._home("many"), self._home("long")
        decompression, log_bytes = peer.bare_decompression(long)
        found = {
            "floor": {
                "stats": peer.bare_stats(many),
                "decompression": decompression,
                "log_bytes": log_bytes,
                "locks": peer.bare_lock_table(),
            },
            "speed": {loop: self._single_calls(loop) for loop in LOOPS},
            "start_up": speed.start_up(self._home("small"), self._size.repeats),
        }
        if not peer.why_no_peer():
            found["host"] = self._ask_host()
        self._rounds.append(found)
        self.results |= medians(self._rounds) | {"rounds": self._rounds}

    def _ask_host(self) -> dict[str, float]:
        listing = peer.ask_host(self._home("many"), "list", "--repeat", "3")
        read = peer.ask_host(self._home("long"), "read", self._ids["long"])
        if (listing["count"], read["count"]) != (self._size.sessions, self._size.events):
            raise AssertionError("the host does not see the same Sessions and events")
        first, second, third, fourth = (ms / 1e3 for ms in [listing["ms"], *listing["repeatMs"]])
        return {
            "first_listings": first + second,
            "later_listings": third + fourth,
            "first_read": read["ms"] / 1e3,
        }

    def _single_calls(self, loop: str) -> dict[str, Any]:
        size, ids, home = self._size, self._ids, self._home
        calls = _measure(loop, speed.catalog, home("many"), size.sessions)
        calls |= _measure(loop, speed.freeze, home("many"), ids["many"], SMALL_EVENTS, True)
        calls |= _measure(loop, speed.freeze, home("long"), ids["long"], size.events, False)
        fewer = (speed.catalog, home("fewer"), size.sessions // 10)
        shorter = (speed.freeze, home("shorter"), ids["shorter"], size.events // 10, False)
        tenths = in_process(loop, *fewer, False) | in_process(loop, *shorter, False)
        return calls | {f"{name}_tenth": figures for name, figures in tenths.items()}

    def _drift(self) -> None:
        home, times = self._home("long"), 6 * self._size.repeats
        [log] = home.glob("sessions/*/*/*.zstd")
        on_disk = (drift.on_disk, home, log, self._ids["long"], times)
        self.results["drift"] = {
            loop: {
                "in memory": in_process(loop, drift.in_memory, times),
                "on a DSH home": in_process(loop, *on_disk),
            }
            for loop in LOOPS
        }

    def _database(self, engine: str, name: str) -> str:
        sqlite = f"sqlite:///{self._folder}/{name}.db"
        return sqlite if engine == "sqlite" else self._postgres.create_database()

    def _busy(self, engines: list[str]) -> None:
        home, times = self._home("many"), self._size.repeats
        for loop in LOOPS:
            found = self.results.setdefault("busy", {})[loop] = {
                "catalog": in_process(loop, busy.catalog, home, times),
                "dsh": in_process(loop, busy.freeze, home, self._ids["many"], 3 * times),
            }
            for engine in engines:
                url = self._database(engine, "busy")
                found[engine] = in_process(loop, busy.freeze_in_database, url, loop, 3 * times)

    def _simulate(self, part: str, backend: str, loop: str, phases: list[Phase]) -> None:
        sessions = self._size.sessions if backend in SIMULATED else self._size.stored_sessions
        load = Load(backend, phases, sessions, self._size.callers, self._seed)
        url = self._postgres.create_database() if backend == "postgresql" else None
        self.results.setdefault(part, []).extend(simulate(load, loop, url))

    def _sweep(self, backend: str, loop: str) -> None:
        seconds, rates = self._size.phase_seconds, self._size.rates
        # On `lookup` the race is close, so the two take turns, each first once.
        again = (SEQUENTIAL, ACTORS) if backend == "lookup" else ()
        phases = []
        for rate in rates:
            phases += [Phase(strategy, rate, seconds) for strategy in (ACTORS, SEQUENTIAL, *again)]
            phases.append(Phase(OBSERVE_ONCE, rate, min(seconds, 1)))  # It need only be caught.
        self._simulate("load", backend, loop, phases)

    def _soak(self, loop: str) -> None:
        rate, calls = self._size.rates[-1], self._size.calls
        phases = [Phase(ACTORS, rate, freezes=calls), Phase(OBSERVE_ONCE, rate, freezes=calls // 2)]
        self._simulate("soak", "lookup", loop, phases)
        held = in_process(loop, speed.endurance, self._home("small"), calls)
        self.results.setdefault("endurance", {})[loop] = held

    def _sql_catalog(self, engine: str) -> None:
        sessions = self._size.sql_sessions
        url = self._database(engine, "catalog")
        sql_catalog.fill(url, sessions)
        rounds = [
            {"bare": sql_catalog.bare_fetches(url)}
            | {loop: _measure(loop, speed.catalog, url, sessions) for loop in LOOPS}
            for _ in range(min(self._size.repeats, 3))
        ]
        self.results.setdefault("sql", {})[engine] = medians(rounds)
