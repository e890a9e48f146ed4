"""Whether Git tracks a file, from the index alone: a cloned repository's settings run nothing."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from coldsnap.system.files import open_regular

_STAT_BYTES = 40
_HAS_MORE_FLAGS = 0x4000


def checkout_of(folder: Path) -> Path | None:
    """The top of the checkout or worktree that holds the folder."""
    return next((each for each in (folder, *folder.parents) if os.path.exists(each / ".git")), None)


def tracked_as(path: Path) -> Path | None:
    """The name under which Git tracks this file, if it does. The path must hold no symlink."""
    if not (top := checkout_of(path.parent)):
        return None
    names = _tracked(top)
    if os.fsencode(path.relative_to(top).as_posix()) in names:
        return path
    if (status := path.stat()).st_nlink > 1:
        for other in (top / os.fsdecode(name) for name in names):
            if os.path.lexists(other) and os.path.samestat(other.lstat(), status):
                return other
    return None


def _tracked(top: Path) -> list[bytes]:
    try:
        git = _git_folder(top)
        long_ids = re.search(rb"(?i)objectformat\s*=\s*sha256", _read(_common(git) / "config"))
        indexes = [git / "index", *git.glob("sharedindex.*")]
        return [name for index in indexes for name in _paths(_read(index), 32 if long_ids else 20)]
    except (OSError, ValueError, IndexError):  # No index yet, or one that Git cannot read either.
        return []


def _read(path: Path) -> bytes:
    with open_regular(path) as file:
        return file.read()


def _named_in(file: Path) -> Path:
    named = os.fsdecode(_read(file)).removeprefix("gitdir: ").rstrip("\r\n")
    return Path(os.path.normpath(file.parent / named))


def _git_folder(top: Path) -> Path:
    return top / ".git" if (top / ".git").is_dir() else _named_in(top / ".git")


def _common(git: Path) -> Path:
    return _named_in(git / "commondir") if (git / "commondir").exists() else git


def _paths(index: bytes, id_bytes: int) -> Iterator[bytes]:
    """By gitformat-index(5), versions 2 to 4."""
    version, count = int.from_bytes(index[4:8]), int.from_bytes(index[8:12])
    at, path = 12, b""
    for _ in range(count):
        start = at
        at += _STAT_BYTES + id_bytes + 2
        at += 2 if int.from_bytes(index[at - 2 : at]) & _HAS_MORE_FLAGS else 0
        kept = b""
        if version == 4:  # A path is the one before it, less some bytes, and a new ending.
            dropped = index[at] & 0x7F
            while index[at] & 0x80:
                at += 1
                dropped = (dropped + 1) << 7 | index[at] & 0x7F
            at += 1
            kept = path[: len(path) - dropped]
        end = index.index(b"\0", at)
        yield (path := kept + index[at:end])
        at = end + 1 if version == 4 else start + (end - start + 8) // 8 * 8
