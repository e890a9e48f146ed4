"""A DSH home as a `Source`."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from coldsnap.adapters._home import source_of
from coldsnap.adapters.dsh.home import DshHome
from coldsnap.ports import Limits
from coldsnap.ports.sources import Advice, AdviceTable, Source

ADVICE: AdviceTable = {
    "live": Advice(
        "An Agent has it open, or it was written a moment ago where locks cannot be seen.",
        "Close it, or quit the Host: DSH's web app keeps a Session open once it has been viewed.",
    ),
}


@asynccontextmanager
async def open_source(
    place: str | os.PathLike[str] | None, *, quiet_for: float, limits: Limits
) -> AsyncIterator[Source]:
    home = DshHome(place, quiet_for=quiet_for, limits=limits)
    source = source_of(home, kind="dsh", advice=ADVICE, memory=await home.memory_root())
    yield replace(source, list_revisions=home.list_revisions)
