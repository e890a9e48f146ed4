"""Where DSH keeps things: a folder for each project, and in it each Session."""

import os
import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import NamedTuple

from coldsnap.adapters.homes.folders import names_in
from coldsnap.adapters.homes.home import DESKTOP_LITTER, OUT_OF_RESOURCES, Remedies
from coldsnap.ports import CorruptSession, Problem, SourceNotFound, UnsupportedFormat
from coldsnap.ports._internal.paths import absolute
from coldsnap.system.stamps import FolderCache

LOCK_NAME = "session.lock"
READABLE_VERSIONS = (0, 3, 4)

# What a home can hold before its first Session.
_MARKS_OF_A_HOME = (
    "cordis.patch.yml",
    "storages",
    "memory/coldsnap",
    "memory/workspaces",
    "memory/GLOBAL.md",
)
_LOG_NAME = re.compile(r"session(?:\.v([1-9][0-9]*))?\.jsonl(?:\.zstd)?")
_UNSAFE = re.compile(r"[^A-Za-z0-9._-]+")
_SEPARATORS = re.compile(r"[/\\:]+")

# Up to this many ids, asking each project for each is cheaper than checking its listing.
_FEW_IDS = 2
_FEW_IDS_ELSEWHERE = 16  # Where no listing is reused.


class RootAndHome(NamedTuple):
    root: str
    """Holds the project folders."""
    home: str | None
    """None for a Session root that lies outside any home."""


def default_home() -> str:
    return absolute(os.environ.get("DSH_HOME", "").strip() or "~/.dsh")


def is_home(path: str) -> bool:
    """Also true of a Session root, and of a place that is still empty, as a new home is."""
    names = _shown_in(path)
    if not names or os.path.basename(path) in (".dsh", ".sessions") or path == default_home():
        return True
    if os.path.isdir(root := os.path.join(path, "sessions")) and not _shown_in(root):
        return True
    return any(map(is_project_folder, names | _shown_in(root))) or any(
        os.path.exists(os.path.join(path, mark)) for mark in _MARKS_OF_A_HOME
    )


def _shown_in(folder: str) -> set[str]:
    return set(names_in(folder)).difference(DESKTOP_LITTER)


def find_layout(path: str) -> RootAndHome:
    """`path` is a home, or a Session root such as `.sessions`."""
    try:
        names = os.listdir(path)
    except FileNotFoundError:
        raise SourceNotFound(f"there is no DSH home at {path}") from None
    except NotADirectoryError:
        raise SourceNotFound(f"{path} is a file, not a DSH home") from None
    parent, name = os.path.split(path)
    holds_projects = any(map(is_project_folder, names))
    if not holds_projects and ("sessions" in names or name not in ("sessions", ".sessions")):
        return RootAndHome(root=os.path.join(path, "sessions"), home=path)
    if os.path.isdir(root := os.path.join(path, "sessions")):
        return RootAndHome(root=root, home=path)
    return RootAndHome(root=path, home=parent if name == "sessions" else None)


def is_project_folder(name: str) -> bool:
    return name == "_no-cwd" or (name.startswith("--") and name.endswith("--"))


def _code_units(match: re.Match[str]) -> str:
    return "~" + match[0].encode("utf-16-be", "surrogatepass").hex("~", 2).upper()


def session_folder(session_id: str) -> str:
    if session_id in (".", ".."):
        return "~002E" * len(session_id)
    return _UNSAFE.sub(_code_units, session_id)


def ids_by_folder(session_ids: Collection[str]) -> dict[str, str]:
    if _UNSAFE.search("".join(session_ids)) or "." in session_ids or ".." in session_ids:
        found = {session_folder(session_id): session_id for session_id in session_ids}
    else:  # As with every id that DSH makes itself.
        found = {session_id: session_id for session_id in session_ids}
    found.pop("", None)
    return found


