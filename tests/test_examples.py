import re
import subprocess
import sys
from pathlib import Path

import pytest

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
