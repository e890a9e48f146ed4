"""Claude Code's list of its running processes, `sessions/<pid>.json`, checked against the system.

An entry outlives `kill -9`, and its pid may since have gone to another process.
"""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC

from coldsnap.adapters.claude_code.transcripts import PREFIX
from coldsnap.adapters.homes.folders import names_in
from coldsnap.adapters.homes.home import OUT_OF_RESOURCES
from coldsnap.adapters.homes.rows import Row, row_of, string
from coldsnap.system.files import read_start
from coldsnap.system.processes import start_time

_LARGEST_ENTRY = 1 << 20
_LARGEST_PID = 2**31 - 1
_LEEWAY = 2  # Seconds, since `ps` rounds.
_SECONDS_TO_1970, _LATEST_FILETIME = 11644473600, 2 * 10**17


@dataclass
class Registry:
    running: set[str] = field(default_factory=set)
    elsewhere: dict[str, float] = field(default_factory=dict)
    """Sessions that were opened where no pid can be checked, and when their entry was written."""
    incomplete: str | None = None
    """Why an open Session may be in neither."""
    unreadable: str | None = None
    """The entry of a running process, which may have any Session open."""


def read_registry(home: str) -> Registry:
    folder, registry = os.path.join(home, "sessions"), Registry()
    try:
        names = os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return Registry(incomplete="the home has no sessions folder that can be read")
    domain = _own_domain()
    for name in names:
        pid, extension = os.path.splitext(name)
        if extension == ".json" and pid.isdecimal():
            _add(registry, os.path.join(folder, name), int(pid), domain)
    return registry


def _add(registry: Registry, path: str, pid: int, own_domain: str) -> None:
    try:
        status = os.stat(path)
        entry = row_of(read_start(path, status, _LARGEST_ENTRY)) or {}
    except FileNotFoundError:
        return
    except OSError as error:
        if error.errno in OUT_OF_RESOURCES:
            raise
        entry = {}
    if not string(entry.get("sessionId")):
        registry.incomplete = f"{path} cannot be read"
        if _exists(pid, {}, None):
            registry.unreadable = path
        return
    session_id, domain = PREFIX + entry["sessionId"], string(entry.get("pidDomain"))
    pid = entry["pid"] if isinstance(entry.get("pid"), int) else pid
    if _is_here(domain, own_domain):
        if _exists(pid, entry, status.st_mtime):
            registry.running.add(session_id)
    elif _runs_in_a_container(entry, domain):
        registry.running.add(session_id)
    else:
        registry.elsewhere[session_id] = max(status.st_mtime, registry.elsewhere.get(session_id, 0))


def _own_domain() -> str:
    """As Claude Code writes it: `linux:<machine id>:pid:[<namespace>]`."""
    machine = namespace = ""
    with suppress(OSError), open("/etc/machine-id", encoding="ascii", errors="replace") as file:
        machine = file.read().strip()
    with suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return f"linux:{machine}:{namespace}"


def _is_here(domain: str, own_domain: str) -> bool:
    if sys.platform == "linux":
        return domain in ("", own_domain)
    if sys.platform == "win32":
        return not domain or domain.startswith("win")
    return not domain.startswith(("linux", "win"))


def _exists(pid: int, entry: Row, written: float | None) -> bool:
    if not 0 < pid <= _LARGEST_PID:
        return False
    if sys.platform != "linux":
        if not (started := start_time(pid)):
            return started is not None
        # One that had the pid when the entry was written wrote it, whatever form its time has.
        if written is None or started <= written + _LEEWAY:
            return True
        stated = _stated_start(entry)  # The clock may have been set back.
        return stated is not None and abs(started - stated) <= _LEEWAY
    try:
        os.kill(pid, 0)  # Sends nothing.
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    try:
        return _is_that_process(str(pid), entry.get("procStart"))
    except OSError:  # There is no /proc, or it hides the process.
        return True


def _stated_start(entry: Row) -> float | None:
    """In epoch seconds, from a Windows FILETIME or from what `ps -o lstart=` prints in UTC."""
    from email.utils import parsedate_to_datetime  # Unlike strptime, it ignores the locale.

    stated = str(entry.get("procStartFt") or entry.get("procStart"))
    if stated.isdecimal():
        return int(stated) / 10**7 - _SECONDS_TO_1970 if int(stated) < _LATEST_FILETIME else None
    with suppress(ValueError):
        return parsedate_to_datetime(stated).replace(tzinfo=UTC).timestamp()
    return None


def _is_that_process(pid: str, started: object) -> bool:
    with open(f"/proc/{pid}/stat", "rb") as file:
        # From field 3 on: the name before it can hold spaces and brackets.
        fields = file.read().rpartition(b")")[2].decode().split()
    return fields[0] not in "ZX" and (not str(started).isdecimal() or fields[19] == str(started))


def _runs_in_a_container(entry: Row, domain: str) -> bool:
    """A namespace below this one shows its processes here, under other pids."""
    for pid in filter(str.isdecimal, names_in("/proc") if entry.get("procStart") else ()):
        with suppress(OSError):
            in_it = domain.endswith(os.readlink(f"/proc/{pid}/ns/pid"))
            if in_it and _is_that_process(pid, entry["procStart"]):
                return True
    return False
