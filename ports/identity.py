"""The Workspace identity rule, the same as the dsh-memory plugin's."""

import os.path
import re
from hashlib import sha256

from coldsnap.ports.errors import WorkspaceUnavailable
from coldsnap.ports.memory import Workspace
from coldsnap.ports.text import well_formed


def absolute(path: str | os.PathLike[str]) -> str:
    return os.path.abspath(os.path.expanduser(path))


def normal_cwd(cwd: str) -> str:
    """One spelling for a directory. Lexical only: no symlink, case or Unicode folding."""
    path = os.path.normpath(cwd)
    return path[1:] if path.startswith("//") else path


def workspace_for(cwd: str) -> Workspace:
    """The Workspace of an absolute cwd. Raises WorkspaceUnavailable for any other."""
    if not os.path.isabs(cwd) or "\0" in cwd:
        raise WorkspaceUnavailable(f"{cwd!r} is not an absolute path")
    path = well_formed(normal_cwd(cwd))
    name = re.sub("[^a-z0-9]+", "-", os.path.basename(path).lower()).strip("-") or "workspace"
    key = f"{name}-{sha256(path.encode()).hexdigest()[:16]}"
    digest = sha256(f"dsh-memory-workspace-id\0{key}".encode()).hexdigest()
    return Workspace(key=key, id=f"workspace:{digest}", name=name)
