"""One whole generation of a Workspace, read without a lock. Runs in a worker thread."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from anyio.from_thread import check_cancelled

from coldsnap.adapters._files import open_regular
from coldsnap.adapters.markdown.layout import BACKUP_SUFFIX, INDEX
from coldsnap.adapters.markdown.revision import revision_of
from coldsnap.ports.errors import LimitExceeded, UnreadableRecord
from coldsnap.ports.limits import Limits, limit_exceeded
from coldsnap.ports.memory import Generation, is_record_name

if TYPE_CHECKING:
    from coldsnap.adapters.markdown.records import RecordFile

_CHUNK = 1 << 16


@dataclass
class Contents:
    """What a folder held, by file name. `folder` is None for a Workspace never written."""

    folder: Path | None
    revision: str = revision_of(())
    records: "dict[str, RecordFile]" = field(default_factory=dict)
    unreadable: dict[str, UnreadableRecord | LimitExceeded] = field(default_factory=dict)

    def generation(self) -> Generation:
        records = sorted((file.record for file in self.records.values()), key=lambda r: r.name)
        return Generation(revision=self.revision, records=tuple(records))


def read_workspace(home: Path, limits: Limits, earlier: Contents | None = None) -> Contents:
    """Read the Workspace whose folder is `home`, again if it was published meanwhile."""
    while folder := _published(home):
        check_cancelled()
        with suppress(FileNotFoundError), _pinned(folder) as identity:
            contents = read_folder(folder, limits, earlier)
            if _published(home) == folder and os.path.samestat(identity, folder.stat()):
                return contents
    return Contents(None)


def _published(home: Path) -> Path | None:
    """Between the plugin's two renames, or after its crash there, the backup is the Workspace."""
    backup = home.with_name(home.name + BACKUP_SUFFIX)
    for folder in (home, backup) * 2:  # Twice: the plugin can rename between two looks.
        try:
            status = folder.lstat()
        except FileNotFoundError:
            continue
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG and folder == backup:
                continue
            raise
        if stat.S_ISLNK(status.st_mode):
            folder.stat()  # A link that leads nowhere is a fault, not an empty Workspace.
        return folder
    return None


@contextmanager
def _pinned(folder: Path) -> Iterator[os.stat_result]:
    """The folder's identity, held open so that no later folder can get its inode number."""
    if os.name == "nt":  # Windows opens no folders, and does not reuse their numbers.
        yield folder.stat()
        return
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield os.fstat(descriptor)
    finally:
        os.close(descriptor)


def read_folder(folder: Path, limits: Limits, earlier: Contents | None = None) -> Contents:
    """A file with the same bytes as in an `earlier` reading is not parsed again.

    Raises FileNotFoundError if a file goes while the folder is being read.
    """
    with os.scandir(folder) as listing:
        entries = [e for e in listing if e.name.lower().endswith(".md") and e.name != INDEX]
    contents = Contents(folder)
    for entry in sorted(entries, key=lambda entry: entry.name):
        check_cancelled()
        known = earlier.records.get(entry.name) if earlier else None
        try:
            contents.records[entry.name] = _read_record(entry, known, limits)
        except (UnreadableRecord, LimitExceeded) as error:
            # Afresh, since a traceback would keep the file's bytes alive.
            contents.unreadable[entry.name] = type(error)(str(error))
        except PermissionError:
            contents.unreadable[entry.name] = UnreadableRecord("you have no permission to read it")
    contents.revision = revision_of((name, file.text) for name, file in contents.records.items())
    return contents


def _read_record(
    entry: os.DirEntry[str], known: "RecordFile | None", limits: Limits
) -> "RecordFile":
    from coldsnap.adapters.markdown.records import parse_record  # Imports yaml.

    name = entry.name.removesuffix(".md")
    if entry.is_symlink():
        raise UnreadableRecord("it is a symbolic link, and links are not followed")
    if not entry.is_file():
        raise UnreadableRecord("it is not a regular file")
    if not is_record_name(name):
        raise UnreadableRecord(
            "its file name must be groups of a-z and 0-9 joined by single hyphens, "
            "other than 'memory', and then '.md'"
        )
    with open_regular(entry.path) as file:
        data = _read_within(file, limits)
    return known if known and known.data == data else parse_record(name, data, limits)


def _read_within(file: BinaryIO, limits: Limits) -> bytes:
    data = bytearray()
    while chunk := file.read(_CHUNK):
        data += chunk
        if len(data) > limits.max_record_bytes:
            raise limit_exceeded(limits, "max_record_bytes", "the file")
    return bytes(data)
