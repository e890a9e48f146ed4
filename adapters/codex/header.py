"""The first line of a rollout, and the titles that are kept beside the rollouts."""

import os
from typing import Any

import msgspec

from coldsnap.adapters._home import checkpoint
from coldsnap.adapters._lines import Lines, lines_from_start
from coldsnap.adapters._rows import Picker, Rows, may_be_torn, row_of, string, time_of
from coldsnap.adapters.codex.layout import PREFIX, ROLLOUT
from coldsnap.ports import CorruptSession, Limits, UnsupportedFormat
from coldsnap.ports._internal.text import well_formed
from coldsnap.system.files import open_regular, read_start

_USUAL_HEADER = 32 << 10


class Base(msgspec.Struct, gc=False):
    """What comes before a file: the start of another, named by its rollout id."""

    thread_id: str
    end_byte_offset: int


class Meta(msgspec.Struct, gc=False):
    id: str
    timestamp: str | None = None
    cwd: str | None = None
    source: Any = None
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


def read_titles(limits: Limits, path: str, _: os.stat_result) -> dict[str, str]:
    with open_regular(path) as file:
        return {
            PREFIX + string(row.get("id")): well_formed(string(row.get("thread_name")))
            for row in Rows(Lines(file, limits, checkpoint), limits)
        }
