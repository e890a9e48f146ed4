"""Turn evidence: the part of a Session that is worth showing a model."""

from operator import not_

from pydantic import Field

from coldsnap.ports._internal.values import WireValue
from coldsnap.ports.turns import ToolUse


class Answer(WireValue):
    """What the human replied to a question that the agent asked with a tool."""

    question: str
    answer: str


class Turn(WireValue):
    """One turn's redacted text. `from_seq` and `to_seq` are its first and last event.

    `date` is in ISO 8601 and UTC. It and `answers` are left out of the wire form when empty.
    """

    from_seq: int
    to_seq: int
    date: str | None = Field(default=None, exclude_if=not_)
    user: tuple[str, ...] = ()
    answers: tuple[Answer, ...] = Field(default=(), exclude_if=not_)
    summaries: tuple[str, ...] = ()
    assistant_final: str | None = None
    tools: tuple[ToolUse, ...] = ()


class Evidence(WireValue):
    """A Session's own turns, in the order of its log. None of them is empty."""

    turns: tuple[Turn, ...] = ()
