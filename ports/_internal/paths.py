"""One spelling for a path."""

import os.path
import re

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
