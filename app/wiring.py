"""The one place where adapters are chosen and wired to a pipeline."""

import os
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from importlib import import_module
from itertools import takewhile
from typing import Any, Literal, NamedTuple, NoReturn, cast, get_args

from coldsnap.pipeline import CombinedSources, Pipeline, open_pipeline
from coldsnap.pipeline.sources import FailedPorts, narrowed
from coldsnap.ports import (
    AgentRegistry,
    BackendError,
    Generation,
    Limits,
    MemoryStore,
    SessionPersistence,
    SourceNotFound,
    Workspace,
    workspace_for,
)
from coldsnap.ports._internal.paths import absolute
from coldsnap.ports.limits import DEFAULT_LIMITS
from coldsnap.ports.reviews import ReviewStore
from coldsnap.ports.sources import Source
from coldsnap.reopening import Opener, ProvisionalReviews, ReopeningPorts
from coldsnap.runtime.tasks import open_tasks
from coldsnap.runtime.threads import run_blocking
from coldsnap.sources import (
    KINDS,
    Location,
    Place,
    anchored,
    as_url,
    default_home,
    locate_all,
    open_source,
    require_no_memory_at,
    shared_memory,
)

WorkspaceBy = Literal["directory", "git"]

_POSTGRES = ("postgresql", "postgres:")


@dataclass(frozen=True)
class Connection(Pipeline):
    """A pipeline, with the ports that `connect` built for it."""

    sessions: SessionPersistence
    agents: AgentRegistry
    memory: MemoryStore
    reviews: ReviewStore
    _sources: tuple[Source, ...] = field(default=(), kw_only=True, repr=False, compare=False)
    _locations: tuple[Location, ...] = field(default=(), kw_only=True, repr=False, compare=False)
    _memory_error: BackendError | None = field(default=None, kw_only=True, compare=False)

    @property
    def sources(self) -> tuple[Source, ...]:
        """Where the Sessions come from. Without `connect` there is one, of kind `host`."""
        return self._sources or (Source(kind="host", sessions=self.sessions, agents=self.agents),)


@dataclass(frozen=True)
class _Wanted:
    """Which memory to open, and how."""

    memory: Place | None
    create: bool
    workspace_by: WorkspaceBy
    direct_url: str | None
    limits: Limits

    def __post_init__(self) -> None:
        if self.memory == "":  # An unset shell variable, not the current directory.
            raise SourceNotFound("the memory is an empty string")
        if self.direct_url and not self.direct_url.lower().startswith(_POSTGRES):
            raise BackendError("the direct URL must start with postgresql://")
        if self.workspace_by not in get_args(WorkspaceBy):
            raise ValueError(f'workspace_by is "directory" or "git", not {self.workspace_by!r}')

    def holder_among(self, sources: Collection[Location]) -> Location | None:
        """The source whose memory it is. A database that is named twice is opened once."""
        if self.memory is None:
            if all(each.kind == "missing" for each in sources):  # Perhaps a typing error.
                return next(iter(sources), None)
            return next((each for each in sources if KINDS[each.kind].has_memory), None)
        database = Location("sql", anchored(self.memory))
        return database if database in sources else None

    def possible_holders(self, sources: Sequence[Location]) -> list[str]:
        """The missing paths that would hold the memory, were they homes that have one."""
        holder = self.holder_among(sources)
        ahead = takewhile(lambda each: each != holder, sources if self.memory is None else ())
        return [each.place for each in ahead if each.kind == "missing"]

    def direct_url_of(self, database: Location, sources: Sequence[Location]) -> str | None:
        named = [Location("sql", url)] if (url := as_url(self.memory)) else []
        first = next((each for each in [*named, *sources] if each.is_server), None)
        return self.direct_url if database == first else None


class _Stores(NamedTuple):
    memory: MemoryStore
    reviews: ReviewStore
    folder: str | None = None


