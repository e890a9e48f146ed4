"""The kinds of source. A new one is an adapter with an `open_source`, and a row in `KINDS`.

What looks at files here blocks, so the library calls it in a thread.
"""

import os
import re
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from importlib import import_module
from pkgutil import resolve_name
from typing import NamedTuple

from coldsnap.ports import Limits, SourceNotFound
from coldsnap.ports._internal.paths import absolute
from coldsnap.ports.sources import Source
from coldsnap.runtime.threads import run_blocking

Place = str | os.PathLike[str]

# Wider than the URLs that work: taken for a path, a mistyped one would show its password.
_URL = re.compile(r"://|password ?=|^\s*(?:sqlite|postgres|postgresql):", re.IGNORECASE)


class Kind(NamedTuple):
    """Functions are named as `module:function`, and imported on first use."""

    title: str
    opener: str
    """It takes a path or URL, `quiet_for` and `limits`."""
    default_home: str | None = None
    is_home: str | None = None
    """Recognizes the layout at a path. A path that no kind recognizes is taken for DSH's."""
    has_memory: bool = False


def _agent(title: str, package: str) -> Kind:
    opener, layout = f"{package}.source:open_source", f"{package}.layout"
    return Kind(title, opener, f"{layout}:default_home", f"{layout}:is_home")


KINDS = {
    "dsh": _agent("DSH", "coldsnap.adapters.dsh")._replace(is_home=None, has_memory=True),
    "claude-code": _agent("Claude Code", "coldsnap.adapters.claude_code"),
    "codex": _agent("Codex", "coldsnap.adapters.codex"),
    "sql": Kind("SQL", "coldsnap.sources:open_database", has_memory=True),
}


class Location(NamedTuple):
    """A source's kind, and its URL or absolute path."""

    kind: str
    place: str

    def __str__(self) -> str:
        """As `--source` takes it."""
        return self.place if self.kind == "sql" else f"{self.kind}:{self.place}"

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
    return place if isinstance(place, str) and _URL.search(place) else None


def xdg_folder(variable: str, default: str) -> str:
    """Our folder below an XDG base directory, whose variable counts only if it is absolute."""
    base = os.environ.get(variable, "")
    return os.path.join(base if os.path.isabs(base) else absolute(default), "coldsnap")


def shared_memory() -> str:
    """The memory of sources that have none of their own."""
    return os.path.join(xdg_folder("XDG_DATA_HOME", "~/.local/share"), "memory")


def default_home(kind: str) -> Location:
    function = KINDS[kind].default_home
    assert function is not None
    return Location(kind, resolve_name(function)())


def found_homes() -> list[Location]:
    """The agents' default homes that exist. Nobody chose them, so they are only for looking."""
    homes = (default_home(name) for name, kind in KINDS.items() if kind.default_home)
    return [home for home in homes if os.path.isdir(home.place)]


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
        if name in KINDS and KINDS[name].default_home:
            if colon and not rest:
                raise SourceNotFound(f"the path after `{name}:` is an empty string")
            return Location(name, anchored(rest, folder)) if colon else default_home(name)
    for name, kind in KINDS.items():
        if kind.is_home and resolve_name(kind.is_home)(path):
            return Location(name, path)
    return Location("dsh", path)


def homes_near(location: Location) -> list[Location]:
    """The homes that someone may have meant, who named their folder of logs or the one above."""
    kind, place = location
    if kind != "dsh":
        return []
    parent, name = os.path.split(place)
    if name in ("projects", "sessions", "archived_sessions"):
        nearby = [parent]
    else:
        nearby = [os.path.join(place, name) for name in (".claude", ".codex")]
    return [home for home in map(locate, nearby) if home.kind != "dsh"]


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
