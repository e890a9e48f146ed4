"""Turns, as they are gathered from another program's log, and their events."""

import msgspec

from coldsnap.adapters.homes.home import checkpoint
from coldsnap.ports import EventLog, UnsupportedFormat
from coldsnap.ports.events import event_json
from coldsnap.ports.turns import turn_events


def packed(text: str) -> bytes:
    """A text for keeping until the log is read: one emoji makes a `str` four times as large."""
    return _compact(text.encode("utf-8", "surrogatepass"))


def _compact(encoded: bytes) -> bytes:
    """A copy. Encoding reserves for the worst case, which leaves a gap behind each result."""
    return bytes(memoryview(encoded))


def _unpacked(text: bytes) -> str:
    return text.decode("utf-8", "surrogatepass")


class GatheredCall(msgspec.Struct, gc=False):
    """A tool call. `succeeded` is None while it has no result."""

    name: str
    succeeded: bool | None = None
    answers: tuple[tuple[str, str], ...] = ()


class GatheredTurn(msgspec.Struct, gc=False):
    """`user` and `final` are `packed`. A message without text, such as an image, is empty."""

    time: int | None
    user: list[bytes] = []
    calls: list[GatheredCall] = []
    final: bytes = b""

    @property
    def has_human(self) -> bool:
        return bool(self.user) or any(call.answers for call in self.calls)


def events_of(turns: list[GatheredTurn], *, unknown_rows: int) -> EventLog:
    """Empties `turns` as it goes, so that no text is held twice.

    `unknown_rows` counts the rows that look like a human's but were not understood.
    """
    if unknown_rows and not any(any(turn.user) for turn in turns):
        rows = "1 row looks" if unknown_rows == 1 else f"{unknown_rows:,} rows look"
        raise UnsupportedFormat(
            f"{rows} like a human's, but no message could be read: the format may have changed"
        )
    lines: list[bytes] = []
    turns.reverse()
    while turns:
        checkpoint()
        turn = turns.pop()
        events = turn_events(
            user=[_unpacked(text) for text in turn.user if text],
            assistant=_unpacked(turn.final) or None,
            tools=[
                (call.name.strip() or "unknown", call.succeeded)
                for call in turn.calls
                if call.succeeded is not None
            ],
            answers=[pair for call in turn.calls for pair in call.answers],
            time=turn.time,
        )
        lines += [_compact(event_json(each, seq)) for seq, each in enumerate(events, len(lines))]
    return EventLog(lines)
