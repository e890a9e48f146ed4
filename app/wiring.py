"""The one place where adapters are chosen and wired to a pipeline."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta
from importlib import import_module
from typing import Any

from coldsnap.pipeline import Pipeline, open_pipeline
from coldsnap.ports import AgentRegistry, Limits, MemoryStore, SessionPersistence, SourceNotFound
from coldsnap.ports.identity import absolute
from coldsnap.ports.limits import DEFAULT_LIMITS
from coldsnap.ports.reviews import ReviewStore
from coldsnap.ports.threads import run_blocking

Place = str | os.PathLike[str]

# Wider than the URLs that work: taken for a path, a mistyped one would show its password.
_URL = re.compile(r"://|password ?=|^\s*(?:sqlite|postgres|postgresql):", re.IGNORECASE)


@dataclass(frozen=True)
class Connection(Pipeline):
    """A pipeline, with the ports that `connect` built for it."""

    sessions: SessionPersistence
    agents: AgentRegistry
    memory: MemoryStore
    reviews: ReviewStore


@asynccontextmanager
async def connect(
    source: Place | None = None,
    *,
    memory: Place | None = None,
    create_memory: bool = False,
    quiet_for: float | timedelta = 600.0,
    limits: Limits = DEFAULT_LIMITS,
    **options: Any,
) -> AsyncIterator[Connection]:
    """Open a pipeline over a DSH home or a database. Raises SourceNotFound if there is none.

    Args:
        source: A DSH home or Session root, `sqlite:///...` or `postgresql://...`.
            Default: `$DSH_HOME`, else `~/.dsh`.
        memory: A folder of Markdown memory, or a database URL. Default: `<home>/memory`, or the
            source's own database.
        create_memory: Create the database that `memory` names if it does not exist.
        quiet_for: Where a DSH lock cannot show whether a Session is live, it counts as live for
            this many seconds after its last write.
        options: Passed to `open_pipeline`.
    """
    if "" in (source, memory):  # An unset shell variable, not the current directory.
        raise SourceNotFound(f"the {'source' if source == '' else 'memory'} is an empty string")
    # In a thread, because a first import would hold the Host's loop for tens of milliseconds.
    await run_blocking(_import_adapters, source, memory)
    sessions: SessionPersistence
    agents: AgentRegistry
    store: MemoryStore
    reviews: ReviewStore
    async with AsyncExitStack() as stack:
        folder = None
        if source_url := as_url(source):
            from coldsnap.adapters.sql import open_store

            opening = open_store(source_url, create=False, limits=limits)
            database = await stack.enter_async_context(opening)
            sessions, agents = database.sessions, database.agents
            memory = memory or source
        else:
            from coldsnap.adapters.dsh import DshHome

            sessions = agents = home = DshHome(source, quiet_for=quiet_for, limits=limits)
            folder = await home.memory_root()

        if memory_url := as_url(memory):
            from coldsnap.adapters.sql import open_store

            if memory_url != source_url:
                opening = open_store(memory_url, create=create_memory, limits=limits)
                database = await stack.enter_async_context(opening)
            store, reviews = database.memory, database.reviews
        else:
            from coldsnap.adapters.markdown import MarkdownMemory, MarkdownReviews

            folder = absolute(memory or folder or "")
            if await run_blocking(os.path.isfile, folder):
                raise SourceNotFound(f"{folder} is a file; memory is a folder or a sqlite:/// URL")
            store, reviews = MarkdownMemory(folder, limits=limits), MarkdownReviews(folder)

        if folder is not None:
            operational = f"{folder}{os.sep}consolidator-workspace"
            resolved = await run_blocking(lambda: os.path.realpath(operational))
            options.setdefault("operational_cwd", [operational, resolved])
        options.setdefault("receipts", reviews)
        opened = open_pipeline(sessions, agents, store, limits=limits, **options)
        pipeline = await stack.enter_async_context(opened)
        yield Connection(pipeline.catalog, pipeline.consolidator, sessions, agents, store, reviews)


def _import_adapters(source: Place | None, memory: Place | None) -> None:
    import_module(f"coldsnap.adapters.{'sql' if as_url(source) else 'dsh'}")
    import_module(f"coldsnap.adapters.{'sql' if as_url(memory or source) else 'markdown'}")


def as_url(place: Place | None) -> str | None:
    """The place if it is meant as a database's URL, and None for a path."""
    return place if isinstance(place, str) and _URL.search(place) else None
