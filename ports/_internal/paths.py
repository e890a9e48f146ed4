"""One spelling for a path."""

import os.path
import re
import sys
import unicodedata
from collections.abc import Collection, Iterable
from pathlib import PurePath

# Wider than the URLs that work: taken for a path, a mistyped one would show its password.
_URL = re.compile(r"://|password ?=|^\s*(?:sqlite|postgres|postgresql):", re.IGNORECASE)
# macOS has links to these in its root.
PRIVATE_ROOT = re.compile(r"^/private(?=/(tmp|var|etc)(/|$))")
LITERAL = "\\\\?\\"
"""Before a Windows path, it turns off all interpretation."""


def is_url(place: str) -> bool:
    return bool(_URL.search(place))


def absolute(path: str | os.PathLike[str]) -> str:
    return os.path.abspath(os.path.expanduser(path))


def normal_cwd(cwd: str) -> str:
    """One spelling for a directory. Lexical only: no symlink, case or Unicode folding."""
    path = os.path.normpath(cwd)
    return path[1:] if path.startswith("//") else path


def has_many_spellings() -> bool:
    return sys.platform in ("win32", "darwin")


def unprefixed(path: str) -> str:
    if path.upper().startswith(f"{LITERAL}UNC\\"):
        return path.replace(path[:7], "\\", 1)
    return path.removeprefix(LITERAL) if path[5:6] == ":" else path


def folded(path: str) -> str:
    """The same for the spellings of one path, and on some disks for different paths too."""
    return PRIVATE_ROOT.sub("", unicodedata.normalize("NFC", unprefixed(path)).casefold())


def comparable(path: str) -> str:
    """Equal for two paths that this system usually takes for one, by their names alone."""
    return folded(normal_cwd(path)) if has_many_spellings() else normal_cwd(path)


def is_within(path: str | PurePath, directory: str | PurePath) -> bool:
    """Whether it is that directory or lies below it, by their names alone."""
    if PurePath(path).is_relative_to(directory):
        return True
    return has_many_spellings() and PurePath(folded(str(path))).is_relative_to(
        folded(str(directory))
    )


def names_of(paths: Iterable[str]) -> set[str]:
    """Each as it is written, and with its links resolved. Blocks."""
    return {name for path in paths for name in (normal_cwd(path), os.path.realpath(path))}


def lies_in(places: Iterable[str], directories: Collection[str]) -> bool:
    """Whether any place, under any of its names, is in or below any directory. Blocks."""
    return any(is_within(name, up) for name in names_of(places) for up in directories)
