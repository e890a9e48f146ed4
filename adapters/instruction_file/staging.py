"""Replacing a project's file so that a kill leaves no copy of memory beside it. It blocks.

The new file is staged in the user's cache and renamed in. Its name begins with a digest of the
target, so the next call finds it, and ends at random, so no call can rename another's half-written
file. That needs no lock: a running call whose file was taken for a leftover simply tries again.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from coldsnap.system.files import make_folders, open_regular, replace_file, xdg_folder

_STAGED_BY_0_2 = re.compile(r"\.coldsnap-[0-9a-f]{12}\.tmp")


def replace_staged(
    path: Path, data: bytes, *, like: os.stat_result | None, only_if: Callable[[], bool]
) -> bool:
    """As `replace_file`. False also if another call removed the staged file."""

    def through(prefix: Path) -> bool:
        staged = Path(f"{prefix}{os.urandom(6).hex()}.tmp")
        mode = 0o600 if like else 0o666
        try:
            return replace_file(path, data, temporary=staged, mode=mode, like=like, only_if=only_if)
        except FileNotFoundError:
            if not path.parent.is_dir():
                raise
            return False

    cached = _in_cache(path)
    with suppress(OSError):  # The cache cannot be written, or is on another file system.
        make_folders(cached.parent)
        if _is_private(cached.parent):
            return through(cached)
    return through(_beside(path))


def remove_leftovers(path: Path, tag: bytes) -> None:
    """Delete what was staged for this file, and what release 0.2 staged beside it with `tag`."""
    for prefix in _in_cache(path), _beside(path):
        try:
            names = os.listdir(prefix.parent)
        except OSError:  # No such folder, or none that we could have used.
            continue
        for name in names:
            if name.startswith(prefix.name) or (
                _STAGED_BY_0_2.fullmatch(name) and _has(prefix.with_name(name), tag)
            ):
                prefix.with_name(name).unlink(missing_ok=True)


def _in_cache(path: Path) -> Path:
    return Path(xdg_folder("XDG_CACHE_HOME", "~/.cache"), "staging", f"{_digest(path)}-")


def _beside(path: Path) -> Path:
    """By the file's name alone, because a leftover moves with its project."""
    return path.with_name(f".coldsnap-{_digest(path.name)}-")


def _digest(path: Path | str) -> str:
    return sha256(os.fsencode(path)).hexdigest()[:16]


def _is_private(folder: Path) -> bool:
    status = folder.stat()
    return os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & 0o077)


def _has(path: Path, tag: bytes) -> bool:
    with suppress(OSError), open_regular(path) as file:
        return tag in file.read(32 << 20)
    return False
