"""A Claude Code home as a `Source`."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from coldsnap.adapters._home import source_of
from coldsnap.adapters.claude_code.home import ClaudeCodeHome
from coldsnap.ports import Limits
from coldsnap.ports.sources import Advice, AdviceTable, Source

ADVICE: AdviceTable = {
    "live": Advice(
        "Claude Code has it open, or it was written a moment ago where that cannot be seen.",
        "Leave it with /exit or /clear. An idle Claude Code keeps its Session open.",
    ),
}


@asynccontextmanager
async def open_source(
    place: str | os.PathLike[str] | None, *, quiet_for: float, limits: Limits
) -> AsyncIterator[Source]:
    home = ClaudeCodeHome(place, quiet_for=quiet_for, limits=limits)
    await home.snapshots_of(())  # Raises SourceNotFound.
    yield source_of(home, kind="claude-code", advice=ADVICE, memory=None)
