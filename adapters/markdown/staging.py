"""What a commit may change, and writing its files out of readers' sight."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from anyio.from_thread import check_cancelled
from pydantic import ValidationError

from coldsnap.adapters.markdown.layout import LONGEST_FILE_NAME, Stage, remove_tree, status_of
from coldsnap.adapters.markdown.reading import Contents
from coldsnap.adapters.markdown.records import first_fault, parse_record
from coldsnap.adapters.markdown.rendering import render_record
from coldsnap.ports.errors import BackendError, TargetConflict, UnreadableRecord
from coldsnap.ports.limits import Limits
from coldsnap.ports.memory import MemoryRecord
from coldsnap.system.files import create_file, make_folders, patiently, sync
from coldsnap.system.spelling import literal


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
        # Where file names ignore case, `API.md` takes the place of `api.md`.
        twin = literal(contents.folder or Path()) / name.lower()
        is_added = twin.name in wanted and twin.name not in contents.records
        if name in wanted or (is_added and status_of(twin)):
            raise UnreadableRecord(
                f"{contents.folder}/{name} cannot be read, so it is not overwritten: {fault}. "
                "Repair, rename or delete it"
            )


def changed_files(
    contents: Contents,
    wanted: Mapping[str, MemoryRecord],
    sources: Mapping[str, str],
    limits: Limits,
) -> dict[str, bytes | None]:
    """The bytes to write by file name, None to delete.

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
    return files


def _from_source(record: MemoryRecord, source: bytes, limits: Limits) -> bytes:
    start = parse_record(None, source, limits) if source else None
    return source if start and start.record == record else render_record(record, start, limits)


def build_stage(stage: Stage, files: Mapping[str, bytes | None]) -> None:
    """Write the new files durably. `stage.new` appears with all of them, or not at all."""
    partial = stage.new.with_suffix(".tmp")
    remove_tree(partial)
    make_folders(stage.path)
    partial.mkdir(mode=0o700)
    for name, data in files.items():
        check_cancelled()
        create_file(partial / name, data or b"")
    sync(partial)
    patiently(os.rename, partial, stage.new)
    sync(stage.path)
