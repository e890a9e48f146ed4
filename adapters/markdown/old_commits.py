"""Finishing a commit that release 0.1 or 0.2 left half done.

Those exchanged the Workspace's folder with a stage. A last-moment hand edit is then in the
displaced folder, and counts as made just after the commit. Every step can be repeated.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from coldsnap.adapters.markdown.layout import (
    DISPLACED_SUFFIX,
    INDEX,
    Layout,
    keep,
    make_writable,
    matches,
    remove_tree,
    stamp_content,
    status_of,
    walk,
)
from coldsnap.adapters.markdown.rendering import is_generated_index
from coldsnap.system.files import make_folders, sync


class ExchangeNote(BaseModel, frozen=True, extra="forbid"):
    """The stored format. Paths inside the root are relative to it."""

    format: Literal[1]
    key: str
    token: str | None
    folder: str
    stage: str
    first: bool
    """There was no folder yet, so the stage was renamed and nothing is displaced."""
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
                or status_of(layout.root / (self.stage + DISPLACED_SUFFIX)) is not None
                or (live is not None and live.st_ino == self.stage_inode)
            )
        if layout.scratch.stat().st_ino == self.scratch_inode:
            return status.st_ino != self.stage_inode
        # The root was copied or restored, and has new inode numbers. Content must tell.
        changed = {name for name, _ in self.before.items() ^ self.after.items()}
        return not all(matches(stage / name, self.after.get(name)) for name in changed)

    def clear_displaced(self, layout: Layout) -> None:
        """Deletes only what the commit knew or the new folder has."""
        whole, folder = layout.root / self.stage, layout.root / self.folder
        old = layout.root / (self.stage + DISPLACED_SUFFIX)
        if status_of(whole):
            for name in self.before.keys() & self.after.keys():
                # Deleted by hand, or else tidied away since, so a copy stays.
                deleted = not status_of(whole / name) and (folder / name).is_file()
                if deleted and matches(folder / name, self.after[name]):
                    keep(layout, self.key, folder / name, name)
            make_writable(whole)
            whole.rename(old)  # From here on a missing entry is our doing; the new name says so.
            sync(old.parent)
        try:
            for name, status in walk(old):
                if stat.S_ISDIR(status.st_mode):
                    make_writable(old / name)
                elif self._is_edit(old / name, folder / name, name):
                    self._put_back(layout, old / name, folder, name)
            remove_tree(old)
        except PermissionError:  # It must not stand in the next commit's way.
            old.rename(old.with_name(f"{old.name}-{os.urandom(4).hex()}"))

    def _is_edit(self, old: Path, live: Path, name: str) -> bool:
        if name == INDEX:
            return not is_generated_index(old)
        if (twin := status_of(live)) and os.path.samestat(twin, old.lstat()):
            return False
        stamps = self.before.get(name), self.after.get(name), stamp_content(live)
        return not any(matches(old, stamp) for stamp in stamps)

    def _put_back(self, layout: Layout, old: Path, folder: Path, name: str) -> None:
        live = folder / name
        if name != INDEX and folder.is_dir() and matches(live, self.after.get(name)):
            with suppress(OSError):
                make_folders(live.parent)
                old.replace(live)
                sync(live.parent)
        if status_of(old):
            keep(layout, self.key, old, name)
