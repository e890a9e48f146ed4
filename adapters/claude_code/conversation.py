"""The effective conversation: one branch of a transcript's tree, less what a fork inherited.

Summaries stay out. The turns that they retell are still in the file, and a summary may also
retell injected memory or a parent's turns.
"""

import sys
from collections.abc import Iterable, Iterator

import msgspec

from coldsnap.adapters.claude_code.speakers import (
    Meaning,
    answers_in,
    call_in,
    leads_to_a_prompt,
    may_rewind,
    meaning_of,
    note_outcome,
    objection_in,
    queue_keys,
)
from coldsnap.adapters.homes.rows import Row, looks_human, members, objects, string, time_of
from coldsnap.adapters.homes.turns import GatheredCall, GatheredTurn, Words

_QUESTION_TOOL = "AskUserQuestion"


class _ModelMessage(msgspec.Struct, gc=False):
    """One message of the model. Its rows can lie off the branch, beside their results."""

    calls: tuple[GatheredCall, ...] = ()
    stop_reason: str = ""


class _Stretch(msgspec.Struct, gc=False):
    """A prompt, and the rows until the next. Only a prompt begins a branch, so these are a line."""

    number: int = 0
    parent: "_Stretch | None" = None
    last: str | None = None

    def leads_to(self, other: "_Stretch") -> bool:
        while other.parent is not None and other.number > self.number:
            other = other.parent
        return other is self


class _Node(msgspec.Struct, gc=False):
    uuid: str
    meaning: Meaning
    words: Words
    time: int | None
    cwd: str = ""
    reply: _ModelMessage | None = None
    made_in: str = ""
    """The Session in which this was said, where the row tells."""
    copied: bool = False
    prompt_id: str = ""
    plan: str | None = None
    """One that the person approved by clearing the context, and that opens this Session."""
    parent: str | None = None
    stretch: _Stretch | None = None
    stray: bool = False
    """It names another parent than the row that it follows."""
    orphan: bool = False
    """Its parent is not in the file."""
    absorbed: tuple["_Node", ...] = ()
    """The messages that were taken from the queue after this row."""


