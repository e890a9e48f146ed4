"""The effective conversation: one branch of a transcript's tree, less what a fork inherited.

Summaries stay out. The turns that they retell are still in the file, and a summary may also
retell injected memory or a parent's turns.
"""

import re
import sys
from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec

from coldsnap.adapters.homes.rows import Row, looks_human, members, objects, string, time_of
from coldsnap.adapters.homes.turns import GatheredCall, GatheredTurn, packed

Meaning = Literal[
    "prompt",  # A human's message, which starts a turn.
    "queued",  # A human's message within a turn.
    "notice",  # Starts a turn that no human asked for.
    "reply",  # A block of the model's answer.
    "interrupt",
    "error",
    "resume",  # The filler that a resume puts after an unanswered prompt.
    "end",
    "unknown",  # Looks like a human's, but cannot be read.
    "other",
]

SAID = (
    "/message/content",
    "/message/content/text",
    "/attachment/prompt",
    "/attachment/prompt/text",
)

_INTERRUPT = re.compile(r"\[Request interrupted by user[^\]]*\]\s*")
_NOTICE = re.compile(
    r"<(command-name|local-command-(?:stdout|stderr|caveat)|bash-(?:input|stdout|stderr)"
    r"|(?:task|bash|agent)-notification|teammate-message)[ >].*</\1>",
    re.DOTALL,
)
_INJECTED = re.compile(r"(?:\s*(?><(system-reminder|ide_\w+)>.*?</\1>))++\s*", re.DOTALL)
_FEEDBACK = "the user said:\n"
_COMMAND = re.compile(r"<command-name>/?([^<]*)</command-name>")
_ARGUMENTS = re.compile(r"<command-args>(.*)</command-args>", re.DOTALL)
_PASTE = re.compile(r'<pasted_content id="[^"]*">\n?|\n?</pasted_content(?: id="[^"]*")?>')

_QUESTION_TOOL = "AskUserQuestion"


def meaning_of(row: Row) -> tuple[Meaning, str]:
    """With the text of a prompt, a queued message or a reply."""
    message = members(row.get("message"))
    match row:
        case {"type": "user"}:
            return _from_user(row, message.get("content"))
        case {"type": "assistant", "isApiErrorMessage": True}:
            return "error", ""
        case {"type": "assistant", "message": {"model": "<synthetic>"}}:
            return "resume", ""
        case {"type": "assistant"}:
            return "reply", "\n".join(_texts(message.get("content")))
        case {"type": "attachment", "attachment": {"type": "queued_command"} as queued}:
            if queued.get("commandMode", "prompt") == "prompt":
                meaning, text = _from_user(row | queued, queued.get("prompt"))
                if meaning == "prompt":
                    return "queued", text
        case {"type": "system", "subtype": "turn_duration"}:
            return "end", ""
        case {"type": "attachment" | "system" | "progress"}:
            pass
        case _ if looks_human(row):
            return "unknown", ""
    return "other", ""


def _from_user(row: Row, content: object) -> tuple[Meaning, str]:
    blocks = [block.get("type") for block in objects(content)]
    origin = members(row.get("origin")).get("kind")
    if "tool_result" in blocks or row.get("isCompactSummary"):
        return "other", ""
    if origin not in (None, "human"):
        return "notice" if origin == "task-notification" or row.get("isMeta") else "unknown", ""
    if row.get("isMeta"):
        return "other", ""
    texts = _texts(content)
    if not (texts or "image" in blocks or "document" in blocks):
        return "unknown", ""
    said = [text for text in texts if not _INJECTED.fullmatch(text)]
    only_injected = not said and len(texts) >= len(blocks)
    text = "\n".join(texts if only_injected else said)
    # Newer releases mark what was sent as a prompt, and a person may send any marker.
    if row.get("promptSource") not in ("typed", "sdk"):
        if only_injected:
            return "other", ""
        if _INTERRUPT.fullmatch(text):
            return "interrupt", ""
        if _NOTICE.match(text):
            return "notice", ""
    if text.startswith("<command-message>") and (command := _COMMAND.search(text)):
        arguments = _ARGUMENTS.search(text)
        text = f"/{command[1]} {arguments[1] if arguments else ''}".rstrip()
    return "prompt", _PASTE.sub("", text) if "pasted_content" in text else text


