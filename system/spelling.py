"""One spelling for a folder, where the system accepts several. It blocks."""

import os
import sys
import unicodedata
from contextlib import suppress
from pathlib import Path

from coldsnap.ports._internal.paths import LITERAL, PRIVATE_ROOT, normal_cwd, unprefixed

if sys.platform != "win32":
    import fcntl

_F_GETPATH, _MAXPATHLEN = 50, 1024


def could_be_a_folder(path: str) -> bool:
    """If not, it is another system's path or a Host's name for a tenant, and its case counts."""
    if sys.platform == "win32":
        return bool(os.path.splitdrive(path)[0])
    return os.path.isdir(Path(*Path(normal_cwd(path)).parts[:2]))  # The root is read-only.


def true_spelling(path: str) -> str:
    """Without links, in the disk's case and Unicode form. On Linux, only made normal."""
    path = normal_cwd(path)
    if sys.platform == "win32":
        with suppress(OSError):
            path = os.path.realpath(path)
        path = unprefixed(path)
        return path[:1].upper() + path[1:]
    if sys.platform == "darwin":
        return _as_macos_has_it(Path(os.path.realpath(path)))
    return path


def usual_spellings(true: str) -> list[str]:
    """Those that agents and shells are known to make of a true spelling, after that itself."""
    if sys.platform == "win32":
        spellings = [true, true[:1].lower() + true[1:], str(literal(Path(true))), true.lower()]
    else:
        spellings = [true, PRIVATE_ROOT.sub("", true)]
        spellings += [unicodedata.normalize(form, s) for form in ("NFC", "NFD") for s in spellings]
    return list(dict.fromkeys(spellings))


def literal(folder: Path) -> Path:
    """A path below which Windows takes any name as it is: `con.md`, or a very long one."""
    if sys.platform == "win32":
        path = unprefixed(os.path.abspath(folder))
        return Path(LITERAL + (f"UNC{path[1:]}" if path.startswith("\\\\") else path))
    return folder


def _as_macos_has_it(path: Path) -> str:
    for folder in path, *path.parents:
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                known = fcntl.fcntl(descriptor, _F_GETPATH, bytes(_MAXPATHLEN)).partition(b"\0")[0]
            finally:
                os.close(descriptor)
            gone = unicodedata.normalize("NFC", str(path.relative_to(folder)))
            return str(Path(os.fsdecode(known), gone))
    return str(path)
