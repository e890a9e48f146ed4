"""One pass over a log: its turns, and the messages left on its surface, in every format's spelling.

A Host may store any JSON as a payload, so nothing here assumes a shape.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal

from coldsnap.evidence.calls import dsh_work, told_work
from coldsnap.evidence.redaction import without_private
from coldsnap.evidence.surface import Surface
from coldsnap.evidence.work import has_failed, reduced
from coldsnap.ports._internal import jsontext
from coldsnap.ports.events import Event
from coldsnap.ports.turns import Work


@dataclass(slots=True, eq=False)
class TurnSpan:
    """The first and last seq of a turn, and what `turn_events` was told about it."""

    from_seq: int
    to_seq: int
    cwds: tuple[str, ...] = ()
    repository: str | None = None
    id: str | None = None
    also_in: tuple[str, ...] = ()
    plan: str = ""


@dataclass(slots=True, eq=False)
class SurfaceMessage:
    """What evidence needs of one message. `text` is not yet redacted; a tool's is its name.

    A summary `retells` earlier messages, or None if the log does not hold them. Its `cwds` are
    those of all turns so far. `private`: it holds a private passage, or may retell one.
    """

    role: Literal["human", "reply", "summary", "assistant", "tool", "other"]
    text: str
    turn: TurnSpan
    position: int
    time: float | None
    call_id: str | None = None
    failed: bool = False
    answers: tuple[tuple[str, str], ...] = ()
    retells: "list[SurfaceMessage] | None" = None
    whole: str | None = None
    cwds: tuple[str, ...] = ()
    private: bool = False
    work: Work | None = None


@dataclass(slots=True)
class _ToolCall:
    name: str
    position: int
    result: SurfaceMessage | None = None
    arguments: object = None


_QUESTION_TOOL = "ask_user_question"
_USER_MESSAGES = ("user/message", "steering/message")
_MESSAGES = frozenset(
    (*_USER_MESSAGES, "assistant/message", "tool/result", "system/message", "developer/message")
)


def surface_messages(
    events: Iterable[Event], inherited: int, *, with_work: bool = False
) -> list[SurfaceMessage]:
    """The Session's own messages that are still on its surface, in the order of the log."""
    reader = _EventReader(inherited, with_work)
    for position, event in enumerate(events):
        reader.take(event, position)
    # A pruned result is the very object that it replaced, so this counts each call once.
    messages = dict.fromkeys(reader.surface)
    own = [each for each in messages if each.position >= inherited and each.role != "other"]
    return sorted(own, key=lambda message: message.position)


def first_turn(events: Iterable[Event]) -> TurnSpan:
    """What the log's first event says, if that starts a turn."""
    first = next(iter(events), None)
    return _turn_from(first) if first and first.type == "turn/start" else TurnSpan(0, 0)


