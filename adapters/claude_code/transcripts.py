"""Where transcripts lie, and a Snapshot from the two ends of one, since it has no header."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

import msgspec

from coldsnap.adapters.homes.folders import FolderLogs, LogTree, misnamed, names_in
from coldsnap.adapters.homes.home import checkpoint
from coldsnap.adapters.homes.lines import Lines
from coldsnap.adapters.homes.rows import (
    UUID,
    Picker,
    looks_human,
    may_be_torn,
    release_of,
    row_of,
    time_of,
)
from coldsnap.ports import (
    BackendError,
    CorruptSession,
    Limits,
    SessionHeader,
    Snapshot,
    UnsupportedFormat,
)
from coldsnap.ports._internal import jsontext
from coldsnap.ports._internal.paths import absolute
from coldsnap.ports._internal.text import well_formed
from coldsnap.ports._internal.values import bulk_builder
from coldsnap.system.files import open_regular, read_start
from coldsnap.system.stamps import revision_of

PREFIX = "claude-code:"
SUBAGENT = "agent-"

_TRANSCRIPT = re.compile(rf"(?:{UUID}|{SUBAGENT}[\w.@-]+)\.jsonl").fullmatch
_UNSAFE = re.compile("[^A-Za-z0-9]")
_LONGEST_NAME = 200

# Claude Code repeats its labels so that they stay this near to the end.
_END = 64 << 10
_DAYS_KEPT = 30
_FIRST_WITH_REGISTRY = (2, 1, 139)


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


def transcript_tree(home: str) -> LogTree:
    return LogTree(os.path.join(home, "projects"), _sort)


def _sort(entries: list[os.DirEntry[str]], depth: int) -> FolderLogs:
    """`<project>/<uuid>.jsonl`, and `<project>/<uuid>/subagents/**/agent-<id>.jsonl`."""
    found = FolderLogs({}, [], [])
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


class Transcript(msgspec.Struct, gc=False):
    path: str
    snapshot: Snapshot
    written: float
    owner: str
    """The Session whose process writes it: itself, or a subagent's parent."""
    registers: bool
    """Its last writer was a release that lists its open Sessions."""
    first_row: str | None
    """The id of its first row, which a copy keeps."""
    backgrounded: bool


class _Fields(msgspec.Struct, gc=False, rename="camel"):
    type: str | None = None
    uuid: str | None = None
    entrypoint: str | None = None
    session_kind: str | None = None
    timestamp: str | float | None = None
    cwd: str | None = None
    version: str | int | None = None
    session_id: str | None = None
    custom_title: str | None = None
    ai_title: str | None = None
    relocated_cwd: str | None = None


_pick = Picker(_Fields).pick
_build_header, _build_snapshot = bulk_builder(SessionHeader), bulk_builder(Snapshot)


def read_ends(limits: Limits, path: str, status: os.stat_result) -> Transcript | None:
    """None for a file in which nothing has been said."""
    if whole := status.st_size <= 2 * _END:
        ends = read_start(path, status, status.st_size)
    else:
        head = read_start(path, status, _END)
        with open_regular(path) as file:
            file.seek(status.st_size - _END)
            tail = file.read(_END)
        ends = head[: head.rfind(b"\n") + 1] + tail.partition(b"\n")[2]

    first = _first_fields(_split(ends) if whole else _split(head))
    if not whole and not (first.cwd and first.timestamp):  # A long prompt comes before them.
        first = _first_fields(_all_lines(path, limits))
    if not (first.cwd or first.timestamp):
        _require_nothing_said(_all_lines(path, limits))
        return None

    name = name_of(path)
    subagent = name.startswith(SUBAGENT)
    cwd = _last_move(_rows_with(b'"relocated"', ends)) or first.cwd
    if cwd and not (whole or subagent) and _may_have_moved(path, cwd, tail):
        moves = [_pick(line) for line in _all_lines(path, limits) if b'"relocated"' in line]
        cwd = _last_move(filter(None, reversed(moves))) or cwd
    last = next((row for row in _rows_with(b'"version"', ends) if row.cwd), first)
    prompted = next((row for row in _rows_with(b'"entrypoint"', ends) if row.entrypoint), first)
    header = {
        "id": PREFIX + name,
        "created_at": time_of(first.timestamp) or 0,
        "cwd": cwd,
        "subagent": subagent,
    }
    snapshot = {
        "header": _build_header(header),
        "revision": revision_of(status),
        "modified_at": status.st_mtime_ns // 1_000_000,
        "title": _title(ends),
        "archived": False,
        # A person may take over what a program began, and the other way round.
        "automated": all((row.entrypoint or "").startswith("sdk-") for row in (first, prompted)),
    }
    owner = PREFIX + (first.session_id or name if subagent else name)
    registers = release_of(last.version) >= _FIRST_WITH_REGISTRY
    backgrounded = "bg" in (first.session_kind, last.session_kind)
    return Transcript(
        path, _build_snapshot(snapshot), status.st_mtime, owner, registers, first.uuid, backgrounded
    )


