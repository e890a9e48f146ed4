"""A Codex home as a `Source`."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from coldsnap.adapters._home import source_of
from coldsnap.adapters.codex.home import CodexHome
from coldsnap.ports import Limits
from coldsnap.ports.sources import Advice, AdviceTable, Source

ADVICE: AdviceTable = {
    "live": Advice(
        "Codex has it open, or it was written a moment ago where that cannot be seen.",
        "Quit Codex. Its background daemon keeps a Session open for about a minute more.",
    ),
}


@asynccontextmanager
async def open_source(
    place: str | os.PathLike[str] | None, *, quiet_for: float, limits: Limits
) -> AsyncIterator[Source]:
    home = CodexHome(place, quiet_for=quiet_for, limits=limits)
    await home.snapshots_of(())  # Raises SourceNotFound.
    yield source_of(home, kind="codex", advice=ADVICE, memory=None)
