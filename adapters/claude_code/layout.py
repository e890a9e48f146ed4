"""Where Claude Code keeps its transcripts."""

import os
import re

from coldsnap.adapters._folders import Listing, LogTree, misnamed, names_in
from coldsnap.adapters._rows import UUID
from coldsnap.ports._internal.paths import absolute

PREFIX = "claude-code:"
SUBAGENT = "agent-"

_TRANSCRIPT = re.compile(rf"(?:{UUID}|{SUBAGENT}[\w.@-]+)\.jsonl").fullmatch
_UNSAFE = re.compile("[^A-Za-z0-9]")
_LONGEST_NAME = 200


def default_home() -> str:
    return absolute(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude")


def is_home(path: str) -> bool:
    if os.path.basename(os.path.normpath(path)) == ".claude":
        return os.path.isdir(path)
    projects = f"{path}/projects"
    if os.path.isdir(projects) and os.path.exists(f"{path}/.claude.json"):
        # A user's own folder can have both too, but then has the home in it.
        return not os.path.isdir(f"{path}/.claude")
    return any(
        project.startswith("-") or any(map(_TRANSCRIPT, names_in(f"{projects}/{project}")))
        for project in names_in(projects)
    )


def name_of(path: str) -> str:
    """The id that Claude Code knows this transcript by."""
    return path[path.rfind(os.sep) + 1 : -len(".jsonl")]


def lies_in_project_of(path: str, cwd: str) -> bool:
    """A project's name has a dash for each UTF-16 unit of its cwd that is no letter or digit."""
    name = _UNSAFE.sub(lambda found: "--" if found[0] > "\uffff" else "-", cwd)
    return os.path.basename(os.path.dirname(path))[:_LONGEST_NAME] == name[:_LONGEST_NAME]


def transcripts(home: str) -> LogTree:
    return LogTree(os.path.join(home, "projects"), _sort)


def _sort(entries: list[os.DirEntry[str]], depth: int) -> Listing:
    """`<project>/<uuid>.jsonl`, and `<project>/<uuid>/subagents/**/agent-<id>.jsonl`."""
    found = Listing({}, [], [])
    for entry in entries:
        if depth == 0:
            if not entry.is_file():
                found.folders.append(entry.path)
        elif _TRANSCRIPT(entry.name) and (depth == 1 or entry.name.startswith(SUBAGENT)):
            found.logs[PREFIX + name_of(entry.name)] = [entry.path]
        elif depth > 1:
            if entry.is_dir(follow_symlinks=False):
                found.folders.append(entry.path)
        elif entry.name.endswith(".jsonl"):
            found.strays.append(misnamed(entry.path, "<uuid>.jsonl"))
        elif entry.is_dir():
            found.folders.append(os.path.join(entry.path, "subagents"))
    return found
