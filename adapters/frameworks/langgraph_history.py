"""When each message of a thread appeared, and whether it came from outside the graph.

A `HumanMessage` says nothing of who wrote it: supervisors pass on their workers' results as such.
A person's words enter as the graph's input, a resume, or an update that the Host makes.
"""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import dropwhile, pairwise, takewhile
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, convert_to_messages
from langgraph.checkpoint.serde.base import SerializerProtocol

from coldsnap.adapters.frameworks.langgraph_tables import NO_TASK, RESUME, Checkpoint, StoredThread
from coldsnap.ports._internal.text import PRIVATE_TAG

NOT_MESSAGES = (ValueError, TypeError, NotImplementedError)
_PROMPTS = ("human", "system")

# A message's id, or its position where it has none, and its text, which an edit changes.
Key = tuple[str | int, str]


@dataclass
class _Arrival:
    """What came from outside at one checkpoint, other than as messages."""

    texts: list[str] = field(default_factory=list)
    is_resume: bool = False
    has_message: bool = False
    placed: set[str] = field(default_factory=set)
    """A message holds these texts already, so a later one that has them only quotes them."""


class Origin(NamedTuple):
    """The step in which a message appeared, with the graph's own state on both sides of it."""

    before: Sequence[BaseMessage]
    after: Set[Key]
    is_recorded: bool
    """If not, messages may have come and gone between the two."""


