"""Damage to a source's files, each with its cause and its remedy."""

import errno
import os
from collections.abc import Mapping

from coldsnap.ports import BackendError, CorruptSession, LimitExceeded, Problem, UnsupportedFormat

DESKTOP_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")
# These say that this process is in trouble, not that a file is.
OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)

Remedies = Mapping[type[Exception], str]
"""The first that fits is given, so the last is for `Exception`."""

_GENERAL: Remedies = {
    LimitExceeded: "Raise that limit if you trust the file and have the memory.",
    PermissionError: "Run coldsnap as the user who owns the home, or mend the permissions.",
}


class Damage:
    """What one scan left out. A damaged file hides no other."""

    def __init__(self, remedies: Remedies) -> None:
        self.problems: list[Problem] = []
        self.first_error: BackendError | None = None
        self._remedies = remedies

    def pass_over(self, path: str, error: Exception) -> None:
        if isinstance(error, OSError) and error.errno in OUT_OF_RESOURCES:
            raise error
        if isinstance(error, FileNotFoundError) and not os.path.islink(path):
            return  # Deleted since it was listed.
        remedies = {**_GENERAL, **self._remedies}
        remedy = next(text for kind, text in remedies.items() if isinstance(error, kind))
        self.problems.append(Problem(path=path, cause=_cause_of(error), remedy=remedy))
        self.first_error = self.first_error or located(path, error)


def located(path: str, error: Exception) -> BackendError:
    """The same kind of error, naming the file."""
    kinds = (LimitExceeded, UnsupportedFormat, CorruptSession)
    kind = next((kind for kind in kinds if isinstance(error, kind)), BackendError)
    return kind(f"{path}: {_cause_of(error)}")


def duplicate(path: str, session_id: str) -> Problem:
    cause = f"another log also has the id {session_id!r}, so neither can be frozen"
    return Problem(path=path, cause=cause, remedy="Keep one, and move the others out.")


def _cause_of(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"it cannot be read: {error.strerror or error}"
    return "it does not fit in memory" if isinstance(error, MemoryError) else str(error)
