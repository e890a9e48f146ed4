"""Events, kept as immutable JSON bytes: they need no cloning and cost the collector nothing."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, overload

import msgspec
from pydantic_core import core_schema

from coldsnap.ports._internal import jsontext
from coldsnap.ports.limits import Limits, limit_exceeded


class _Envelope(msgspec.Struct, gc=False):
    seq: int
    type: str
    time: int | float | None = None


_decode_envelope = msgspec.json.Decoder(_Envelope).decode


def _envelope_of(event: Mapping[str, Any]) -> _Envelope:
    seq, kind, time = event.get("seq"), event.get("type"), event.get("time")
    if not isinstance(kind, str):
        raise ValueError(f"'type' must be a string, not {type(kind).__name__}")
    if not isinstance(seq, int) or isinstance(seq, bool):
        raise ValueError(f"'seq' must be an integer, not {type(seq).__name__}")
    if not isinstance(time, int | float | None) or isinstance(time, bool):
        raise ValueError(f"'time' must be a number, not {type(time).__name__}")
    return _Envelope(seq, kind, time)


class Event:
    """One immutable logical event. Keywords beyond the four named ones are kept."""

    __slots__ = ("_envelope", "_json")

    def __init__(
        self, *, seq: int, type: str, time: float | None = None, data: Any = None, **extra: Any
    ) -> None:
        fields = {"type": type, "seq": seq, "time": time, "data": data, **extra}
        self._envelope = _envelope_of(fields)
        self._json = jsontext.encode(fields)

    @classmethod
    def _from_json(cls, line: bytes) -> Self:
        event = cls.__new__(cls)
        event._json = line
        try:
            event._envelope = _decode_envelope(line)
        except (msgspec.DecodeError, ValueError):
            event._envelope = _envelope_of(jsontext.decode(line))
        return event

    @property
    def seq(self) -> int:
        return self._envelope.seq

    @property
    def type(self) -> str:
        return self._envelope.type

    @property
    def time(self) -> float | None:
        """Epoch milliseconds as stored, or None where the Host gave none."""
        return self._envelope.time

    @property
    def data(self) -> Any:
        """A fresh copy of the payload."""
        return self.to_dict().get("data")

    def to_dict(self) -> dict[str, Any]:
        """A fresh copy of the whole event, unknown keys included."""
        fields: dict[str, Any] = jsontext.decode(self._json)
        return fields

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Event):
            return NotImplemented
        return self._json == other._json or self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash((self.seq, self.type, self.time))

    def __repr__(self) -> str:
        return f"Event(seq={self.seq}, type={self.type!r}, time={self.time}, ...)"


class EventLog(Sequence[Event]):
    """An immutable sequence of `Event`s, each made when it is asked for."""

    __slots__ = ("_lines",)

    def __init__(self, lines: Iterable[bytes] = ()) -> None:
        """`lines` holds one JSON object for each event, which the caller has checked."""
        self._lines = tuple(lines)

    @property
    def lines(self) -> tuple[bytes, ...]:
        """Each event as one line of JSON, without its newline."""
        return self._lines

    def __len__(self) -> int:
        return len(self._lines)

    @overload
    def __getitem__(self, index: int) -> Event: ...
    @overload
    def __getitem__(self, index: slice) -> "EventLog": ...
    def __getitem__(self, index: int | slice) -> "Event | EventLog":
        if isinstance(index, slice):
            return EventLog(self._lines[index])
        return Event._from_json(self._lines[index])

    def __iter__(self) -> Iterator[Event]:
        return map(Event._from_json, self._lines)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, EventLog) and self._lines == other._lines:
            return True
        if not isinstance(other, EventLog | tuple | list):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return f"<EventLog of {len(self)} events>"

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        def validate(events: Any) -> EventLog:
            if isinstance(events, EventLog):
                return events
            try:
                return EventLog(event_json(event, seq) for seq, event in enumerate(events))
            except TypeError as error:
                raise ValueError(str(error)) from error

        return core_schema.no_info_plain_validator_function(
            validate,
            serialization=core_schema.plain_serializer_function_ser_schema(
                lambda log: [event.to_dict() for event in log]
            ),
        )


def numbered(event: Event | Mapping[str, Any], seq: int) -> dict[str, Any]:
    """A copy of the event's fields, with `seq` in place of any that it has."""
    fields = event.to_dict() if isinstance(event, Event) else event
    if not isinstance(fields, Mapping):
        raise TypeError(f"an event must be a dict, not {type(event).__name__}")
    return {**fields, "seq": seq}


def event_json(event: Event | Mapping[str, Any], position: int) -> bytes:
    """A Host's event as one line of JSON; `seq` defaults to `position`.

    Raises TypeError or ValueError if it is not an event, or not JSON.
    """
    if isinstance(event, Event):
        return event._json
    if not isinstance(event, Mapping):
        raise TypeError(f"an event must be a dict, not {type(event).__name__}")
    fields = event if "seq" in event else {**event, "seq": position}
    _envelope_of(fields)
    return jsontext.encode(fields)


def bounded_event_json(event: Event | Mapping[str, Any], position: int, limits: Limits) -> bytes:
    """As `event_json`, and raises LimitExceeded for an event that is too large or too deep."""
    try:
        line = event_json(event, position)
    except RecursionError:
        raise limit_exceeded(limits, "max_depth", f"event {position}") from None
    if len(line) > limits.max_event_bytes:
        raise limit_exceeded(limits, "max_event_bytes", f"event {position}")
    if jsontext.nests_deeper(line, limits.max_depth):
        raise limit_exceeded(limits, "max_depth", f"event {position}")
    return line
