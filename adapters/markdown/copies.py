"""Deleting the copies of records that a commit does not reach. Runs under the root's lock."""

import re
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from coldsnap.adapters.markdown.displaced import is_generated_index
from coldsnap.adapters.markdown.layout import BACKUP_SUFFIX, INDEX, Layout
from coldsnap.adapters.markdown.note import DRAINING_SUFFIX
from coldsnap.adapters.markdown.reading import read_workspace
from coldsnap.adapters.markdown.trees import make_writable, walk
from coldsnap.ports.limits import Limits
from coldsnap.system.files import open_regular, remove_file

# As editors name them: `api.md~`, `.api.md.swp`, `#api.md#`.
_FILE_NAME = re.compile(r"[.#]*(.+?)\.md\b", re.IGNORECASE)
_STATED_NAME = re.compile(rb"""\A\W*---\s.*?^name: *["']?([a-z0-9-]+)""", re.MULTILINE | re.DOTALL)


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
