"""The effective conversation, the same in every history mode and after a migration.

A human's message is stored twice: as the model saw it, and as an event for the person. Either can
be missing, and where there are no kinds only the event tells a prompt from injected text.

Summaries stay out. The turns that they retell are still there, and a summary may also retell
injected memory or a parent's turns.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from typing import Literal
from urllib.parse import unquote

import msgspec

from coldsnap.adapters.codex.calls import note_item, note_output, note_request, parsed
from coldsnap.adapters.codex.rollouts import Meta
from coldsnap.adapters.homes.rows import Row, looks_human, members, objects, string, time_of
from coldsnap.adapters.homes.turns import (
    GatheredCall,
    GatheredTurn,
    Words,
    packed,
    without_wrappers,
)
from coldsnap.ports.turns import Excerpt

_QUESTION_TOOL = "request_user_input"
_NO_HUMAN = ("world_state", "compacted", "retained_context")


# Such as "# Context from my IDE setup:" and "# Files mentioned by the user:".
_EDITOR_PREAMBLE = re.compile(r"\s*# [^\n]*:\r?\n")
_REQUEST = re.compile(r"^## My request for Codex:[ \t\r]*\n?", re.MULTILINE)
_ANY_REQUEST = re.compile(r"^## My request(?: for \w+)?:[ \t\r]*\n?", re.MULTILINE)
_PASTED_FILE = re.compile(r"^## [^\n]*?: ([^\n]*[/\\]pasted-text[\w-]*\.txt)\r?$", re.MULTILINE)
_WRAPPER = re.compile(
    r"<(heartbeat|environment_context|user_instructions|turn_aborted|subagent_notification"
    r"|hook_prompt|user_shell_command|user_action|in-app-browser-context|codex_\w+)"
    r"(?:\s[^<>]*+)?>"
)
_NO_PASTE = "[omitted pasted text: its file is not in the home]"
_SCHEDULED = re.compile(r"\s*<(heartbeat|subagent_notification|codex_\w+)[ >]")
_APPROVAL = b"Implement the plan."  # What its dialog sends for the person.
_IMPORTED = "external-import-turn"
_PARTS_OF_CODEX = (
    "additional_content", "agents_md", "environments", "generic", "hooks",
    "host_skills", "multi_agent", "shell", "skills", "tools",
)  # fmt: skip
_PERSONS_KINDS = ("user.text", "user.image")
_IMAGE_LABEL = re.compile(r"<image( [^\n]*)?>|</image>")
_INJECTED = re.compile(
    r"\s*(# AGENTS\.md instructions|Warning: (apply_patch|The maximum number of unified exec)"
    r"|<(environment_context|user_instructions|turn_aborted)>"
    r"|<(skill|[a-z]+_[a-z_]+)[ >].*</\4>\s*\Z)",
    re.DOTALL,
)
_FAILED = re.compile(
    r"^(Process exited with code|Exit code:) -?[1-9]|\A(Script failed|aborted|execution error"
    r"|unsupported call|failed |apply_patch verification failed|(exec command|patch) rejected)",
    re.MULTILINE,
)
_ITEM_TOOLS = {"CommandExecution": "exec_command", "FileChange": "apply_patch"}


class _RolloutItem(msgspec.Struct, gc=False):
    """A `doubtful` message has no kinds and no event: it is steering if a turn is open."""

    kind: Literal[
        "prompt",
        "steering",
        "doubtful",
        "answer",
        "unphased",
        "commentary",
        "plan",
        "call",
        "abort",
        "end",
        "move",
        "visit",
    ]
    time: int | None = None
    text: bytes = b""
    call: GatheredCall | None = None
    said: tuple[Words, ...] = ()
    """Empty where a program wrote the prompt."""
    cwd: str = ""


class CodexConversation:
    """Takes a Session's rows in order, and keeps only what evidence needs.

    `read_paste` gives the text of a file that holds a long paste, or None.
    """

    def __init__(
        self, meta: Meta, history: Iterable[Row], read_paste: Callable[[str], str | None]
    ) -> None:
        self.unknown_rows = 0
        self.unlabelled_rows = 0
        """Of the kind `unknown`, as what a client injects is. Suspect only if nothing was said."""
        self.ancestors: dict[str, int | None] = {}
        """Those whose rows it copied with no boundary, nearest first, and when each began."""
        self._read_paste = read_paste
        self._cwd = meta.cwd or ""
        self._imported = False
        self._id = meta.id
        # A legacy fork copies its parent's rows, and no ordinal says where they end.
        self._copying = bool(meta.forked_from_id) and not (
            meta.forked_from_ordinal_exclusive is not None
            or meta.subagent_history_start_ordinal is not None
            or meta.history_base
        )
        self._steps: list[_RolloutItem] = []
        self._calls: dict[str, GatheredCall] = {}
        self._running: dict[str, GatheredCall] = {}
        self._polls: dict[str, GatheredCall] = {}
        self._questions: dict[str, dict[str, str]] = {}
        self._task: Literal["none", "begun", "prompted"] = "none"
        self._in_review = False
        self._unpaired: tuple[str, _RolloutItem] | None = None
        for row in history:
            kind, payload = row.get("type"), members(row.get("payload"))
            if payload.get("type") in ("task_started", "turn_started"):
                self._imported = string(payload.get("turn_id")).startswith(_IMPORTED)
            if self._imported:  # Another agent's conversation, under the date of the import.
                self._imported = payload.get("type") not in ("task_complete", "turn_complete")
            elif kind == "turn_context":
                self._steps.append(_RolloutItem("move", cwd=string(payload.get("cwd"))))
            elif kind == "session_meta":
                if not meta.forked_from_id and (other := string(payload.get("id"))) != meta.id:
                    self.ancestors.setdefault(other, time_of(payload.get("timestamp")))
            elif kind == "response_item":
                self._take_response(payload, row)
            elif kind == "event_msg":
                self._take_event(payload, row)
            elif kind not in _NO_HUMAN:
                self.unknown_rows += looks_human(row)
            del row, payload  # Or two copies of a long prompt are held at once.

    def _take_response(self, payload: Row, row: Row) -> None:
        call_id = string(payload.get("call_id"))
        match payload:
            case {"type": "message", "role": "user"}:
                self._take_user_role(payload, row)
            case {"type": "function_call" | "custom_tool_call"}:
                self._add_call(call_id, tool_name(payload))
                note_request(self._calls[call_id], payload)
                if payload.get("name") == "write_stdin":
                    number = parsed(string(payload.get("arguments"))).get("session_id")
                    if polled := self._running.get(str(number)):
                        self._polls[call_id] = polled
                if "workdir" in (arguments := string(payload.get("arguments"))):
                    self._visit(parsed(arguments).get("workdir"))
                if payload.get("name") == _QUESTION_TOOL:
                    self._questions[call_id] = questions_in(payload.get("arguments"))
            case {"type": "local_shell_call" | "web_search_call" as kind}:
                self._add_call(call_id, kind.removesuffix("_call"))
                note_request(self._calls[call_id], payload)
                self._note_status(call_id, payload.get("status"))
            case {"type": "function_call_output" | "custom_tool_call_output"}:
                if call := self._calls.get(call_id):
                    if call.succeeded is None:
                        call.succeeded = not output_failed(payload.get("output"))
                    command = self._polls.pop(call_id, call)
                    if number := note_output(command, "".join(texts(payload.get("output")))):
                        self._running[number] = command
                    if questions := self._questions.pop(call_id, None):
                        call.answers = answers_in(payload.get("output"), questions)
            case _:
                self.unknown_rows += looks_human(payload, depth=1)

    def _take_user_role(self, message: Row, row: Row) -> None:
        content, kinds = message.get("content"), kinds_of(message)
        parts = texts(content)
        if kinds is not None and any(kind in _PERSONS_KINDS for kind in kinds):
            pairs = zip(objects(content), kinds, strict=False)
            parts = texts([block for block, kind in pairs if kind == "user.text"])
            self.unknown_rows += "user.text" in kinds and not parts
            self._add_human("response", parts, row, certain=True)
        elif kinds is not None and any(string(kind).startswith("user.") for kind in kinds):
            # Sent as a prompt, so its event follows, but by no person that we know of.
            self.unknown_rows += "user.heartbeat" not in kinds
            self._add_human("response", None, row, certain=True)
        elif (said := [part for part in parts if not is_injected(part)]) or not parts:
            if kinds == ["unknown"] * len(parts) and parts:
                self.unlabelled_rows += 1
            else:
                self.unknown_rows += not parts or (kinds is not None and not _are_injected(kinds))
            if kinds is None:
                self._add_human("response", said, row, certain=False)

    def _take_event(self, event: Row, row: Row) -> None:
        item = members(event.get("item")) if event.get("type") == "item_completed" else event
        match item.get("type"):
            case "UserMessage" | "user_message":
                # A review copies its generated prompt into the parent.
                is_own = self._copying or event.get("thread_id", self._id) == self._id
                if is_own and not self._in_review:
                    parts = texts(item.get("content", item.get("message")))
                    self._add_human("event", parts, row, certain=True)
            case "AgentMessage" | "agent_message":
                self._unpaired = None
                text = packed("".join(texts(item.get("content", item.get("message")))))
                if (phase := item.get("phase")) == "commentary":
                    self._steps.append(_RolloutItem("commentary", text=text))
                else:
                    time = time_of(row.get("timestamp"))
                    self._steps.append(_RolloutItem("answer" if phase else "unphased", time, text))
            case "Plan":
                self._steps.append(_RolloutItem("plan", text=packed(string(item.get("text")))))
            case "task_started" | "turn_started":
                self._end_task("begun")
            case "task_complete" | "turn_complete" | "turn_aborted" as kind:
                if kind == "turn_aborted" or item.get("error"):
                    self._steps.append(_RolloutItem("abort"))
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
                if call_id not in self._calls and (name := item_tool_name(item)):
                    self._add_call(call_id, name)
                self._note_status(call_id, item.get("status"))
                if call := self._calls.get(call_id):
                    note_item(call, item)
                self._visit(item.get("cwd"))
                self.unknown_rows += item.get("source") != "user_shell" and looks_human(item, 1)

    def _visit(self, cwd: object) -> None:
        """A command can run elsewhere than its turn."""
        if place := string(cwd):
            path = unquote(place.removeprefix("file://")) if place.startswith("file://") else place
            self._steps.append(_RolloutItem("visit", cwd=path))

    def _add_human(self, form: str, parts: list[str] | None, row: Row, *, certain: bool) -> None:
        moves: list[_RolloutItem] = []
        if self._unpaired is not None and self._unpaired[0] != form:
            step, self._unpaired = self._unpaired[1], None
            if step.kind != "doubtful":
                step.said = () if parts is None else step.said
                return
            # A migration begins each turn after the model's copy of its message.
            while (later := self._steps.pop()) is not step:
                moves += [later] * (later.kind == "move")
        else:
            said = (
                () if parts is None else tuple(map(Words.of, human_parts(parts, self._read_paste)))
            )
            step = _RolloutItem("doubtful", time_of(row.get("timestamp")), said=said)
            self._unpaired = form, step
        if certain:
            step.kind = "steering" if self._task == "prompted" else "prompt"
            self._task = "none" if self._task == "none" else "prompted"
            self._in_review = False
        self._steps += [step, *reversed(moves)]

    def _add_call(self, call_id: str, name: str) -> None:
        call = self._calls[call_id] = GatheredCall(name)
        self._steps.append(_RolloutItem("call", call=call))
        self._unpaired = None

    def _note_status(self, call_id: str, status: object) -> None:
        if (call := self._calls.get(call_id)) and status in ("completed", "failed", "declined"):
            call.succeeded = status == "completed"

    def _end_task(self, then: Literal["none", "begun"]) -> None:
        self._steps.append(_RolloutItem("end"))
        self._task = then
        if self._unpaired is not None and self._unpaired[1].kind != "doubtful":
            self._unpaired = None

    def _roll_back(self, count: int) -> None:
        while count > 0 and self._steps:
            count -= self._steps.pop().kind in ("prompt", "steering", "doubtful")
        self._unpaired = None
        self._end_task("none")

    def take_turns(self, *, subagent: bool) -> list[GatheredTurn]:
        """The turns in which a human spoke, or all of a subagent's. It can be called once."""
        turns: list[GatheredTurn] = []
        turn: GatheredTurn | None = None
        may_be_commentary, plan = False, b""
        cwd, is_stated = self._cwd, False  # Some releases state it before the prompt, some after.
        for step in _with_notes(self._steps):
            if step.kind == "plan":
                plan = step.text
                continue
            if step.kind in ("move", "visit"):
                if step.kind == "move" and step.cwd:
                    if turn is not None and not is_stated:
                        turn.cwds.clear()
                    cwd, is_stated = step.cwd, True
                if turn is not None:
                    turn.visit(cwd if step.kind == "move" else os.path.join(cwd, step.cwd))
                continue
            if step.kind == "end" or (step.kind == "doubtful" and turn is None and turns):
                turn, is_stated = None, is_stated and turn is None
                continue
            if turn is None or step.kind == "prompt":
                is_stated = is_stated and turn is None
                turns.append(turn := GatheredTurn(step.time))
                turn.visit(cwd)
            if step.kind in ("answer", "unphased"):
                turn.final, may_be_commentary = step.text, step.kind == "unphased"
            elif step.kind in ("call", "abort"):
                turn.calls += [step.call] if step.call else []
                turn.final = b"" if may_be_commentary else turn.final
            elif not subagent:  # Whose task a model wrote.
                turn.user += step.said
                if plan and any(each.text.strip() == _APPROVAL for each in step.said):
                    turn.plan = plan.decode(errors="replace")
                plan = b""
        for held in (self._steps, self._calls, self._running, self._polls):
            held.clear()
        turns = [t for t in turns if t.has_human or (subagent and (t.final or t.calls))]
        _identify(turns, [self._id, *self.ancestors][-1])
        return turns