def days_kept(home: str) -> float:
    """How long after its last write Claude Code deletes a transcript."""
    days = None
    with suppress(OSError, BackendError), open_regular(f"{home}/settings.json") as file:
        days = (row_of(file.read(1 << 20)) or {}).get("cleanupPeriodDays")
    return days if isinstance(days, int | float) else _DAYS_KEPT


def _split(text: bytes) -> Iterator[bytes]:
    """Lazily, since the first lines are nearly always enough."""
    start = 0
    while (end := text.find(b"\n", start)) >= 0:
        yield text[start:end]
        start = end + 1
    yield text[start:]


def _all_lines(path: str, limits: Limits) -> Iterator[bytes]:
    with open_regular(path) as file:
        lines = Lines(file, limits, checkpoint)
        yield from chain.from_iterable(lines)
        yield lines.unfinished


def _first_fields(lines: Iterable[bytes]) -> _Fields:
    """The first row that has a cwd, with the first timestamp of any row."""
    found = _Fields()
    for line in lines:
        if (row := _pick(line)) is not None:
            timestamp = found.timestamp or row.timestamp
            if row.cwd and not found.cwd:
                found = row
            found.timestamp = timestamp
            if found.cwd and timestamp:
                break
    return found


def _require_nothing_said(lines: Iterable[bytes]) -> None:
    broken = False
    for line in lines:
        if broken:  # Only the last line can be a write in progress.
            raise CorruptSession("it is not JSON lines in UTF-8")
        if looks_human(row := row_of(line)):
            raise UnsupportedFormat("it has a human's messages, but no row with a cwd or a time")
        broken = row is None and bool(line.strip())
    if broken and not may_be_torn(line):
        raise CorruptSession("it is not JSON lines in UTF-8")


def _rows_with(word: bytes, text: bytes) -> Iterator[_Fields]:
    """Last first. Each is parsed whole, because nested objects reuse the same keys."""
    start = len(text)
    while (found := text.rfind(word, 0, start)) >= 0:
        start, end = text.rfind(b"\n", 0, found) + 1, text.find(b"\n", found)
        if (row := _pick(text[start:end] if end >= 0 else text[start:])) is not None:
            yield row


def _last_move(rows: Iterable[_Fields]) -> str | None:
    return next((row.relocated_cwd for row in rows if row.type == "relocated"), None)


def _may_have_moved(path: str, cwd: str, tail: bytes) -> bool:
    """A process that was killed can leave its last move far from both ends."""
    return jsontext.encode(cwd) not in tail and not lies_in_project_of(path, cwd)


def _title(text: bytes) -> str | None:
    custom = generated = None
    for row in _rows_with(b'-title"', text):
        if row.type == "custom-title" and custom is None:
            custom = row.custom_title or ""
        elif row.type == "ai-title":
            generated = generated or row.ai_title
        if custom:
            break
    return well_formed(custom or generated or "") or None