def _texts(content: object) -> list[str]:
    if isinstance(content, str):
        return [content]
    texts = [block.get("text") for block in objects(content) if block.get("type") == "text"]
    return [text for text in texts if isinstance(text, str)]


def answers_in(result: object) -> tuple[tuple[str, str], ...]:
    """Each question of an `AskUserQuestion` call, with what the human picked or typed."""
    notes = members(members(result).get("annotations"))
    pairs = []
    for question, answer in members(members(result).get("answers")).items():
        parts = answer if isinstance(answer, list) else [answer]
        parts = [*parts, members(notes.get(question)).get("notes")]
        if said := "\n".join(filter(None, map(string, parts))):
            pairs.append((question, said))
    return tuple(pairs)


def objection_in(row: Row, result: Row) -> str:
    """What the human typed when they refused a tool call."""
    if not (row.get("holdsPersonsWords") and result.get("is_error")):
        return ""
    return "\n".join(_texts(result.get("content"))).split(_FEEDBACK, 1)[-1].strip()


class _ModelMessage(msgspec.Struct, gc=False):
    """One message of the model. Its rows can lie off the branch, beside their results."""

    calls: tuple[GatheredCall, ...] = ()
    stop_reason: str = ""


class _Node(msgspec.Struct, gc=False):
    parent: str | None
    before: str | None
    """The row that is stored before this one."""
    meaning: Meaning
    text: bytes
    time: int | None
    reply: _ModelMessage | None
    made_in: str
    """The Session in which this was said, where the row tells."""
    copied: bool
    prompt_id: str


