"""The kinds of source. A new agent is a package with a `FileHome` and a `Connector`, and a row.

What looks at files here blocks, so the library calls it in a thread.
"""

import os
import re
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from importlib import import_module
from pkgutil import resolve_name
from typing import NamedTuple

from coldsnap.ports import BackendError, Limits, SourceNotFound
from coldsnap.ports._internal.paths import is_url
from coldsnap.ports.sources import Source
from coldsnap.runtime.threads import run_blocking
from coldsnap.system.files import xdg_folder

Place = str | os.PathLike[str]


class Kind(NamedTuple):
    """Functions are named as `module:function`, and imported on first use."""

    title: str
    opener: str
    """It takes a path or URL, `quiet_for` and `limits`."""
    default_home: str | None = None
    is_home: str | None = None
    """Recognizes the layout at a path."""
    has_memory: bool = False
    model: str | None = None
    """The `ProgramModel` that asks through the agent's own program."""
    connector: str | None = None
    """An agent's `Connector`."""


def _agent(title: str, home: str, *, has_memory: bool = False, model: str | None = None) -> Kind:
    """`home` names the agent's `FileHome`, in its package."""
    functions = f"{home}.open_source", f"{home}.default_home", f"{home}.is_home"
    connector = f"{home.partition(':')[0]}.connector:CONNECTOR"
    return Kind(title, *functions, has_memory, model, connector)


KINDS = {
    "dsh": _agent("DSH", "coldsnap.adapters.dsh:DshHome", has_memory=True),
    "claude-code": _agent(
        "Claude Code",
        "coldsnap.adapters.claude_code:ClaudeCodeHome",
        model="coldsnap.adapters.claude_code.model:ClaudeCodeModel",
    ),
    "codex": _agent(
        "Codex",
        "coldsnap.adapters.codex:CodexHome",
        model="coldsnap.adapters.codex.model:CodexModel",
    ),
    "opencode": _agent("OpenCode", "coldsnap.adapters.opencode:OpenCodeHome"),
    "gemini-cli": _agent("Gemini CLI", "coldsnap.adapters.gemini_cli:GeminiCliHome"),
    "sql": Kind("SQL", "coldsnap.sources:open_database", has_memory=True),
    # It fails as a source, and so hides no other. If it was meant to hold the memory, no other
    # memory may take its place.
    "unknown": Kind("Unknown kind", "coldsnap.sources:refuse_folder", has_memory=True),
    # Nothing is at its path, so its kind shows only once something is.
    "missing": Kind("Missing", "coldsnap.sources:open_once_there"),
}
AGENTS = tuple(name for name, kind in KINDS.items() if kind.default_home)


class Location(NamedTuple):
    """A source's kind, and its URL or absolute path."""

    kind: str
    place: str

    def __str__(self) -> str:
        """As `--source` takes it."""
        return f"{self.kind}:{self.place}" if KINDS[self.kind].default_home else self.place

    @property
    def shown(self) -> str:
        """The place for a person to read. A server's URL may hold a password."""
        if self.kind != "sql" or self.place.startswith("sqlite:///"):
            return self.place
        return "a PostgreSQL database" if self.is_server else "a database"

    @property
    def is_server(self) -> bool:
        return self.kind == "sql" and self.place.lower().startswith("postgres")


def as_url(place: Place | None) -> str | None:
    """The place if it is meant as a database's URL, and None for a path."""
    return place if isinstance(place, str) and is_url(place) else None


def shared_memory() -> str:
    """The memory of sources that have none of their own."""
    return os.path.join(xdg_folder("XDG_DATA_HOME", "~/.local/share"), "memory")


def default_home(kind: str) -> Location:
    function = KINDS[kind].default_home
    assert function is not None
    return Location(kind, resolve_name(function)())


def found_homes() -> list[Location]:
    """The agents' default homes that exist. Nobody chose them, so they are only for looking."""
    return [home for home in _default_homes() if os.path.isdir(home.place)]


def _default_homes() -> list[Location]:
    return [default_home(name) for name in AGENTS]


def _kind_by_name(path: str) -> str:
    """Of a home that is not there."""
    for kind, place in _default_homes():
        name = os.path.basename(place)
        if path == place or (name.startswith(".") and os.path.basename(path) == name):
            return kind
    return "missing"


def anchored(place: Place, folder: str = "") -> str:
    """A path or URL, seen from `folder`, so that it means the same from any directory."""
    if not (url := as_url(place)):
        return os.path.abspath(os.path.join(folder, os.path.expanduser(place)))
    if match := re.fullmatch("(sqlite:///)([^/:].*)", url):
        return match[1] + anchored(match[2], folder)
    return url