def _with_notes(steps: Iterable[_RolloutItem]) -> Iterator[_RolloutItem]:
    """Less the commentary, which goes to the call that follows it."""
    notes: list[bytes] = []
    for step in steps:
        if step.kind in ("commentary", "unphased"):
            notes.append(step.text)
        elif step.kind not in ("move", "visit"):
            if step.call and notes:
                step.call.add_note(b"\n".join(notes))
            notes.clear()
        if step.kind != "commentary":
            yield step


def _identify(turns: Iterable[GatheredTurn], root: str) -> None:
    """A copy keeps no id and no time, so a turn is known by all that led up to it."""
    so_far = sha256(packed(root))
    for turn in turns:
        for words in turn.user:
            so_far.update(b"\0" + (words.text if words.whole is None else words.whole))
        so_far.update(b"\0" + turn.final)
        turn.id = so_far.hexdigest()[:32]


def _are_injected(kinds: Iterable[object]) -> bool:
    """Codex names the part of itself that wrote a block, as in `shell.user_command`."""
    return all(string(kind).partition(".")[0] in _PARTS_OF_CODEX for kind in kinds)


def texts(content: object) -> list[str]:
    if isinstance(content, str):
        return [content]
    return [text for block in objects(content) if isinstance(text := block.get("text"), str)]


