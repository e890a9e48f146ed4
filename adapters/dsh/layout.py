"""Where DSH keeps things, and how it names them."""

import os
import re
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from coldsnap.ports import SourceNotFound
from coldsnap.ports._internal.paths import absolute

LOCK_NAME = "session.lock"
READABLE_VERSIONS = (0, 3, 4)

_LOG_NAME = re.compile(r"session(?:\.v([1-9][0-9]*))?\.jsonl(?:\.zstd)?")
_UNSAFE = re.compile(r"[^A-Za-z0-9._-]+")
_SEPARATORS = re.compile(r"[/\\:]+")


class Layout(NamedTuple):
    root: str
    """Holds the project folders."""
    home: str | None
    """None for a Session root that lies outside any home."""


def default_home() -> str:
    return absolute(os.environ.get("DSH_HOME", "").strip() or "~/.dsh")


def find_layout(path: str) -> Layout:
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
        return Layout(root=os.path.join(path, "sessions"), home=path)
    if os.path.isdir(root := os.path.join(path, "sessions")):
        return Layout(root=root, home=path)
    return Layout(root=path, home=parent if name == "sessions" else None)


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