class _EventReader:
    def __init__(self, inherited: int, with_work: bool) -> None:
        self._with_work = with_work
        self._note = ""
        self.surface: Surface[SurfaceMessage] = Surface()
        self._since_summary: list[SurfaceMessage] = []
        self._questions: dict[str | None, str] = {}
        self._inherited = inherited
        self._cwds: dict[str, None] = {}
        self._turn: TurnSpan | None = None
        self._calls: dict[str | None, _ToolCall] = {}
        self._summaries: dict[str, str] = {}

    def take(self, event: Event, position: int) -> None:
        kind = event.type
        if kind == "turn/start":
            self._turn, self._note = _turn_from(event), ""
            self._cwds |= dict.fromkeys(self._turn.cwds)
        elif self._turn is not None:
            self._turn.to_seq = event.seq
            if position == self._inherited:  # A fork made in mid-turn owns only the rest.
                self._turn.from_seq = event.seq

        if kind in _MESSAGES:
            self._take_message(event, position)
        elif kind == "turn/end":
            self._turn = None
        elif kind == "tool/call":
            data = _object(event.data)
            self._note_call(data.get("callId"), data, position)
        elif kind in ("compaction/summary", "compact/summary"):
            data = _object(event.data)
            if compaction_id := _string(data.get("compactionId")):
                self._summaries[compaction_id] = "\n".join(_texts(data.get("summary")))

    def _take_message(self, event: Event, position: int) -> None:
        fields = event.to_dict()
        data, op = _object(fields.get("data")), fields.get("surfaceOp")
        body = _object(data.get("message")) or data
        stretch = _replaced_stretch(op)
        turn = self._turn or TurnSpan(event.seq, event.seq)
        message = SurfaceMessage("other", "", turn, position, event.time)
        if event.type in _USER_MESSAGES:
            self._read_user(message, body, replaces=stretch is not None)
        elif event.type == "assistant/message":
            self._read_assistant(message, body)
        elif event.type == "tool/result":
            replaced = self.surface.get(stretch[0]) if stretch else None
            message = self._read_result(message, data, body, replaced, is_new=op == "append")

        replaced_messages = []
        if stretch:
            replaced_messages = self.surface.replace(*stretch, event.seq, message)
        else:
            self.surface.append(event.seq, message)
        if message.role == "summary":  # One that names no stretch is of all that came before it.
            if retold := replaced_messages or self._since_summary:
                message.retells = [each for each in retold if each.position >= self._inherited]
            message.cwds = tuple(self._cwds)
            message.private = any(each.private for each in retold)
            self._since_summary = []
        else:
            texts = message.text, *chain.from_iterable(message.answers)
            message.private = any(without_private(text) != text for text in texts)
        self._since_summary.append(message)

    def _read_user(self, message: SurfaceMessage, body: dict[str, Any], *, replaces: bool) -> None:
        source = _object(body.get("source"))
        kind, compaction_id = source.get("kind"), _string(source.get("compactionId"))
        checkpoint = kind == "compact-checkpoint" or source.get("plugin") == "compact"
        message.whole = _string(body.get("whole"))
        if kind == "user":
            message.role = "human"
            message.text = "\n".join(map(_text_or_note, _blocks(body.get("content"))))
        elif kind == "user-question-reply":
            text = "\n".join(_texts(body.get("content")))
            message.role = "reply"
            message.answers = self._answers(text) if _parsed(text) else (("", text),)
        elif checkpoint or (replaces and (compaction_id or kind is None)):
            message.role = "summary"
            bare = self._summaries.get(compaction_id or "")
            message.text = bare or _unwrapped("\n".join(_texts(body.get("content"))))

    def _read_assistant(self, message: SurfaceMessage, body: dict[str, Any]) -> None:
        calls = [each for each in _blocks(body.get("content")) if each.get("type") == "tool-call"]
        for call in calls:  # A result written by crash repair has no tool/call event.
            self._note_call(call.get("id"), call, message.position)
        message.role = "assistant"
        text = "\n".join(_texts(body.get("content")))
        message.text, self._note = ("", text) if calls else (text, "")

    def _note_call(self, call_id: object, call: dict[str, Any], position: int) -> None:
        # Ids repeat in some logs, so a result answers the latest call that has its id.
        if isinstance(name := call.get("name"), str):
            arguments = call.get("arguments") if self._with_work else None
            self._calls[_string(call_id)] = _ToolCall(name, position, arguments=arguments)
        if name == _QUESTION_TOOL:
            self._note_questions(_parsed(call.get("arguments")))

    def _note_questions(self, holder: dict[str, Any]) -> None:
        for asked in _blocks(holder.get("questions")):
            self._questions[_string(asked.get("id"))] = _string(asked.get("question")) or ""

    def _answers(self, text: str) -> tuple[tuple[str, str], ...]:
        """Each question, with the options that the human picked and what they typed."""
        self._note_questions(reply := _parsed(text))
        pairs = []
        for given in _blocks(reply.get("answers")):
            asked = _string(given.get("question")) or self._questions.get(_string(given.get("id")))
            said = _texts(given.get("selected")) + _texts(given.get("custom"))
            pairs.append((asked or "", "\n".join(filter(None, said))))
        return tuple(pairs)

    def _read_result(
        self,
        message: SurfaceMessage,
        data: dict[str, Any],
        body: dict[str, Any],
        replaced: SurfaceMessage | None,
        *,
        is_new: bool,
    ) -> SurfaceMessage:
        block = next(iter(_blocks(body.get("content"))), {})
        call_id = _string(
            body.get("toolCallId")
            or _object(body.get("source")).get("callId")
            or block.get("toolCallId")
            or data.get("callId")
        )
        # Pruning can come many turns later. The call stays in the turn that made it.
        if replaced and replaced.role == "tool" and replaced.call_id == call_id:
            return replaced
        call = self._calls.get(call_id) or _ToolCall("", message.position)
        if call.result is not None and not is_new:
            return call.result
        flags = [part["isError"] for part in (body, block, data) if "isError" in part]
        message.role, message.text, message.call_id = "tool", call.name, call_id
        message.failed = any(flags) if flags else data.get("error") not in (None, False)
        content = block.get("content") or body.get("content")
        if call.name == _QUESTION_TOOL and not message.failed:
            message.answers = self._answers("\n".join(_texts(content)))
        if self._with_work:
            self._read_work(message, call, data.get("work"), "\n".join(_texts(content)))
        if call.position < self._inherited:
            message.position = call.position
        call.result = message
        return message

    def _read_work(self, message: SurfaceMessage, call: _ToolCall, told: object, text: str) -> None:
        if told is not None:
            work = told_work(told)
        else:
            arguments = _parsed(call.arguments)
            work = dsh_work(call.name, arguments, text, self._note, failed=message.failed)
        call.arguments, self._note = None, ""
        message.failed = has_failed(work, marked=message.failed)
        message.work = reduced(work, failed=message.failed)


