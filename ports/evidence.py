"""Turn evidence: the part of a Session that is worth showing a model."""

from typing import Literal

from coldsnap.ports.base import WireValue

ToolStatus = Literal["succeeded", "failed"]


class ToolUse(WireValue):
    """One answered tool call, without its arguments or its result."""

    name: str
    status: ToolStatus


class Turn(WireValue):
    """One turn's redacted text. `from_seq` and `to_seq` are its first and last event."""

    from_seq: int
    to_seq: int
    user: tuple[str, ...] = ()
    summaries: tuple[str, ...] = ()
    assistant_final: str | None = None
    tools: tuple[ToolUse, ...] = ()


class Evidence(WireValue):
    """A Session's own turns, in the order of its log. None of them is empty."""

    turns: tuple[Turn, ...] = ()
