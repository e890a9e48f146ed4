"""Starting programs, writing their command lines, and seeing which run. All of it blocks.

psutil is imported only when it is needed, because that is slow.
"""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import NamedTuple, TypeVar

Answer = TypeVar("Answer")

_BATCH = (".cmd", ".bat")
_INTERPRETERS = ("node", "nodejs", "bun", "deno")


class RunningProgram(NamedTuple):
    pid: int
    cwd: str | None
    """None if the system does not say."""


def python_module(name: str) -> list[str]:
    """Runs it in this installation, whatever the PATH, the cwd and a project's PYTHONPATH hold."""
    return [sys.executable, "-E", "-P", "-m", name]


def quote(word: str) -> str:
    """For the system's shell."""
    if sys.platform == "win32":  # Forward slashes suit both cmd and Git Bash.
        word = word.replace("\\", "/").replace('"', '\\"')
        return word if re.fullmatch(r"[\w:./-]+", word) else f'"{word}"'
    return shlex.quote(word)


def command_line(arguments: Sequence[str]) -> str:
    """For the system's shell. On Windows that may be PowerShell, cmd or Git Bash."""
    line = " ".join(map(quote, arguments))
    # PowerShell takes a line that starts with a quote for a text, so the drive goes before it.
    return re.sub(r'^"([A-Za-z]:|/)', r'\1"', line)


def arguments_of(line: str) -> list[str]:
    """The reverse of `command_line`. Nothing for a line whose quotes do not match."""
    try:
        return shlex.split(line)
    except ValueError:
        return []


def find_program(name: str) -> str | None:
    """Its absolute path, if it is on the PATH."""
    if sys.platform == "win32":  # There, `which` looks in the cwd first, which may be anybody's.
        folders = filter(os.path.isabs, os.get_exec_path())
        paths = (os.path.join(each, name + end) for each in folders for end in (".exe", *_BATCH))
        return next(filter(os.path.isfile, paths), None)
    from shutil import which  # Too slow for a hook.

    return (path := which(name)) and os.path.abspath(path)


def command_of(program: str) -> list[str]:
    """What starts it. A batch file, such as npm installs, would misread quotes, `&` and `%`."""
    if not program.lower().endswith(_BATCH):
        return [program]
    folder, text = os.path.dirname(program), Path(program).read_text("utf-8", "replace")
    node = os.path.join(folder, "node.exe")
    node = node if os.path.isfile(node) else find_program("node") or "node"
    # The last command that passes its arguments on.
    last = re.split(r"[&\n]", text.rpartition("%*")[0])[-1].lstrip("@ ")
    words = [word.strip('"') for word in re.findall(r'"[^"]*"|\S+', last)]
    words = [re.sub(r"%dp0%\\?|%~dp0\\?", lambda _: folder + os.sep, word) for word in words]
    words = [node if word in ("%_prog%", "node") else word for word in words]
    if not words or words[0].lower().endswith(_BATCH) or any("%" in word for word in words):
        raise OSError(f"it is not clear what {program} starts; put the program itself on the PATH")
    return words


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


def running_programs(names: Collection[str]) -> list[RunningProgram]:
    """The processes of a program, script or npm package that has one of these lower-case names."""
    import psutil

    def ask(question: Callable[[], Answer]) -> Answer | None:
        with suppress(psutil.Error, OSError):  # One refusal must not hide the other answers.
            return question()
        return None

    found = []
    for pid in set(psutil.pids()) - {os.getpid()}:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            own = _names_of(ask(process.name) or "", ask(process.cmdline) or [])
            if not own.isdisjoint(names) and ask(process.status) != psutil.STATUS_ZOMBIE:
                found.append(RunningProgram(pid, ask(process.cwd) or None))
    return found


def may_have_open(pid: int, path: str) -> bool:
    """True also where the system does not say."""
    import psutil

    try:
        if sys.platform == "linux":  # These lead to a file even if it has another path there.
            held = [f"/proc/{pid}/fd/{each}" for each in os.listdir(f"/proc/{pid}/fd")]
        else:
            held = [each.path for each in psutil.Process(pid).open_files()]
        for each in held:
            with suppress(FileNotFoundError):  # Closed meanwhile.
                if os.path.samefile(each, path):
                    return True
    except (psutil.Error, OSError):
        return psutil.pid_exists(pid)
    return False


def _names_of(name: str, arguments: Sequence[str]) -> set[str]:
    # A Windows path takes either separator.
    names = {PureWindowsPath(each.lower()).stem for each in (name, *arguments[:1])}
    if not names.isdisjoint(_INTERPRETERS):
        # Which one is the script, only the interpreter knows.
        for script in (PureWindowsPath(each.lower()) for each in arguments[1:]):
            if not str(script).startswith("-"):
                names.add(script.stem)
                if "node_modules" in script.parts:
                    names.update(script.parts[script.parts.index("node_modules") :])
    return names


def start_time(pid: int) -> float | None:
    """In epoch seconds. None if no such process runs, and 0 if the system does not say."""
    import psutil

    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else process.create_time()
    except psutil.NoSuchProcess:
        return None
    except psutil.AccessDenied:
        return 0
