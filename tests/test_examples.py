import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from coldsnap.runtime.clock import now

EXAMPLES = Path(__file__).parents[1] / "examples"
FROZEN = "review-[0-9a-f]{64}\nThe user said: Use tabs.\n"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("trio_host.py", f"chat: live\nchat: eligible\n{FROZEN}"),
        ("asyncio_host.py", f"While its Agent runs: live\n{FROZEN}After a later write: unstable\n"),
    ],
    ids=["trio", "asyncio"],
)
def test_the_example_runs(name, expected):
    command = [sys.executable, "-W", "error", EXAMPLES / name]
    assert re.fullmatch(expected, subprocess.check_output(command, text=True))


@pytest.mark.anyio
async def test_the_asyncio_hosts_store_says_when_it_was_written():
    example = runpy.run_path(str(EXAMPLES / "asyncio_host.py"))
    chat, began = example["Chat"](started_ms=0, folder="/srv/shop", written_ms=0), now()
    chat.add("Use tabs.", "Noted.")
    [snapshot] = await example["ChatSessions"]({"chat": chat}).list_snapshots()
    assert began <= snapshot.modified_at <= now()
