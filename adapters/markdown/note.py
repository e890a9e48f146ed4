"""The note that a writer leaves before it publishes, so that anybody can finish its commit."""

import json
import os
from hashlib import sha256
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from coldsnap.adapters.markdown.layout import STAGE_INFIX, Layout
from coldsnap.adapters.markdown.trees import matches, status_of
from coldsnap.ports.errors import BackendError, UnsupportedFormat
from coldsnap.system.files import save_file

DRAINING_SUFFIX = "-displaced"


class Note(BaseModel, frozen=True, extra="forbid"):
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


def write_note(layout: Layout, note: Note) -> None:
    # The json module, because file names need not be UTF-8.
    data = json.dumps(dict(note)).encode()
    save_file(layout.note, data, temporary=layout.note.with_suffix(".tmp"))


def read_note(layout: Layout) -> Note | None:
    try:
        fields = json.loads(layout.note.read_bytes())
        if not isinstance(fields, dict) or "format" not in fields:
            raise ValueError("it states no format")
        return Note.model_validate(fields)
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