@lru_cache(maxsize=16)  # A listing asks for one project many times in a row.
def project_folder(cwd: str | None) -> str:
    """Lossy: two cwds can share a folder, so a cwd is only ever taken from a header."""
    if cwd is None:
        return "_no-cwd"
    name = _UNSAFE.sub(_code_units, _SEPARATORS.sub("-", cwd)).lstrip("-") or "root"
    return f"--{name[:251]}--"


@lru_cache(maxsize=16)  # Nearly every folder holds the same names.
def newest_logs(*names: str) -> tuple[int, tuple[str, ...]]:
    """The highest format version among a Session's files, and the logs that have it.

    Lower versions are stale, or another conversation altogether, so they are never a fallback.
    """
    newest, logs = -1, []
    for name in names:
        if name != LOCK_NAME and (match := _LOG_NAME.fullmatch(name)):
            version = int(match[1] or 0)
            if version > newest:
                newest, logs = version, [name]
            elif version == newest:
                logs.append(name)
    return newest, tuple(logs)


class FolderEntries(NamedTuple):
    folders: dict[str, str]
    """Paths by name."""
    links: dict[str, str]
    strays: list[Problem]


class SessionRoot:
    """Every call asks the file system. Only an unchanged folder's names are reused."""

    def __init__(self, root: str, *, local: bool) -> None:
        self.root = root
        self.local = local
        """The file system's times come from this machine's clock."""
        self._listings = FolderCache(_entries, local=local)

    def projects(self) -> FolderEntries:
        try:
            return self._listings.get(self.root)
        except FileNotFoundError:
            # DSH makes the root with its first Session. But if the home has gone too, say so.
            if not os.path.isdir(home := os.path.dirname(self.root)):
                raise SourceNotFound(f"there is no DSH home at {home}") from None
            return FolderEntries({}, {}, [])

    def sessions(self, project: str) -> FolderEntries:
        return self._listings.get(project)

    def keep_only(self, projects: Collection[str]) -> None:
        self._listings.keep_only([self.root, *projects])

    def of(self, session_ids: Collection[str]) -> Iterator[tuple[str, str]]:
        """Each id with each folder, or link, that has its name. Any project may hold one."""
        wanted = ids_by_folder(session_ids)
        projects = self.projects().folders.values()
        if len(wanted) <= (_FEW_IDS if self.local else _FEW_IDS_ELSEWHERE):
            yield from _ask_each(projects, wanted)
            return
        for project in projects:
            try:
                entries = self.sessions(project)
            except OSError as error:
                if error.errno in OUT_OF_RESOURCES:
                    raise
                yield from _ask_each([project], wanted)  # It may still be entered.
                continue
            for paths in entries.folders, entries.links:
                for name in paths.keys() & wanted.keys():
                    yield wanted[name], paths[name]


def _ask_each(projects: Collection[str], wanted: dict[str, str]) -> list[tuple[str, str]]:
    return [
        (session_id, path)
        for name, session_id in wanted.items()
        for project in projects
        if os.access(path := f"{project}/{name}", os.F_OK)
    ]


def _entries(folder: str) -> FolderEntries:
    found = FolderEntries({}, {}, [])
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                found.folders[entry.name] = entry.path
            elif entry.name not in DESKTOP_LITTER:
                found.strays.append(stray(entry.path, link=entry.is_symlink()))
                if entry.is_symlink():
                    found.links[entry.name] = entry.path
    return found


class Misplaced(CorruptSession):
    """A log's header disagrees with the folders that it lies in."""


REMEDIES: Remedies = {
    Misplaced: "Move it there, or out of the Session root if it is a copy.",
    UnsupportedFormat: "coldsnap reads formats v0, v3 and v4. For a newer one, upgrade coldsnap.",
    Exception: "Restore it from a backup, or move its folder out of the Session root.",
}


def stray(path: str, *, link: bool) -> Problem:
    if link:
        cause = "it is a symbolic link, which DSH does not list either"
        return Problem(path=path, cause=cause, remedy="Put the real folder in its place.")
    cause = "it is a stray file: a log lies at <project>/<id>/session[.vN].jsonl[.zstd]"
    return Problem(path=path, cause=cause, remedy="Move it out of the Session root.")
