"""The effective conversation: one branch of a transcript's tree, less what a fork inherited.

Summaries stay out. The turns that they retell are still in the file, and a summary may also
retell injected memory or a parent's turns.
"""

import sys
from collections.abc import Iterable, Iterator

import msgspec

from coldsnap.adapters._rows import Row, looks_human, members, objects, string, time_of
from coldsnap.adapters._turns import Call, Turn, packed
from coldsnap.adapters.claude_code.rows import Meaning, answers_in, meaning_of, objection_in

_QUESTION_TOOL = "AskUserQuestion"


class _Reply(msgspec.Struct, gc=False):
    """One message of the model. Its rows can lie off the branch, beside their results."""

    calls: tuple[Call, ...] = ()
    stop_reason: str = ""


class _Node(msgspec.Struct, gc=False):
    parent: str | None
    before: str | None
    """The row that is stored before this one."""
    meaning: Meaning
    text: bytes
    time: int | None
    reply: _Reply | None
    made_in: str
    """The Session in which this was said, where the row tells."""
    copied: bool
    prompt_id: str


class Conversation:
    """Takes a transcript's rows in their stored order, and keeps only what evidence needs."""

    def __init__(self, name: str, rows: Iterable[Row]) -> None:
        self.unknown_rows = 0
        self._name = name
        self._is_named = False
        self._last_named = name
        self._last: str | None = None
        self._nodes: dict[str, _Node] = {}
        self._replies: dict[str, _Reply] = {}
        self._calls: dict[str, Call] = {}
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

    def _note_reply(self, message: Row, uuid: str) -> _Reply:
        reply = self._replies.setdefault(string(message.get("id")) or uuid, _Reply())
        reply.stop_reason = sys.intern(string(message.get("stop_reason"))) or reply.stop_reason
        for block in objects(message.get("content")):
            if block.get("type") == "tool_use":
                call = self._calls[string(block.get("id"))] = Call(string(block.get("name")))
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

    def take_turns(self) -> list[Turn]:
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


def _turns(branch: Iterable[_Node]) -> Iterator[Turn]:
    turn: Turn | None = None
    reply: _Reply | None = None
    for node in branch:
        if node.meaning in ("other", "resume"):
            continue
        if turn is None or node.meaning in ("prompt", "notice", "unknown"):
            if turn is not None:
                yield turn
            turn, reply = Turn(node.time), None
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
