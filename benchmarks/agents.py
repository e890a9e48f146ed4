"""Agents' homes as sources: the catalog beside their own listings, and a freeze's memory.

Exits 1 if a result is wrong; a missed time is only reported.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from statistics import median
from typing import NamedTuple

from rich.console import Console
from rich.table import Table

import coldsnap
from benchmarks.agent_logs import AgentLog, ClaudeCodeLog, CodexLog, GeminiCliLog, OpenCodeLog
from benchmarks.meters import in_process, reset_peak, resident_bytes
from benchmarks.peer import TOOLS
from benchmarks.quality.logs import claude_turn, codex_turn

KINDS = {
    "claude-code": (ClaudeCodeLog, "COLDSNAP_TEST_CLAUDE_PYTHON"),
    "codex": (CodexLog, "COLDSNAP_TEST_CODEX_PYTHON"),
    "opencode": (OpenCodeLog, ""),
    "gemini-cli": (GeminiCliLog, ""),
}
# One character outside Latin-1 makes a whole Python string several times as large.
_TEXT = 'Keep "prices" in cents, and dates in UTC. \N{GRINNING FACE}\n'
_PROJECTS = 100


class Size(NamedTuple):
    sessions: int
    log_bytes: int
    rounds: int


class Shape(NamedTuple):
    """The characters in each part of a turn."""

    user: int
    answer: int
    tool_output: int
    failed_commands: int = 0


class Result(NamedTuple):
    name: str
    figure: str
    target: str = ""
    met: bool | None = None


FULL, QUICK = Size(5000, 100 * 10**6, 3), Size(30, 10**6, 1)
# Each long log's turns, and its share of the largest size. Short turns take long to write.
SHAPES = {
    "mostly tool output": (Shape(200, 1000, 20_000), 1),
    "all conversation": (Shape(4000, 8000, 0), 1),
    "failed commands": (Shape(40, 40, 750, failed_commands=20), 0.5),
    "short turns": (Shape(40, 40, 0), 0.2),
}


def _text(length: int) -> str:
    return (_TEXT * (length // len(_TEXT) + 1))[:length]


def _say(log: AgentLog, shape: Shape) -> None:
    user, answer, output = map(_text, (shape.user, shape.answer, shape.tool_output))
    steps = [{"run": "make test", "exit": 2, "out": output}] * shape.failed_commands
    if not steps:
        log.turn(user, answer, tool_output=output or None)
    elif isinstance(log, CodexLog):
        codex_turn(log, user, steps, answer)
    elif isinstance(log, ClaudeCodeLog):
        claude_turn(log, user, steps, answer)
    elif isinstance(log, OpenCodeLog):
        call = log.call("bash", {"command": "make test"}, output=output, metadata={"exit": 2})
        log.write(log.user(user), *[call] * len(steps), log.reply(answer))
    else:
        failed = "run_shell_command", {"command": "make test"}
        calls = [log.call(*failed, output=f"Output: {output}\nExit Code: 2") for _ in steps]
        log.write(log.user(user), *calls, log.reply(answer))


def _size(log: AgentLog) -> int:
    return log.size if isinstance(log, OpenCodeLog) else log.path.stat().st_size


def write_sessions(kind: str, home: Path, count: int) -> None:
    """Over a year. Most are a few turns long, and one in fifty has half a megabyte."""
    rng = random.Random(0)
    for number in range(count):
        cwd = f"/srv/app-{number % _PROJECTS}"
        log: AgentLog
        if kind == "codex":
            began = datetime.now() - timedelta(days=365) * (1 - number / count)
            log = CodexLog(home, cwd, began=began, base_instructions={"text": _text(20_000)})
        else:
            log = KINDS[kind][0](home, cwd)
        for _ in range(rng.randint(1, 4)):
            _say(log, Shape(200, 1000, 200_000 if number % 50 == 0 else 8000))
        log.rename(f"Session number {number}")


def write_long_log(kind: str, home: Path, shape: Shape, size: float) -> tuple[str, int, int]:
    """Its id, its turns and its bytes."""
    log, turns = KINDS[kind][0](home, "/srv/app-0"), 0
    while not turns or _size(log) < size:
        _say(log, shape)
        turns += 1
    log.rename("A long Session")
    return log.session_id, turns, _size(log)


async def catalogs(source: str, sessions: int) -> tuple[float, float]:
    """The seconds of the first, and the median of the next five."""
    seconds = []
    async with coldsnap.connect(source, quiet_for=0.001) as pipeline:  # 0 would spare it work.
        for _ in range(6):
            began = time.perf_counter()
            rows = (await pipeline.catalog.list()).sessions
            seconds.append(time.perf_counter() - began)
            if sum(row.eligible and bool(row.title) for row in rows) != sessions:
                raise AssertionError(f"the catalog of {source} is wrong")
    return seconds[0], median(seconds[1:])


async def freeze(source: str, session_id: str, turns: int) -> tuple[float, int]:
    """Its seconds, and how much the process had grown at its peak."""
    async with coldsnap.connect(source, quiet_for=0) as pipeline:
        before, began = reset_peak(), time.perf_counter()
        frozen = await pipeline.consolidator.prepare(session_id)
        seconds, peak = time.perf_counter() - began, resident_bytes(peak=True) - before
    if sum(event.type == "user/message" for event in frozen.events) != turns:
        raise AssertionError(f"the freeze of {session_id} is wrong")
    return seconds, peak


def makers_listing(kind: str, home: Path, sessions: int, rounds: int) -> float | None:
    """None where the maker's package, or the tool that keeps it offline, is absent."""
    if not (TOOLS.is_dir() and (python := os.environ.get(KINDS[kind][1]))):
        return None
    script = Path(__file__).with_name("agent_listings.py")
    command = [python, "-B", "-P", script, kind, home, str(rounds)]
    environment = {"PATH": os.environ["PATH"], "HOME": str(home.parent), "PYTHONPATH": str(TOOLS)}
    listed, seconds = json.loads(subprocess.check_output(command, env=environment))
    if listed != sessions:
        raise AssertionError(f"{kind} itself lists {listed} of {sessions} Sessions")
    return float(seconds)


