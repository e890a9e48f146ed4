"""Keeping one marked block in an agent's instruction file, and every other byte as it is."""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from coldsnap.adapters._files import open_regular
from coldsnap.ports.review_errors import InstructionFileError
from coldsnap.ports.threads import run_blocking

__all__ = ["update_block"]

_TAG = "coldsnap:memory"
_BEGIN = f"<!-- {_TAG} begin: generated, so edits up to the end mark are lost -->\n"
_END = f"<!-- {_TAG} end -->\n"
_MARK = re.compile(
    rb"(?:^|(?<=\A\xef\xbb\xbf))[ \t]*<!-- %s (begin|end)\b[^\n]*-->[ \t\r]*(?:\n|\Z)"
    % _TAG.encode(),
    re.MULTILINE,
)
_MAX_FILE_BYTES = 16 << 20
_TRIES = 5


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
    before a cancellation goes on.

    Args:
        inside: Refuse a path that leads out of this directory, as a cloned repository's link may.
        create: If false, only a block that exists is updated.
    """

    def work() -> bool:
        try:
            target = Path(os.path.realpath(path))
            if inside is not None and not target.is_relative_to(os.path.realpath(inside)):
                raise ValueError(f"it leads out of {inside}")
            return _update(target, text, create)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InstructionFileError(f"{path} was not updated: {cause}") from error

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
        if _replace(path, old, new, status):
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
    newline = b"\r\n" if old.count(b"\r\n") * 2 > old.count(b"\n") else b"\n"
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
    gap = b"" if not old else newline if old.endswith(b"\n") else newline * 2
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


def _replace(path: Path, old: bytes, new: bytes, status: os.stat_result | None) -> bool:
    """Atomically, unless the file was edited in the meantime."""
    temporary = path.with_name(f".coldsnap-{os.urandom(6).hex()}.tmp")
    descriptor = os.open(
        temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if status else 0o666
    )
    try:
        with open(descriptor, "wb") as file:
            file.write(new)
            file.flush()
            if status:
                with suppress(PermissionError):
                    os.fchown(descriptor, status.st_uid, status.st_gid)
                os.fchmod(descriptor, stat.S_IMODE(status.st_mode))
            os.fsync(descriptor)
        if _read(path)[0] != old:
            return False
        os.replace(temporary, path)
        return True
    finally:
        temporary.unlink(missing_ok=True)
