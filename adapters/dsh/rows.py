"""From a log's rows to its events."""

from collections.abc import Callable
from typing import Any

import msgspec

from coldsnap.adapters.dsh import packing
from coldsnap.ports import CorruptSession, EventLog, LimitExceeded, Limits
from coldsnap.ports._internal import jsontext
from coldsnap.ports.limits import limit_exceeded

_END_SEED = "session/end-seed"


class _PlainRow(msgspec.Struct, rename="camel", gc=False):
    """A row that is an event as it stands. Its payload is checked, but never built."""

    type: str
    seq: int
    time: int | float
    data: msgspec.Raw
    source_event_seqs: tuple[int, ...] = ()


_decode_plain = msgspec.json.Decoder(_PlainRow).decode


class Rows:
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
        try:
            for number, line in enumerate(lines, first_number):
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
                for seq, event in enumerate(packing.expand(row, checkpoint), first_seq):
                    self._events[seq] = event
            except (ValueError, OverflowError, RecursionError) as error:
                raise CorruptSession(f"the row of event {first_seq}: {error}") from None
        return EventLog(self._events)

    def _add_unusual(self, line: bytes, number: int) -> None:
        seq = len(self._events)
        try:
            row = jsontext.decode(line)
            packed = self._check(row)
            extent = packing.measure(row) if packed or packing.has_ranges(row) else None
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
        packed = self._version == 0 and packing.is_packed(row)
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
