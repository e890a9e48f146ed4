"""Where Codex keeps its rollouts. Its database is never opened: even reading it creates files."""

import os
import re

from coldsnap.adapters._folders import Listing, LogTree, misnamed, names_in
from coldsnap.adapters._rows import UUID
from coldsnap.ports._internal.paths import absolute

PREFIX = "codex:"
ARCHIVE = "archived_sessions"
LOCKS = "thread-writer-locks"
TITLES = "session_index.jsonl"

# The Session's id, and in a file that a revert began, the rollout's own.
ROLLOUT = re.compile(rf"rollout-[\dT-]{{19}}-({UUID})(?:_({UUID}))?\.jsonl(?:\.zst)?")
_ONLY_IN_A_HOME = re.compile(rf"{ARCHIVE}|{LOCKS}|{TITLES}|state_\d+\.sqlite")


def default_home() -> str:
    return absolute(os.environ.get("CODEX_HOME") or "~/.codex")


def is_home(path: str) -> bool:
    if os.path.basename(os.path.normpath(path)) == ".codex":
        return os.path.isdir(path)
    return any(map(_ONLY_IN_A_HOME.fullmatch, names_in(path))) or any(
        re.fullmatch(r"\d{4}", name) or ROLLOUT.fullmatch(name)
        for name in names_in(f"{path}/sessions")
    )


def rollouts(home: str) -> list[LogTree]:
    return [LogTree(os.path.join(home, folder), _sort) for folder in ("sessions", ARCHIVE)]


def _sort(entries: list[os.DirEntry[str]], _depth: int) -> Listing:
    found = Listing({}, [], [])
    names = {entry.name for entry in entries}
    for entry in entries:
        if named := ROLLOUT.fullmatch(entry.name):
            # Both forms exist while a file is packed or unpacked, and the plain one counts.
            if not (entry.name.endswith(".zst") and entry.name.removesuffix(".zst") in names):
                found.logs.setdefault(PREFIX + named[1], []).append(entry.path)
        elif entry.name.endswith((".jsonl", ".jsonl.zst", ".json")):
            found.strays.append(misnamed(entry.path, "rollout-<time>-<id>.jsonl"))
        elif not entry.is_file():
            found.folders.append(entry.path)
    return found
