"""Fitting turns and memory into requests. Sizes are bytes of the HTTP body, escapes included."""

import json
import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from coldsnap.consolidation.prompt import INSTRUCTIONS, NOTICE, TOOL
from coldsnap.pipeline.redaction import redact
from coldsnap.ports.evidence import Turn
from coldsnap.ports.memory import MemoryRecord
from coldsnap.ports.model import Correction, ModelRequest
from coldsnap.ports.text import well_formed

_ENVELOPE = 1024  # The model's name, the roles and the other fields around our texts.
_CORRECTION = 1536  # Kept free, so that a second try fits too.
_WORD = re.compile(r"\w{4,}")


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _size(value: object) -> int:
    return len(_json(value).encode())


def _cost(value: object) -> int:
    """Of an item in the data, which is JSON inside a JSON string. The quotes pay for its comma."""
    return _size(_json(value))


def _data(turns: list[Any], records: list[Any], abridged: list[Any], hidden: int) -> str:
    rest = {"abridgedRecords": abridged, "recordsNotListed": hidden} if abridged or hidden else {}
    return _json({"notice": NOTICE, "workspaceRecords": records, **rest, "turns": turns})


_FIXED = _ENVELOPE + _size(INSTRUCTIONS) + _size(TOOL.model_dump())
_RESERVED = _FIXED + _CORRECTION + _size(_data([], [], [], 10**9))
MIN_REQUEST_BYTES = 8192 + 1024


@dataclass(frozen=True)
class Part:
    """One request. `rest` is what is left to send, and `shown` the records as it holds them."""

    request: ModelRequest
    size: int
    turns: tuple[Turn, ...]
    rest: tuple[Turn, ...]
    shown: dict[str, dict[str, str]]

    def corrected(self, arguments: str, problem: str, budget: int) -> ModelRequest:
        problem = problem[: _fitting(problem, _CORRECTION - 16)]
        arguments = well_formed(arguments)
        # Servers parse the call that is sent back to them, so it must be an object.
        if _size(arguments) + _size(problem) > budget - self.size or not _is_object(arguments):
            arguments = "{}"
        correction = Correction(arguments=arguments, problem=problem)
        return self.request.model_copy(update={"correction": correction})


def _is_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False


