"""The effective conversation, the same in every history mode and after a migration.

A human's message is stored twice: as the model saw it, and as an event for the person. Either can
be missing, and where there are no kinds only the event tells a prompt from injected text.

Summaries stay out. The turns that they retell are still there, and a summary may also retell
injected memory or a parent's turns.
"""

from collections.abc import Iterable
from typing import Literal

import msgspec

from coldsnap.adapters._rows import Row, looks_human, members, objects, string, time_of
from coldsnap.adapters._turns import Call, Turn, packed
from coldsnap.adapters.codex import rows
from coldsnap.adapters.codex.header import Meta

_QUESTION_TOOL = "request_user_input"
_NO_HUMAN = ("session_meta", "turn_context", "world_state", "compacted", "retained_context")


class _Step(msgspec.Struct, gc=False):
    """A `doubtful` message has no kinds and no event: it is steering if a turn is open."""

    kind: Literal["prompt", "steering", "doubtful", "answer", "unphased", "call", "abort", "end"]
    time: int | None = None
    text: bytes = b""
    call: Call | None = None


class Conversation:
    """Takes a Session's rows in order, and keeps only what evidence needs."""

    def __init__(self, meta: Meta, history: Iterable[Row]) -> None:
        self.unknown_rows = 0
        self._id = meta.id
        # A legacy fork copies its parent's rows, and no ordinal says where they end.
        self._copying = bool(meta.forked_from_id) and not (
            meta.forked_from_ordinal_exclusive is not None
            or meta.subagent_history_start_ordinal is not None
            or meta.history_base
        )
        self._steps: list[_Step] = []
        self._calls: dict[str, Call] = {}
        self._questions: dict[str, dict[str, str]] = {}
        self._task: Literal["none", "begun", "prompted"] = "none"
        self._in_review = False
        self._unpaired: tuple[str, _Step] | None = None
        for row in history:
            kind, payload = row.get("type"), members(row.get("payload"))
            if kind == "response_item":
                self._take_response(payload, row)
            elif kind == "event_msg":
                self._take_event(payload, row)
            elif kind not in _NO_HUMAN:
                self.unknown_rows += looks_human(row)

    def _take_response(self, payload: Row, row: Row) -> None:
        call_id = string(payload.get("call_id"))
        match payload:
            case {"type": "message", "role": "user"}:
                self._take_user_role(payload, row)
            case {"type": "function_call" | "custom_tool_call"}:
                self._add_call(call_id, rows.tool_name(payload))
                if payload.get("name") == _QUESTION_TOOL:
                    self._questions[call_id] = rows.questions_in(payload.get("arguments"))
            case {"type": "local_shell_call" | "web_search_call" as kind}:
                self._add_call(call_id, kind.removesuffix("_call"))
                self._note_status(call_id, payload.get("status"))
            case {"type": "function_call_output" | "custom_tool_call_output"}:
                if call := self._calls.get(call_id):
                    if call.succeeded is None:
                        call.succeeded = not rows.output_failed(payload.get("output"))
                    if questions := self._questions.pop(call_id, None):
                        call.answers = rows.answers_in(payload.get("output"), questions)
            case _:
                self.unknown_rows += looks_human(payload, depth=1)

    def _take_user_role(self, message: Row, row: Row) -> None:
        content, kinds = message.get("content"), rows.kinds_of(message)
        parts = rows.texts(content)
        if kinds is not None and ("user.text" in kinds or "user.image" in kinds):
            pairs = zip(objects(content), kinds, strict=False)
            parts = rows.texts([block for block, kind in pairs if kind == "user.text"])
            self.unknown_rows += "user.text" in kinds and not parts
            self._add_human("response", parts, row, certain=True)
        elif (said := [part for part in parts if not rows.is_injected(part)]) or not parts:
            self.unknown_rows += kinds is not None or not parts
            if kinds is None:
                self._add_human("response", said, row, certain=False)

    def _take_event(self, event: Row, row: Row) -> None:
        item = members(event.get("item")) if event.get("type") == "item_completed" else event
        match item.get("type"):
            case "UserMessage" | "user_message":
                # A review copies its generated prompt into the parent.
                is_own = self._copying or event.get("thread_id", self._id) == self._id
                if is_own and not self._in_review:
                    parts = rows.texts(item.get("content", item.get("message")))
                    self._add_human("event", parts, row, certain=True)
            case "AgentMessage" | "agent_message":
                self._unpaired = None
                if (phase := item.get("phase")) != "commentary":
                    text = packed("".join(rows.texts(item.get("content", item.get("message")))))
                    time = time_of(row.get("timestamp"))
                    self._steps.append(_Step("answer" if phase else "unphased", time, text))
            case "task_started" | "turn_started":
                self._end_task("begun")
            case "task_complete" | "turn_complete" | "turn_aborted" as kind:
                if kind == "turn_aborted" or item.get("error"):
                    self._steps.append(_Step("abort"))
                    self._unpaired, self._in_review = None, False
                self._end_task("none")
            case "EnteredReviewMode" | "entered_review_mode":
                self._end_task("none")
                self._in_review = True
            case "ExitedReviewMode" | "exited_review_mode":
                self._in_review = False
            case "thread_rolled_back" if isinstance(count := item.get("num_turns"), int):
                self._roll_back(count)
            case "thread_settings_applied":
                if self._copying and item.get("thread_id") == self._id:
                    self._steps.clear()
                    self._copying, self._unpaired, self.unknown_rows = False, None, 0
                    self._task = "none"
            case _:
                call_id = string(item.get("id"))
                if call_id not in self._calls and (name := rows.item_tool_name(item)):
                    self._add_call(call_id, name)
                self._note_status(call_id, item.get("status"))
                self.unknown_rows += item.get("source") != "user_shell" and looks_human(item, 1)

    def _add_human(self, form: str, parts: list[str], row: Row, *, certain: bool) -> None:
        if self._unpaired is not None and self._unpaired[0] != form:
            step, self._unpaired = self._unpaired[1], None
            if step.kind != "doubtful":
                return
            # A migration begins each turn after the model's copy of its message.
            while self._steps.pop() is not step:
                pass
        else:
            text = packed(rows.human_part(parts))
            step = _Step("doubtful", time_of(row.get("timestamp")), text)
            self._unpaired = form, step
        if certain:
            step.kind = "steering" if self._task == "prompted" else "prompt"
            self._task = "none" if self._task == "none" else "prompted"
            self._in_review = False
        self._steps.append(step)

    def _add_call(self, call_id: str, name: str) -> None:
        call = self._calls[call_id] = Call(name)
        self._steps.append(_Step("call", call=call))
        self._unpaired = None

    def _note_status(self, call_id: str, status: object) -> None:
        if (call := self._calls.get(call_id)) and status in ("completed", "failed", "declined"):
            call.succeeded = status == "completed"

    def _end_task(self, then: Literal["none", "begun"]) -> None:
        self._steps.append(_Step("end"))
        self._task = then
        if self._unpaired is not None and self._unpaired[1].kind != "doubtful":
            self._unpaired = None

    def _roll_back(self, count: int) -> None:
        while count > 0 and self._steps:
            count -= self._steps.pop().kind in ("prompt", "steering", "doubtful")
        self._unpaired = None
        self._end_task("none")

    def take_turns(self, *, subagent: bool) -> list[Turn]:
        """The turns in which a human spoke, or all of a subagent's. It can be called once."""
        turns: list[Turn] = []
        turn: Turn | None = None
        may_be_commentary = False
        for step in self._steps:
            if step.kind == "end" or (step.kind == "doubtful" and turn is None and turns):
                turn = None
                continue
            if turn is None or step.kind == "prompt":
                turns.append(turn := Turn(step.time))
            if step.kind in ("answer", "unphased"):
                turn.final, may_be_commentary = step.text, step.kind == "unphased"
            elif step.kind in ("call", "abort"):
                turn.calls += [step.call] if step.call else []
                turn.final = b"" if may_be_commentary else turn.final
            elif not subagent:  # Whose task a model wrote.
                turn.user.append(step.text)
        self._steps.clear()
        return [t for t in turns if t.has_human or (subagent and (t.final or t.calls))]
