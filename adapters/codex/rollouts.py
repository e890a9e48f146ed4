"""Where rollouts lie, their headers and titles, and a Session's own rows from all its files.

Codex's database is never opened: even reading it creates files.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, pairwise, takewhile
from typing import Any

import msgspec

from coldsnap.adapters.homes.folders import FolderLogs, LogTree, misnamed, names_in
from coldsnap.adapters.homes.home import checkpoint
from coldsnap.adapters.homes.lines import Lines, LogChanged, lines_from_start, open_log
from coldsnap.adapters.homes.rows import (
    UUID,
    JsonRows,
    Picker,
    Row,
    may_be_torn,
    members,
    row_of,
    string,
    time_of,
)
from coldsnap.ports import BackendError, CorruptSession, Limits, UnsupportedFormat
from coldsnap.ports._internal.paths import absolute
from coldsnap.ports._internal.text import well_formed
from coldsnap.system.files import open_regular, read_start
from coldsnap.system.stamps import stamp_of

PREFIX = "codex:"
ARCHIVE = "archived_sessions"
LOCKS = "thread-writer-locks"
TITLES = "session_index.jsonl"

# The Session's id, and in a file that a revert began, the rollout's own.
ROLLOUT = re.compile(rf"rollout-[\dT-]{{19}}-({UUID})(?:_({UUID}))?\.jsonl(?:\.zst)?")
_ONLY_IN_A_HOME = re.compile(rf"{ARCHIVE}|{LOCKS}|{TITLES}|state_\d+\.sqlite")

_USUAL_HEADER = 32 << 10
_SAID = ("/payload/message", "/payload/content/text", "/payload/item/content/text")


def default_home() -> str:
    return absolute(os.environ.get("CODEX_HOME") or "~/.codex")


def is_home(path: str) -> bool:
    if os.path.basename(os.path.normpath(path)) == ".codex":
        return os.path.isdir(path)
    return any(map(_ONLY_IN_A_HOME.fullmatch, names_in(path))) or any(
        re.fullmatch(r"\d{4}", name) or ROLLOUT.fullmatch(name)
        for name in names_in(f"{path}/sessions")
    )


def rollout_trees(home: str) -> list[LogTree]:
    return [LogTree(os.path.join(home, folder), _sort) for folder in ("sessions", ARCHIVE)]


def _sort(entries: list[os.DirEntry[str]], _depth: int) -> FolderLogs:
    found = FolderLogs({}, [], [])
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


class OlderFormat(UnsupportedFormat):
    """A rollout that names no cwd, and dates no row."""


class Base(msgspec.Struct, gc=False):
    """What comes before a file: the start of another, named by its rollout id."""

    thread_id: str
    end_byte_offset: int


class Meta(msgspec.Struct, gc=False):
    id: str
    timestamp: str | None = None
    cwd: str | None = None
    source: Any = None
    git: Any = None
    cli_version: str | None = None
    history_base: Base | None = None
    forked_from_id: str | None = None
    forked_from_ordinal_exclusive: int | None = None
    subagent_history_start_ordinal: int | None = None


class _FirstRow(msgspec.Struct, gc=False):
    type: str
    payload: Meta
    timestamp: str | None = None


class Rollout(msgspec.Struct, gc=False, eq=False):
    """One file of a Session. The first has the Session's id, and each revert begins another."""

    path: str
    status: os.stat_result
    id: str
    created_at: int
    meta: Meta


_pick = Picker(_FirstRow).pick


def read_header(limits: Limits, path: str, status: os.stat_result) -> Rollout | None:
    """None for a file whose first line is still being written, or never was."""
    if (line := _first_line(limits, path, status)) is None:
        return None
    row = _pick(line)
    if row is None and row_of(line) is None:
        raise CorruptSession("its first line is not JSON in UTF-8")
    if row is None and {"id", "timestamp", "type"}.difference(row_of(line) or ()) == {"type"}:
        raise OlderFormat("an older Codex wrote it, before rollouts had a session_meta row")
    if row is None or row.type != "session_meta":
        raise UnsupportedFormat("its first line is not a session_meta row of a known form")
    named = ROLLOUT.fullmatch(os.path.basename(path))
    if named is None or named[1] != row.payload.id:
        raise CorruptSession(f"its header has the id {row.payload.id!r}, but its name another")
    created_at = time_of(row.payload.timestamp or row.timestamp) or 0
    return Rollout(path, status, named[2] or named[1], created_at, row.payload)


def _first_line(limits: Limits, path: str, status: os.stat_result) -> bytes | None:
    zstd = path.endswith(".zst")
    start = b"" if zstd else read_start(path, status, min(_USUAL_HEADER, limits.max_header_bytes))
    if (end := start.find(b"\n")) > 1:
        return start[:end]
    with open_regular(path) as file:
        lines = lines_from_start(file, limits, zstd=zstd, limit="max_header_bytes")
        line = next(filter(bytes.strip, lines), None)
    if line is None and (zstd or not may_be_torn(start)):
        raise CorruptSession("it has no whole first line of JSON")
    return line


