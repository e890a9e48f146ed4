"""Files and folders that are private to the user and outlast a power cut. All of it blocks."""

import os
import sys
from contextlib import suppress
from pathlib import Path


def _flush(descriptor: int) -> None:
    if sys.platform == "darwin":  # There, fsync leaves the data in the drive's cache.
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync(path: Path) -> None:
    """Make a file's bytes, or a folder's list of names, durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        _flush(descriptor)
    finally:
        os.close(descriptor)


def make_folders(folder: Path) -> None:
    """Create the folder and its missing parents, durably and each with mode 0700."""
    if not folder.is_dir():
        make_folders(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync(folder.parent)


def create_file(path: Path, data: bytes) -> None:
    """Write a new file with mode 0600. Its name is durable once the caller syncs its folder."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(data)
        file.flush()
        _flush(file.fileno())


def replace_file(path: Path, data: bytes, *, temporary: Path | None = None) -> None:
    """Create or replace a file, atomically and durably, with its folders.

    A caller that holds a lock can name the `temporary` file, so that crashes leave at most one.
    """
    make_folders(path.parent)
    temporary = temporary or path.with_name(f".tmp-{os.urandom(8).hex()}")
    temporary.unlink(missing_ok=True)
    try:
        create_file(temporary, data)
        os.replace(temporary, path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise
    sync(path.parent)


def remove_file(path: Path) -> None:
    """Delete a file durably, if it is there."""
    with suppress(FileNotFoundError):
        path.unlink()
        sync(path.parent)
