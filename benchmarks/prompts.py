"""What a prompt brings from a memory of 500 records: `python -m benchmarks.prompts [--quick]`.

Each prompt is the first of a Session, with Claude Code's limit. The records and the prompts in
`data/` are made up, and their labels are model-labelled.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

from benchmarks.hooks import Site
from coldsnap.connections import Connections
from coldsnap.hook import Hook
from coldsnap.ports import MemoryRecord

LEAST_ARRIVING, MOST_UNRELATED = 90, 10
_LEAST_SO_FAR = 75  # Less than this is a fault, and no longer a missed aim.


def _rows(name: str) -> list[tuple[str, str]]:
    lines = (Path(__file__).with_name("data") / f"{name}.txt").read_text("utf-8").splitlines()
    parts = (line.partition(": ") for line in lines if not line.startswith("#"))
    return [(label, text) for label, _, text in parts]


def _given(site: Site, event: str, prompt: str = "") -> str:
    """By the hook, in this process. `benchmarks.hooks` times it."""
    (site.state / "starting").touch()  # So that it starts no run.
    hook = Hook("claude-code", Connections(site.state))
    with patch.dict(os.environ, {"HOME": str(site.home)}, clear=True):
        hook.take(
            {"hook_event_name": event, "session_id": "s", "cwd": str(site.shop), "prompt": prompt}
        )
    return hook.memory


def score(site: Site, name: str) -> tuple[float, float]:
    """The percentages of needed records that arrive, and of unrelated prompts that get anything."""
    at_start, arrived, unrelated, brought = 0, [], [], 0
    for needed, prompt in _rows(name):
        start, more = _given(site, "SessionStart"), _given(site, "UserPromptSubmit", prompt)
        if needed == "-":
            unrelated.append(bool(more))
        else:
            at_start += f"\n## {needed} (" in start
            arrived.append(f"\n## {needed} (" in start + more)
            brought += more.count("\n## ")
    print(
        f"{name}: {sum(arrived)} of {len(arrived)} needed records arrive ({at_start} at the start),"
        f" and their prompts bring {brought} records; {sum(unrelated)} of {len(unrelated)}"
        " unrelated prompts get anything"
    )
    return 100 * sum(arrived) / len(arrived), 100 * sum(unrelated) / len(unrelated)


def main(quick: bool) -> bool:
    records = [
        MemoryRecord(name=name, description=text, type="project", content=text)
        for name, text in _rows("records")
    ]
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder).resolve(), records)
        arriving, unrelated = score(site, "tuning")
        if quick:
            return arriving >= _LEAST_SO_FAR and unrelated < MOST_UNRELATED
        arriving, unrelated = score(site, "held_out")
    print(f"The targets: {LEAST_ARRIVING}% arrive, and under {MOST_UNRELATED}% get anything")
    return arriving >= LEAST_ARRIVING and unrelated < MOST_UNRELATED


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only the tuning prompts")
    sys.exit(0 if main(parser.parse_args().quick) else 1)
