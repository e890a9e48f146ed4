"""Fitting turns and memory into requests. Sizes are bytes of the HTTP body, escapes included."""

import json
from bisect import bisect_right
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from coldsnap.consolidation.prompt import INSTRUCTIONS, NOTICE, TOOL, instructions_for
from coldsnap.evidence.redaction import holds_secret, redact
from coldsnap.evidence.values import Answer, Turn
from coldsnap.journal.history import RecordState
from coldsnap.journal.marks import digest
from coldsnap.memory.ranking import Index
from coldsnap.ports._internal.dates import to_date
from coldsnap.ports._internal.text import well_formed
from coldsnap.ports.memory import MemoryRecord
from coldsnap.ports.model import Correction, ModelRequest

Sliceable = TypeVar("Sliceable", bound=Sequence[Any])

_ENVELOPE = 768  # The model's name, the roles and the other fields around our texts.
_CORRECTION = 1024  # Kept free, so that a second try fits too.

_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def _size(value: object) -> int:
    return len(_json(value).encode())


def _cost(value: object) -> int:
    """Of an item in the data, which is JSON inside a JSON string. The quotes pay for its comma."""
    return _size(_json(value))


def _data(
    turns: list[Any], records: list[Any], abridged: list[Any], hidden: int, removed: list[Any]
) -> str:
    rest: dict[str, object] = (
        {"abridgedRecords": abridged, "recordsNotListed": hidden} if abridged or hidden else {}
    )
    rest |= {"removedRecords": removed} if removed else {}
    return _json({"notice": NOTICE, "workspaceRecords": records, **rest, "turns": turns})


_FIXED = _ENVELOPE + _size(INSTRUCTIONS) + _size(TOOL.model_dump())
_RESERVED = _FIXED + _CORRECTION + _size(_data([], [], [], 10**9, [0]))
MIN_REQUEST_BYTES = 8192 + 1024


