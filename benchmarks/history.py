"""How well `coldsnap history` finds, and how fast: `python -m benchmarks.history [--quick]`.

The bug reports and conversations are sde-bench's (vectorize-io/sde-bench, MIT). They are read from
../shared/sde-bench, and that part is skipped without them. Exits 1 if a result is wrong; a missed
time is only reported.
"""

import argparse
import json
import os
import random
import resource
import shutil
import subprocess
import sys
import tempfile
from itertools import accumulate
from pathlib import Path
from statistics import median

import anyio

import coldsnap
from benchmarks.agent_logs import ClaudeCodeLog, CodexLog
from coldsnap.history import SessionHistory
from coldsnap.memory import MemoryManager

SDE_BENCH = Path(__file__).resolve().parents[2] / "shared" / "sde-bench" / "history.json"
LEAST_FIRST, MOST_RATIO = 32, 1.5
CWD, NEEDLE = "/srv/shop", "Prices are kept in integer cents."
# As many at once as a search freezes.
FREEZE_ALL = """
import sys, anyio, coldsnap
async def main():
    async with coldsnap.connect(sys.argv[1:], quiet_for=0) as pipeline:
        rows = (await pipeline.catalog.list()).sessions
        async def freeze(row):
            frozen = await pipeline.consolidator.prepare(row.session_id)
            if {evidence}:
                coldsnap.project_evidence(frozen)
        for start in range(0, len(rows), 16):
            async with anyio.create_task_group() as tasks:
                for row in rows[start : start + 16]:
                    tasks.start_soon(freeze, row)
anyio.run(main)
"""


async def first_places(folder: Path) -> tuple[int, int]:
    """For how many bug reports a deciding conversation comes first, and of how many."""
    data, ids = json.loads(await anyio.Path(SDE_BENCH).read_bytes()), []
    for messages in data["conversations"]:
        log = ClaudeCodeLog(folder / "sde", CWD)
        log.write(*(getattr(log, each["role"])(each["text"]) for each in messages))
        ids.append(log.session_id)
    async with coldsnap.connect(folder / "sde", quiet_for=0) as connection:
        manager = MemoryManager(connection.memory, connection.reviews)
        history, workspace = SessionHistory(connection, manager), await manager.resolve(CWD)
        first = 0
        for task in data["tasks"]:
            (best,) = (await history.search(workspace, task["query"], 1)).turns
            first += ids.index(best.session_id) in task["relevant"]
    return first, len(data["tasks"])


def write_sessions(folder: Path, count: int) -> list[str]:
    """All in one Workspace, half by each agent, with 1 to 4 turns. Words follow Zipf's law."""
    chance = random.Random(0)
    words = ["".join(chance.choices("abcdefghilmnoprstu", k=3 + n % 7)) for n in range(20_000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))

    def text(length: int) -> str:
        return " ".join(chance.choices(words, cum_weights=weights, k=length))

    for number in range(count):
        log = CodexLog(folder / "codex", CWD) if number % 2 else ClaudeCodeLog(folder / "cc", CWD)
        for _ in range(chance.randint(1, 4)):
            log.turn(text(30), text(150), tool_output="x" * 8000)
    log.turn(f"{NEEDLE} {words[0]} {words[50]}")
    return [f"claude-code:{folder / 'cc'}", f"codex:{folder / 'codex'}", words[0], words[50]]


def cpu_seconds(*arguments: str) -> tuple[float, str]:
    """Of a new Python process, with what it printed."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, done.stdout


def times(folder: Path, count: int, rounds: int) -> bool:
    first, second, *common = write_sessions(folder, count)
    where = ["--source", first, "--source", second, "--quiet-for", "0"]
    search = ["-m", "coldsnap", "history", "price in cents", *common, "--cwd", CWD, *where]
    frozen, _ = cpu_seconds("-c", FREEZE_ALL.format(evidence=False), first, second)
    projected, _ = cpu_seconds("-c", FREEZE_ALL.format(evidence=True), first, second)
    built, printed = cpu_seconds(*search, "--json")
    pairs = [
        (cpu_seconds("-m", "coldsnap", "list", *where)[0], cpu_seconds(*search)[0])
        for _ in range(rounds)
    ]
    listed, repeated = map(median, zip(*pairs, strict=True))
    size = (folder / "cache/coldsnap/history/coldsnap.sqlite").stat().st_size
    print(f"{count:,} Sessions, in seconds of CPU. The index has {size / 1e6:.1f} MB.")
    for name, ours, peer, theirs in (
        ("first search", built, "freezing all", frozen),
        ("first search", built, "freezing all, with evidence", projected),
        ("repeated search", repeated, "coldsnap list", listed),
    ):
        ratio = f"{ours / theirs:.2f} times (target {MOST_RATIO})"
        print(f"{name} {ours:.2f}, {peer} {theirs:.2f}: {ratio}")
    return NEEDLE in json.loads(printed)["turns"][0]["text"]


def main(folder: Path, sessions: int, rounds: int) -> bool:
    for name in [name for name in os.environ if name.startswith("COLDSNAP_")]:
        del os.environ[name]
    os.environ["HOME"] = str(folder)
    for name in "cache", "config", "data", "state":
        os.environ[f"XDG_{name.upper()}_HOME"] = str(folder / name)
    met = True
    if SDE_BENCH.exists():
        first, asked = anyio.run(first_places, folder)
        print(f"sde-bench: first for {first} of {asked} bug reports (target {LEAST_FIRST})")
        met = first >= LEAST_FIRST
        shutil.rmtree(folder / "cache")
    else:
        print("sde-bench: skipped, because ../shared/sde-bench is absent")
    return times(folder, sessions, rounds) and met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="20 Sessions, and one round")
    parser.add_argument("--sessions", type=int, default=5000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        size = (20, 1) if args.quick else (args.sessions, 3)
        sys.exit(0 if main(Path(scratch), *size) else 1)
