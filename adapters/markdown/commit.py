"""The commit protocol. All of it runs in one worker thread, under the root's lock.

1. Finish the commit of a writer that died, then compare the revision.
2. Write the new files into a stage, and compare the revision again.
3. Write the note, which holds every change. That is the commit: nothing is ever taken back.
4. For each file, move the old one into the stage, and the new one into its place.
5. Write the index, enter the token in the ledger, and delete the note and the stage.

Anybody can repeat steps 4 and 5. They overwrite nothing, so a hand edit always wins, as if it had
been saved just after the commit. After a crash it may have begun from the old text long after, so
the text that it overtook is kept. If the lock is held, a call raises Busy.
"""

import os
import re
import stat
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from anyio.from_thread import check_cancelled

from coldsnap.adapters.markdown.checks import require_access
from coldsnap.adapters.markdown.layout import (
    BACKUP_SUFFIX,
    DISPLACED_SUFFIX,
    INDEX,
    Layout,
    Stage,
    keep,
    make_writable,
    matches,
    remove_tree,
    stamp_bytes,
    stamp_content,
    status_of,
    walk,
)
from coldsnap.adapters.markdown.note import CommitNote, read_note, write_note
from coldsnap.adapters.markdown.old_commits import ExchangeNote
from coldsnap.adapters.markdown.reading import Contents, published, read_workspace, with_changes
from coldsnap.adapters.markdown.rendering import is_generated_index, render_index
from coldsnap.adapters.markdown.staging import build_stage, changed_files, require_unmoved
from coldsnap.ports.errors import BackendError, TargetConflict
from coldsnap.ports.limits import Limits
from coldsnap.ports.memory import MemoryRecord
from coldsnap.system.file_lock import hold_lock
from coldsnap.system.files import (
    create_file,
    is_open_for_writing,
    make_folders,
    open_regular,
    patiently,
    remove_file,
    rename_new,
    replace_file,
    sync,
    unlink,
)
from coldsnap.system.spelling import literal

_PATIENCE = 0.5  # Seconds in all for writers to close the files that the commit replaced.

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
    with hold_lock(layout.lock):
        _recover(layout, limits)
        old = read_workspace(layout, key, limits, earlier)
        require_unmoved(old, expected, wanted)
        files = changed_files(old, wanted, sources, limits)
        if not files and (
            old.folder is None
            or matches(old.folder / INDEX, stamp_bytes(render_index(wanted.values())))
        ):
            _enter_in_ledger(layout, key, token)
            return old
        new, folder = with_changes(old, files, limits), _claim_folder(layout.workspaces / key, old)
        stage = layout.stage_for(folder)
        place = stage.path.relative_to(layout.root) if stage.path == layout.stage else stage.path
        before = {name: stamp_bytes(old.records[name].data) for name in files.keys() & old.records}
        after = {name: None if data is None else data.decode() for name, data in files.items()}
        note = CommitNote(
            format=2, key=key, token=token, stage=str(place), before=before, after=after
        )
        noted = False
        try:
            remove_tree(stage.path)
            build_stage(stage, files)
            require_unmoved(read_workspace(layout, key, limits, old), expected, wanted)
            check_cancelled()
            if old.folder and not folder.is_dir():
                raise TargetConflict("the Workspace's folder went during the commit")
            make_folders(folder)
            write_note(layout, note)
            noted = True
            _finish(layout, note, limits, new)
        except BaseException as error:
            if not (noted or status_of(layout.note)):
                with suppress(OSError):  # The first error matters more.
                    remove_tree(stage.path)
            elif isinstance(error, OSError):
                raise BackendError(f"the commit is visible, but not finished: {error}") from error
            raise
        return new


def scrub(layout: Layout, key: str, names: Collection[str] | None, limits: Limits) -> list[str]:
    with hold_lock(layout.lock):
        _recover(layout, limits)
        if (folder := layout.workspaces / key).is_dir():
            remove_tree(layout.stage_for(folder).path)
        deleted = delete_copies(layout, key, names, limits)
        if deleted and is_generated_index(folder / INDEX):
            _write_index(layout, key, limits)
            sync(folder)
            remove_tree(layout.stage_for(folder).path)
        return deleted


def landed(layout: Layout, key: str, token: str, limits: Limits) -> bool:
    entry = layout.ledger_entry(key, token)
    if status_of(layout.scratch):
        with hold_lock(layout.lock):
            _recover(layout, limits)
    return status_of(entry) is not None


def _claim_folder(home: Path, contents: Contents) -> Path:
    make_folders(home.parent)
    if contents.folder and contents.folder != home:  # The plugin died between its two renames.
        try:
            patiently(os.rename, contents.folder, home)
        except OSError as error:
            if published(home) == contents.folder:
                raise
            raise TargetConflict("the Workspace's folder came back during the commit") from error
        sync(home.parent)
    require_access(home)  # After the note, that would hold up every other commit.
    return home


def _recover(layout: Layout, limits: Limits) -> None:
    note = read_note(layout)
    if isinstance(note, CommitNote):
        _finish(layout, note, limits, None)
    elif isinstance(note, ExchangeNote):
        if was_published := note.was_published(layout):
            _enter_in_ledger(layout, note.key, note.token)
            note.clear_displaced(layout)
        remove_file(layout.note)  # Before the stage, whose absence it would take for publication.
        if was_published:
            _write_index(layout, note.key, limits)
        remove_tree(layout.root / note.stage)
    remove_file(layout.note.with_suffix(".tmp"))
    remove_tree(layout.stage)


