"""Whether a commit could land, found out before a model is paid. Runs in a worker thread."""

import errno
import os
import shutil
import tempfile
from pathlib import Path

from coldsnap.adapters.markdown.layout import Layout
from coldsnap.adapters.markdown.note import stage_for
from coldsnap.ports.errors import BackendError
from coldsnap.system import syscalls
from coldsnap.system.files import create_file, make_folders

# More than a usual commit writes, its review included.
_ROOM = 128 << 10


def check_workspace(layout: Layout, key: str) -> None:
    """Raises OSError or BackendError."""
    make_folders(layout.scratch)
    make_folders(layout.workspaces)
    folder = (layout.workspaces / key).resolve()
    _require_access(folder.parent)
    rehearse(stage_for(layout, folder).parent, folder)


def check_root(layout: Layout) -> None:
    """As `check_workspace`, but creates no folder that stays, and nothing outside the root."""
    ours = [place for place in (layout.scratch, layout.root) if place.is_dir()]
    nearest = next(
        place for place in (layout.workspaces, *layout.workspaces.parents) if place.exists()
    )
    _require_access(nearest)
    if shutil.disk_usage(nearest).free < _ROOM:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if ours and os.name == "posix":
        rehearse(ours[0], layout.workspaces / "*")


def rehearse(place: Path, folder: Path) -> None:
    """Do in `place` what a commit to `folder` does, and leave nothing."""
    with tempfile.TemporaryDirectory(prefix=".coldsnap-", dir=place) as name:
        one, other = Path(name, "one"), Path(name, "other")
        one.mkdir()
        other.mkdir()
        create_file(one / "room", os.urandom(_ROOM))  # Zeros would be compressed away.
        require_exchange(one, other, folder)


def require_exchange(one: Path, other: Path, folder: Path) -> None:
    try:
        syscalls.exchange(one, other)
    except OSError as error:
        if error.errno not in syscalls.NO_EXCHANGE:
            raise
        raise BackendError(
            f"nothing was committed: the file system of {folder} cannot exchange two folders "
            f"atomically ({error.strerror}). Move {folder.parent} to a local disk and leave a "
            "symbolic link in its place, or name another folder or a SQL store with --memory"
        ) from error


def _require_access(folder: Path) -> None:
    if folder.exists() and not os.access(folder, os.W_OK | os.X_OK):
        raise PermissionError(errno.EACCES, "it is read-only", str(folder))
