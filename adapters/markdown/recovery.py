"""Finishing a commit, which anybody can do from the note that its writer left before publishing.

A last-moment hand edit ends up in the folder that the commit displaced. It counts as made just
after the commit, so it moves into the published folder. If that file has changed there too, the
edit is kept aside. Every step can be repeated after a crash.
"""

import json
import os
import shutil
import stat
import tempfile
import time
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from coldsnap.adapters.markdown.layout import (
    FOLDER,
    INDEX,
    STAGE_INFIX,
    Layout,
    make_writable,
    matches,
    stamp_content,
    status_of,
    walk,
)
from coldsnap.adapters.markdown.rendering import INDEX_MARK
from coldsnap.ports.errors import BackendError, UnsupportedFormat
from coldsnap.system import syscalls
from coldsnap.system.files import make_folders, open_regular, save_file, sync

DRAINING_SUFFIX = "-displaced"

_PASSES = 10
_PATIENCE = 0.5  # Seconds in all for writers to close the files that the commit replaced.


class CommitNote(BaseModel, frozen=True, extra="forbid"):
    """The stored format. Paths inside the root are relative to it, so the root can be moved."""

    format: Literal[1] = 1
    key: str
    token: str | None
    folder: str
    stage: str
    first: bool
    """There was no folder yet, so the stage is renamed and nothing is displaced."""
    stage_inode: int
    scratch_inode: int
    before: dict[str, str]
    """A stamp for each entry of the old folder, as the commit knew it."""
    after: dict[str, str]
    """A stamp for each entry of the staged folder."""

    def was_published(self, layout: Layout) -> bool:
        """Judged by what is in the stage's place, which no later change to a Workspace alters."""
        stage = layout.root / self.stage
        if (status := status_of(stage)) is None:
            # A stage that somebody tidied away proves nothing, so ask where it went.
            live = status_of(layout.root / self.folder)
            return (
                self.first
                or status_of(stage.with_name(stage.name + DRAINING_SUFFIX)) is not None
                or (live is not None and live.st_ino == self.stage_inode)
            )
        if layout.scratch.stat().st_ino == self.scratch_inode:
            return status.st_ino != self.stage_inode
        # The root was copied or restored, and has new inode numbers. Content must tell.
        changed = {name for name, _ in self.before.items() ^ self.after.items()}
        return not all(matches(stage / name, self.after.get(name)) for name in changed)


def stage_for(layout: Layout, folder: Path) -> Path:
    """Where to build the next `folder`: beside it, if a link or a mount takes it elsewhere."""
    root = layout.root.resolve()
    if (
        folder.parent == root / layout.workspaces.name
        and folder.parent.stat().st_dev == layout.scratch.stat().st_dev
    ):
        return root / layout.stage.relative_to(layout.root)
    owner = sha256(os.fsencode(root)).hexdigest()[:8]  # Two roots have two locks.
    return folder.with_name(f"{folder.name[:40]}{STAGE_INFIX}{owner}")


def portable(layout: Layout, path: Path) -> str:
    root = layout.root.resolve()
    return str(path.relative_to(root) if path.is_relative_to(root) else path)


def write_note(layout: Layout, note: CommitNote) -> None:
    # The json module, because file names need not be UTF-8.
    data = json.dumps(dict(note)).encode()
    save_file(layout.note, data, temporary=layout.note.with_suffix(".tmp"))


def read_note(layout: Layout) -> CommitNote | None:
    try:
        fields = json.loads(layout.note.read_bytes())
        if not isinstance(fields, dict) or "format" not in fields:
            raise ValueError("it states no format")
        return CommitNote.model_validate(fields)
    except FileNotFoundError:
        return None
    except ValidationError as error:
        raise UnsupportedFormat(
            f"{layout.note} was left by a newer coldsnap; let that release finish its commit"
        ) from error
    except (ValueError, RecursionError) as error:
        raise BackendError(
            f"{layout.note} is damaged; take any edits of yours out of the folders beside it, "
            "then delete it"
        ) from error