@asynccontextmanager
async def connect(
    source: Place | Iterable[Place] | None = None,
    *,
    memory: Place | None = None,
    create_memory: bool = False,
    require_memory: bool = True,
    workspace_by: WorkspaceBy = "directory",
    direct_url: str | None = None,
    quiet_for: float | timedelta = 600.0,
    limits: Limits = DEFAULT_LIMITS,
    **options: Any,
) -> AsyncIterator[Connection]:
    """Open a pipeline over agents' homes and databases. It reads no configuration file.

    A source that cannot be opened is named in each catalog's `unavailable`, and tried again
    later unless it holds the memory. If none can be opened, the first one's error is raised:
    SourceNotFound if nothing is there.

    Args:
        source: One or a list of: a home, whose kind its layout shows; `KIND:PATH`, or `KIND` for
            the default home, where KIND is an agent's, such as `codex`; `sqlite:///...` or
            `postgresql://...`. Default: `$DSH_HOME`, else `~/.dsh`.
        memory: A folder of Markdown memory, or a database URL. Default: that of the first DSH home
            or database among the sources, else `$XDG_DATA_HOME/coldsnap/memory`.
        create_memory: Create the database that `memory` names if it does not exist.
        require_memory: With False, a memory that cannot be opened fails its uses, not this call.
        workspace_by: With "git", a repository's worktrees and subfolders share one memory.
        direct_url: If the PostgreSQL URL is a transaction pooler's, the same database without it.
            With several, it is for the memory's, or else the first source's.
        quiet_for: Where the agent that holds a Session may be out of sight, it counts as live for
            this many seconds after its last write.
        options: Passed to `open_pipeline`.
    """
    wanted = _Wanted(memory, create_memory, workspace_by, direct_url, limits)
    seconds = quiet_for.total_seconds() if isinstance(quiet_for, timedelta) else quiet_for
    locations = await run_blocking(_locations, source)
    async with AsyncExitStack() as stack:
        opened = await _open_sources(stack, locations, seconds, wanted)
        memory_error = None
        try:
            stores = await _open_stores(stack, opened, locations, wanted)
        except BackendError as error:
            if require_memory:
                raise
            stores, memory_error = _unreachable("the memory", error), error
        sources = tuple(opened.values())
        if (only_ids := options.pop("_only", None)) is not None:
            sources = tuple(narrowed(each, only_ids) for each in sources)

        folders = [stores.folder] if stores.folder else [each.memory for each in sources]
        operational = [f"{f}{os.sep}consolidator-workspace" for f in folders if isinstance(f, str)]
        resolved = await run_blocking(lambda: [os.path.realpath(path) for path in operational])
        options.setdefault("operational_cwd", [*operational, *resolved])
        if not isinstance(stores.reviews, _Unreachable):
            options.setdefault("receipts", stores.reviews)

        combined = CombinedSources(sources)
        pipeline = await stack.enter_async_context(
            open_pipeline(combined, combined, stores.memory, limits=limits, **options)
        )
        only = sources[0] if len(sources) == 1 else None
        yield Connection(
            pipeline.catalog,
            pipeline.consolidator,
            only.sessions if only else combined,
            only.agents if only else combined,
            stores.memory,
            stores.reviews,
            _sources=sources,
            _locations=tuple(opened),
            _memory_error=memory_error,
        )


@asynccontextmanager
async def open_memory(
    sources: Sequence[Place],
    *,
    memory: Place | None,
    create: bool,
    workspace_by: WorkspaceBy,
    direct_url: str | None,
    limits: Limits,
) -> AsyncIterator[tuple[MemoryStore, ReviewStore]]:
    """The stores that `connect` would use. It opens no source but the one that holds them."""
    wanted = _Wanted(memory, create, workspace_by, direct_url, limits)
    locations = await run_blocking(locate_all, sources) if memory is None else []
    holders = [holder] if (holder := wanted.holder_among(locations)) else []
    async with AsyncExitStack() as stack:
        opened = await _open_sources(stack, holders, 0, wanted)
        stores = await _open_stores(stack, opened, locations, wanted)
        yield stores.memory, stores.reviews


def _locations(source: Place | Iterable[Place] | None) -> list[Location]:
    if source is None:
        return [default_home("dsh")]
    if locations := locate_all([source] if isinstance(source, str | os.PathLike) else source):
        return locations
    raise SourceNotFound("the list of sources is empty")


