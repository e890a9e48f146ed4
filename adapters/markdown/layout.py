"""Where things are under a memory root."""

import re
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from coldsnap.ports.errors import WorkspaceUnavailable
from coldsnap.ports.memory import Workspace

INDEX = "MEMORY.md"
BACKUP_SUFFIX = ".backup"
STAGE_INFIX = ".stage-coldsnap-"
LONGEST_FILE_NAME = 255

_KEY = re.compile(r"[a-z0-9]+(?:-[a-z0-9]+)*")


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

    @property
    def kept(self) -> Path:
        """Hand edits that could not be put back into their Workspace."""
        return self.root / "coldsnap" / "kept"

    def ledger_entry(self, key: str, token: str) -> Path:
        """The empty file whose presence says that the commit with this token landed."""
        digest = sha256(token.encode("utf-8", "surrogatepass")).hexdigest()
        return self.root / "coldsnap" / "landed-v1" / key / digest
