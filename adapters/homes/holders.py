"""Liveness where an agent gives no sign of an open Session, or its sign cannot be read."""

import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from coldsnap.adapters.homes.folders import names_in
from coldsnap.adapters.homes.rows import row_of
from coldsnap.ports._internal.paths import lies_in, names_of
from coldsnap.system.files import read_file, state_folder
from coldsnap.system.lock_table import why_processes_may_be_hidden
from coldsnap.system.processes import RunningProgram, may_have_open, running_programs

REPORTS = "sessions"
"""In a connection's folder: what hooks have said of each Session, with `ended_at` once it ends."""

_QUIET_HOURS = 3
# An agent writes its last rows after it has run the hook.
_CLOSING_SECONDS = 10


class Candidate(NamedTuple):
    """A Session that may be open."""

    session_id: str
    written: float
    """When it was last written or opened, in epoch seconds."""
    cwd: str | None = None
    """Only a process in or below this folder can hold it. None if any can."""
    shows: bool = False
    """A holder in sight would have shown itself, so only one out of sight counts."""


class PossibleHolders:
    """A Session is live while a process of its agent could hold it.

    That ends when its hook reports the end, or it has been quiet for hours. Where processes may be
    out of sight, it is also live for `quiet_for` seconds after a write. All of it blocks.

    Args:
        programs: The lower-case names of the agent's program, script or npm package, without
            an extension.
        files: Lists the files of which a holder keeps one open, if there are such.
    """

    def __init__(
        self,
        programs: Collection[str],
        home: str,
        *,
        quiet_for: float,
        files: Callable[[], Collection[str]] | None = None,
    ) -> None:
        self._files = files
        self._programs = programs
        self._home = home
        self._quiet_for = quiet_for
        self._longest = max(quiet_for, _QUIET_HOURS * 3600)

    def live(self, candidates: Iterable[Candidate], *, hidden: bool = False) -> set[str]:
        """With `hidden`, the caller knows of a holder that may be out of sight."""
        now, reported = time.time(), _reports()
        recent = [
            (each, quiet)
            for each in candidates
            if (active := _last_active(each, reported)) is not None
            and (quiet := max(now - active, 0)) < self._longest
        ]
        if not recent:
            return set()
        hidden = hidden or why_processes_may_be_hidden(self._home) is not None
        live = {each.session_id for each, quiet in recent if hidden and quiet < self._quiet_for}
        rest = [each for each, _ in recent if not each.shows and each.session_id not in live]
        running = self.running() if rest else []
        return live | {s.session_id for s in rest if any(_could_hold(p, s) for p in running)}

    def describe(self, agent: str, *, hidden: bool = False) -> str:
        """The rule, and what it sees now, for `coldsnap doctor`. It follows "a Session"."""
        count = len(self.running())
        text = (
            f"counts as live while a process of {agent} could hold it ({count or 'none'} running), "
            f"until its hook reports the end or it has been quiet for {self._longest / 3600:g} "
            "hours."
        )
        if why := why_processes_may_be_hidden(self._home):
            text += f" Here {why}."
        if why or hidden:
            text += (
                f" With no process in sight, it is live for {self._quiet_for:g} seconds after its "
                "last write (--quiet-for)."
            )
        return text

    def running(self) -> list[RunningProgram]:
        """The processes in sight that could hold any Session of this home."""
        found = running_programs(self._programs)
        if self._files is None or not found:
            return found
        files = self._files()
        return [each for each in found if any(may_have_open(each.pid, path) for path in files)]


def report_name(session_id: str) -> str:
    return sha256(session_id.encode(errors="surrogatepass")).hexdigest()[:32]


def _reports() -> dict[str, Path]:
    """The folder of each file in which hooks say what became of a Session, by the file's name."""
    folders = state_folder().glob(f"*/{REPORTS}")
    return {name: folder for folder in folders for name in names_in(str(folder))}


def _last_active(session: Candidate, reported: dict[str, Path]) -> float | None:
    """None if it has ended. Its hook also reports a resume, which may write nothing."""
    if reported and (name := report_name(session.session_id)) in reported:
        path = reported[name] / name
        with suppress(OSError):
            ended = (row_of(read_file(path)) or {}).get("ended_at")
            if isinstance(ended, int) and session.written < ended / 1000 + _CLOSING_SECONDS:
                return None
            return max(session.written, path.stat().st_mtime)
    return session.written


def _could_hold(process: RunningProgram, session: Candidate) -> bool:
    if process.cwd is None or session.cwd is None:
        return True
    return lies_in([process.cwd], names_of([session.cwd]))
