"""The damage that is particular to a DSH home, and the remedies."""

from coldsnap.adapters._problems import Remedies
from coldsnap.ports import CorruptSession, Problem, UnsupportedFormat


class Misplaced(CorruptSession):
    """A log's header disagrees with the folders that it lies in."""


REMEDIES: Remedies = {
    Misplaced: "Move it there, or out of the Session root if it is a copy.",
    UnsupportedFormat: "coldsnap reads formats v0, v3 and v4. For a newer one, upgrade coldsnap.",
    Exception: "Restore it from a backup, or move its folder out of the Session root.",
}


def stray(path: str, *, link: bool) -> Problem:
    if link:
        cause = "it is a symbolic link, which DSH does not list either"
        return Problem(path=path, cause=cause, remedy="Put the real folder in its place.")
    cause = "it is a stray file: a log lies at <project>/<id>/session[.vN].jsonl[.zstd]"
    return Problem(path=path, cause=cause, remedy="Move it out of the Session root.")
