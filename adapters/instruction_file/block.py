"""Reading and replacing the marked block."""

import os
import re
from functools import partial
from pathlib import Path

from coldsnap.adapters.instruction_file.staging import remove_leftovers, replace_staged
from coldsnap.adapters.instruction_file.traps import traps
from coldsnap.ports.errors import InstructionFileError
from coldsnap.runtime.threads import run_blocking
from coldsnap.system.files import open_regular

_TAG = "coldsnap:memory"
_BEGIN = f"<!-- {_TAG} begin: generated, so edits up to the end mark are lost -->\n"
_END = f"<!-- {_TAG} end -->\n"
_MARK = re.compile(
    rb"(?:(?<![^\r\n])|(?<=\A\xef\xbb\xbf))[ \t]*<!-- %s (begin|end)\b[^\r\n]*-->"
    rb"[ \t]*(?:\r*\n|\r|\Z)" % _TAG.encode()
)
_MAX_FILE_BYTES = 16 << 20
_TRIES = 32  # Each call that begins or ends meanwhile can cost one.


async def update_block(
    path: str | os.PathLike[str],
    text: str,
    *,
    inside: str | os.PathLike[str] | None = None,
    create: bool = True,
) -> bool:
    """Make `text` the content of the file's block, and say whether the file changed.

    A symlink is followed, and stays one. The file keeps its mode and its kind of line ending.
    Empty text adds no block. Raises InstructionFileError. A write that has begun is finished
    before a cancellation goes on. Every call removes what a killed one left for this file.

    Args:
        inside: Refuse a path that leads out of this directory, as a cloned repository's link may.
        create: If false, only a block that exists is updated.
    """

    def work() -> bool:
        try:
            target = Path(os.path.realpath(path))
            if inside is not None and not target.is_relative_to(os.path.realpath(inside)):
                raise ValueError(f"it leads out of {inside}")
            remove_leftovers(target, _TAG.encode())
            return _update(target, text, create)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InstructionFileError(f"{path} was not updated: {cause}") from error

    return await run_blocking(work)


async def read_block(path: str) -> str | None:
    """What the file's marks enclose, with LF line ends. None if there is no such file or pair."""

    def work() -> str | None:
        try:
            data = _read(Path(path))[0]
        except (OSError, ValueError):  # `update_block` says why.
            return None
        marks = list(_MARK.finditer(data))
        if len(marks) < 2:
            return None
        inside = data[marks[0].end() : marks[-1].start()]
        return re.sub("\r\n?", "\n", inside.decode(errors="replace"))

    return await run_blocking(work)


async def warnings_for(path: str) -> list[str]:
    """Why the file's block may be shared with others, or not reach an agent whole."""

    def work() -> list[str]:
        try:
            return traps(path, _TAG.encode())
        except OSError as error:
            return [f"{path} could not be checked: {error.strerror}"]

    return await run_blocking(work)


def _update(path: Path, text: str, create: bool) -> bool:
    for _ in range(_TRIES):
        old, status = _read(path)
        new = _spliced(old, text, create)
        if new == old:
            return False
        if status and not os.access(path, os.W_OK):
            raise ValueError("it is read-only")
        if status and status.st_nlink > 1:  # A new file would part it from its other names.
            _overwrite(path, old, new)
            return True
        if replace_staged(path, new, like=status, only_if=partial(_holds, path, old)):
            return True
    raise ValueError("something else keeps writing to it")


def _read(path: Path) -> tuple[bytes, os.stat_result | None]:
    try:
        with open_regular(path) as file:
            status = os.fstat(file.fileno())
            if status.st_size > _MAX_FILE_BYTES:
                raise ValueError("it is larger than 16 MiB")
            return file.read(), status
    except FileNotFoundError:
        return b"", None


def _spliced(old: bytes, text: str, create: bool) -> bytes:
    if b"\0" in old or old.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise ValueError("it is UTF-16 or binary; save it as UTF-8")
    pairs = old.count(b"\r\n")
    endings = {b"\n": old.count(b"\n") - pairs, b"\r\n": pairs, b"\r": old.count(b"\r") - pairs}
    newline = max(endings, key=endings.__getitem__)
    # Without the tag, no text can pass for a mark.
    body = text.replace(_TAG, _TAG.replace(":", " ")).replace("\r\n", "\n")
    body += "\n" if body and not body.endswith("\n") else ""
    block = (_BEGIN + body + _END).encode().replace(b"\n", newline)
    marks = list(_MARK.finditer(old))
    if [mark[1] for mark in marks] == [b"begin", b"end"]:
        return old[: marks[0].start()] + block + old[marks[1].end() :]
    if marks:
        raise ValueError(
            f"it must have one `{_TAG} begin` line and then one `{_TAG} end` line, or neither"
        )
    if not (text and create):
        return old
    gap = b"" if not old else newline if old.endswith((b"\n", b"\r")) else newline * 2
    return old + gap + block


def _overwrite(path: Path, old: bytes, new: bytes) -> None:
    """In place. The file grows first, so that a full disk shows before any old byte is lost."""
    try:
        with open(path, "ab") as file:
            file.write(new[len(old) :])
            file.flush()
            os.fsync(file.fileno())
    except OSError:
        os.truncate(path, len(old))
        raise
    with open(path, "r+b") as file:
        file.write(new)
        file.truncate()


def _holds(path: Path, data: bytes) -> bool:
    return _read(path)[0] == data
