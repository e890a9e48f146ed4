"""The homes, the real DSH's times on them, and the floors that nothing can beat."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

import zstandard

from coldsnap import turn_events
from tests.dsh.homes import Home, append, numbered

TOOLS = Path(__file__).resolve().parents[2] / "shared" / "hosts" / "tools"
PYTHON_VARIABLE = "COLDSNAP_TEST_DSH_PYTHON"


def why_no_peer() -> str | None:
    if not TOOLS.is_dir():
        return "the tools that drive DSH are absent: ../shared/hosts/tools"
    if not os.environ.get(PYTHON_VARIABLE):
        return f"{PYTHON_VARIABLE} names no Python that has deepseek-harness-sdk"
    return None


def make_home(path: Path, sessions: int, events: int, workspaces: int) -> str:
    """Write a home with titles, and give the id of one Session."""
    if TOOLS.is_dir():
        sizes = [f"--sessions={sessions}", f"--workspaces={workspaces}", f"--events={events}"]
        made = subprocess.check_output([sys.executable, TOOLS / "make_home.py", path, *sizes])
        return str(json.loads(made)["first"])
    home, turn = Home(path), turn_events(user="Use tabs. " * 30, assistant="Noted. " * 300)
    for number in range(sessions):
        log = home.write(f"session-{number}", cwd=f"/srv/app-{number % workspaces}")
        home.set_title(f"session-{number}", f"Session number {number}")
        for start in range(0, events, len(turn)):
            append(log, numbered(turn[: events - start], start))
    return "session-0"


def ask_host(home: Path, *question: str) -> Any:
    """The host times itself, so its start-up is not counted."""
    oracle = [os.environ[PYTHON_VARIABLE], TOOLS / "dsh_oracle.py", home]
    return json.loads(subprocess.check_output([*oracle, *question, "--brief"]))


def bare_stats(home: Path) -> float:
    """Seconds to stat every log twice, knowing the paths."""
    logs = [str(path) for path in home.glob("sessions/*/*/*.zstd")]
    began = time.perf_counter()
    for log in logs * 2:
        os.stat(log)
    return time.perf_counter() - began


def bare_decompression(home: Path) -> tuple[float, int]:
    """Seconds to decompress the home's one log, and its size decompressed."""
    [log] = home.glob("sessions/*/*/*.zstd")
    began, size = time.perf_counter(), 0
    with log.open("rb") as file:
        reader = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
        while chunk := reader.read(1 << 20):
            size += len(chunk)
    return time.perf_counter() - began, size


def bare_lock_table() -> float:
    """Seconds for one reading of /proc/locks after a rest, when the kernel makes it wait."""
    seconds = []
    for _ in range(15):
        time.sleep(0.1)
        began = time.perf_counter()
        Path("/proc/locks").read_bytes()
        seconds.append(time.perf_counter() - began)
    return median(seconds)
