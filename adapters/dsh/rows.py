"""From a log's rows to its events: checked, and expanded where DSH packs them."""

from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any

import msgspec

from coldsnap.ports import CorruptSession, Limits, jsontext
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


class Rows:
    """Takes a log's lines in order, and keeps its events as lines of JSON."""

    def __init__(
        self, version: int, *, compressed: bool, limits: Limits, checkpoint: Callable[[], None]
    ) -> None:
        self.events: list[bytes] = []
        self.inherited: int | None = None
        self._version = version
        self._compressed = compressed
        self._limits = limits
        self._checkpoint = checkpoint
        self._size = 0
        self._line_number = 1
        self._tear: CorruptSession | None = None

    def add(self, lines: list[bytes]) -> None:
        events, max_depth, nests_deeper = self.events, self._limits.max_depth, jsontext.nests_deeper
        self._grow(sum(map(len, lines)))
        first_number, self._line_number = self._line_number + 1, self._line_number + len(lines)
        for number, line in enumerate(lines, first_number):
            if nests_deeper(line, max_depth):
                raise limit_exceeded(self._limits, "max_depth", f"line {number}")
            if self._tear is None:
                try:
                    row = _decode_plain(line)
                    if row.seq == len(events) and row.type != _END_SEED:
                        events.append(line)
                        continue
                except (msgspec.DecodeError, ValueError, RecursionError):
                    pass
                self._add_unusual(line, number)
            # A plain log has no frames to show where a write was torn. As for DSH, it ends at
            # its first bad row, unless a finished turn shows that it was written on.
            if self._tear is not None and (self._compressed or _ends_turn(line)):
                raise self._tear

    def _add_unusual(self, line: bytes, number: int) -> None:
        count = len(self.events)
        try:
            row = jsontext.decode(line)
            if not isinstance(row, dict) or not isinstance(row.get("type"), str):
                raise ValueError("it is not an object with a type")
            if self._version == 0 and row["type"] in _PACKED and "seq" not in row:
                self._add_packed(row)
            else:
                self._add_event(row, line, number)
        except (ValueError, OverflowError, RecursionError) as error:
            del self.events[count:]
            self._tear = CorruptSession(f"line {number}, where event {count} is due: {error}")

    def _add_event(self, row: dict[str, Any], line: bytes, number: int) -> None:
        self._require_next(row.get("seq"), row.get("time"))
        if "data" not in row:
            raise ValueError("it has no data")
        cited = row.get("sourceEventSeqs")
        if isinstance(cited, list) and any(isinstance(entry, list) for entry in cited):
            line = self._with_ranges_expanded(row, number)
        data = row["data"]
        if row["type"] == _END_SEED and isinstance(data, dict) and data.get("inherited") is True:
            self.inherited = row["seq"]
        self.events.append(line)

    def _require_next(self, seq: object, time: object) -> None:
        if type(seq) is not int:
            raise ValueError("it has no seq")
        if seq != len(self.events):
            raise ValueError(f"its seq is {seq}")
        if type(time) not in (int, float):
            raise ValueError("it has no time")

    def _add_packed(self, row: dict[str, Any]) -> None:
        self._require_next(row.get("seq0"), row.get("time0"))
        for event in _unpack(row):
            self.events.append(jsontext.encode(event))
            self._grow(len(self.events[-1]))
            if len(self.events) % 1024 == 0:
                self._checkpoint()

    def _with_ranges_expanded(self, row: dict[str, Any], number: int) -> bytes:
        spans = [_span(entry) for entry in row.pop("sourceEventSeqs")]
        # Measured before it is built: one short row can name a billion seqs.
        size = sum((last - first + 1) * (len(str(last)) + 1) for first, last in spans)
        if size > self._limits.max_event_bytes:
            raise limit_exceeded(self._limits, "max_event_bytes", f"line {number}, expanded,")
        self._grow(size)
        parts = []
        for first, last in spans:
            for start in range(first, last + 1, _SEQS_AT_ONCE):
                seqs = range(start, min(start + _SEQS_AT_ONCE, last + 1))
                parts.append(",".join(map(str, seqs)).encode())
                self._checkpoint()
        return b'%b,"sourceEventSeqs":[%b]}' % (jsontext.encode(row)[:-1], b",".join(parts))

    def _grow(self, size: int) -> None:
        self._size += size
        if self._size > self._limits.max_session_bytes:
            raise limit_exceeded(self._limits, "max_session_bytes", "the log")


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


def _ends_turn(line: bytes) -> bool:
    try:
        row = jsontext.decode(line) if b"turn" in line else None
    except (ValueError, RecursionError):
        return False
    return isinstance(row, dict) and row.get("type") == "turn/end"
