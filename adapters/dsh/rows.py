"""From a log's rows to its events.

Seq ranges and v0's packed fragments let a short row stand for gigabytes. So such a row is checked
and measured first, and expanded only when the whole log is known to fit.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec

from coldsnap.ports import CorruptSession, EventLog, LimitExceeded, Limits
from coldsnap.ports._internal import jsontext
from coldsnap.ports.limits import limit_exceeded

_END_SEED = "session/end-seed"

# A packed row's type: the type of its fragments, their list in the row, and their key in a chunk.
_PACKED = {
    "text-chunks": ("text-delta", "texts", "text"),
    "reasoning-chunks": ("reasoning-delta", "texts", "text"),
    "tool-call-chunks": ("tool-call-delta", "args", "argumentsDelta"),
}
_SEQS_AT_ONCE = 1 << 14


class _PlainRow(msgspec.Struct, rename="camel", gc=False):
    """A row that is an event as it stands. Its payload is checked, but never built."""

    type: str
    seq: int
    time: int | float
    data: msgspec.Raw
    source_event_seqs: tuple[int, ...] = ()


_decode_plain = msgspec.json.Decoder(_PlainRow).decode


class EventBuilder:
    """Takes a log's lines in order, and keeps its events as lines of JSON."""

    def __init__(self, version: int, *, compressed: bool, limits: Limits) -> None:
        self.inherited: int | None = None
        self.tear: CorruptSession | None = None
        """The bad row at which a plain log ends."""
        self._version = version
        self._compressed = compressed
        self._limits = limits
        self._events: list[bytes] = []
        self._unexpanded: list[int] = []
        self._size = 0
        self._line_number = 1

    def add(self, lines: list[bytes]) -> None:
        events = self._events
        self._grow(sum(map(len, lines)))
        first_number, self._line_number = self._line_number + 1, self._line_number + len(lines)
        if (deep := jsontext.first_too_deep(lines, self._limits.max_depth)) is not None:
            raise limit_exceeded(self._limits, "max_depth", f"line {first_number + deep}")
        taken = self._add_plain_start(lines) if self.tear is None else 0
        try:
            for number, line in enumerate(lines[taken:], first_number + taken):
                if self.tear is None:
                    try:
                        row = _decode_plain(line)
                        if row.seq == len(events) and row.type != _END_SEED:
                            events.append(line)
                            continue
                    except (msgspec.DecodeError, ValueError):
                        pass
                    self._add_unusual(line, number)
                # A plain log has no frames to show where a write was torn. As for DSH, it ends
                # at its first bad row, unless a finished turn shows that it was written on.
                if self.tear is not None and (self._compressed or _ends_turn(line)):
                    raise self.tear
        except RecursionError:
            raise LimitExceeded(
                f"line {number} nests deeper than Python can read, whatever --max-depth allows"
            ) from None

    def finish(self, checkpoint: Callable[[], None]) -> EventLog:
        for first_seq in self._unexpanded:
            row = jsontext.decode(self._events[first_seq])
            try:
                for seq, event in enumerate(_expand(row, checkpoint), first_seq):
                    self._events[seq] = event
            except (ValueError, OverflowError, RecursionError) as error:
                raise CorruptSession(f"the row of event {first_seq}: {error}") from None
        return EventLog(self._events)

    def _add_plain_start(self, lines: list[bytes]) -> int:
        """Take in bulk the lines before the first that is not a plain row. Gives how many."""
        rows: list[_PlainRow] = []
        with suppress(msgspec.DecodeError, ValueError, RecursionError):
            rows.extend(map(_decode_plain, lines))
        due = range(len(self._events), len(self._events) + len(rows))
        if [row.seq for row in rows if row.type != _END_SEED] != list(due):
            return 0
        self._events += lines[: len(rows)]
        return len(rows)

    def _add_unusual(self, line: bytes, number: int) -> None:
        seq = len(self._events)
        try:
            row = jsontext.decode(line)
            packed = self._check(row)
            extent = _measure(row) if packed or _has_ranges(row) else None
        except ValueError as error:
            self.tear = CorruptSession(f"line {number}, where event {seq} is due: {error}")
            return
        self._events.append(line)
        if extent is not None:
            if extent.bytes_each > self._limits.max_event_bytes:
                raise limit_exceeded(self._limits, "max_event_bytes", f"line {number}, expanded,")
            self._grow(extent.events * extent.bytes_each)
            self._unexpanded.append(seq)
            self._events += [b""] * (extent.events - 1)
        data = row["data"]
        if row["type"] == _END_SEED and isinstance(data, dict) and data.get("inherited") is True:
            self.inherited = seq

    def _check(self, row: Any) -> bool:
        """Whether it is a packed row. Raises ValueError unless it is the next row of the log."""
        if not isinstance(row, dict) or not isinstance(row.get("type"), str):
            raise ValueError("it is not an object with a type")
        packed = self._version == 0 and _is_packed(row)
        seq, time = map(row.get, ("seq0", "time0") if packed else ("seq", "time"))
        if type(seq) is not int:
            raise ValueError("it has no seq")
        if seq != len(self._events):
            raise ValueError(f"its seq is {seq}")
        if type(time) not in (int, float) or "data" not in row:
            raise ValueError("it has no time, or no data")
        return packed

    def _grow(self, size: int) -> None:
        self._size += size
        if self._size > self._limits.max_session_bytes:
            raise limit_exceeded(self._limits, "max_session_bytes", "the log")