def _turn_from(start: Event) -> TurnSpan:
    data = _object(start.data)
    return TurnSpan(
        start.seq,
        start.seq,
        cwds=tuple(_texts(data.get("cwds"))),
        repository=_string(data.get("repository")),
        id=_string(data.get("id")),
        also_in=tuple(_texts(data.get("alsoIn"))),
        plan=_string(data.get("plan")) or "",
    )


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _parsed(value: object) -> dict[str, Any]:
    """An object, which may have come as JSON text."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = jsontext.decode(value.encode("utf-8", "backslashreplace"))
    return _object(value)


def _string(value: object) -> str | None:
    return str(value) if isinstance(value, str | int) else None


def _replaced_stretch(op: object) -> tuple[int, int] | None:
    match op:
        case {"op": "replace", "startSeq": int(start), "endSeq": int(end)}:
            return start, end
        case {"op": "replace", "start": int(start), "end": int(end)}:
            return start, end
    return None


def _blocks(content: object) -> list[dict[str, Any]]:
    parts = content if isinstance(content, list) else [content]
    return [
        {"type": "text", "text": part} if isinstance(part, str) else part
        for part in parts
        if isinstance(part, str | dict)
    ]


def _texts(content: object) -> list[str]:
    texts = [block.get("text") for block in _blocks(content) if block.get("type") == "text"]
    return [text for text in texts if isinstance(text, str)]


def _text_or_note(block: dict[str, Any]) -> str:
    kind = block.get("type")
    if kind == "text":
        return "".join(_texts(block))
    return f"[omitted non-text content: {kind if isinstance(kind, str) else 'unknown'}]"


def _unwrapped(checkpoint: str) -> str:
    _, opened, rest = checkpoint.partition("<compacted-summary>")
    return rest.rsplit("</compacted-summary>", 1)[0] if opened else checkpoint