class ThreadHistory:
    """`messages_at` gives those of a checkpoint's state. Ask about messages in their order."""

    def __init__(
        self,
        stored: StoredThread,
        newest: str,
        channel: str,
        serde: SerializerProtocol,
        messages_at: Callable[[Checkpoint], Sequence[BaseMessage]],
        is_summary: Callable[[BaseMessage], bool],
    ) -> None:
        self._checkpoints = {each.id: each for each in stored.checkpoints}
        self._line = _line_to(newest, self._checkpoints)
        self._messages_at, self._is_summary = messages_at, is_summary
        self._held_by = cache(lambda at: set(keys_of(messages_at(self._checkpoints[at]))))
        self._subgraphs: dict[str, list[str]] = defaultdict(list)
        self._recorded: set[str] = set()
        for each in sorted(stored.checkpoints):
            if each.namespace:
                self._subgraphs[each.namespace].append(each.id)
            if self._is_recorded(each):
                self._recorded.add(each.id)

        self._holders: dict[Key, str] = {}
        self._entered: dict[str, str] = {}  # The first checkpoint, by a message's id or text.
        self._as_entered: dict[str, str] = {}  # The text, by a message's id.
        self._arrivals: dict[str, _Arrival] = defaultdict(_Arrival)
        self._deletions: set[str] = set()  # The checkpoints from which the Host removed messages.
        self._last_holders: dict[Key, str] = {}  # Of messages that may have left the state.
        self._around_summaries: set[str] = set()  # The checkpoints before and after each.
        summaries: set[str] = set()
        following = dict(pairwise(self._line))
        updated = {each.parent for each in stored.checkpoints if each.source == "update"}
        last_resumes = {}
        for write in sorted(stored.writes):
            at, value = write.checkpoint_id, serde.loads_typed((write.type, write.value))
            is_input = at in self._checkpoints and self._checkpoints[at].source == "input"
            if write.channel == channel:
                messages = _messages_in(value)
                if is_input or write.task_id == NO_TASK or at in updated:
                    self._note_entered(at, messages)
                    if hasattr(value, "value") or any(m.type == "remove" for m in messages):
                        self._deletions.add(at)
                if at in following and (new := self._summaries_in(messages) - summaries):
                    summaries |= new
                    self._around_summaries |= {at, following[at]}
                # A write with answers or removals may be putting old messages back.
                if at in following and all(m.id and m.type in _PROMPTS for m in messages):
                    for key in keys_of(messages):
                        self._holders.setdefault(key, following[at])
            elif write.channel == RESUME and write.task_id == NO_TASK:
                last_resumes[at] = value
            else:
                self._arrivals[at].texts += _texts_in(value)
                self._arrivals[at].is_resume |= write.channel == RESUME
        self._arrived_at = sorted(self._arrivals)
        # A task that asked several times keeps all answers but the last, which only the graph has.
        for at, value in last_resumes.items():
            before = self._arrival_before(following[at]) if at in following else None
            if before and before.is_resume:
                before.texts += _texts_in(value)
        arrivals = self._arrivals.values()
        self._resumed = tuple(text for each in arrivals if each.is_resume for text in each.texts)

    def unfinished_subgraphs(self) -> list[Checkpoint]:
        """The newest checkpoint of each. The graph's own state lacks what was said in them."""
        newest = sorted(line[-1] for line in self._subgraphs.values())
        return [self._checkpoints[each] for each in newest if each > self._line[-1]]

    def trimmed(self, kept: Sequence[BaseMessage]) -> list[BaseMessage]:
        """Those that the graph has cut off the front of its state, or summarized, oldest first.

        What was meant to be gone stays so: whatever the Host has deleted, with all before it, a
        state that a node has cleared, and a message that was removed, unsummarized, in its own run.
        """

        def said(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
            return [each for each in messages if each.type != "system"]

        def states() -> Iterator[tuple[str, list[BaseMessage]]]:
            for at in filter(self._is_compared, self._line[:-1]):
                yield at, said(self._messages_at(self._checkpoints[at]))
            yield self._line[-1], said(kept)

        found: list[BaseMessage] = []
        present = {each.id for each in kept}
        pairs = pairwise(dropwhile(lambda state: not state[1], states()))
        for number, ((at, old), (_, new)) in enumerate(pairs):
            if None in present or (number == 0 and old[0].id in present):
                return []  # Without ids nothing tells, and most threads were never trimmed.
            left = {each.id for each in new}
            gone = list(takewhile(lambda each: each.id not in left, old))  # noqa: B023
            if gone and at in self._deletions:
                found.clear()
            elif len(gone) < len(old) or any(is_human(m) or self._is_summary(m) for m in new):
                found += gone
                self._last_holders.update(dict.fromkeys(keys_of(gone), at))
        return [each for each in found if each.id not in present]

    def _is_compared(self, at: str) -> bool:
        between_runs = at not in self._recorded or self._checkpoints[at].source == "input"
        return between_runs or at in self._deletions or at in self._around_summaries

    def _summaries_in(self, write: Sequence[BaseMessage]) -> set[str]:
        messages = (each for each in write if each.type != "remove")
        return {f"{each.id} {each.text}" for each in messages if self._is_summary(each)}

    def other_input(self) -> list[str]:
        """The texts that came from outside, other than as messages."""
        return [text for arrival in self._arrivals.values() for text in arrival.texts]

    def origin(self, key: Key) -> Origin:
        """Of a message that is read, or that was in the state `before` another's origin."""
        holder = self.first_holder(key)
        at = bisect_left(self._line, holder)
        before: Sequence[BaseMessage] = []
        if at:
            before = self._messages_at(self._checkpoints[self._line[at - 1]])
            for each in keys_of(before):
                self._last_holders.setdefault(each, self._line[at - 1])
        after = self._held_by(self._line[at] if at < len(self._line) else holder)
        in_subgraph = bool(self._checkpoints[holder].namespace)
        return Origin(before, after, holder in self._recorded and not in_subgraph)

    def first_holder(self, key: Key) -> str:
        """The id of the first checkpoint that holds the message, which has no time of its own."""
        if key not in self._holders:  # Searching is slow, and is for a message without a write.
            end = bisect_right(self._line, self._last_holders.get(key, self._line[-1]))
            at = self._search(self._line[:end], key)
            after = self._line[at - 1] if at else ""
            holders = self._line[at : at + 1]
            for whole in self._subgraphs.values():
                if whole[-1] > after and (not holders or whole[0] < min(holders)):
                    line = whole[bisect_left(whole, after) :]
                    holders += line[self._search(line, key) :][:1]
            self._holders[key] = min(holders, default=self._line[-1])
        return self._holders[key]

    def persons_words(self, key: Key, message: BaseMessage) -> str | None:
        """What of a `HumanMessage` came from outside. A node may have put a template around it."""
        holder, text = self.first_holder(key), key[1]
        if self._entered.get(text, holder) < holder:
            return text
        if message.id and self._entered.get(message.id, holder) < holder:
            # What a node has masked stays so, and what it has added is not the person's.
            return _excerpt(text, [self._as_entered[message.id].strip()]) or text
        if holder not in self._recorded:
            return text if self._opens_a_run(key, message, self._checkpoints[holder]) else None
        arrival = self._arrival_before(holder)
        found = [
            each
            for each in arrival.texts
            if each == text.strip()
            or (not (arrival.has_message or each in arrival.placed) and _holds_words(text, each))
        ]
        arrival.placed.update(found)
        return _excerpt(text, found)

    def answer_in(self, key: Key) -> str | None:
        """What the person typed in place of a tool's result."""
        if not (text := key[1].strip()).endswith(self._resumed):
            return None
        arrival = self._arrival_before(self.first_holder(key))
        found = [each for each in arrival.texts if text == each or text.endswith(f": {each}")]
        arrival.placed.update(found)
        return max(found, key=len, default=None) if arrival.is_resume else None

    def _note_entered(self, at: str, messages: Sequence[BaseMessage]) -> None:
        # A Host may hand back the whole history, with all that the nodes wrote in it.
        old = self._held_by(at) if len(messages) > 1 and at in self._checkpoints else set()
        for key, message in zip(keys_of(messages), messages, strict=True):
            if is_human(message) and key not in old:
                self._arrivals[at].has_message = True
                self._as_entered[message.id or key[1]] = key[1]
                for name in filter(None, (message.id, key[1])):
                    self._entered.setdefault(name, at)

    def _arrival_before(self, holder: str) -> _Arrival:
        at = bisect_left(self._arrived_at, holder)
        return self._arrivals[self._arrived_at[at - 1]] if at else _Arrival()

    def _search(self, line: Sequence[str], key: Key) -> int:
        return bisect_left(line, True, key=lambda each: key in self._held_by(each))

    def _is_recorded(self, checkpoint: Checkpoint) -> bool:
        """Whether each step since its run's input was kept: `durability="exit"` keeps none."""
        if checkpoint.source == "input":
            return True
        parent = self._checkpoints.get(checkpoint.parent or "")
        if parent is None or checkpoint.step != parent.step + 1:
            return False
        return parent.id in self._recorded or checkpoint.source == "update"

    def _opens_a_run(self, key: Key, message: BaseMessage, holder: Checkpoint) -> bool:
        """A guess, for want of a record. Workers have names, and a run begins with its input."""
        messages = self._messages_at(holder)
        first = next(filter(is_human, messages), message)
        if message.name not in (None, first.name):
            return False
        if holder.parent in self._checkpoints:
            earlier = self._held_by(holder.parent)
        elif holder.parent or holder.source == "update":  # It holds any number of runs.
            return True
        else:
            earlier = set()
        for line in self._subgraphs.values():  # Where the run before it may have stopped.
            if (holder.parent or "") < line[-1] < holder.id:
                earlier = earlier | self._held_by(line[-1])
        pairs = zip(keys_of(messages), messages, strict=True)
        new = (
            each
            for each, other in pairs
            if each not in earlier and other.type != "system"
            if "lc_source" not in other.additional_kwargs
        )
        return next(new, None) == key


def is_human(message: BaseMessage) -> bool:
    return getattr(message, "role", message.type) in ("human", "user", "HumanMessageChunk")


def keys_of(messages: Sequence[BaseMessage]) -> list[Key]:
    return [(each.id or position, str(each.text)) for position, each in enumerate(messages)]


def _messages_in(write: Any) -> list[BaseMessage]:
    write = getattr(write, "value", write)  # An `Overwrite`.
    with suppress(*NOT_MESSAGES):  # A reducer may take anything.
        return convert_to_messages(write if isinstance(write, list) else [write])
    return []


def _texts_in(value: object) -> Iterator[str]:
    """The strings in an input or a resume, less those that only say what kind of thing it is."""
    if isinstance(value, str):
        yield from filter(None, [value.strip()])
    elif isinstance(value, BaseMessage):
        yield from _texts_in(str(value.text) if is_human(value) else None)
    elif isinstance(value, Mapping):
        yield from _texts_in([each for key, each in value.items() if key not in ("type", "role")])
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _texts_in(each)
    elif hasattr(value, "__dict__"):  # A pydantic model, or a dataclass.
        yield from _texts_in({k: v for k, v in vars(value).items() if not k.startswith("_")})


def _holds_words(text: str, words: str) -> bool:
    return _excerpt(text, [words]) is not None


def _excerpt(text: str, passages: Sequence[str]) -> str | None:
    """Those that it holds, in its order, and within any `<private>` tags that stand around them."""
    held = sorted({each for each in passages if each and each in text}, key=len, reverse=True)
    if not held:
        return None
    words = "|".join(map(re.escape, held))
    pieces = re.findall(rf"(?a)(?<!\w)({words})(?!\w)|({PRIVATE_TAG.pattern})", text)
    if not any(said for said, _ in pieces):
        return None
    return "\n".join(said or tag for said, tag in pieces)


def _line_to(newest: str, checkpoints: Mapping[str, Checkpoint]) -> list[str]:
    """Its ancestors, oldest first, and itself. Time travel leaves other branches beside them."""
    line, unvisited = [newest], {each.id: each.parent for each in checkpoints.values()}
    while (parent := unvisited.pop(line[-1], None)) in unvisited:
        line.append(parent)
    return line[::-1]
