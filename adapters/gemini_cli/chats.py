"""Where Gemini CLI's logs lie, and what the two ends of one tell. All of it blocks."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import msgspec

from coldsnap.adapters.homes.folders import FolderLogs, LogTree, misnamed, names_in
from coldsnap.adapters.homes.lines import lines_from_start
from coldsnap.adapters.homes.rows import Picker, Row, may_be_torn, members, row_of, string, time_of
from coldsnap.adapters.homes.settings import JsonFile, SettingsError, SettingsFiles
from coldsnap.ports import CorruptSession, Limits
from coldsnap.ports._internal.paths import absolute
from coldsnap.ports._internal.text import well_formed
from coldsnap.ports.limits import limit_exceeded
from coldsnap.system.files import open_regular, read_start

PREFIX = "gemini-cli:"
SHORT_ID = 8
"""How much of a Session's id its file's name has."""

# Further files of the same minute are numbered.
_MAIN = re.compile(
    r"session-(?P<time>\d{4}-\d\d-\d\dT\d\d-\d\d|\d+)(?:-(?P<number>\d+))??"
    r"-(?P<id>[\w-]{1,8})\.jsonl?"
).fullmatch
_SUBAGENT = re.compile(r"(?P<id>[\w-]+)\.jsonl?").fullmatch
_END = 32 << 10
_DAYS_KEPT = 30.0
_DAYS_IN = {"h": 1 / 24, "d": 1, "w": 7, "m": 30}


def default_home() -> str:
    return absolute(os.path.join(os.environ.get("GEMINI_CLI_HOME") or "~", ".gemini"))


def is_home(path: str) -> bool:
    if os.path.basename(os.path.normpath(path)) == ".gemini":
        return os.path.isdir(path)
    return any(
        any(map(_MAIN, names_in(f"{path}/tmp/{project}/chats")))
        or os.path.exists(f"{path}/tmp/{project}/.project_root")
        for project in names_in(f"{path}/tmp")
    )


def chat_tree(home: str) -> LogTree:
    """It knows logs by the start of their id."""
    return LogTree(os.path.join(home, "tmp"), _sort)


def _sort(entries: list[os.DirEntry[str]], depth: int) -> FolderLogs:
    """`<project>/chats/session-<time>-<short id>.jsonl`, and `.../chats/<parent>/<id>.jsonl`."""
    found = FolderLogs({}, [], [])
    names = {entry.name for entry in entries}
    for entry in sorted(entries, key=_oldest_first):
        if depth == 0:
            if not entry.is_file():
                found.folders.append(os.path.join(entry.path, "chats"))
        elif named := (_MAIN if depth == 2 else _SUBAGENT)(entry.name):
            if f"{entry.name}l" not in names:  # Resuming copies an older `.json`, and leaves it.
                found.logs.setdefault(named["id"][:SHORT_ID], []).append(entry.path)
        elif entry.name.endswith((".json", ".jsonl")):
            found.strays.append(misnamed(entry.path, "session-<time>-<start of id>.jsonl"))
        elif depth == 2 and entry.is_dir():
            found.folders.append(entry.path)
    return found


def _oldest_first(entry: os.DirEntry[str]) -> tuple[str, int, str]:
    named = _MAIN(entry.name)
    return (named["time"], int(named["number"] or 0), entry.name) if named else ("", 0, entry.name)


class Chat(msgspec.Struct, gc=False):
    """One file. A resume can leave one that has no header, and then `id` is None."""

    path: str
    status: os.stat_result
    id: str | None
    created_at: int
    subagent: bool
    title: str | None
    written: int
    """When the conversation last changed, in epoch milliseconds."""


class _Update(msgspec.Struct, gc=False, rename="camel"):
    summary: str | None = None
    memory_scratchpad: Row | None = None
    last_updated: str | None = None


class _Fields(msgspec.Struct, gc=False, rename="camel"):
    session_id: str | None = None
    start_time: str | None = None
    kind: str | None = None
    summary: str | None = None
    timestamp: str | None = None
    update: _Update = msgspec.field(default_factory=_Update, name="$set")


_pick = Picker(_Fields).pick


def read_ends(limits: Limits, path: str, status: os.stat_result) -> Chat | None:
    """None for a file whose first row is still being written."""
    if path.endswith(".json"):
        first, ended, end = _read_bounded(limits, path), True, b""
    else:
        first, ended, end = _first_line_and_end(limits, path, status)
    if (header := _pick(first)) is None:
        if not ended and may_be_torn(first):
            return None
        raise CorruptSession("its first row is not JSON, or not of a log")
    written, title = status.st_mtime_ns // 1_000_000, None
    rows = _last_first(end)
    if (last := next(rows, None)) and _is_afterthought(last.update):
        times = (time_of(row.update.last_updated or row.timestamp) for row in rows)
        written = next(filter(None, times), written)
        title = last.update.summary
    if not title and b'"summary"' in end:
        title = next(filter(None, (row.update.summary for row in _last_first(end))), None)
    subagent = header.kind == "subagent"  # Whose summary is its result.
    title = None if subagent else well_formed(title or header.summary or "") or None
    began = time_of(header.start_time) or written
    return Chat(path, status, header.session_id or None, began, subagent, title, written)


def _is_afterthought(update: _Update) -> bool:
    """A later start adds these to a Session that is closed."""
    return bool(update.summary or update.memory_scratchpad) and not update.last_updated


def _first_line_and_end(
    limits: Limits, path: str, status: os.stat_result
) -> tuple[bytes, bool, bytes]:
    """With whether that line has ended."""
    if status.st_size <= 2 * _END:
        text = read_start(path, status, status.st_size).lstrip()
        first = text[: end if (end := text.find(b"\n")) >= 0 else None]
        if len(first) > limits.max_header_bytes:
            raise limit_exceeded(limits, "max_header_bytes", "a line")
        return first, end >= 0, text
    with open_regular(path) as file:
        starts = lines_from_start(file, limits, limit="max_header_bytes")
        first = next(filter(bytes.strip, starts), b"")
        file.seek(status.st_size - _END)
        return first, True, file.read(_END)


def _last_first(text: bytes) -> Iterator[_Fields]:
    end = len(text) - 1
    while end > 0:
        start = text.rfind(b"\n", 0, end)
        if row := _pick(text[start + 1 : end + 1]):
            yield row
        end = start


def _read_bounded(limits: Limits, path: str) -> bytes:
    with open_regular(path) as file:
        for name in ("max_event_bytes", "max_session_bytes"):
            if os.fstat(file.fileno()).st_size > getattr(limits, name):
                raise limit_exceeded(limits, name, "the log")
        return file.read()


def read_whole(limits: Limits, path: str) -> Row:
    """Older releases kept a Session as one object, with its `messages`."""
    if (whole := row_of(_read_bounded(limits, path))) is None:
        raise CorruptSession("it is not JSON")
    return whole


def read_cwd(path: str, status: os.stat_result) -> str:
    """From a `.project_root`."""
    return read_start(path, status, _END).decode("utf-8-sig", "replace").strip("\r\n")


def read_projects(path: str, status: os.stat_result) -> dict[str, str]:
    """From `projects.json`, the cwd by a folder's name: a slug, or in older releases a hash."""
    if (listed := row_of(read_start(path, status, status.st_size))) is None:
        raise CorruptSession("it is not JSON")
    return {
        name: well_formed(cwd)
        for cwd, slug in members(listed.get("projects")).items()
        for name in (string(slug), sha256(well_formed(cwd).encode()).hexdigest())
    }


def days_kept(home: str) -> float:
    with suppress(SettingsError):
        settings = JsonFile(SettingsFiles(), Path(home, "settings.json"), comments=True)
        retention = members(settings.get("general", "sessionRetention"))
        if retention.get("enabled") is False:
            return float("inf")
        if age := re.fullmatch(r"(\d{1,9})([hdwm])", string(retention.get("maxAge"))):
            return int(age[1]) * _DAYS_IN[age[2]]
    return _DAYS_KEPT
