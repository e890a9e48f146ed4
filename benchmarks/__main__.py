"""Run the benchmarks. Exits 1 if a result is wrong; a missed time is only reported."""

import argparse
import json
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

from benchmarks import report, targets
from benchmarks.suite import LONG, PARTS, QUICK, STANDARD, Suite


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    sizes = parser.add_mutually_exclusive_group()
    sizes.add_argument("--quick", action="store_true", help="a small run, for correctness only")
    sizes.add_argument("--long", action="store_true", help="more rounds and rates, and all parts")
    parser.add_argument("--only", nargs="+", choices=PARTS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "out", metavar="FOLDER")
    args = parser.parse_args()
    if sys.platform != "linux":
        parser.error("the benchmarks read /proc, so they need Linux")
    args.out.mkdir(parents=True, exist_ok=True)

    errors = Console(stderr=True)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        size = QUICK if args.quick else LONG if args.long else STANDARD
        suite = Suite(size, args.seed, folder, stack)
        steps = [step for part in args.only or size.parts for step in suite.steps(part)]
        columns = (*Progress.get_default_columns()[:3], TimeElapsedColumn())
        bar = stack.enter_context(Progress(*columns, console=errors, refresh_per_second=1))
        task = bar.add_task("", total=len(steps))
        for label, step in steps:
            bar.update(task, description=label)
            began = time.monotonic()
            step()
            suite.results["seconds"][label] = time.monotonic() - began
            bar.advance(task)
            (args.out / "results.json").write_text(json.dumps(suite.results, indent=1))

    results, console = suite.results, Console(width=None if sys.stdout.isatty() else 220)
    for table in report.tables(results):
        console.print(table)
    if "load" in results:
        report.plot(results, args.out / "load.png")
    for reason in results["skipped"]:
        errors.print(f"Skipped {reason}", markup=False)
    if args.quick:
        errors.print("At this size the times mean nothing: only wrong results count.")
    errors.print(f"Results are in {args.out}", markup=False)
    return 0 if all(target.met for target in targets.correctness(results)) else 1


if __name__ == "__main__":
    raise SystemExit(main())
