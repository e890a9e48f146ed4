"""Starting programs, and writing their command lines for others to start."""

import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path


def python_module(name: str) -> list[str]:
    """Runs it in this installation, whatever the PATH, the cwd and a project's PYTHONPATH hold."""
    return [sys.executable, "-E", "-P", "-m", name]


def command_line(arguments: Sequence[str]) -> str:
    """For the system's shell."""
    if sys.platform == "win32":  # Forward slashes suit both cmd and Git Bash.
        return subprocess.list2cmdline([each.replace("\\", "/") for each in arguments])
    return shlex.join(arguments)


def arguments_of(line: str) -> list[str]:
    """The reverse of `command_line`. Nothing for a line whose quotes do not match."""
    try:
        return shlex.split(line)
    except ValueError:
        return []


def start_detached(arguments: Sequence[str], log: Path) -> None:
    """The program outlives its caller's terminal, and holds none of its pipes or folders open."""
    flags = 0
    if sys.platform == "win32":
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
    with log.open("wb") as output:
        subprocess.Popen(
            arguments,
            cwd=log.parent,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            creationflags=flags,
        )