class Packer:
    """Makes the parts of one review. Memory is redacted once, however many parts show it."""

    def __init__(self, budget: int) -> None:
        self._room = budget - _RESERVED
        self._views: dict[MemoryRecord, tuple[dict[str, str], int]] = {}

    def next_part(self, turns: Sequence[Turn], records: Sequence[MemoryRecord]) -> Part:
        """As many leading turns as fit. Memory may take half the room, and what turns leave."""
        memory_cost = sum(self._view(record)[1] for record in records)
        left = self._room - min(memory_cost, self._room // 2)
        taken: list[Turn] = []
        for turn in turns:
            if _length(turn) > left or (cost := _cost(_wire(turn))) > left:
                break
            taken.append(turn)
            left -= cost
        rest = tuple(turns[len(taken) :])
        if not taken:
            head, tail = _split(rest[0], left)
            taken, rest = [head], (*tail, *rest[1:])
        sent = [_wire(turn) for turn in taken]
        room = self._room - sum(map(_cost, sent))
        shown = [self._view(record)[0] for record in records]
        abridged: list[dict[str, str]] = []
        if memory_cost > room:
            shown, abridged = self._abridge(records, _json(sent), room)
        data = _data(sent, shown, abridged, len(records) - len(shown) - len(abridged))
        return Part(
            request=ModelRequest(instructions=INSTRUCTIONS, data=data, tool=TOOL),
            size=_FIXED + _size(data),
            turns=tuple(taken),
            rest=rest,
            shown={view["name"]: view for view in shown},
        )

    def sizes(
        self, turns: Sequence[Turn], records: Sequence[MemoryRecord], at_most: int
    ) -> list[int] | None:
        """Of each request, if memory stayed as it is. None if there would be too many."""
        sizes: list[int] = []
        while turns:
            if len(sizes) == at_most:
                return None
            part = self.next_part(turns, records)
            sizes.append(part.size)
            turns = part.rest
        return sizes

    def _view(self, record: MemoryRecord) -> tuple[dict[str, str], int]:
        if record not in self._views:
            view = record.model_dump()
            view.update(description=redact(record.description), content=redact(record.content))
            self._views[record] = view, _cost(view)
        return self._views[record]

    def _abridge(
        self, records: Sequence[MemoryRecord], conversation: str, room: int
    ) -> tuple[list[dict[str, str]], list[dict[str, str]]]:
        """Those that share most words with the turns in full; then others in one line each."""
        words = set(_WORD.findall(conversation.lower()))

        def shared_words(record: MemoryRecord) -> int:
            text = f"{record.name} {record.description} {record.content[:2048]}"
            return len(words.intersection(_WORD.findall(text.lower())))

        shown, lines = [], []
        for_lines = room // 4
        for record in sorted(records, key=shared_words, reverse=True):
            view, cost = self._view(record)
            if cost <= room - for_lines:
                shown.append(view)
                room -= cost
            else:
                lines.append({"name": record.name, "description": view["description"][:160]})
        abridged = []
        for line in lines:
            if (cost := _cost(line)) <= room:
                abridged.append(line)
                room -= cost
        return shown, abridged


def _wire(turn: Turn) -> dict[str, Any]:
    return turn.model_dump(by_alias=True)


def _length(turn: Turn) -> int:
    """A lower bound on the cost that needs no encoding, for a turn of many megabytes."""
    return sum(map(len, (*turn.user, *turn.summaries, turn.assistant_final or "")))


def _fitting(text: str, room: int) -> int:
    """How many leading characters cost at most `room`."""
    lengths = range(min(len(text), max(room, 0)) + 1)
    return max(bisect_right(lengths, room, key=lambda length: _cost(text[:length])) - 1, 0)


def _split(turn: Turn, room: int) -> tuple[Turn, tuple[Turn, ...]]:
    """A piece that fits, and the remainder if there is one. Both keep the turn's seqs."""
    tail: dict[str, list[Any]] = {
        "summaries": list(turn.summaries),
        "user": list(turn.user),
        "tools": list(turn.tools),
        "assistant_final": [turn.assistant_final] if turn.assistant_final else [],
    }
    head: dict[str, list[Any]] = {field: [] for field in tail}

    def piece(fields: dict[str, list[Any]]) -> Turn:
        update: dict[str, Any] = {field: tuple(items) for field, items in fields.items()}
        update["assistant_final"] = next(iter(fields["assistant_final"]), None)
        return turn.model_copy(update=update)

    room -= _cost(_wire(piece(head)))
    for field, items in tail.items():
        for count, item in enumerate(items):
            value = item if isinstance(item, str) else item.model_dump(by_alias=True)
            if len(value) <= room and (cost := _cost(value)) <= room:
                head[field].append(item)
                room -= cost
                continue
            del items[:count]
            if isinstance(item, str) and (cut := _cut(item, room)):
                head[field].append(item[:cut])
                items[0] = item[cut:]
            elif not any(head.values()):
                # Only a tool's name can be too long for an empty request. It is no evidence.
                name = item.name[:64] + "[omitted: the rest of the name]"
                head[field].append(items.pop(0).model_copy(update={"name": name}))
            return piece(head), (piece(tail),) if any(tail.values()) else ()
        items.clear()
    return piece(head), ()


def _cut(text: str, room: int) -> int:
    """Where to end a piece: after a line or a word, if one ends near the limit."""
    limit = _fitting(text, room)
    for separator in "\n ":
        if (found := text.rfind(separator, limit * 9 // 10, limit)) >= 0:
            return found + 1
    return limit