@dataclass(frozen=True)
class Part:
    """One request. `shown` has the name of each record that it holds whole, by the name shown."""

    request: ModelRequest
    size: int
    turns: tuple[Turn, ...]
    shown: Mapping[str, str]

    @property
    def budget(self) -> int:
        """The least budget that has room for this request."""
        return self.size + _RESERVED - _FIXED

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

    def __init__(self, budget: int, purpose: str | None = None) -> None:
        self._instructions = instructions_for(purpose)
        self._extra = _size(self._instructions) - _size(INSTRUCTIONS)
        self._room = budget - _RESERVED - self._extra
        self._index = Index()
        self._views: dict[tuple[MemoryRecord, str | None], tuple[dict[str, str], int]] = {}

    def next_part(
        self,
        turns: Sequence[Turn],
        records: Sequence[MemoryRecord],
        date_of: Callable[[str], str | None],
        removed: Sequence[RecordState] = (),
        secret_names: Container[str] = (),
    ) -> Part:
        """As many leading turns as fit. Memory may take half the room, and what turns leave."""
        views = {r.name: self._view(r, date_of(r.name), r.name in secret_names) for r in records}
        memory_cost = sum(cost for _, cost in views.values())
        gone, room = [], self._room
        for view in map(_removed_view, removed):  # The latest first, in an eighth of the room.
            if room - (cost := _cost(view)) >= self._room * 7 // 8:
                gone.append(view)
                room -= cost
        left = room - min(memory_cost, room // 2)
        taken: list[Turn] = []
        for turn in turns:
            if length(turn) > left or (cost := _cost(_wire(turn))) > left:
                break
            taken.append(turn)
            left -= cost
        taken = taken or [_first_piece(turns[0], left)]
        sent = [_wire(turn) for turn in taken]
        room -= sum(map(_cost, sent))
        shown = [view for view, _ in views.values()]
        abridged: list[dict[str, str]] = []
        if memory_cost > room:
            shown, abridged = self._abridge(records, views, _said(taken), room)
        data = _data(sent, shown, abridged, len(records) - len(shown) - len(abridged), gone)
        names = {view["name"]: name for name, (view, _) in views.items()}
        return Part(
            request=ModelRequest(instructions=self._instructions, data=data, tool=TOOL),
            size=_FIXED + self._extra + _size(data),
            turns=tuple(taken),
            shown={view["name"]: names[view["name"]] for view in shown},
        )

    def _view(
        self, record: MemoryRecord, date: str | None, hide: bool
    ) -> tuple[dict[str, str], int]:
        if (known := self._views.get((record, date))) is None:
            name = _name_shown(record.name, f"{record.description}\n{record.content}", hide=hide)
            view = as_shown(record) | {"name": name} | ({"date": date} if date else {})
            known = self._views[record, date] = view, _cost(view)
        return known

    def _abridge(
        self,
        records: Sequence[MemoryRecord],
        views: dict[str, tuple[dict[str, str], int]],
        conversation: str,
        room: int,
    ) -> tuple[list[dict[str, str]], list[dict[str, str]]]:
        """Those most relevant to the turns in full; then others in one line each."""
        shown, lines = [], []
        for_lines = room // 4
        for record in self._index.by_relevance(records, conversation):
            view, cost = views[record.name]
            if cost <= room - for_lines:
                shown.append(view)
                room -= cost
            else:
                lines.append({"name": view["name"], "description": view["description"][:160]})
        abridged = []
        for line in lines:
            if (cost := _cost(line)) <= room:
                abridged.append(line)
                room -= cost
        return shown, abridged


def as_shown(record: MemoryRecord) -> dict[str, str]:
    return {
        "name": record.name,
        "description": redact(record.description),
        "type": record.type,
        "content": redact(record.content),
    }


def _name_shown(name: str, text: str, *, hide: bool = False) -> str:
    return f"record-{digest(name)[:6]}" if hide or holds_secret(name, text) else name


def _removed_view(state: RecordState) -> dict[str, str | None]:
    return {
        "name": _name_shown(state.name, state.description, hide=state.secret_name),
        "description": redact(state.description)[:160],
        "date": to_date(state.gone_at),
    }


def _said(turns: Sequence[Turn]) -> str:
    answers = (f"{each.question} {each.answer}" for turn in turns for each in turn.answers)
    texts = (text for t in turns for text in (*t.user, *t.summaries, t.assistant_final or ""))
    return "\n".join([*texts, *answers])


def _wire(turn: Turn) -> dict[str, Any]:
    return turn.model_dump(by_alias=True)


def _fitting(text: str, room: int) -> int:
    """How many leading characters cost at most `room`."""
    lengths = range(min(len(text), max(room, 0)) + 1)
    return max(bisect_right(lengths, room, key=lambda length: _cost(text[:length])) - 1, 0)


def length(turn: Turn) -> int:
    """The turn's characters and tools. Also a lower bound on its cost that needs no encoding."""
    texts = (*turn.summaries, *turn.user, *(each.answer for each in turn.answers))
    return sum(map(len, texts)) + len(turn.tools) + len(turn.assistant_final or "")


def piece(turn: Turn, start: int, end: int) -> Turn:
    """A stretch of the turn, counted as by `length`. It keeps the turn's seqs and date."""
    if start <= 0 and end >= length(turn):
        return turn
    passed = 0

    def within(items: Sliceable) -> Sliceable:
        nonlocal passed
        offset, passed = passed, passed + len(items)
        return items[max(start - offset, 0) : max(end - offset, 0)]  # type: ignore[return-value]

    fields = {
        "summaries": tuple(filter(None, map(within, turn.summaries))),
        "user": tuple(filter(None, map(within, turn.user))),
        "answers": tuple(
            Answer(question=each.question, answer=text)
            for each in turn.answers
            if (text := within(each.answer))
        ),
        "tools": within(turn.tools),
        "assistant_final": within(turn.assistant_final or "") or None,
    }
    return turn.model_copy(update=fields)


def _first_piece(turn: Turn, room: int) -> Turn:
    """As much as fits, up to the end of a line or a word if one is near."""

    def head(end: int) -> Turn:
        # Labels are no evidence, and one may be too long even for an empty request.
        cut = piece(turn, 0, end)
        tools = [each.model_copy(update={"name": label(each.name)}) for each in cut.tools]
        answers = [Answer(question=label(a.question), answer=a.answer) for a in cut.answers]
        return cut.model_copy(update={"tools": tuple(tools), "answers": tuple(answers)})

    def label(text: str) -> str:
        fits = _fitting(text, room // 3)
        return text if fits == len(text) else f"{text[:fits]}[omitted: the rest]"

    ends = range(1, min(length(turn), max(room, 1)) + 1)
    end = max(bisect_right(ends, room, key=lambda end: _cost(_wire(head(end)))), 1)
    cut = head(end)
    texts = (*cut.summaries, *cut.user, *(each.answer for each in cut.answers))
    last = cut.assistant_final or ("" if cut.tools else texts[-1])
    for separator in "\n " if end < length(turn) else "":
        if (found := last.rfind(separator, len(last) * 9 // 10)) >= 0:
            return head(end - len(last) + found + 1)
    return cut