def measure(kind: str, home: Path, size: Size) -> Iterator[Result]:
    source = f"{kind}:{home}"
    write_sessions(kind, home, size.sessions - len(SHAPES))
    long = {
        name: write_long_log(kind, home, shape, share * size.log_bytes)
        for name, (shape, share) in SHAPES.items()
    }

    rounds = [in_process("asyncio", catalogs, source, size.sessions) for _ in range(size.rounds)]
    theirs = makers_listing(kind, home, size.sessions, size.rounds)
    yield Result("its maker's listing", f"{theirs * 1e3:,.0f} ms" if theirs else "not measured")
    for at, (name, factor) in enumerate((("first", 1), ("repeated", 5))):
        times = [each[at] for each in rounds]
        figure = f"{median(times) * 1e3:,.0f} ms"
        if theirs is None:
            yield Result(f"{name} catalog", figure)
        else:
            ratio = theirs / median(times)
            figure += f", {ratio:.1f} times as fast"
            yield Result(f"{name} catalog", figure, f"{factor} or more", ratio >= factor)

    for name, (session_id, turns, log_bytes) in long.items():
        seconds, peak = in_process("asyncio", freeze, source, session_id, turns)
        figure = f"{seconds:.1f} s, peak memory {peak / log_bytes:.2f} times the log"
        yield Result(
            f"freeze of {log_bytes / 1e6:.3g} MB, {name}",
            figure,
            "1.5 or less",
            peak <= 1.5 * log_bytes,
        )


def long_prompts(kind: str, folder: Path, size: Size) -> Iterator[Result]:
    """Each log in a home of its own, since a listing reads past a long first prompt too."""
    for turns in 3, 1:
        log = KINDS[kind][0](home := folder / f"prompts-{turns}", "/srv/app-0")
        for _ in range(turns):
            _say(log, Shape(size.log_bytes // 10, 1000, 0))
        _, peak = in_process("asyncio", freeze, f"{kind}:{home}", log.session_id, turns)
        ratio = peak / log.path.stat().st_size
        name = f"freeze of prompts: {turns} of {size.log_bytes / 1e7:g} MB"
        yield Result(name, f"peak memory {ratio:.2f} times the log", "3 or less", ratio <= 3)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.agents", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small run, for correctness only")
    parser.add_argument("--only", choices=KINDS)
    args = parser.parse_args()
    size = QUICK if args.quick else FULL
    title = f"{size.sessions:,} Sessions of each kind, with logs up to {size.log_bytes / 1e6:g} MB"
    table = Table("Source", "", "Measured", "Target", "", title=title)
    for kind in [args.only] if args.only else KINDS:
        with tempfile.TemporaryDirectory() as folder:
            for name, figure, target, met in (
                *measure(kind, Path(folder, "home"), size),
                *long_prompts(kind, Path(folder), size),
            ):
                verdict = "" if args.quick or met is None else "met" if met else "MISSED"
                table.add_row(kind, name, figure, target, verdict)
    Console(width=None if sys.stdout.isatty() else 140).print(table)
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
