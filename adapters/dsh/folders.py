"""Finding a Session's folders by its id. Any project may hold one."""

import errno
import os
from collections.abc import Collection, Iterator

from coldsnap.adapters.dsh.layout import session_folder

# These say that this process is in trouble, not that a file is.
OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
# Up to this many ids, asking each project for each is cheaper than listing every project.
_FEW_IDS = 16


def projects(root: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(root) as entries:
            return list(entries)
    except FileNotFoundError:
        # DSH makes the root with its first Session. But if the home has gone too, say so.
        os.stat(os.path.dirname(root))
        return []


def folders_of(root: str, session_ids: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each id with each folder that has its name."""
    wanted = {session_folder(session_id): session_id for session_id in session_ids}
    wanted.pop("", None)
    for project in projects(root):
        if not project.is_dir(follow_symlinks=False):
            continue
        path = project.path
        if len(wanted) <= _FEW_IDS:
            names = [name for name in wanted if os.access(f"{path}/{name}", os.F_OK)]
        else:
            names = [name for name in _names_in(path) if name in wanted]
        for name in names:
            yield wanted[name], f"{path}/{name}"


def _names_in(project: str) -> list[str]:
    try:
        return os.listdir(project)
    except OSError as error:
        if error.errno in OUT_OF_RESOURCES:
            raise
        return []
