"""What a commit may change, and building the next generation's folder out of readers' sight."""

import errno
import os
import shutil
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from anyio.from_thread import check_cancelled
from pydantic import ValidationError

from coldsnap.adapters.markdown.layout import (
    FOLDER,
    INDEX,
    LONGEST_FILE_NAME,
    matches,
    stamp_bytes,
    stamp_content,
    stamp_inode,
    walk,
)
from coldsnap.adapters.markdown.reading import Contents
from coldsnap.adapters.markdown.records import first_fault, parse_record
from coldsnap.adapters.markdown.rendering import render_index, render_record
from coldsnap.ports.errors import BackendError, TargetConflict, UnreadableRecord
from coldsnap.ports.limits import Limits
from coldsnap.ports.memory import MemoryRecord
from coldsnap.system.files import create_file, sync


def checked_records(records: Sequence[MemoryRecord]) -> dict[str, MemoryRecord]:
    """By file name. Validated again, since `model_copy` can make a record with any name."""
    checked: dict[str, MemoryRecord] = {}
    for given in records:
        try:
            record = MemoryRecord.model_validate(vars(given))
        except ValidationError as error:
            raise ValueError(f"the record {given.name!r}: its {first_fault(error)}") from None
        if (file_name := f"{record.name}.md") in checked:
            raise ValueError(f"two records are named {record.name!r}")
        if len(file_name) > LONGEST_FILE_NAME:
            raise BackendError(
                f"the record name {record.name[:40]!r}... has {len(record.name)} characters; "
                f"a file name has room for {LONGEST_FILE_NAME - len('.md')}"
            )
        checked[file_name] = record
    return checked


def require_unmoved(contents: Contents, expected: str, wanted: Mapping[str, MemoryRecord]) -> None:
    """Raises TargetConflict, or UnreadableRecord if a wanted name is taken by such a file."""
    if contents.revision != expected:
        raise TargetConflict(
            f"the Workspace is at revision {contents.revision}, not the expected {expected}"
        )
    for name, fault in contents.unreadable.items():
        if name in wanted:
            raise UnreadableRecord(
                f"{contents.folder}/{name} cannot be read, so it is not overwritten: {fault}. "
                "Repair, rename or delete it"
            )


def require_staged(staged: Contents, wanted: Mapping[str, MemoryRecord]) -> None:
    """An editor can take a file away and put it back between two comparisons of the revision."""
    if {name: file.record for name, file in staged.records.items()} != wanted:
        raise TargetConflict("a record was being saved by hand during the commit")


def changed_files(
    contents: Contents,
    wanted: Mapping[str, MemoryRecord],
    sources: Mapping[str, str],
    limits: Limits,
) -> dict[str, bytes | None]:
    """The bytes to write by file name, None to delete. Empty if the folder is already right.

    A record named in `sources` starts from that text, or afresh for "", and not from its file.
    """
    files: dict[str, bytes | None] = dict.fromkeys(contents.records.keys() - wanted.keys())
    for name, record in wanted.items():
        check_cancelled()
        old = contents.records.get(name)
        if record.name in sources:
            data = _from_source(record, sources[record.name].encode(), limits)
            if old is None or old.data != data:
                files[name] = data
        elif old is None or old.record != record:
            files[name] = render_record(record, old, limits)
    index = render_index(wanted.values())
    if files or (contents.folder and not matches(contents.folder / INDEX, stamp_bytes(index))):
        files[INDEX] = index
    return files


def _from_source(record: MemoryRecord, source: bytes, limits: Limits) -> bytes:
    start = parse_record(None, source, limits) if source else None
    return source if start and start.record == record else render_record(record, start, limits)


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