def locate(place: Place, folder: str = "") -> Location:
    """What a person means by a URL, a path, `KIND:PATH` or `KIND`, seen from `folder`."""
    if url := as_url(place):
        return Location("sql", anchored(url, folder))
    if place == "":  # An unset shell variable, not the current directory.
        raise SourceNotFound("the source is an empty string")
    path = anchored(place, folder)
    if isinstance(place, str) and not os.path.isdir(path):
        name, colon, rest = place.partition(":")
        if name in AGENTS:
            if colon and not rest:
                raise SourceNotFound(f"the path after `{name}:` is an empty string")
            return Location(name, anchored(rest, folder)) if colon else default_home(name)
    return Location(_kind_at(path), path)


def _kind_at(path: str) -> str:
    # DSH is asked last, because it takes any empty place for a new home.
    for name in sorted(KINDS, key=lambda name: name == "dsh"):
        if (is_home := KINDS[name].is_home) and resolve_name(is_home)(path):
            return name if name != "dsh" or os.path.exists(path) else _kind_by_name(path)
    return "unknown"


def locate_all(places: Iterable[Place]) -> list[Location]:
    """In order, each once: read twice, a home's Sessions would all be ambiguous."""
    distinct: dict[tuple[str, str], Location] = {}
    for location in map(locate, places):
        kind, place = location
        distinct.setdefault((kind, as_url(place) or os.path.realpath(place)), location)
    return list(distinct.values())


@asynccontextmanager
async def open_source(
    location: Location, *, quiet_for: float, limits: Limits, **options: object
) -> AsyncIterator[Source]:
    """Raises SourceNotFound if nothing is there. `options` are those of that kind alone."""
    # In a thread, because a first import would hold the Host's loop for tens of milliseconds.
    opener = await run_blocking(resolve_name, KINDS[location.kind].opener)
    async with opener(location.place, quiet_for=quiet_for, limits=limits, **options) as source:
        yield source


@asynccontextmanager
async def refuse_folder(path: str, *, quiet_for: float, limits: Limits) -> AsyncIterator[Source]:
    raise SourceNotFound(await run_blocking(_why_unknown, path))
    yield  # Makes it an opener like the others.


@asynccontextmanager
async def open_once_there(path: str, *, quiet_for: float, limits: Limits) -> AsyncIterator[Source]:
    # An empty folder may be a mount point, or a home in the making, and would pass for DSH's.
    if await run_blocking(_is_vacant, path):
        raise SourceNotFound(f"there is no agent's home at {path}")
    location = Location(await run_blocking(_kind_at, path), path)
    async with open_source(location, quiet_for=quiet_for, limits=limits) as source:
        yield source


def require_no_memory_at(path: str) -> None:
    """Of a path that was missing. Only a home's own memory knows what was forgotten in it."""
    if _is_vacant(path):
        raise SourceNotFound(
            f"there is no agent's home at {path}, and it may be the one that holds the memory. "
            f"Put it back, or name the memory, or its kind as KIND:{path}"
        )
    if KINDS[_kind_at(path)].has_memory:
        raise BackendError(f"{path} is back, and may hold the memory. Start again")


def _is_vacant(path: str) -> bool:
    try:
        return not os.listdir(path)
    except OSError:
        return True


def _why_unknown(path: str) -> str:
    # People name a home's folder of logs, or the folder that holds the home.
    nearby = [os.path.dirname(path)]
    nearby += [os.path.join(path, os.path.basename(default_home(name).place)) for name in AGENTS]
    hints = [
        f" For {KINDS[kind].title}, the source is {place}."
        for place in nearby
        if os.path.isdir(place) and (kind := _kind_at(place)) != "unknown"
    ]
    return (
        f"{path} does not look like an agent's home. If it is one, name its kind: KIND:{path}, "
        f"where KIND is one of {', '.join(AGENTS)}.{''.join(hints)}"
    )


@asynccontextmanager
async def open_database(
    url: str, *, quiet_for: float, limits: Limits, direct_url: str | None = None
) -> AsyncIterator[Source]:
    await run_blocking(import_module, "coldsnap.adapters.sql")
    from coldsnap.adapters.sql import open_store

    async with open_store(url, create=False, direct_url=direct_url, limits=limits) as store:
        yield Source(
            kind="sql",
            sessions=store.sessions,
            agents=store.agents,
            memory=(store.memory, store.reviews),
        )
