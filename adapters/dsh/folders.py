"""The folders under a Session root: one for each project, and in it one for each Session."""

import os
from collections.abc import Collection, Iterator
from typing import NamedTuple

from coldsnap.adapters._problems import DESKTOP_LITTER, OUT_OF_RESOURCES
from coldsnap.adapters.dsh.layout import ids_by_folder
from coldsnap.adapters.dsh.problems import stray
from coldsnap.ports import Problem, SourceNotFound
from coldsnap.system.stamps import FolderCache

# Up to this many ids, asking each project for each is cheaper than checking its listing.
_FEW_IDS = 2
_FEW_IDS_ELSEWHERE = 16  # Where no listing is reused.


class Entries(NamedTuple):
    folders: dict[str, str]
    """Paths by name."""
    links: dict[str, str]
    strays: list[Problem]


class Folders:
    """Every call asks the file system. Only an unchanged folder's names are reused."""

    def __init__(self, root: str, *, local: bool) -> None:
        self.root = root
        self.local = local
        """The file system's times come from this machine's clock."""
        self._listings = FolderCache(_entries, local=local)

    def projects(self) -> Entries:
        try:
            return self._listings.get(self.root)
        except FileNotFoundError:
            # DSH makes the root with its first Session. But if the home has gone too, say so.
            if not os.path.isdir(home := os.path.dirname(self.root)):
                raise SourceNotFound(f"there is no DSH home at {home}") from None
            return Entries({}, {}, [])

    def sessions(self, project: str) -> Entries:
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


def _entries(folder: str) -> Entries:
    found = Entries({}, {}, [])
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                found.folders[entry.name] = entry.path
            elif entry.name not in DESKTOP_LITTER:
                found.strays.append(stray(entry.path, link=entry.is_symlink()))
                if entry.is_symlink():
                    found.links[entry.name] = entry.path
    return found
