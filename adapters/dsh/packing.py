"""The rows that stand for more than they hold: seq ranges, and v0's packed fragments.

A short row can stand for gigabytes. So each is checked and measured first, and built only when
the whole log is known to fit.
"""

from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple

from coldsnap.ports._internal import jsontext

# A packed row's type: the type of its fragments, their list in the row, and their key in a chunk.
_PACKED = {
    "text-chunks": ("text-delta", "texts", "text"),
    "reasoning-chunks": ("reasoning-delta", "texts", "text"),
    "tool-call-chunks": ("tool-call-delta", "args", "argumentsDelta"),
}
_SEQS_AT_ONCE = 1 << 14


class Extent(NamedTuple):
    events: int
    bytes_each: int
    """About how much each event adds to what the row holds."""


def is_packed(row: dict[str, Any]) -> bool:
    return row["type"] in _PACKED and "seq" not in row


def has_ranges(row: dict[str, Any]) -> bool:
    cited = row.get("sourceEventSeqs")
    return isinstance(cited, list) and any(isinstance(entry, list) for entry in cited)


def measure(row: dict[str, Any]) -> Extent:
    """Raises ValueError if the row cannot be expanded."""
    if not is_packed(row):
        spans = map(_span, row["sourceEventSeqs"])
        return Extent(1, sum((last - first + 1) * (len(str(last)) + 1) for first, last in spans))
    frame = next(_unpack(row))
    frame["data"]["chunk"].popitem()  # The fragment itself, which the row does hold.
    return Extent(len(row["data"]["dt"]) + 1, len(jsontext.encode(frame)))


def expand(row: dict[str, Any], checkpoint: Callable[[], None]) -> Iterator[bytes]:
    """The events of a row that has been measured."""
    if is_packed(row):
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
