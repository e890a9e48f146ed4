"""Who has a Session open, seen without trying its lock: a busy lock fails the user's resume."""

import os
import stat
import sys
from contextlib import suppress
from typing import NamedTuple

from coldsnap.adapters.codex.rollouts import LOCKS, PREFIX, ROLLOUT
from coldsnap.adapters.homes.folders import names_in
from coldsnap.adapters.homes.home import OUT_OF_RESOURCES, checkpoint
from coldsnap.system.lock_table import held_locks, why_locks_may_be_hidden


class Writers(NamedTuple):
    locked: set[str]
    """The ids of Sessions."""
    opened: dict[str, float]
    """When the file of each Session's lock was made, held or not."""
    unsure: set[str]
    """Those of them whose lock may be held although it does not show."""
    appending: dict[str, list[os.stat_result]]
    """The rollouts, of any home, that are open for writing. Old releases take no lock."""
    hidden: str | None
    """Why any writer may be in neither."""
    files_hidden: bool
    """Codex may not show its open files, so one that takes no lock may be missed."""


def find_writers(home: str) -> Writers:
    appending, unseen = _appending(os.stat(home).st_uid) if names_in("/proc/self") else ({}, True)
    hidden, held = why_locks_may_be_hidden(home), held_locks()
    locked, opened, unsure = set(), {}, set()
    try:
        names = os.listdir(folder := os.path.join(home, LOCKS))
    except (FileNotFoundError, NotADirectoryError):
        names = []
    except PermissionError:
        names, hidden, unseen = [], f"{LOCKS} cannot be read", True
    for name in names:
        path, session_id = os.path.join(folder, name), PREFIX + name.removesuffix(".lock")
        try:
            opened[session_id] = os.stat(path).st_mtime
            if held is not None and held.holds(path):
                locked.add(session_id)
            elif held is None or sys.platform == "win32":  # Its kind of lock there is unconfirmed.
                unsure.add(session_id)
        except FileNotFoundError:  # A clean exit deletes it.
            pass
        except PermissionError:
            hidden = f"{LOCKS} cannot be read"
            unsure.add(session_id)
        except OSError as error:  # As on a disk that answers no question about locks.
            if error.errno in OUT_OF_RESOURCES:
                raise
            unsure.add(session_id)
    return Writers(locked, opened, unsure, appending, hidden, unseen)


def _appending(owner: int) -> tuple[dict[str, list[os.stat_result]], bool]:
    files: dict[str, list[os.stat_result]] = {}
    unseen = False
    for pid in filter(str.isdecimal, names_in("/proc")):
        checkpoint()
        try:
            for descriptor in os.listdir(f"/proc/{pid}/fd"):
                link = f"/proc/{pid}/fd/{descriptor}"
                with suppress(FileNotFoundError):
                    named = ROLLOUT.search(os.readlink(link))
                    if named and os.lstat(link).st_mode & stat.S_IWUSR:
                        files.setdefault(PREFIX + named[1], []).append(os.stat(link))
        except PermissionError:
            unseen = unseen or _is_codex_of(pid, owner)
        except OSError as error:
            if error.errno in OUT_OF_RESOURCES:
                raise
    return files, unseen


def _is_codex_of(pid: str, owner: int) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/comm", "rb") as name:
        return name.read().startswith(b"codex") and os.stat(f"/proc/{pid}").st_uid in (0, owner)
    return False
