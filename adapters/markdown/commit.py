"""The commit protocol. All of it runs in one worker thread, under the root's lock.

1. Settle the note of a writer that died, then compare the revision.
2. Build the next folder as a stage, and leave a durable note that names it.
3. Compare the revision again, and exchange the stage with the Workspace's folder.
4. Settle our own note: enter the token in the ledger, and look through the displaced folder.

The exchange is the commit. A writer that fails or dies at any point is finished by step 4,
whoever runs it, and nothing is ever exchanged back. If the lock is held, a call raises Busy.
"""

import errno
import re
import stat
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from anyio.from_thread import check_cancelled

from coldsnap.adapters.markdown.checks import require_exchange
from coldsnap.adapters.markdown.layout import (
    BACKUP_SUFFIX,
    INDEX,
    Layout,
    make_writable,
    remove_tree,
    stamp_bytes,
    status_of,
    walk,
)
from coldsnap.adapters.markdown.reading import Contents, read_folder, read_workspace
from coldsnap.adapters.markdown.recovery import (
    DRAINING_SUFFIX,
    CommitNote,
    Displaced,
    is_generated_index,
    portable,
    read_note,
    stage_for,
    write_note,
)
from coldsnap.adapters.markdown.rendering import render_index
from coldsnap.adapters.markdown.staging import (
    build_stage,
    changed_files,
    require_staged,
    require_unmoved,
)
from coldsnap.ports.errors import BackendError, TargetConflict
from coldsnap.ports.limits import Limits
from coldsnap.ports.memory import MemoryRecord
from coldsnap.system.file_lock import hold_lock
from coldsnap.system.files import (
    create_file,
    make_folders,
    open_regular,
    remove_file,
    save_file,
    sync,
)

# As editors name them: `api.md~`, `.api.md.swp`, `#api.md#`.
_FILE_NAME = re.compile(r"[.#]*(.+?)\.md\b", re.IGNORECASE)
_STATED_NAME = re.compile(rb"""\A\W*---\s.*?^name: *["']?([a-z0-9-]+)""", re.MULTILINE | re.DOTALL)


def commit(
    layout: Layout,
    key: str,
    wanted: Mapping[str, MemoryRecord],
    expected: str,
    token: str | None,
    limits: Limits,
    sources: Mapping[str, str],
    earlier: Contents | None,
) -> Contents:
    home = layout.workspaces / key
    with hold_lock(layout.lock):
        _settle(layout, limits, after_crash=True)
        old = read_workspace(home, limits, earlier)
        require_unmoved(old, expected, wanted)
        if not (files := changed_files(old, wanted, sources, limits)):
            _enter_in_ledger(layout, key, token)
            return old
        folder = _claim_folder(home, old)
        stage, first = stage_for(layout, folder), old.folder is None
        with _settled_afterwards(layout, stage, limits):
            if first:
                _require_exchange(stage, folder)
            carried = build_stage(stage, None if first else folder, files)
            new = read_folder(stage, limits, old)
            replaced = {name: file.data for name, file in old.records.items() if name in files}
            note = CommitNote(
                key=key,
                token=token,
                folder=portable(layout, folder),
                stage=portable(layout, stage),
                first=first,
                stage_inode=stage.stat().st_ino,
                scratch_inode=layout.scratch.stat().st_ino,
                before=carried | _stamps(replaced),
                after=carried | _stamps(files),
            )
            write_note(layout, note)
            require_unmoved(read_workspace(home, limits, new), expected, wanted)
            require_staged(new, wanted)
            check_cancelled()
            _publish(stage, folder, first=first)
        return new


def scrub(layout: Layout, key: str, names: Collection[str] | None, limits: Limits) -> list[str]:
    with hold_lock(layout.lock):
        _settle(layout, limits, after_crash=True)
        deleted = delete_copies(layout, key, names, limits)
        if deleted and (folder := layout.workspaces / key).is_dir():
            _refresh_index(folder, stage_for(layout, folder.resolve()), limits)
        return deleted


def landed(layout: Layout, key: str, token: str, limits: Limits) -> bool:
    entry = layout.ledger_entry(key, token)
    if status_of(layout.scratch):
        with hold_lock(layout.lock):
            _settle(layout, limits, after_crash=True)
    return status_of(entry) is not None