class ClaudeCodeConversation:
    """Takes a transcript's rows in their stored order, and keeps only what evidence needs."""

    def __init__(self, name: str, rows: Iterable[Row]) -> None:
        self.unknown_rows = 0
        self._name = name
        self._is_named = False
        self._last_named = name
        self._root = self._stretch = _Stretch()
        self._lead_in: tuple[_Node, str | None] | None = None
        self._nodes: dict[str, _Node] = {}
        self._replies: dict[str, _ModelMessage] = {}
        self._calls: dict[str, GatheredCall] = {}
        self._queued: list[tuple[set[str], _Node, bool]] = []
        for row in rows:
            self._take(row)
            del row  # Or two long prompts are held at once.

    @property
    def own_name(self) -> str:
        """A file that was only renamed has no row with its name, and is no fork."""
        return self._name if self._is_named else self._last_named

    def _take(self, row: Row) -> None:
        uuid, kind = string(row.get("uuid")), string(row.get("type"))
        if kind == "queue-operation":
            self._take_absorbed(row)
            return
        if not uuid or "parentUuid" not in row:
            self.unknown_rows += not kind.startswith("api-request") and looks_human(row)
            return
        if uuid in self._nodes or row.get("isSidechain"):  # Some releases store a row again.
            return
        session = sys.intern(string(row.get("sessionId")))
        self._is_named |= session == self._name
        self._last_named = session or self._last_named
        meaning, said = meaning_of(row)
        self.unknown_rows += meaning == "unknown"
        message = members(row.get("message"))
        if kind == "user":
            self._note_results(row)
        node = _Node(
            uuid=uuid,
            meaning=meaning,
            words=Words.of(said),
            time=time_of(row.get("timestamp")) if meaning != "other" else None,
            cwd=sys.intern(string(row.get("cwd"))),
            reply=self._note_reply(message, uuid) if meaning == "reply" else None,
            made_in=string(row.get("requestSessionId")) or (session if kind == "user" else ""),
            copied=bool(row.get("forkedFrom")),
            prompt_id=string(row.get("promptId")) if meaning == "prompt" else "",
            plan=string(row.get("planContent")) or None,
        )
        self._link(node, row)
        if members(row.get("attachment")).get("type") == "queued_command":
            self._pair(queue_keys(row), node, attached=True)

    def _take_absorbed(self, row: Row) -> None:
        if row.get("reason") == "absorbed_mid_turn" and (last := self._stretch.last):
            meaning, said = meaning_of(row)
            node = _Node(last, meaning, Words.of(said), time_of(row.get("timestamp")))
            self._nodes[last].absorbed += (node,)
            self._pair(queue_keys(row), node, attached=False)

    def _pair(self, keys: set[str], node: _Node, *, attached: bool) -> None:
        """Where an attachment repeats a queue's row, it counts, since it tells who spoke."""
        for at, (others, twin, twin_attached) in enumerate(self._queued):
            if twin_attached != attached and keys & others:
                (twin if attached else node).meaning = "other"
                del self._queued[at]
                return
        self._queued.append((keys, node, attached))

    def _link(self, node: _Node, row: Row) -> None:
        """Only a prompt that was sent here can rewind. Any other row follows the last one."""
        stretch, parent = self._stretch, self._parent_of(row)
        node.orphan = parent is not None and parent not in self._nodes
        if node.orphan:  # A damaged line must not take all earlier turns with it.
            parent = stretch.last
        if may_rewind(row, node.meaning):
            if self._lead_in and parent == stretch.last:
                first, rewound_to = self._lead_in
                first.parent, stretch.parent = rewound_to, self._stretch_of(rewound_to)
            node.parent = parent
            stretch = self._stretch = _Stretch(len(self._nodes) + 1, self._stretch_of(parent))
            self._lead_in = None
            self._queued.clear()
        else:
            if not (own := self._stretch_of(parent)).leads_to(stretch):
                stretch = own  # It goes on with a branch that was left, as another process may.
            node.parent, node.stray = stretch.last, parent != stretch.last
            if node.stray and stretch is self._stretch and leads_to_a_prompt(row):
                self._lead_in = node, parent
                stretch = self._stretch = _Stretch(len(self._nodes) + 1, stretch)
        if node.meaning in ("prompt", "reply"):
            self._lead_in = None
        node.stretch, stretch.last = stretch, node.uuid
        self._nodes[node.uuid] = node

    def _stretch_of(self, uuid: str | None) -> _Stretch:
        return (uuid and self._nodes[uuid].stretch) or self._root

    def _parent_of(self, row: Row) -> str | None:
        last = self._stretch.last
        if last and row["parentUuid"] == last:
            return last  # As nearly always, which saves a copy of the id.
        if row.get("subtype") != "compact_boundary":
            return string(row["parentUuid"]) or None
        # The logical parent of a partial summary skips the very turns that were summarized.
        if "messagesSummarized" in members(row.get("compactMetadata")):
            return last
        return string(row.get("logicalParentUuid")) or last

    def _note_reply(self, message: Row, uuid: str) -> _ModelMessage:
        reply = self._replies.setdefault(string(message.get("id")) or uuid, _ModelMessage())
        reply.stop_reason = sys.intern(string(message.get("stop_reason"))) or reply.stop_reason
        for block in objects(message.get("content")):
            if block.get("type") == "tool_use":
                call = self._calls[string(block.get("id"))] = call_in(block)
                reply.calls += (call,)
        return reply

    def _note_results(self, row: Row) -> None:
        for block in objects(members(row.get("message")).get("content")):
            if call := self._calls.pop(string(block.get("tool_use_id")), None):
                note_outcome(call, row, block)
                if call.name == _QUESTION_TOOL and call.succeeded:
                    call.answers = answers_in(row.get("toolUseResult"))
                elif objection := objection_in(row, block):
                    call.answers = ((f"May I use {call.name}?", objection),)

    def take_turns(self) -> list[GatheredTurn]:
        """The turns in which a human spoke or approved a plan. It keeps nothing: call it once."""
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
        own = ("", self.own_name)
        branch: list[_Node] = []
        uuid = self._stretch.last
        while uuid is not None and (node := self._nodes.pop(uuid, None)):
            if node.copied or node.made_in not in own:
                while branch and branch[-1].meaning not in ("prompt", "notice"):
                    branch.pop()  # The rest of the parent's last turn.
                break
            branch += [*reversed(node.absorbed), node]
            uuid = node.parent
            if node.orphan:  # The lost line may have begun a turn.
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
                node.meaning, node.plan = "notice", None


def _turns(branch: Iterable[_Node]) -> Iterator[GatheredTurn]:
    turn: GatheredTurn | None = None
    reply: _ModelMessage | None = None
    for node in branch:
        is_over = reply is not None and reply.stop_reason and node.reply is not reply
        if node.stray and is_over and turn and turn.final:  # Or what follows would replace it.
            yield turn
            turn, reply = None, None
        if node.meaning in ("other", "resume"):
            if turn is not None and not turn.final:
                turn.visit(node.cwd)
            continue
        if turn is None or node.meaning in ("prompt", "notice", "unknown"):
            if turn is not None:
                yield turn
            turn, reply = GatheredTurn(node.time, id=f"{node.uuid}@{node.time}"), None
            turn.plan = node.plan
        turn.visit(node.cwd)
        if node.meaning in ("prompt", "queued"):
            turn.user.append(node.words)
        elif node.reply is not None:
            if node.reply is not reply:
                reply, turn.final = node.reply, b""
                turn.calls += reply.calls
            if (text := node.words.text) and not reply.calls and reply.stop_reason != "tool_use":
                turn.final += b"\n" + text if turn.final else text
            elif text and reply.calls:
                reply.calls[0].add_note(text)
        elif node.meaning == "interrupt" or (
            node.meaning == "error" and reply is not None and not reply.stop_reason
        ):
            turn.final = b""  # It was cut short.
        elif node.meaning == "end" and turn.final:
            yield turn
            turn, reply = None, None
    if turn is not None:
        yield turn
