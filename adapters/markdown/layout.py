"""Where things are under a memory root, and walking its folders without following a link."""

import hashlib
import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from coldsnap.ports.errors import WorkspaceUnavailable
from coldsnap.ports.memory import Workspace
from coldsnap.system.files import make_folders, open_regular, patiently, share_a_mount, sync, unlink
from coldsnap.system.spelling import literal

INDEX = "MEMORY.md"
BACKUP_SUFFIX = ".backup"
STAGE_INFIX = ".stage-coldsnap-"
DISPLACED_SUFFIX = "-displaced"
LONGEST_FILE_NAME = 255

_KEY = re.compile(r"[a-z0-9]+(?:-[a-z0-9]+)*")

_JUNCTION = 0xA0000003  # A link to a folder, which Windows shows as a folder.


def is_key(name: str) -> bool:
    return _KEY.fullmatch(name) is not None


def checked_key(workspace: Workspace) -> str:
    """The Workspace's key, once it is known to be one harmless folder name."""
    key = workspace.key
    if len(key) > LONGEST_FILE_NAME:
        raise WorkspaceUnavailable(
            f"the Workspace's key has {len(key)} characters, too many for the name of a folder"
        )
    if not is_key(key):
        raise WorkspaceUnavailable(f"{key!r} is not a Workspace key: get one from resolve()")
    return key


@dataclass(frozen=True)
class Stage:
    """A commit's folder, on the same disk as its Workspace."""

    path: Path

    @property
    def new(self) -> Path:
        """A file for each change that is still to be made. That of a deletion is empty."""
        return literal(self.path) / "new"

    @property
    def old(self) -> Path:
        """The files that were taken out of the Workspace."""
        return literal(self.path) / "old"


@dataclass(frozen=True)
class Layout:
    """`workspaces/` is shared with the plugin, which ignores `coldsnap/`."""

    root: Path

    @property
    def workspaces(self) -> Path:
        return self.root / "workspaces"

    @property
    def global_page(self) -> Path:
        """The plugin's free Markdown for every Workspace."""
        return self.root / "GLOBAL.md"

    @property
    def journal_stamp(self) -> Path:
        """Written after each of the journal's transactions."""
        return self.root / "journal.stamp"

    @property
    def scratch(self) -> Path:
        """The lock, and what a commit in progress needs."""
        return self.root / "coldsnap" / "commit"

    @property
    def lock(self) -> Path:
        """One for the whole root, because two keys can be links to one folder."""
        return self.scratch / "lock"

    @property
    def note(self) -> Path:
        return self.scratch / "note.json"

    @property
    def stage(self) -> Path:
        return self.scratch / "stage"

    def stage_for(self, folder: Path) -> Stage:
        """Beside the real folder if a link takes it to another disk; inside it if it is a mount."""
        real = folder.resolve()
        near = real if real.is_dir() else real.parent
        if share_a_mount(self.scratch, near):
            return Stage(self.stage)
        owner = sha256(os.fsencode(self.root.resolve())).hexdigest()[:8]  # Each root has its lock.
        place = real.parent if share_a_mount(real.parent, near) else real
        return Stage(place / f"{real.name[:40]}{STAGE_INFIX}{owner}")

    @property
    def last_commit(self) -> Path:
        """Gets new random bytes as each commit ends, so that a reader can tell that one went by."""
        return self.root / "coldsnap" / "last-commit"

    @property
    def kept(self) -> Path:
        """Hand edits that could not be put back into their Workspace."""
        return self.root / "coldsnap" / "kept"

    def observation_mark(self, digest: str) -> Path:
        """The empty file whose presence says that a record with this digest was only observed."""
        return self.root / "coldsnap" / "observed" / digest

    def ledger_entry(self, key: str, token: str) -> Path:
        """The empty file whose presence says that the commit with this token landed."""
        digest = sha256(token.encode("utf-8", "surrogatepass")).hexdigest()
        return self.root / "coldsnap" / "landed-v1" / key / digest


def status_of(path: Path | str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def walk(top: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Each entry's path relative to `top`, a folder before what it holds."""
    pending, top = [""], literal(top)
    while pending:
        prefix = pending.pop()
        try:
            names = sorted(os.listdir(top / prefix))
        except (FileNotFoundError, NotADirectoryError):
            continue
        for name in names:
            if status := status_of(top / prefix / name):
                yield prefix + name, status
                is_link = getattr(status, "st_reparse_tag", 0) == _JUNCTION
                if stat.S_ISDIR(status.st_mode) and not is_link:
                    pending.append(f"{prefix}{name}/")


def remove_tree(top: Path) -> None:
    """Delete a folder of ours, read-only subfolders too, if it is there."""
    if top.is_symlink() or not top.is_dir():
        top.unlink(missing_ok=True)
        return
    folders = [top := literal(top)]
    make_writable(top)
    for name, status in walk(top):
        if stat.S_ISDIR(status.st_mode):
            make_writable(top / name)
            folders.append(top / name)
        else:
            unlink(top / name)
    for folder in reversed(folders):
        patiently(os.rmdir, folder)


def keep(layout: Layout, key: str, source: Path, name: str) -> None:
    """Move somebody's writing to where `doctor` reports it."""
    import shutil  # These are slow to import, and rarely needed.
    import tempfile

    make_folders(parent := layout.kept / key)
    moment = time.strftime("%Y%m%dT%H%M%SZ-", time.gmtime())
    target = literal(Path(tempfile.mkdtemp(prefix=moment, dir=parent))) / name
    sync(parent)
    make_folders(target.parent)
    shutil.move(source, target)
    if stat.S_ISREG(target.lstat().st_mode):
        with suppress(PermissionError):
            sync(target)
    sync(target.parent)


def make_writable(folder: Path) -> None:
    with suppress(PermissionError):  # Somebody else's, which we may be able to write all the same.
        if (mode := stat.S_IMODE(folder.lstat().st_mode)) & 0o700 != 0o700:
            folder.chmod(mode | 0o700)


def stamp_bytes(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def stamp_inode(status: os.stat_result) -> str:
    return f"inode:{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"


def stamp_content(path: Path) -> str | None:
    """None for what has no content that we can read."""
    with suppress(OSError):
        if path.is_symlink():
            return f"link:{os.readlink(path)}"
        with open_regular(path) as file:
            digest = hashlib.sha256()
            while chunk := file.read(1 << 16):
                digest.update(chunk)
            return f"sha256:{digest.hexdigest()}"
    return None


def matches(path: Path, stamp: str | None) -> bool:
    """Whether the entry is as it was stamped. A stamp of None stands for no entry.

    Only releases before 0.3 stamped folders and inodes.
    """
    status = status_of(path)
    if status is None or stamp is None:
        return status is None and stamp is None
    if stat.S_ISDIR(status.st_mode):
        return stamp == "folder"
    return stamp == (stamp_inode(status) if stamp.startswith("inode:") else stamp_content(path))
