"""The tables and the plot."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

from rich import box
from rich.table import Table

from benchmarks import targets
from benchmarks.load.strategies import STRATEGIES
from benchmarks.meters import LOOPS
from benchmarks.targets import Results


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 or value == int(value) else f"{value:.3g}"


def _table(*headings: str) -> Table:
    return Table(*headings, box=box.MARKDOWN)


def tables(results: Results) -> Iterator[Table]:
    for part in ("load", "soak"):
        if part in results:
            yield _load(results[part])
    if "speed" in results:
        yield _times(results)
    table = _table("Work", "Target", *LOOPS, "")
    for target in [*targets.correctness(results), *targets.speed(results)]:
        reached = {loop: _number(value) + target.unit for loop, value in target.reached.items()}
        bound = f"{'≥' if target.at_least else '≤'} {_number(target.bound)}{target.unit}"
        cells = [reached.get(loop, "") for loop in LOOPS]
        table.add_row(target.work, bound, *cells, "met" if target.met else "MISSED")
    yield table


def _load(rows: list[Results]) -> Table:
    table = _table(
        *("Backend", "Loop", "Strategy", "Writes/s", "Freezes/s", "p50 ms", "p99 ms", "False"),
        *("Calls", "Saved", "Stall p99", "Worst", "GC", "Catalogs", "Refusals"),
    )
    figures = ("writes_per_second", "freezes_per_second", "p50_ms", "p99_ms", "false_accepts")
    for row in rows:
        saved = row["reading_saved"]
        refusals = sorted(set(row["outcomes"]) - {"accepted", "cancelled"})
        table.add_row(
            *(row["backend"], row["loop"], row["strategy"]),
            *(_number(row[key]) for key in (*figures, "calls_per_freeze")),
            f"{row['inspections_cancelled']} reads" if saved is None else f"{saved:.0%}",
            *(
                _number(row[key])
                for key in ("stall_p99_ms", "stall_worst_ms", "collection_worst_ms", "catalogs")
            ),
            ", ".join(f"{code} {row['outcomes'][code]}" for code in refusals),
        )
    return table


def _times(results: Results) -> Table:
    table = _table("Milliseconds", *LOOPS, "DSH", "Floor")
    host, floor = results.get("host", {}), results["floor"]
    for label, name, peer, bare in (
        ("First catalog", "first", "first_listings", "stats"),
        ("Repeated catalog", "repeated", "later_listings", "stats"),
        ("Small freeze", "small", "later_listings", None),
        ("  after a rest", "small_rested", "later_listings", "locks"),
        ("Long freeze", "long", "first_read", "decompression"),
        ("Full collection, with the catalog held", "collection", None, None),
    ):
        ours = [results["speed"][loop][name]["seconds"] for loop in LOOPS]
        seconds = [*ours, host.get(peer), floor.get(bare)]
        table.add_row(label, *("" if each is None else _number(each * 1e3) for each in seconds))
    whole, least = (_number(results["start_up"][name] * 1e3) for name in ("list", "floor"))
    table.add_row("`coldsnap list`, whole process", "", whole, "", least)
    return table


def plot(results: Results, path: Path) -> None:
    """What the three strategies get wrong, get done, and ask for, at the highest rate."""
    from matplotlib.figure import Figure

    # Rates rise, so the last row of each run has the highest.
    last = {(row["backend"], row["strategy"], row["loop"]): row for row in results["load"]}
    rows = list(last.values())
    backends = list(dict.fromkeys(row["backend"] for row in rows))
    measures = {
        "false_accepts": "False accepts",
        "freezes_per_second": "Freezes a second",
        "calls_per_freeze": "Backend calls per freeze",
    }
    figure = Figure(figsize=(10, 7), layout="constrained")
    grid = figure.subplots(len(measures), sharex=True)
    colours = dict(zip(STRATEGIES, ("#0072b2", "#e69f00", "#cc3311"), strict=True))
    for axes, (key, label) in zip(grid, measures.items(), strict=True):
        for slot, (strategy, loop) in enumerate(product(STRATEGIES, LOOPS)):
            own = [row for row in rows if (row["strategy"], row["loop"]) == (strategy, loop)]
            bars = axes.bar(
                [backends.index(row["backend"]) + (slot - 2.5) * 0.14 for row in own],
                [row[key] for row in own],
                0.13,
                color=colours[strategy],
                alpha=1 if loop == LOOPS[0] else 0.55,
                label=f"{strategy}, {loop}",
            )
            if key == "false_accepts":  # A bar of 0 cannot be seen.
                axes.bar_label(bars, fontsize=7)
        axes.set_ylabel(label)
        axes.set_xticks(range(len(backends)), backends)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=90)