@contextmanager
def _settled_afterwards(layout: Layout, stage: Path, limits: Limits) -> Iterator[None]:
    remove_tree(stage)
    try:
        yield
    except BaseException:
        with suppress(OSError):  # The next writer tries again; the first error matters more.
            _settle(layout, limits, after_crash=False)
            remove_tree(stage)
        raise
    try:
        _settle(layout, limits, after_crash=False)
    except OSError as error:
        raise BackendError(f"the commit is visible, but may not be on disk yet: {error}") from error


def _stamps(files: Mapping[str, bytes | None]) -> dict[str, str]:
    return {name: stamp_bytes(data) for name, data in files.items() if data is not None}


def _claim_folder(home: Path, contents: Contents) -> Path:
    """The real folder to replace, so that a link to it stays a link."""
    make_folders(home.parent)
    if contents.folder and contents.folder != home:  # The plugin died between its two renames.
        _publish(contents.folder, home, first=True)
        sync(home.parent)
    return home.resolve()


def _publish(source: Path, folder: Path, *, first: bool) -> None:
    try:
        if first:
            source.rename(folder)
        else:
            require_exchange(source, folder, folder)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.EEXIST, errno.ENOTEMPTY):
            raise TargetConflict("the Workspace's folder came or went during the commit") from error
        raise


def _require_exchange(stage: Path, folder: Path) -> None:
    """A first commit needs no exchange, but must not begin a Workspace that can never change."""
    for path in (stage, stage / "one", stage / "other"):
        path.mkdir(mode=0o700)
    require_exchange(stage / "one", stage / "other", folder)
    remove_tree(stage)


def _settle(layout: Layout, limits: Limits, *, after_crash: bool) -> None:
    """Finish or discard the commit that the note describes."""
    if note := read_note(layout):
        folder, stage = layout.root / note.folder, layout.root / note.stage
        displaced = Displaced(layout, note)
        if note.was_published(layout):
            for parent in (folder.parent, stage.parent):
                with suppress(FileNotFoundError):  # The user may have deleted it since.
                    sync(parent)
            _enter_in_ledger(layout, note.key, note.token)
            displaced.dissolve(after_crash=after_crash)
        remove_file(layout.note)  # Before the stage, whose absence it would take for publication.
        remove_tree(stage)
        if displaced.found_edits:
            _refresh_index(folder, stage, limits)
    remove_tree(layout.stage)


def _enter_in_ledger(layout: Layout, key: str, token: str | None) -> None:
    if token is not None:
        make_folders((entry := layout.ledger_entry(key, token)).parent)
        with suppress(FileExistsError):
            create_file(entry, b"")
        sync(entry.parent)


def _refresh_index(folder: Path, stage: Path, limits: Limits) -> None:
    if is_generated_index(folder / INDEX):
        index = render_index(read_workspace(folder, limits).generation().records)
        save_file(folder / INDEX, index, temporary=stage)  # A name that gets swept.


def delete_copies(
    layout: Layout, key: str, names: Collection[str] | None, limits: Limits
) -> list[str]:
    """Of these records, or of all. Readable records stay, and so do files that are no copies."""

    def is_copy(path: Path) -> bool:
        found = _names_of(path)
        return bool(found) if names is None else not found.isdisjoint(names)

    home = layout.workspaces / key
    contents = read_workspace(home, limits)
    live = {contents.folder / name for name in (INDEX, *contents.records) if contents.folder}
    own = [
        home,
        layout.kept / key,
        *layout.workspaces.glob(f"{key}.stage-*"),
        *layout.workspaces.glob(key + BACKUP_SUFFIX),
    ]
    # What a commit could not clear, which no longer says whose it was.
    remains = list(layout.scratch.glob(f"*{DRAINING_SUFFIX}-*"))
    doomed = [
        path
        for folder in own + remains
        for path in _files_in(folder)
        if path not in live
        if is_copy(path) or is_generated_index(path) or (names is None and folder in own[1:])
    ]
    for path in doomed:
        make_writable(path.parent)
        remove_file(path)
    remove_file(layout.note.with_suffix(".tmp"))
    return list(map(str, doomed))


def _files_in(folder: Path) -> Iterator[Path]:
    for name, status in walk(folder):
        if not stat.S_ISDIR(status.st_mode) and ".git" not in name.split("/"):
            yield folder / name


def _names_of(path: Path) -> set[str]:
    """The records that a file is a copy of, by its name and by its frontmatter."""
    names = {found[1].lower()} if (found := _FILE_NAME.match(path.name)) else set()
    with suppress(OSError), open_regular(path) as file:
        if stated := _STATED_NAME.match(file.read(4096)):
            names.add(stated[1].decode())
    return names
