"""The cause and the remedy for each kind of damage."""

from coldsnap.ports import (
    BackendError,
    CorruptSession,
    LimitExceeded,
    Problem,
    UnsupportedFormat,
)


class Misplaced(CorruptSession):
    """A log's header disagrees with the folders that it lies in."""


_REMEDIES: list[tuple[type[Exception], str]] = [
    (Misplaced, "Move it there, or out of the Session root if it is a copy."),
    (UnsupportedFormat, "coldsnap reads formats v0, v3 and v4. For a newer one, upgrade coldsnap."),
    (LimitExceeded, "Raise that limit if you trust the file and have the memory."),
    (PermissionError, "Run coldsnap as the user who owns the home, or mend the permissions."),
]
_RESTORE = "Restore it from a backup, or move its folder out of the Session root."


def cause_of(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"it cannot be read: {error.strerror or error}"
    return "it does not fit in memory" if isinstance(error, MemoryError) else str(error)


def problem_of(path: str, error: Exception) -> Problem:
    remedy = next((text for kind, text in _REMEDIES if isinstance(error, kind)), _RESTORE)
    return Problem(path=path, cause=cause_of(error), remedy=remedy)


def located(path: str, error: Exception) -> BackendError:
    """The same kind of error, naming the file."""
    kinds = (LimitExceeded, UnsupportedFormat, CorruptSession)
    kind = next((kind for kind in kinds if isinstance(error, kind)), BackendError)
    return kind(f"{path}: {cause_of(error)}")


def stray(path: str, *, link: bool) -> Problem:
    if link:
        cause = "it is a symbolic link, which DSH does not list either"
        return Problem(path=path, cause=cause, remedy="Put the real folder in its place.")
    cause = "it is a stray file: a log lies at <project>/<id>/session[.vN].jsonl[.zstd]"
    return Problem(path=path, cause=cause, remedy="Move it out of the Session root.")


def duplicate(path: str, session_id: str) -> Problem:
    cause = f"another log also has the id {session_id!r}, so neither can be frozen"
    return Problem(path=path, cause=cause, remedy="Keep one, and move the others out.")
