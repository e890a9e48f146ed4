"""Whether a commit could land, before a model is paid, and what `coldsnap doctor` says of a root.

All of it runs in a worker thread.
"""

import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from coldsnap.adapters.markdown.layout import (
    BACKUP_SUFFIX,
    DISPLACED_SUFFIX,
    STAGE_INFIX,
    Layout,
    is_key,
    walk,
)
from coldsnap.adapters.markdown.note import CommitNote, read_note
from coldsnap.adapters.markdown.reading import Contents, read_workspace
from coldsnap.ports.errors import BackendError, LimitExceeded
from coldsnap.ports.limits import Limits
from coldsnap.ports.sources import Problem
from coldsnap.system.files import create_file, make_folders

# More than a usual commit writes, its review included.
_ROOM = 128 << 10


def check_workspace(layout: Layout, key: str) -> None:
    """Raises OSError."""
    make_folders(layout.scratch)
    make_folders(layout.workspaces)
    folder = layout.workspaces / key
    require_access(folder if folder.exists() else layout.workspaces)
    _rehearse(layout.stage_for(folder).path.parent)


def check_root(layout: Layout) -> None:
    """As `check_workspace`, but creates no folder that stays, and nothing outside the root."""
    ours = [place for place in (layout.scratch, layout.root) if place.is_dir()]
    nearest = next(
        place for place in (layout.workspaces, *layout.workspaces.parents) if place.exists()
    )
    require_access(nearest)
    if shutil.disk_usage(nearest).free < _ROOM:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if ours:
        _rehearse(ours[0])


def _rehearse(place: Path) -> None:
    """Write in `place` as much as a commit does, and leave nothing."""
    with tempfile.TemporaryDirectory(prefix=".coldsnap-", dir=place) as name:
        create_file(Path(name, "room"), os.urandom(_ROOM))  # Zeros would be compressed away.


def require_access(folder: Path) -> None:
    if folder.exists() and not os.access(folder, os.W_OK | os.X_OK):
        raise PermissionError(errno.EACCES, "it is read-only", str(folder))


def find_problems(layout: Layout, limits: Limits) -> list[Problem]:
    problems: list[Problem] = []
    for folder, found in (
        (layout.workspaces, _in_workspaces(layout, limits)),
        (layout.scratch, _in_scratch(layout)),
        (layout.kept, _kept_edits(layout)),
    ):
        try:
            problems.extend(found)
        except OSError as error:
            problems.append(_unreadable_folder(folder, error))
    try:
        check_root(layout)
    except OSError as error:
        cause = f"no commit can land here: {error.strerror or error}"
        remedy = "Make room or allow writing, or name another place with --memory."
        problems.append(_problem(layout.root, cause, remedy))
    return problems


def _problem(path: Path, cause: str, remedy: str) -> Problem:
    shown = os.fsencode(path).decode("utf-8", "backslashreplace")
    return Problem(path=shown, cause=cause, remedy=remedy)


def _unreadable_folder(folder: Path, error: OSError) -> Problem:
    cause = f"the folder cannot be read: {error.strerror or error}"
    return _problem(folder, cause, "Make it a folder that you can read, or move it away.")


def _children(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except FileNotFoundError:
        return []


def _in_workspaces(layout: Layout, limits: Limits) -> Iterator[Problem]:
    for path in _children(layout.workspaces):
        home = path.with_name(path.name.removesuffix(BACKUP_SUFFIX) or path.name)
        if is_key(path.name):
            yield from _unreadable_records(layout, path, limits)
        elif is_key(home.name) and os.path.lexists(home):
            yield _problem(
                path,
                "the dsh-memory plugin left this older copy of a Workspace behind",
                f"Delete it. It would be read again if {home.name} were deleted.",
            )
        elif is_key(home.name):
            yield _problem(
                path,
                "the dsh-memory plugin stopped while publishing, and this is the Workspace's "
                "only copy; the plugin's next write deletes it",
                f"Rename it to {home.name}. The next commit by coldsnap does that too.",
            )
            yield from _unreadable_records(layout, home, limits)
        elif ".stage-" in path.name and STAGE_INFIX not in path.name:
            yield _problem(
                path,
                "the dsh-memory plugin staged this and has not published it",
                "Delete it, unless the plugin is writing right now.",
            )
        elif path.is_dir() and not path.name.startswith(".") and STAGE_INFIX not in path.name:
            yield _problem(
                path,
                "its name is not a Workspace key, so its records are never read",
                "Move the records into their Workspace's folder.",
            )


def _unreadable_records(layout: Layout, home: Path, limits: Limits) -> Iterator[Problem]:
    try:
        contents = read_workspace(layout, home.name, limits)
    except OSError as error:
        yield _unreadable_folder(home, error)
        return
    yield from skipped_in(contents, home)


def skipped_in(contents: Contents, home: Path) -> Iterator[Problem]:
    for name, fault in contents.unreadable.items():
        action = "Make it smaller" if isinstance(fault, LimitExceeded) else "Repair it"
        yield _problem(
            (contents.folder or home) / name,
            f"this record is skipped: {fault}",
            f"{action}, or move it out of the folder. Commits leave it as it is.",
        )


def _in_scratch(layout: Layout) -> Iterator[Problem]:
    for remains in layout.scratch.glob(f"*{DISPLACED_SUFFIX}-*"):
        yield _problem(
            remains,
            "a commit had no permission to clear this part of an old Workspace folder",
            "Look through it, then delete it.",
        )
    try:
        note = read_note(layout)
    except BackendError as error:
        yield _problem(layout.note, "no commit can start while this note is here", str(error))
        return
    if isinstance(note, CommitNote) or (note and note.was_published(layout)):
        yield _problem(
            layout.note,
            f"a commit to {note.key} was made but is not finished; other programs may see only "
            "part of it, and an edit that you saved at that moment is safe, but may not show yet",
            "Leave it: the next commit finishes it.",
        )


def _kept_edits(layout: Layout) -> Iterator[Problem]:
    for name, status in walk(layout.kept):
        if not stat.S_ISDIR(status.st_mode):
            key, _, rest = name.partition("/")
            yield _problem(
                layout.kept / name,
                "a commit found that this file was edited by hand, or still open in an editor, "
                "and kept one of its versions here so as to lose nothing",
                f"Copy what you need into the Workspace {key} (it was {rest.partition('/')[2]!r} "
                "there), then delete it.",
            )
