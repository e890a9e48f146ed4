"""Walking the folders of an agent's home. All of it blocks."""

import os
import sys
from collections.abc import Callable, Collection
from functools import cached_property
from typing import NamedTuple

from coldsnap.adapters.homes.home import Damage, checkpoint
from coldsnap.ports import Problem
from coldsnap.system.lock_table import is_local
from coldsnap.system.stamps import FolderCache


class FolderLogs(NamedTuple):
    """What one folder holds."""

    logs: dict[str, list[str]]
    """Paths by Session id."""
    folders: list[str]
    strays: list[Problem]


class LogTree:
    """The logs below a folder. Each call checks every folder, and lists those that have changed.

    Args:
        sort: Sorts a folder's entries, given how far below `root` the folder lies.
    """

    def __init__(
        self, root: str, sort: Callable[[list[os.DirEntry[str]], int], FolderLogs]
    ) -> None:
        self._root = root
        self._sort = sort

    def everything(self, damage: Damage) -> list[tuple[str, list[str]]]:
        """Ids with their paths. An id comes once for each folder that has it."""
        listings = self._walk(damage, sys.maxsize)
        self._listings.keep_only(listings)
        return [each for listing in listings.values() for each in listing.logs.items()]

    def only(
        self, session_ids: Collection[str], damage: Damage, *, depth: int = sys.maxsize
    ) -> list[tuple[str, list[str]]]:
        wanted = set(session_ids)
        return [
            (session_id, listing.logs[session_id])
            for listing in self._walk(damage, depth).values()
            for session_id in listing.logs.keys() & wanted
        ]

    @cached_property
    def _listings(self) -> FolderCache[FolderLogs]:
        return FolderCache(self._list, local=is_local(self._root))

    def _walk(self, damage: Damage, depth: int) -> dict[str, FolderLogs]:
        found: dict[str, FolderLogs] = {}
        folders = [(self._root, 0)]
        for count, (folder, level) in enumerate(folders):
            if count % 16 == 0:
                checkpoint()
            try:
                listing = found[folder] = self._listings.get(folder)
            except OSError as error:
                if folder == self._root and not isinstance(error, FileNotFoundError):
                    raise
                damage.pass_over(folder, error)
                continue
            damage.problems += listing.strays
            if listing.folders and level < depth:
                folders += [(each, level + 1) for each in listing.folders]
        return found

    def _list(self, folder: str) -> FolderLogs:
        """Leaves out hidden files, and links to what is found by its own name too."""
        with os.scandir(folder) as entries:
            shown = [
                entry
                for entry in entries
                if entry.name[0] != "."
                and not (entry.is_symlink() and _loops(entry.path, self._root))
            ]
        return self._sort(shown, folder.count(os.sep, len(self._root)))


def _loops(link: str, root: str) -> bool:
    target, root = os.path.realpath(link) + os.sep, os.path.realpath(root) + os.sep
    holder = os.path.realpath(os.path.dirname(link)) + os.sep
    inside = target.startswith(root) and os.path.exists(link)
    return inside or root.startswith(target) or holder.startswith(target)


def names_in(folder: str) -> list[str]:
    """Nothing for a folder that cannot be read."""
    try:
        return os.listdir(folder)
    except OSError:
        return []


def may_be_written_since(path: str, time: float) -> bool:
    """In epoch seconds. It allows a day for clocks that differ, and reads nothing."""
    try:
        return os.stat(path).st_mtime >= time - 24 * 3600
    except OSError:
        return False


def misnamed(path: str, usual: str) -> Problem:
    cause = f"it is not named as a log is, {usual}"
    return Problem(path=path, cause=cause, remedy="Give it its name back, or move a copy out.")
