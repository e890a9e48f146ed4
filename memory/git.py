"""From a directory to its repository's main checkout, by reading Git's files. All of it blocks."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from coldsnap.ports._internal.paths import folded, has_many_spellings, is_within

_WORK_TREE = re.compile(r'^\s*worktree\s*=\s*"?(.+?)"?\s*$', re.MULTILINE | re.IGNORECASE)
_URL = re.compile(r'^\s*url\s*=\s*"?(.+?)"?\s*$', re.MULTILINE | re.IGNORECASE)
_AROUND_A_NAME = re.compile(r"^(?:[\w+]+://)?(?:[^/@]*@)?|(?:\.git)?/*$")


def main_checkout(cwd: str, known: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """The main checkout, or `cwd` outside Git, and the answers that are worth remembering.

    `known` has earlier answers by checkout, for those that have been deleted or cut off since.
    """
    real, home = Path(os.path.realpath(cwd)), home_folder()
    for folder in real, *real.parents:
        # A repository of dotfiles must not make one project of all that lies below it.
        if folder != real and is_within(home, folder):
            break
        if _git_folder(folder):
            main = str(_main_of(folder))
            return main, {str(folder): main} | ({} if str(real) == cwd else {cwd: main})
        if (main := _known_main(str(folder), known)) and not is_within(home, main):
            return main, {}
    earlier = cwd if os.path.exists(cwd) else known.get(cwd, cwd)
    return (cwd if is_within(home, earlier) else earlier), {}


def _known_main(checkout: str, known: Mapping[str, str]) -> str:
    if checkout in known or not has_many_spellings():
        return known.get(checkout, "")
    name = folded(checkout)
    return next((main for at, main in known.items() if folded(at) == name), "")


def home_folder() -> Path:
    return Path(os.path.realpath(os.path.expanduser("~")))


def worktrees_of(main: str) -> list[str]:
    """The repository's other checkouts, deleted ones too until Git prunes them."""
    found = []
    with suppress(OSError):
        for entry in ((_git_folder(Path(main)) or Path(main)) / "worktrees").iterdir():
            if dot_git := _path_in(entry / "gitdir"):
                found.append(str(dot_git.parent))
    return found


def checkouts_of(repository: str, mains: Iterable[str]) -> list[str]:
    """Those that have this remote, by whatever protocol."""

    def name(url: str) -> str:
        return _AROUND_A_NAME.sub("", url).replace(":", "/").lower()

    found = []
    for main in mains:
        config = _text_of((_git_folder(Path(main)) or Path(main)) / "config")
        if name(repository) in map(name, _URL.findall(config)):
            found.append(main)
    return found


def _git_folder(checkout: Path) -> Path | None:
    folder = _path_in(checkout / ".git", "gitdir: ") or Path(os.path.realpath(checkout / ".git"))
    return folder if os.path.isfile(folder / "HEAD") else None


def _main_of(checkout: Path) -> Path:
    if own := _git_folder(checkout):
        if common := _path_in(own / "commondir"):
            return _checkout_of(common)
        for outer in checkout.parents:
            # A submodule. Each worktree has a clone of its own, which stands for the main one's.
            if _git_folder(outer) in own.parents:
                return _main_of(outer) / checkout.relative_to(outer)
    return checkout


def _checkout_of(common: Path) -> Path:
    """A submodule's is in its configuration. A bare repository has none, and stands for itself."""
    if _git_folder(common.parent) == common:
        return common.parent
    stated = _WORK_TREE.search(_text_of(common / "config"))
    return Path(os.path.realpath(common / stated[1])) if stated else common


def _path_in(file: Path, prefix: str = "") -> Path | None:
    text = _text_of(file).rstrip("\r\n")
    if not text.startswith(prefix) or not (path := text.removeprefix(prefix)) or "\0" in path:
        return None
    return Path(os.path.realpath(file.parent / path))


def _text_of(file: Path) -> str:
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as opened:
                return os.fsdecode(opened.read(1 << 16))
    return ""
