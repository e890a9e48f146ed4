"""Which Sessions are live: those whose lock is held, or that may be and were written lately."""

import os
import time
from collections.abc import Callable, Collection, Mapping

from coldsnap.adapters.dsh import layout
from coldsnap.adapters.dsh.folders import Folders
from coldsnap.adapters.dsh.scan import Log
from coldsnap.system.lock_table import held_locks


def live_sessions(
    folders: Folders,
    session_ids: Collection[str],
    *,
    locks_visible: bool,
    listed: Mapping[str, Log],
    quiet_for: float,
    checkpoint: Callable[[], None],
) -> set[str]:
    """`listed`, by folder, saves looking up again which format each Session has."""
    held = held_locks()
    lock_tells_all = locks_visible and held is not None
    recent = time.time() - quiet_for
    live = set()
    for count, (session_id, folder) in enumerate(folders.of(session_ids)):
        if count % 64 == 0:
            checkpoint()
        takes_lock = (log := listed.get(folder)) is not None and log.version > 0
        must_guess = quiet_for and not (lock_tells_all and takes_lock)
        try:
            if (held is not None and held.holds(f"{folder}/{layout.LOCK_NAME}")) or (
                must_guess and _may_be_in_use(folder, recent, lock_tells_all)
            ):
                live.add(session_id)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError:
            live.add(session_id)  # Doubt never reads as idle.
    return live


def _may_be_in_use(folder: str, recent: float, lock_tells_all: bool) -> bool:
    names = os.listdir(folder)
    version, logs = layout.newest_logs(*names)
    if lock_tells_all and version != 0:  # Writers of v0 take no lock.
        return False
    files = [*logs, layout.LOCK_NAME] if layout.LOCK_NAME in names else logs
    return any(os.stat(f"{folder}/{name}").st_mtime > recent for name in files)
