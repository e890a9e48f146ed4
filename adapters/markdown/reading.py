"""One whole generation of a Workspace, read without a lock. Runs in a worker thread."""

import errno
import io
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from anyio.from_thread import check_cancelled

from coldsnap.adapters.markdown.layout import BACKUP_SUFFIX, INDEX, Layout
from coldsnap.ports._internal.text import end_with_one_newline, length_prefix
from coldsnap.ports.errors import BackendError, LimitExceeded, UnreadableRecord
from coldsnap.ports.limits import Limits, limit_exceeded
from coldsnap.ports.memory import Generation, is_record_name
from coldsnap.system.files import open_regular, read_file, read_start
from coldsnap.system.spelling import literal
from coldsnap.system.stamps import Stamp, is_settled, stamp_of, statuses_in

if TYPE_CHECKING:
    from coldsnap.adapters.markdown.records import RecordFile

_CHUNK = 1 << 16


def revision_of(files: Iterable[tuple[str, str]]) -> str:
    """By the plugin's rule: of the records' file names, `.md` included, and texts, sorted by name.

    A skipped file must not count. Or a store with higher limits would take the revision for that
    of a set with one more record, and a commit there would delete it.
    """
    digest = sha256()
    for file_name, text in files:
        name, body = file_name.encode(), end_with_one_newline(text).encode()
        digest.update(length_prefix(name) + length_prefix(body) + name + body)
    return f"sha256:{digest.hexdigest()}"


@dataclass
class Contents:
    """What a folder held, by file name. `folder` is None for a Workspace never written."""

    folder: Path | None
    revision: str = revision_of(())
    records: "dict[str, RecordFile]" = field(default_factory=dict)
    unreadable: dict[str, UnreadableRecord | LimitExceeded] = field(default_factory=dict)
    stamps: dict[str, Stamp] = field(default_factory=dict)
    """Of the records' files that cannot change without their stamp showing it."""

    @property
    def is_stamped(self) -> bool:
        """Whether `stamps` stands for all of it."""
        return len(self.stamps) == len(self.records) and not self.unreadable

    def generation(self) -> Generation:
        return self._generation

    @cached_property
    def _generation(self) -> Generation:
        records = sorted((file.record for file in self.records.values()), key=lambda r: r.name)
        return Generation(revision=self.revision, records=tuple(records))


def read_workspace(
    layout: Layout,
    key: str,
    limits: Limits,
    earlier: Contents | None = None,
    checkpoint: Callable[[], None] = check_cancelled,
) -> Contents:
    """With all of a commit that is under way. Reads again if one began or ended meanwhile."""
    home = layout.workspaces / key
    while folder := published(home):
        checkpoint()
        last, note = _bytes_of(layout.last_commit), _bytes_of(layout.note)
        with suppress(FileNotFoundError), _pinned(folder) as identity:
            # First: what is not due by now stays as the folder has it.
            due = _due_in(layout, folder) if note else {}
            earlier = read_folder(folder, limits, earlier, checkpoint)
            if (
                (_bytes_of(layout.note), _bytes_of(layout.last_commit)) == (note, last)
                and published(home) == folder
                and os.path.samestat(identity, folder.stat())
            ):
                return with_changes(earlier, due, limits) if due else earlier
    return Contents(None)


def _bytes_of(path: Path) -> bytes | None:
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        return read_file(path)
    return None


def _due_in(layout: Layout, folder: Path) -> Mapping[str, bytes | None]:
    from coldsnap.adapters.markdown.note import CommitNote, read_note

    with suppress(BackendError):  # It stops commits, and `doctor` reports it.
        if isinstance(note := read_note(layout), CommitNote):
            theirs = published(layout.workspaces / note.key)
            if theirs and theirs.samefile(folder):  # Two keys can be links to one folder.
                return note.due(layout, literal(folder))
    return {}