def kinds_of(message: Row) -> list[object] | None:
    """Who wrote each block. Older releases do not tell."""
    marks = members(message.get("internal_chat_message_metadata_passthrough"))
    return kinds if isinstance(kinds := marks.get("content_item_kinds"), list) else None


def is_injected(text: str) -> bool:
    """For where there are no kinds: whether this reads like something that Codex put in."""
    return _INJECTED.match(text) is not None


def human_parts(parts: list[str], read_paste: Callable[[str], str | None]) -> list[Excerpt]:
    """The pasted files and the request, without labels, wrappers and an editor's preamble."""
    text = "\n".join(part for part in parts if not _IMAGE_LABEL.fullmatch(part))
    whole = _REQUEST.split(text)[-1] if _EDITOR_PREAMBLE.match(text) else text
    words, pastes = without_wrappers(text, _WRAPPER), []
    if _EDITOR_PREAMBLE.match(words):
        *preamble, request = _ANY_REQUEST.split(words)
        # The last heading, since an editor's selection can quote one. So can a private passage.
        is_private = any("<private" in each.lower() for each in preamble[1:])
        words = "".join([*preamble[1:], request]) if is_private else request
        for path in _PASTED_FILE.findall(preamble[0]) if preamble else ():
            pasted = read_paste(path)
            pastes.append(Excerpt(pasted, pasted) if pasted else Excerpt(_NO_PASTE, ""))
    elif text.strip() and not words:  # A person may send a wrapper by itself, to ask about it.
        return [] if _SCHEDULED.match(text) else [Excerpt(text, whole)]
    return [*pastes, Excerpt(words, whole)]