def _ends_turn(line: bytes) -> bool:
    try:
        row = jsontext.decode(line) if b"turn" in line else None
    except ValueError:
        return False
    return isinstance(row, dict) and row.get("type") == "turn/end"


class _Expansion(NamedTuple):
    events: int
    bytes_each: int
    """About how much each event adds to what the row holds."""


def _is_packed(row: dict[str, Any]) -> bool:
    return row["type"] in _PACKED and "seq" not in row


def _has_ranges(row: dict[str, Any]) -> bool:
    cited = row.get("sourceEventSeqs")
    return isinstance(cited, list) and any(isinstance(entry, list) for entry in cited)


def _measure(row: dict[str, Any]) -> _Expansion:
    """Raises ValueError if the row cannot be expanded."""
    if not _is_packed(row):
        spans = map(_span, row["sourceEventSeqs"])
        return _Expansion(
            1, sum((last - first + 1) * (len(str(last)) + 1) for first, last in spans)
        )
    frame = next(_unpack(row))
    frame["data"]["chunk"].popitem()  # The fragment itself, which the row does hold.
    return _Expansion(len(row["data"]["dt"]) + 1, len(jsontext.encode(frame)))


def _expand(row: dict[str, Any], checkpoint: Callable[[], None]) -> Iterator[bytes]:
    """The events of a row that has been measured."""
    if _is_packed(row):
        for count, event in enumerate(_unpack(row)):
            if count % 1024 == 0:
                checkpoint()
            yield jsontext.encode(event)
        return
    parts = []
    for first, last in map(_span, row.pop("sourceEventSeqs")):
        for start in range(first, last + 1, _SEQS_AT_ONCE):
            checkpoint()
            seqs = range(start, min(start + _SEQS_AT_ONCE, last + 1))
            parts.append(",".join(map(str, seqs)).encode())
    yield b'%b,"sourceEventSeqs":[%b]}' % (jsontext.encode(row)[:-1], b",".join(parts))


def _span(entry: Any) -> tuple[int, int]:
    pair = entry if isinstance(entry, list) else [entry, entry]
    if len(pair) != 2 or not all(type(seq) is int for seq in pair) or not 0 <= pair[0] <= pair[1]:
        raise ValueError("its sourceEventSeqs has an entry that is no seq and no range")
    return pair[0], pair[1]


def _unpack(row: dict[str, Any]) -> Iterator[dict[str, Any]]:
    kind, members_key, member_key = _PACKED[row["type"]]
    data = row.get("data")
    keys = ["index", "id"] if members_key == "args" else ["index"]
    if not isinstance(data, dict) or not data.keys() >= {"turn", "step", "dt", members_key, *keys}:
        raise ValueError("it is a packed row with a part missing")
    members, gaps = data[members_key], data["dt"]
    if not (isinstance(members, list) and isinstance(gaps, list) and len(gaps) == len(members) - 1):
        raise ValueError("it is a packed row whose times do not match its fragments")
    if not all(type(gap) in (int, float) for gap in gaps):
        raise ValueError("it is a packed row whose times are not numbers")
    if members_key == "args" and "name" in data:
        keys.append("name")
    shared = {"type": kind} | {key: data[key] for key in keys}
    times = accumulate(gaps, initial=row["time0"])
    for seq, (member, time) in enumerate(zip(members, times, strict=True), row["seq0"]):
        payload = {
            "turn": data["turn"],
            "step": data["step"],
            "chunk": shared | {member_key: member},
        }
        yield {"type": "assistant/chunk", "seq": seq, "time": time, "data": payload}
