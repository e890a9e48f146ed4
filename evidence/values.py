"""Turn evidence: the part of a Session that is worth showing a model."""

from operator import not_
from typing import Literal

from pydantic import Field

from coldsnap.ports._internal.values import WireValue
from coldsnap.ports.turns import ToolUse

StepStatus = Literal["succeeded", "failed", "refused", "started"]


class Answer(WireValue):
    """What the human replied to a question that the agent asked with a tool."""

    question: str
    answer: str


class Step(WireValue):
    """A command, an edit or a refused call; something that the agent wrote; or a gap.

    `times` counts a step that was repeated, and `omitted` those for which there was no room.
    Empty fields are left out of the wire form.
    """

    tool: str | None = Field(default=None, exclude_if=not_)
    command: str | None = Field(default=None, exclude_if=not_)
    paths: tuple[str, ...] = Field(default=(), exclude_if=not_)
    status: StepStatus | None = Field(default=None, exclude_if=not_)
    exit_code: int | None = Field(default=None, exclude_if=not_)
    output: str | None = Field(default=None, exclude_if=not_)
    note: str | None = Field(default=None, exclude_if=not_)
    memory_note: str | None = Field(default=None, exclude_if=not_)
    approved_plan: str | None = Field(default=None, exclude_if=not_)
    times: int = Field(default=0, exclude_if=not_)
    omitted: int = Field(default=0, exclude_if=not_)


class Turn(WireValue):
    """One turn's redacted text. `from_seq` and `to_seq` are its first and last event.

    `date` is in ISO 8601 and UTC. The wire form has it, `answers` and `work` only if not empty.
    """

    from_seq: int
    to_seq: int
    date: str | None = Field(default=None, exclude_if=not_)
    user: tuple[str, ...] = ()
    answers: tuple[Answer, ...] = Field(default=(), exclude_if=not_)
    summaries: tuple[str, ...] = ()
    assistant_final: str | None = None
    tools: tuple[ToolUse, ...] = ()
    work: tuple[Step, ...] = Field(default=(), exclude_if=not_)


class Evidence(WireValue):
    """A Session's own turns, in the order of its log. None of them is empty."""

    turns: tuple[Turn, ...] = ()