async def _open_sources(
    stack: AsyncExitStack, locations: Sequence[Location], quiet_for: float, wanted: _Wanted
) -> dict[Location, Source]:
    opened, errors = {}, []
    for location in locations:
        direct = {"direct_url": url} if (url := wanted.direct_url_of(location, locations)) else {}
        opener: Opener
        opener = partial(open_source, location, quiet_for=quiet_for, limits=wanted.limits, **direct)
        try:
            opened[location] = await stack.enter_async_context(opener())
        except BackendError as error:
            errors.append(error)
            if location == wanted.holder_among(locations):
                ports = FailedPorts(error)  # The pipeline is built on its memory, or without.
                opened[location] = Source(kind=location.kind, sessions=ports, agents=ports)
            else:
                tasks = await stack.enter_async_context(open_tasks())
                stack.callback(tasks.cancel_scope.cancel)
                ahead = locations[: locations.index(location)]
                if wanted.memory is None and wanted.holder_among(locations) not in ahead:
                    opener = partial(_unless_it_has_memory, opener)
                opened[location] = ReopeningPorts(location.kind, opener, error, tasks).source
    if errors and len(errors) == len(locations):
        for other in errors[1:]:
            errors[0].add_note(f"Also, {other}")
        raise errors[0]
    return opened


@asynccontextmanager
async def _unless_it_has_memory(opener: Opener) -> AsyncIterator[Source]:
    """That memory would have been chosen, and only it knows what was reviewed or forgotten."""
    async with opener() as source:
        if isinstance(source.memory, str) and await run_blocking(os.path.isdir, source.memory):
            raise BackendError(
                f"a source has come back with its own memory, {source.memory}, while another is "
                "in use. Start again, and name the memory or the source's kind"
            )
        yield source


async def _open_stores(
    stack: AsyncExitStack,
    opened: dict[Location, Source],
    locations: Sequence[Location],
    wanted: _Wanted,
) -> _Stores:
    holder = opened[location] if (location := wanted.holder_among(opened)) else None
    if holder and isinstance(holder.sessions, FailedPorts):
        return _unreachable("the source that holds the memory", holder.sessions.error)
    place = (holder.memory if holder else wanted.memory) or shared_memory()
    if isinstance(place, tuple):
        stores = _Stores(*place)
    elif url := as_url(place):
        await run_blocking(import_module, "coldsnap.adapters.sql")  # Too slow for the Host's loop.
        from coldsnap.adapters.sql import open_store

        direct_url = wanted.direct_url_of(Location("sql", url), ())
        opening = open_store(url, create=wanted.create, direct_url=direct_url, limits=wanted.limits)
        database = await stack.enter_async_context(opening)
        stores = _Stores(database.memory, database.reviews)
    else:
        stores = await _markdown_stores(absolute(place), wanted.limits)
    if paths := wanted.possible_holders(locations):
        checks = [partial(require_no_memory_at, path) for path in paths]
        provisional = ProvisionalReviews(stores.reviews, checks)
        stores = stores._replace(reviews=cast(ReviewStore, provisional))
    await run_blocking(import_module, "coldsnap.memory.router")
    from coldsnap.memory.router import WorkspaceRouter

    return stores._replace(
        memory=WorkspaceRouter(stores.memory, stores.reviews, by=wanted.workspace_by)
    )


async def _markdown_stores(folder: str, limits: Limits) -> _Stores:
    await run_blocking(import_module, "coldsnap.adapters.markdown")
    from coldsnap.adapters.markdown import MarkdownMemory, MarkdownReviews

    if await run_blocking(os.path.isfile, folder):
        raise SourceNotFound(f"{folder} is a file; memory is a folder or a sqlite:/// URL")
    return _Stores(MarkdownMemory(folder, limits=limits), MarkdownReviews(folder), folder)


def _unreachable(what: str, error: BackendError) -> _Stores:
    memory, reviews = _UnreachableMemory(what, error), _Unreachable(what, error)
    return _Stores(cast(MemoryStore, memory), cast(ReviewStore, reviews))


class _Unreachable:
    """A store that could not be opened. The sources can still be listed.

    No other store may take its place: reviewed turns would be paid for again, and memory split.
    """

    def __init__(self, what: str, error: BackendError) -> None:
        self._what = what
        self._error = error

    def _fail(self, *arguments: object, **options: object) -> NoReturn:
        raise BackendError(
            f"{self._what} is unavailable: {self._error}. "
            "Mend it and start again, or name another memory"
        ) from self._error

    commit = read = write = compact = lock = try_lock = latest_receipts = _fail


class _UnreachableMemory(_Unreachable):
    async def resolve(self, cwd: str) -> Workspace:
        return workspace_for(cwd)

    async def read(self, workspace: Workspace) -> Generation:  # type: ignore[override]
        if not isinstance(self._error, SourceNotFound):
            self._fail()
        return Generation(revision="absent", records=())