def read_ancestors(limits: Limits, path: str, _: os.stat_result) -> set[str]:
    """An old fork begins with their headers, after its own."""
    with open_regular(path) as file:
        lines = lines_from_start(file, limits, zstd=path.endswith(".zst"), limit="max_event_bytes")
        headers = takewhile(lambda row: row and row.type == "session_meta", map(_pick, lines))
        return {row.payload.id for row in islice(headers, 1, None) if row}


def read_titles(limits: Limits, path: str, _: os.stat_result) -> dict[str, str]:
    with open_regular(path) as file:
        return {
            PREFIX + string(row.get("id")): well_formed(string(row.get("thread_name")))
            for row in JsonRows(Lines(file, limits, checkpoint), limits)
        }


def read_paste(home: str, limits: Limits, path: str) -> str | None:
    """Only from the home's `attachments`, whatever a log names. The home may have been moved."""
    _, found, name = path.replace("\\", "/").rpartition("/attachments/")
    folder = os.path.join(os.path.realpath(home), "attachments", "")
    with suppress(OSError, ValueError, BackendError):
        if found and (real := os.path.realpath(folder + name)).startswith(folder):
            with open_regular(real) as file:
                if os.fstat(file.fileno()).st_size <= limits.max_event_bytes:
                    return file.read().decode("utf-8-sig", "replace")
    return None


class SessionRows:
    """`rollouts` are the files of one Session, oldest first. Another Session's are never read."""

    def __init__(self, rollouts: Sequence[Rollout], limits: Limits) -> None:
        self.damage: CorruptSession | None = None
        """Afterwards: a line that was passed over."""
        self._rollouts = rollouts
        self._limits = limits
        self._size = 0

    def __iter__(self) -> Iterator[Row]:
        chain = self._chain()
        meta, self._size = chain[-1][0].meta, 0
        first_own = max(
            meta.forked_from_ordinal_exclusive or 0, meta.subagent_history_start_ordinal or 0
        )
        for rollout, stop in chain:
            for row in self._rows(rollout, stop):
                if not (isinstance(ordinal := row.get("ordinal"), int) and ordinal < first_own):
                    yield row
                del row  # Or two copies of a long prompt are held at once.

    def _chain(self) -> list[tuple[Rollout, int | None]]:
        """Each file, and how much of it was not reverted."""
        unused = {rollout.id: rollout for rollout in self._rollouts}
        rollout = unused.pop(self._current().id)
        chain: list[tuple[Rollout, int | None]] = [(rollout, None)]
        while (base := rollout.meta.history_base) is not None:
            if base.thread_id not in unused:
                # Ids rise with time, so a file from before the Session is an ancestor's.
                if rollout.id == rollout.meta.id or base.thread_id < rollout.meta.id:
                    break
                raise CorruptSession(f"its earlier turns are in a missing file, {base.thread_id}")
            rollout = unused.pop(base.thread_id)
            chain.append((rollout, max(base.end_byte_offset, 0)))
        return chain[::-1]

    def _current(self) -> Rollout:
        """The newest, unless a crash cut its revert short and Codex went on with the one before."""
        for newer, older in pairwise(reversed(self._rollouts)):
            if any(self._turn_starts(newer)):
                return newer
            if not any(time > newer.created_at for time in self._turn_starts(older)):
                return newer
        return self._rollouts[0]

    def _turn_starts(self, rollout: Rollout) -> Iterator[int]:
        self._size = 0
        for row in self._rows(rollout, None):
            if members(row.get("payload")).get("type") == "task_started":
                yield time_of(row.get("timestamp")) or 0

    def _rows(self, rollout: Rollout, stop: int | None) -> Iterator[Row]:
        zstd, name = rollout.path.endswith(".zst"), os.path.basename(rollout.path)
        with open_log(rollout.path) as (file, status):
            if stamp_of(status) != stamp_of(rollout.status):
                raise LogChanged("it changed while it was read")
            lines = Lines(file, self._limits, checkpoint, zstd=zstd, stop=stop, already=self._size)
            yield from (rows := JsonRows(lines, self._limits, _SAID))
            if stop is not None and (lines.size < stop or lines.unfinished):
                raise CorruptSession(
                    f"it goes on from byte {stop:,} of {name}, where no line ends: "
                    "that file was cut or edited, or its line ends were converted"
                )
            if stop is None and zstd and lines.may_be_torn:
                raise CorruptSession("it is compressed, and cut short")
        self._size += lines.size
        if (damage := rows.damage()) and self.damage is None:
            several = len(self._rollouts) > 1
            self.damage = CorruptSession(f"in {name}, {damage}") if several else damage