def tool_name(call: Row) -> str:
    return "__".join(filter(None, (string(call.get("namespace")), string(call.get("name")))))


def item_tool_name(item: Row) -> str | None:
    """Code mode shows the calls inside its script only as items."""
    if item.get("type") == "McpToolCall":
        return f"mcp__{string(item.get('server'))}__{string(item.get('tool'))}"
    return None if item.get("source") == "user_shell" else _ITEM_TOOLS.get(string(item.get("type")))


def output_failed(output: object) -> bool:
    """An output has no flag, but Codex puts a command's status before what it printed."""
    text = next(iter(texts(output)), "")
    if text.startswith('{"output":'):
        return bool(members(parsed(text).get("metadata")).get("exit_code"))
    return _FAILED.search(text[:400].partition("Output:")[0]) is not None


def questions_in(arguments: object) -> dict[str, str]:
    """Those of a `request_user_input` call, by id, unless they ask for a secret."""
    return {
        string(asked.get("id")): string(asked.get("question"))
        for asked in objects(parsed(string(arguments)).get("questions"))
        if not (asked.get("isSecret") or asked.get("is_secret"))
    }


def answers_in(output: object, questions: dict[str, str]) -> tuple[tuple[str, str], ...]:
    given = members(parsed("".join(texts(output))).get("answers"))
    pairs = []
    for key, question in questions.items():
        parts = members(given.get(key)).get("answers")
        said = [string(part) for part in parts] if isinstance(parts, list) else []
        if answer := "\n".join(part.removeprefix("user_note: ") for part in said).strip():
            pairs.append((question, answer))
    return tuple(pairs)
