"""The note that a commit writes before it changes a file. Writing it is the commit.

It holds every change, so anybody can finish the commit, and a reader can see it whole meanwhile.
"""

import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, TypeAdapter, ValidationError

from coldsnap.adapters.markdown.layout import Layout, Stage, matches, status_of
from coldsnap.adapters.markdown.old_commits import ExchangeNote
from coldsnap.ports.errors import BackendError, UnsupportedFormat
from coldsnap.system.files import read_file, save_file


class CommitNote(BaseModel, frozen=True, extra="forbid"):
    """The stored format."""

    format: Literal[2]
    key: str
    token: str | None
    stage: str
    """Relative to the root if it lies inside, so that the root can be moved."""
    before: dict[str, str]
    """A stamp for each file that is replaced or deleted."""
    after: dict[str, str | None]
    """The text by file name, None to delete."""

    def files(self) -> dict[str, bytes | None]:
        return {name: None if text is None else text.encode() for name, text in self.after.items()}

    def due(self, layout: Layout, folder: Path) -> dict[str, bytes | None]:
        """The changes that are not made yet, and that no hand edit has overtaken."""
        stage = Stage(layout.root / self.stage)

        def is_due(name: str) -> bool:
            if status_of(stage.new) and not status_of(stage.new / name):
                return False
            return matches(folder / name, self.before.get(name)) or bool(
                not status_of(folder / name) and status_of(stage.old / name)
            )

        return {name: data for name, data in self.files().items() if is_due(name)}


_NOTES: TypeAdapter[CommitNote | ExchangeNote] = TypeAdapter(CommitNote | ExchangeNote)


def write_note(layout: Layout, note: CommitNote) -> None:
    # The json module, because paths need not be UTF-8.
    data = json.dumps(dict(note)).encode()
    save_file(layout.note, data, temporary=layout.note.with_suffix(".tmp"))


def read_note(layout: Layout) -> CommitNote | ExchangeNote | None:
    try:
        fields = json.loads(read_file(layout.note))
        if not isinstance(fields, dict) or "format" not in fields:
            raise ValueError("it states no format")
        return _NOTES.validate_python(fields)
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
