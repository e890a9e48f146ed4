"""The targets, and what a run reached. Only wrong results fail a run; times never do."""

import math
from collections.abc import Callable, Iterator
from operator import itemgetter
from statistics import mean
from typing import Any, NamedTuple

from benchmarks.drift import DRIFT_INTERVAL
from benchmarks.load.strategies import ACTORS, OBSERVE_ONCE, SEQUENTIAL
from benchmarks.meters import LOOPS

Results = dict[str, Any]


class Target(NamedTuple):
    work: str
    bound: float
    at_least: bool
    unit: str
    reached: dict[str, float]

    @property
    def met(self) -> bool:
        values = self.reached.values()
        return min(values) >= self.bound if self.at_least else max(values) <= self.bound


def _least(work: str, bound: float, unit: str, figure: Callable[[str], float]) -> Target:
    return Target(work, bound, True, unit, {loop: figure(loop) for loop in LOOPS})


def _most(work: str, bound: float, unit: str, figure: Callable[[str], float]) -> Target:
    return _least(work, bound, unit, figure)._replace(at_least=False)


def correctness(results: Results) -> Iterator[Target]:
    def total(part: str, strategy: str, key: str) -> Callable[[str], float]:
        rows = [row for row in results[part] if row["strategy"] == strategy]
        return lambda loop: sum(row[key] for row in rows if row["loop"] == loop)

    for part, where in (("soak", f"{results['size']['calls']:,} freezes"), ("load", "the sweep")):
        if part in results:
            yield _most(f"False accepts in {where}", 0, "", total(part, ACTORS, "false_accepts"))
            caught = total(part, OBSERVE_ONCE, "false_accepts")
            yield _least("  and of the observe-once baseline", 1, "", caught)
    if "load" in results:
        refused = total("load", ACTORS, "run_locks_refused")
        yield _most("Writers' lock attempts refused", 0, "", refused)
    if held := results.get("endurance"):
        for name in ("tasks", "descriptors"):
            yield _most(f"Growth in {name}", 0, "", _growth(held, name))


def _growth(held: Results, name: str) -> Callable[[str], float]:
    return lambda loop: held[loop][name][1] - held[loop][name][0]


def speed(results: Results) -> Iterator[Target]:
    if held := results.get("endurance"):
        # A leak of one object in ten calls would show.
        bound = results["size"]["calls"] * 0.8 / 10
        yield _most("Growth in allocated blocks", bound, "", _growth(held, "blocks"))
    if "speed" in results:
        yield from _single_calls(results)
    if "busy" in results:
        yield from _busy(results["busy"])
    if "load" in results:
        yield from _under_load(results["load"], results["size"]["rates"][-1])
    if "soak" in results:
        soak = {row["loop"]: row for row in results["soak"] if row["strategy"] == ACTORS}
        yield from _stalls("the soak", lambda loop: [soak[loop]])
    for engine, found in results.get("sql", {}).items():
        for call in ("first", "repeated"):
            ratios = {loop: found[loop][call]["seconds"] / found["bare"] for loop in LOOPS}
            yield _most(
                f"{engine} catalog, {call}, to two bare fetches", 5, "x", ratios.__getitem__
            )


def _busy(found: Results) -> Iterator[Target]:
    ratios = {
        loop: each["catalog"]["busy"] / each["catalog"]["idle"] for loop, each in found.items()
    }
    yield Target("Catalog beside a busy task, to idle", 5, False, "x", ratios)
    for backend in list(found[LOOPS[0]])[1:]:
        times = {loop: each[backend]["busy"] * 1e3 for loop, each in found.items()}
        yield Target(f"Small freeze beside it, {backend}", 250, False, " ms", times)


def _under_load(rows: list[Results], rate: int) -> Iterator[Target]:
    run_of = itemgetter("backend", "strategy", "loop")

    def each(key: str, *run: str) -> list[float]:
        return [row[key] for row in rows if run_of(row) == run and row["rate"] == rate]

    for backend in dict.fromkeys(row["backend"] for row in rows):
        ratios = {
            loop: mean(ours) / mean(each("freezes_per_second", backend, SEQUENTIAL, loop))
            for loop in LOOPS
            if (ours := each("freezes_per_second", backend, ACTORS, loop))
        }
        bound = 0.95 if backend == "lookup" else 1
        yield Target(f"Throughput on {backend}, to sequential", bound, True, "x", ratios)
    for work, key in (
        ("Worst stall on lookup", "stall_worst_ms"),
        ("  between full collections", "stall_between_collections_ms"),
    ):
        worst = {loop: max(each(key, "lookup", ACTORS, loop)) for loop in LOOPS}
        yield Target(work, 50, False, " ms", worst)


def _single_calls(results: Results) -> Iterator[Target]:
    def figure(name: str, key: str = "seconds") -> Callable[[str], float]:
        return lambda loop: float(results["speed"][loop][name][key])

    def ratio(name: str, other: str, key: str) -> Callable[[str], float]:
        return lambda loop: figure(name, key)(loop) / max(figure(other, key)(loop), 1e-9)

    def faster(name: str, peer: str) -> Callable[[str], float]:
        return lambda loop: results["host"][peer] / figure(name)(loop)

    def first_catalog(loop: str) -> float:
        return float(
            min(
                each["host"]["first_listings"] / each["speed"][loop]["first"]["seconds"]
                for each in results["rounds"]
            )
        )

    if "host" in results:
        yield _least("First catalog, faster than DSH, worst round", 8, "x", first_catalog)
        yield _least("Repeated catalog, faster", 20, "x", faster("repeated", "later_listings"))
        yield _least("Small freeze, faster", 1000, "x", faster("small", "later_listings"))
        yield _least("  after a rest", 1000, "x", faster("small_rested", "later_listings"))
    long, bare = figure("long"), results["floor"]["decompression"]
    yield _most("Long freeze, to bare decompression", 2.1, "x", lambda loop: long(loop) / bare)
    calls = ("first", "repeated", "small", "small_rested", "long")
    yield from _stalls("those calls", lambda loop: [results["speed"][loop][name] for name in calls])
    for where in results["drift"][LOOPS[0]]:
        worst = {loop: max(results["drift"][loop][where], default=math.inf) * 1e3 for loop in LOOPS}
        yield _most(
            f"Drift to cancelled, {where}, worst", 2e3 * DRIFT_INTERVAL, " ms", worst.__getitem__
        )
    peak, log_bytes = figure("long", "peak_bytes"), results["floor"]["log_bytes"]
    yield _most("Peak memory, to the log's size", 1.5, "x", lambda loop: peak(loop) / log_bytes)
    for name, what in (("first", "Sessions"), ("long", "events")):
        for key, cost in (("seconds", "time"), ("peak_bytes", "memory")):
            yield _most(f"Ten times the {what}: {cost}", 12, "x", ratio(name, f"{name}_tenth", key))
    start_up = results["start_up"]["list"] / results["start_up"]["imports"]
    yield Target("`coldsnap list`, to the bare imports", 2, False, "x", {"asyncio": start_up})


def _stalls(during: str, rows: Callable[[str], list[Results]]) -> Iterator[Target]:
    for name, bound in (("p99", 10), ("worst", 50)):
        worst = {loop: max(row[f"stall_{name}_ms"] for row in rows(loop)) for loop in LOOPS}
        yield _most(f"Stall during {during}, {name}", bound, " ms", worst.__getitem__)
