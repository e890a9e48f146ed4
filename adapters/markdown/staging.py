"""Building the next generation's folder, out of readers' sight."""

import errno
import os
import shutil
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from anyio.from_thread import check_cancelled

from coldsnap.adapters.markdown.trees import FOLDER, stamp_content, stamp_inode, walk
from coldsnap.ports.errors import UnreadableRecord
from coldsnap.system.files import create_file, sync


def build_stage(stage: Path, old: Path | None, files: Mapping[str, bytes | None]) -> dict[str, str]:
    """Make `stage` a durable likeness of `old` in which `files` are written, or absent for None.

    Returns the stamps of all that was taken over from `old`.
    """
    stage.mkdir(mode=0o700)
    stamps = _mirror(old, stage, files) if old else {}
    for name, data in files.items():
        check_cancelled()
        if data is not None:
            try:
                create_file(stage / name, data)
            except FileExistsError:
                raise UnreadableRecord(
                    f"{name} would overwrite a file in {old} whose name differs only in case; "
                    "rename that file"
                ) from None
    for name in [*reversed([name for name in stamps if stamps[name] == FOLDER]), ""]:
        if old:
            _copy_attributes(old / name, stage / name)
        sync(stage / name)
    sync(stage.parent)
    return stamps


def _mirror(old: Path, stage: Path, left_out: Mapping[str, object]) -> dict[str, str]:
    stamps: dict[str, str] = {}
    device = old.stat().st_dev
    for name, status in walk(old):
        check_cancelled()
        if name.partition("/")[0] in left_out:
            continue
        if stat.S_ISDIR(status.st_mode):
            if status.st_dev != device:
                raise OSError(errno.EXDEV, "a mount point cannot be carried over", str(old / name))
            (stage / name).mkdir(mode=0o700)
            stamps[name] = FOLDER
        else:
            with suppress(FileNotFoundError):  # An editor's temporary file, gone already.
                stamps[name] = _take_over(f"{old}/{name}", f"{stage}/{name}")
    return stamps


def _take_over(source: str, target: str) -> str:
    """A hard link keeps bytes, mode and times, and a write through an open descriptor too."""
    try:
        os.link(source, target, follow_symlinks=False)
    except FileNotFoundError:
        raise
    except OSError:  # Somebody else's file, or a file system without hard links.
        mode = os.lstat(source).st_mode
        if not stat.S_ISREG(mode) and not stat.S_ISLNK(mode):
            raise
        shutil.copy2(source, target, follow_symlinks=False)
        if stat.S_ISREG(mode):
            sync(Path(target))
        if stamp := stamp_content(Path(target)):
            return stamp
    return stamp_inode(os.lstat(target))


def _copy_attributes(source: Path, target: Path) -> None:
    with suppress(FileNotFoundError, PermissionError):
        status = source.stat()
        shutil.copystat(source, target)
        os.utime(target)  # Or a tool that watches the folder's mtime would miss the commit.
        os.chown(target, status.st_uid, status.st_gid)