class ClaudeCodeConversation:
    """Takes a transcript's rows in their stored order, and keeps only what evidence needs."""

    def __init__(self, name: str, rows: Iterable[Row]) -> None:
        self.unknown_rows = 0
        self._name = name
        self._is_named = False
        self._last_named = name
        self._last: str | None = None
        self._nodes: dict[str, _Node] = {}
        self._replies: dict[str, _ModelMessage] = {}
        self._calls: dict[str, GatheredCall] = {}
        for row in rows:
            self._take(row)

    def _take(self, row: Row) -> None:
        uuid, kind = string(row.get("uuid")), string(row.get("type"))
        if not uuid or "parentUuid" not in row:
            self.unknown_rows += not kind.startswith("api-request") and looks_human(row)
            return
        if uuid in self._nodes or row.get("isSidechain"):  # Some releases store a row again.
            return
        session = sys.intern(string(row.get("sessionId")))
        self._is_named |= session == self._name
        self._last_named = session or self._last_named
        meaning, text = meaning_of(row)
        self.unknown_rows += meaning == "unknown"
        message = members(row.get("message"))
        if kind == "user":
            self._note_results(row)
        self._nodes[uuid] = _Node(
            parent=self._parent_of(row),
            before=self._last,
            meaning=meaning,
            text=packed(text),
            time=time_of(row.get("timestamp")) if meaning != "other" else None,
            reply=self._note_reply(message, uuid) if meaning == "reply" else None,
            made_in=string(row.get("requestSessionId")) or (session if kind == "user" else ""),
            copied=bool(row.get("forkedFrom")),
            prompt_id=string(row.get("promptId")) if meaning == "prompt" else "",
        )
        self._last = uuid

    def _parent_of(self, row: Row) -> str | None:
        if self._last and row["parentUuid"] == self._last:
            return self._last  # As nearly always, which saves a copy of the id.
        if row.get("subtype") != "compact_boundary":
            return string(row["parentUuid"]) or None
        # The logical parent of a partial summary skips the very turns that were summarized.
        if "messagesSummarized" in members(row.get("compactMetadata")):
            return self._last
        return string(row.get("logicalParentUuid")) or self._last

    def _note_reply(self, message: Row, uuid: str) -> _ModelMessage:
        reply = self._replies.setdefault(string(message.get("id")) or uuid, _ModelMessage())
        reply.stop_reason = sys.intern(string(message.get("stop_reason"))) or reply.stop_reason
        for block in objects(message.get("content")):
            if block.get("type") == "tool_use":
                call = self._calls[string(block.get("id"))] = GatheredCall(
                    string(block.get("name"))
                )
                reply.calls += (call,)
        return reply

    def _note_results(self, row: Row) -> None:
        for block in objects(members(row.get("message")).get("content")):
            if call := self._calls.pop(string(block.get("tool_use_id")), None):
                call.succeeded = not block.get("is_error")
                if call.name == _QUESTION_TOOL and call.succeeded:
                    call.answers = answers_in(row.get("toolUseResult"))
                elif objection := objection_in(row, block):
                    call.answers = ((f"May I use {call.name}?", objection),)

    def take_turns(self) -> list[GatheredTurn]:
        """The turns in which a human spoke. Nothing is kept, so it can be called once."""
        branch = self._own_branch()
        _disown_copied_prompts(branch)
        if _begins_with_a_reply(branch):
            # An answer to nothing: rows may be linked in a new way, which cuts the prompts off.
            self.unknown_rows += sum(node.meaning == "prompt" for node in self._nodes.values())
        self._nodes.clear()
        self._replies.clear()
        oldest_first = (branch.pop() for _ in range(len(branch)))  # Each is freed once it is used.
        return [turn for turn in _turns(oldest_first) if turn.has_human]

    def _own_branch(self) -> list[_Node]:
        """Newest first."""
        # A file that was only renamed has no row with its name, and is no fork.
        own = ("", self._name if self._is_named else self._last_named)
        branch: list[_Node] = []
        uuid = self._last
        while uuid is not None and (node := self._nodes.pop(uuid, None)):
            if node.copied or node.made_in not in own:
                while branch and branch[-1].meaning not in ("prompt", "notice"):
                    branch.pop()  # The rest of the parent's last turn.
                break
            branch.append(node)
            uuid = node.parent
            if uuid is not None and uuid not in self._nodes:
                # A damaged line must not take all earlier turns with it. It may have begun a turn.
                uuid = node.before
                branch.append(msgspec.structs.replace(node, meaning="end", reply=None))
        return branch


def _begins_with_a_reply(branch: list[_Node]) -> bool:
    meanings = (node.meaning for node in reversed(branch))
    return next((each for each in meanings if each not in ("other", "end")), None) == "reply"


def _disown_copied_prompts(branch: list[_Node]) -> None:
    """No reply marks a parent's unanswered prompts as inherited, but their `promptId` does.

    A fork stores all that it copies under that of its own first prompt.
    """
    next_prompt = resumed_with = ""
    for node in branch:
        if node.meaning == "resume":
            resumed_with = next_prompt
        elif node.meaning == "prompt":
            next_prompt = node.prompt_id
            if resumed_with and node.prompt_id == resumed_with:
                node.meaning = "notice"


def _turns(branch: Iterable[_Node]) -> Iterator[GatheredTurn]:
    turn: GatheredTurn | None = None
    reply: _ModelMessage | None = None
    for node in branch:
        if node.meaning in ("other", "resume"):
            continue
        if turn is None or node.meaning in ("prompt", "notice", "unknown"):
            if turn is not None:
                yield turn
            turn, reply = GatheredTurn(node.time), None
        if node.meaning in ("prompt", "queued"):
            turn.user.append(node.text)
        elif node.reply is not None:
            if node.reply is not reply:
                reply, turn.final = node.reply, b""
                turn.calls += reply.calls
            if node.text and not reply.calls and reply.stop_reason != "tool_use":
                turn.final += b"\n" + node.text if turn.final else node.text
        elif node.meaning == "interrupt" or (
            node.meaning == "error" and reply is not None and not reply.stop_reason
        ):
            turn.final = b""  # It was cut short.
        elif node.meaning == "end" and turn.final:
            yield turn
            turn, reply = None, None
    if turn is not None:
        yield turn
