"""One spelling for a path."""

import os.path
import re
from collections.abc import Collection, Iterable
from pathlib import PurePath

# Wider than the URLs that work: taken for a path, a mistyped one would show its password.
_URL = re.compile(r"://|password ?=|^\s*(?:sqlite|postgres|postgresql):", re.IGNORECASE)


def is_url(place: str) -> bool:
    return bool(_URL.search(place))


def absolute(path: str | os.PathLike[str]) -> str:
    return os.path.abspath(os.path.expanduser(path))


def normal_cwd(cwd: str) -> str:
    """One spelling for a directory. Lexical only: no symlink, case or Unicode folding."""
    path = os.path.normpath(cwd)
    return path[1:] if path.startswith("//") else path


def names_of(paths: Iterable[str]) -> set[str]:
    """Each as it is written, and with its links resolved. Blocks."""
    return {name for path in paths for name in (normal_cwd(path), os.path.realpath(path))}


def lies_in(places: Iterable[str], directories: Collection[str]) -> bool:
    """Whether any place, under any of its names, is in or below any directory. Blocks."""
    return any(PurePath(name).is_relative_to(up) for name in names_of(places) for up in directories)
