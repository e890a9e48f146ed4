"""Which programs are running. It blocks, and imports psutil only when asked, as that is slow."""

import os
from collections.abc import Collection, Sequence
from pathlib import PureWindowsPath
from typing import NamedTuple

_INTERPRETERS = ("node", "nodejs", "bun", "deno")


class RunningProgram(NamedTuple):
    pid: int
    cwd: str | None
    """None if the system does not say."""


def running_programs(names: Collection[str]) -> list[RunningProgram]:
    """The processes of a program, script or npm package that has one of these lower-case names."""
    import psutil

    found = []
    for pid in psutil.pids():
        try:
            process = psutil.Process(pid)
            about = process.as_dict(["name", "cmdline"])
            if not _names_of(about["name"] or "", about["cmdline"] or []).isdisjoint(names):
                about = process.as_dict(["status", "cwd"])
                if about["status"] != psutil.STATUS_ZOMBIE and pid != os.getpid():
                    found.append(RunningProgram(pid, about["cwd"] or None))
        except psutil.NoSuchProcess:
            continue
    return found


def _names_of(name: str, arguments: Sequence[str]) -> set[str]:
    # A Windows path takes either separator.
    paths = [PureWindowsPath(each.lower()) for each in (name, *arguments)]
    names = {path.stem for path in paths[:2]}
    if not names.isdisjoint(_INTERPRETERS):
        for script in paths[2:]:  # Which one is the script, only the interpreter knows.
            if not str(script).startswith("-"):
                names.add(script.stem)
                if "node_modules" in script.parts:
                    names.update(script.parts[script.parts.index("node_modules") :])
    return names