def with_changes(contents: Contents, files: Mapping[str, bytes | None], limits: Limits) -> Contents:
    """As it is once these files are written, or deleted for None."""
    from coldsnap.adapters.markdown.records import parse_record  # Imports yaml.

    changed = Contents(
        contents.folder,
        records={name: each for name, each in contents.records.items() if name not in files},
        unreadable={name: each for name, each in contents.unreadable.items() if name not in files},
        stamps={name: each for name, each in contents.stamps.items() if name not in files},
    )
    for name, data in files.items():
        try:
            if data is not None:
                within = read_within(io.BytesIO(data), limits)
                changed.records[name] = parse_record(name.removesuffix(".md"), within, limits)
        except LimitExceeded as error:  # Its writer had higher limits.
            changed.unreadable[name] = error
    changed.records = dict(sorted(changed.records.items()))
    changed.revision = revision_of((name, file.text) for name, file in changed.records.items())
    return changed


def published(home: Path) -> Path | None:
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
    # Windows opens no folders, and does not reuse their numbers.
    if not hasattr(os, "O_DIRECTORY"):
        yield folder.stat()
        return
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield os.fstat(descriptor)
    finally:
        os.close(descriptor)


def read_folder(
    folder: Path, limits: Limits, earlier: Contents | None, checkpoint: Callable[[], None]
) -> Contents:
    """Each file is looked at, but read only if its stamp, and parsed only if its bytes, are new.

    Raises FileNotFoundError if a file goes while the folder is being read.
    """
    began, place = time.time_ns(), literal(folder)
    statuses = statuses_in(place, _may_be_record)
    stamps = dict(zip(statuses, map(stamp_of, statuses.values()), strict=True))
    if earlier and (earlier.folder, earlier.stamps) == (folder, stamps) and earlier.is_stamped:
        return earlier
    contents, earlier = Contents(folder), earlier or Contents(None)
    for name in sorted(statuses):
        known, status, stamp = earlier.records.get(name), statuses[name], stamps[name]
        try:
            if known and earlier.stamps.get(name) == stamp:
                contents.records[name], contents.stamps[name] = known, stamp
                continue
            checkpoint()
            contents.records[name] = _read_record(f"{place}{os.sep}{name}", status, known, limits)
            if is_settled(status, began):
                contents.stamps[name] = stamp
        except (UnreadableRecord, LimitExceeded) as error:
            # Afresh, since a traceback would keep the file's bytes alive.
            contents.unreadable[name] = type(error)(str(error))
        except PermissionError:
            contents.unreadable[name] = UnreadableRecord("you have no permission to read it")
    if contents.records == earlier.records:
        contents.revision, contents._generation = earlier.revision, earlier.generation()
    else:
        contents.revision = revision_of((name, f.text) for name, f in contents.records.items())
    return contents


def _may_be_record(name: str) -> bool:
    return name[-3:].lower() == ".md" and name != INDEX


def _read_record(
    path: str, status: os.stat_result, known: "RecordFile | None", limits: Limits
) -> "RecordFile":
    from coldsnap.adapters.markdown.records import parse_record  # Imports yaml.

    name = os.path.basename(path).removesuffix(".md")
    if stat.S_ISLNK(status.st_mode):
        raise UnreadableRecord("it is a symbolic link, and links are not followed")
    if not stat.S_ISREG(status.st_mode):
        raise UnreadableRecord("it is not a regular file")
    if not is_record_name(name):
        raise UnreadableRecord(
            "its file name must be groups of a-z and 0-9 joined by single hyphens, "
            "other than 'memory', and then '.md'"
        )
    size = status.st_size
    if known and size == len(known.data) and read_start(path, status, size + 1) == known.data:
        return known
    with open_regular(path) as file:
        return parse_record(name, read_within(file, limits), limits)


def read_within(file: BinaryIO, limits: Limits) -> bytes:
    data = bytearray()
    while chunk := file.read(_CHUNK):
        data += chunk
        if len(data) > limits.max_record_bytes:
            raise limit_exceeded(limits, "max_record_bytes", "the file")
    return bytes(data)