class Displaced:
    """Empties the old folder, deleting only what the commit knew or the new folder has."""

    def __init__(self, layout: Layout, note: CommitNote) -> None:
        self._layout, self._note = layout, note
        self._live = layout.root / note.folder
        self._whole = layout.root / note.stage
        self._old = self._whole.with_name(self._whole.name + DRAINING_SUFFIX)
        self._patience_ends = time.monotonic() + _PATIENCE
        self.found_edits = False

    def dissolve(self, *, after_crash: bool) -> None:
        if status_of(self._whole):
            make_writable(self._whole)
            self._repeat_deletions(keep_copies=after_crash)
            self._set_aside_remains()
            # From here on a missing entry is our doing, not the user's; the new name says so.
            self._whole.rename(self._old)
            sync(self._old.parent)
        for _ in range(_PASSES):
            if not status_of(self._old):
                break
            with suppress(PermissionError):
                self._drain()
        self._set_aside_remains()

    def _set_aside_remains(self) -> None:
        """What we may not move or delete must not stand in the next commit's way."""
        if status_of(self._old):
            self._old.rename(self._old.with_name(f"{self._old.name}-{os.urandom(4).hex()}"))

    def _repeat_deletions(self, *, keep_copies: bool) -> None:
        """After a crash, what is missing may instead have been tidied away, so keep a copy."""
        missing = [name for name in self._note.before if not status_of(f"{self._whole}/{name}")]
        for name in reversed(missing):
            live = self._live / name
            if not status_of(live):
                continue
            with suppress(OSError):  # The file then stays, which loses nothing.
                if self._note.before[name] == FOLDER:
                    live.rmdir()
                elif not matches(live, self._note.after.get(name)):
                    continue
                elif keep_copies:
                    self._keep(live, name)
                else:  # Moved, not deleted, so that the drain sees a write made in this instant.
                    (self._whole / name).parent.mkdir(parents=True, exist_ok=True)
                    live.rename(self._whole / name)
                self._changed(live)

    def _drain(self) -> None:
        folders = [self._old]
        for name, status in walk(self._old):
            if stat.S_ISDIR(status.st_mode):
                if self._note.before.get(name) != FOLDER:
                    with suppress(OSError):  # Then its files are kept aside.
                        (self._live / name).mkdir(mode=stat.S_IMODE(status.st_mode))
                        self._changed(self._live / name)
                make_writable(self._old / name)
                folders.append(self._old / name)
            else:
                with suppress(FileNotFoundError):
                    self._settle(name, status)
        for folder in reversed(folders):
            with suppress(OSError):  # Not empty: the next pass sees to it.
                folder.rmdir()

    def _settle(self, name: str, status: os.stat_result) -> None:
        if (twin := status_of(f"{self._live}/{name}")) and os.path.samestat(status, twin):
            os.unlink(f"{self._old}/{name}")
            return
        old = self._old / name
        busy = stat.S_ISREG(status.st_mode) and self._stays_open(old)
        if not self._is_known(name):
            if not self._put_back(name):
                self._keep(old, name)
        elif busy:
            self._keep(old, name)
        else:
            old.unlink()

    def _stays_open(self, path: Path) -> bool:
        while syscalls.is_open_for_writing(path):
            if time.monotonic() > self._patience_ends:
                return True
            time.sleep(0.002)
        return False

    def _is_known(self, name: str) -> bool:
        old = self._old / name
        if name == INDEX:
            return is_generated_index(old)
        if any(matches(old, stamps.get(name)) for stamps in (self._note.before, self._note.after)):
            return True
        content = stamp_content(old)
        return content is not None and matches(self._live / name, content)

    def _put_back(self, name: str) -> bool:
        """Overwrites nothing: what the exchange brings out is judged in the next pass."""
        old, live = self._old / name, self._live / name
        published = self._note.after.get(name)
        if name == INDEX or published == FOLDER or not matches(live, published):
            return False
        try:
            if published is None:
                os.link(old, live, follow_symlinks=False)
            else:
                syscalls.exchange(old, live)
        except OSError:
            return False
        self._changed(live)
        return True

    def _changed(self, live: Path) -> None:
        self.found_edits = True
        sync(live.parent)

    def _keep(self, source: Path, name: str) -> None:
        target = self._kept / name
        while status_of(target):
            target = target.with_name(f"{target.name}~")
        make_folders(target.parent)
        shutil.move(source, target)
        if stat.S_ISREG(target.lstat().st_mode):
            with suppress(PermissionError):
                sync(target)
        sync(target.parent)

    @cached_property
    def _kept(self) -> Path:
        make_folders(parent := self._layout.kept / self._note.key)
        moment = time.strftime("%Y%m%dT%H%M%SZ-", time.gmtime())
        folder = Path(tempfile.mkdtemp(prefix=moment, dir=parent))
        sync(parent)
        return folder


def is_generated_index(path: Path) -> bool:
    """Any other file of that name is somebody's writing."""
    with suppress(OSError):
        if not path.is_symlink():
            with open_regular(path) as file:
                return INDEX_MARK in file.read(len(INDEX_MARK) + 8)  # Perhaps after a BOM.
    return False
