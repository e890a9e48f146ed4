"""How long an agent waits for its hook: `python -m benchmarks.hooks [--quick]`.

Each figure is the median of whole processes, which take turns with the floor: a Python that only
imports anyio and pydantic.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

import anyio

from benchmarks.agent_logs import ClaudeCodeLog
from coldsnap.adapters.markdown import MarkdownMemory
from coldsnap.ports import MemoryRecord

MOST_TIMES_THE_FLOOR = 3

# A port of our own that refuses, since no run here has anything to ask.
_NO_MODEL = socket.socket()
_NO_MODEL.bind(("127.0.0.1", 0))


def _records(count: int) -> list[MemoryRecord]:
    return [
        MemoryRecord(
            name=f"r{n}",
            description=f"Rule {n}",
            type="project",
            content=f"topic{n} {'word ' * 40}",
        )
        for n in range(count)
    ]


async def _fill(root: Path, cwd: Path, records: Sequence[MemoryRecord]) -> None:
    memory = MarkdownMemory(root)
    workspace = await memory.resolve(str(cwd))
    await memory.commit(workspace, records, expected=(await memory.read(workspace)).revision)


class Site:
    """A scratch HOME with a connected Claude Code, which is never started."""

    def __init__(self, home: Path, records: Sequence[MemoryRecord]) -> None:
        self.home, self.shop = home, home / "shop"
        self.shop.mkdir()
        (home / ".claude").mkdir()
        anyio.run(_fill, home / "memory", self.shop, records)
        url = f"http://127.0.0.1:{_NO_MODEL.getsockname()[1]}/v1"
        model = "--base-url", url, "--model", "m", "--no-check"
        init = "init", "--yes", "--connect", "--memory", str(home / "memory"), "--quiet-for", "0"
        self.python("-m", "coldsnap", *init, *model)
        [self.state] = (home / ".local/state/coldsnap").iterdir()

    def python(self, *arguments: str, stdin: str = "") -> str:
        command, environment = [sys.executable, "-P", *arguments], {"HOME": str(self.home)}
        return subprocess.check_output(command, env=environment, input=stdin, text=True)

    def hook(self, event: str, *, gives: bool, prompt: str = "") -> None:
        (self.state / "starting").touch()  # So that no run competes for the processor.
        payload = {"hook_event_name": event, "session_id": "s", "cwd": str(self.shop)}
        arguments = "-m", "coldsnap.hook", "claude-code", str(self.state)
        reply = self.python(*arguments, stdin=json.dumps(payload | {"prompt": prompt}))
        assert ("additionalContext" in reply, "systemMessage" in reply) == (gives, False), reply

    def run(self, session_id: str) -> None:
        (self.state / "queue").mkdir(exist_ok=True)
        (self.state / "queue/request").write_text(json.dumps(session_id))
        self.python("-m", "coldsnap.background", str(self.state))


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def hooks(records: int, rounds: int) -> dict[str, float]:
    times = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder).resolve(), _records(records))
        steps = {
            "floor": lambda: site.python("-c", "import anyio, pydantic.main"),
            "start, after a hand edit": lambda: site.hook("SessionStart", gives=True),
            "prompt, after a hand edit": lambda: site.hook(
                "UserPromptSubmit", gives=False, prompt="Hi"
            ),
            "start": lambda: site.hook("SessionStart", gives=True),
            "prompt": lambda: site.hook("UserPromptSubmit", gives=records > 20, prompt="r500"),
            "end": lambda: site.hook("SessionEnd", gives=False),
        }
        for _ in range(rounds):
            os.utime(next(site.home.rglob("r0.md")))
            for name, step in steps.items():
                times[name].append(_seconds(step))
    return {name: median(each) for name, each in times.items()}


def run_among(sessions: int, rounds: int) -> float:
    """A whole run for one ended Session, which has nothing to ask a model."""
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder).resolve(), _records(1))
        for number in range(sessions):
            ClaudeCodeLog(site.home / ".claude", f"/srv/project{number % 50}").turn("Hello.")
        times = []
        for _ in range(rounds):
            log = ClaudeCodeLog(site.home / ".claude", site.shop)
            log.write(log.assistant("Nobody asked.", isSidechain=False))
            times.append(_seconds(lambda log=log: site.run(log.session_id)))
        assert not json.loads((site.state / "runs.json").read_text())["trouble"]
    return median(times)


def main(quick: bool) -> bool:
    met, rounds = True, 1 if quick else 7
    for records in (20,) if quick else (20, 2000):
        times = hooks(records, rounds)
        floor = times.pop("floor")
        print(f"{records:,} records; the floor is {floor:.2f} s, the target {MOST_TIMES_THE_FLOOR}")
        for name, seconds in times.items():
            print(f"  {name}: {seconds:.2f} s, {seconds / floor:.1f} times")
            # After a hand edit every record is read again, and that misses the target.
            met &= quick or "edit" in name or seconds <= MOST_TIMES_THE_FLOOR * floor
    for sessions in (10,) if quick else (10, 10_000):
        print(f"A run for one Session among {sessions:,}: {run_among(sessions, rounds):.2f} s")
    return met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one small round, and no time target")
    sys.exit(0 if main(parser.parse_args().quick) else 1)