def _finish(layout: Layout, note: CommitNote, limits: Limits, earlier: Contents | None) -> None:
    """Only the note's own writer has `earlier`."""
    stage, folder = Stage(layout.root / note.stage), published(layout.workspaces / note.key)
    if folder:  # Or else the user has deleted it since.
        if not status_of(stage.new):  # Somebody has tidied it away.
            build_stage(stage, note.files())
        make_folders(stage.old)
        # Deletions last, so that another program that looks meanwhile misses nothing.
        for name in sorted(note.after, key=lambda name: note.after[name] is None):
            if status_of(new := stage.new / name):
                _change_file(live := literal(folder) / name, stage, note)
                overtaken = status_of(new) and not matches(live, stamp_content(new))
                if overtaken and earlier is None and note.after[name] is not None:
                    keep(layout, note.key, new, name)
                new.unlink(missing_ok=True)
        _write_index(layout, note.key, limits, earlier)
        sync(folder)
    _enter_in_ledger(layout, note.key, note.token)
    _clear_old_files(layout, note, stage, folder)
    with open(os.open(layout.last_commit, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.write(os.urandom(8).hex().encode())
    remove_file(layout.note)
    remove_tree(stage.path)


def _change_file(live: Path, stage: Stage, note: CommitNote) -> None:
    new, old, stamp = stage.new / live.name, stage.old / live.name, note.before.get(live.name)
    if stamp and not status_of(old) and matches(live, stamp):
        with suppress(FileNotFoundError):
            patiently(os.rename, live, old)  # Not replaced: an edit in this instant would be lost.
    with suppress(FileExistsError):  # A hand edit came first.
        if matches(old, stamp):
            if note.after[live.name] is not None:
                rename_new(new, live)
        elif status_of(old):
            rename_new(old, live)


def _clear_old_files(layout: Layout, note: CommitNote, stage: Stage, folder: Path | None) -> None:
    """One that was edited, or still may be, is kept."""
    deadline = time.monotonic() + _PATIENCE
    for name, stamp in note.before.items():
        if status_of(old := stage.old / name):
            while (in_use := is_open_for_writing(old)) and time.monotonic() < deadline:
                time.sleep(0.002)
            live = stamp_content(literal(folder) / name) if folder else None
            if not in_use and (matches(old, stamp) or matches(old, live)):
                unlink(old)
            else:
                keep(layout, note.key, old, name)


def _write_index(layout: Layout, key: str, limits: Limits, earlier: Contents | None = None) -> None:
    """Of the records that are there by now. It cannot be cancelled."""
    contents = read_workspace(layout, key, limits, earlier, checkpoint=lambda: None)
    if contents.folder:
        index, data = contents.folder / INDEX, render_index(contents.generation().records)
        make_folders(stage := layout.stage_for(contents.folder).path)  # A place that gets swept.

        def is_ours() -> bool:
            return is_generated_index(index) or not status_of(index)

        while not replace_file(index, data, temporary=stage / INDEX, only_if=is_ours):
            keep(layout, key, index, INDEX)


def _enter_in_ledger(layout: Layout, key: str, token: str | None) -> None:
    if token is not None:
        make_folders((entry := layout.ledger_entry(key, token)).parent)
        with suppress(FileExistsError):
            create_file(entry, b"")
        sync(entry.parent)


def delete_copies(
    layout: Layout, key: str, names: Collection[str] | None, limits: Limits
) -> list[str]:
    """Of these records, or of all. Readable records stay, and so do files that are no copies."""

    def is_copy(path: Path) -> bool:
        found = _names_of(path)
        return bool(found) if names is None else not found.isdisjoint(names)

    home = layout.workspaces / key
    contents = read_workspace(layout, key, limits)
    live = {contents.folder / name for name in (INDEX, *contents.records) if contents.folder}
    own = [
        home,
        layout.kept / key,
        *layout.workspaces.glob(f"{key}.stage-*"),
        *layout.workspaces.glob(key + BACKUP_SUFFIX),
    ]
    # What an earlier release could not clear, which no longer says whose it was.
    remains = list(layout.scratch.glob(f"*{DISPLACED_SUFFIX}-*"))
    doomed = [
        path
        for folder in own + remains
        for path in _files_in(folder)
        if path not in live
        if is_copy(path) or is_generated_index(path) or (names is None and folder in own[1:])
    ]
    for path in doomed:
        make_writable(path.parent)
        remove_file(literal(path.parent) / path.name)
    return list(map(str, doomed))


def _files_in(folder: Path) -> Iterator[Path]:
    for name, status in walk(folder):
        if not stat.S_ISDIR(status.st_mode) and ".git" not in name.split("/"):
            yield folder / name


def _names_of(path: Path) -> set[str]:
    """The records that a file is a copy of, by its name and by its frontmatter."""
    names = {found[1].lower()} if (found := _FILE_NAME.match(path.name)) else set()
    with suppress(OSError), open_regular(literal(path.parent) / path.name) as file:
        if stated := _STATED_NAME.match(file.read(4096)):
            names.add(stated[1].decode())
    return names
