"""One spelling for a path."""

import os.path


def absolute(path: str | os.PathLike[str]) -> str:
    return os.path.abspath(os.path.expanduser(path))


def normal_cwd(cwd: str) -> str:
    """One spelling for a directory. Lexical only: no symlink, case or Unicode folding."""
    path = os.path.normpath(cwd)
    return path[1:] if path.startswith("//") else path
