"""Fitting turns and memory into requests. Sizes are bytes of the HTTP body, escapes included."""

import json
from bisect import bisect_right
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from coldsnap.consolidation.prompt import NOTICE, PROMPTS, Prompt
from coldsnap.evidence.redaction import holds_secret, redact
from coldsnap.evidence.values import Answer, Step, Turn
from coldsnap.journal.history import RecordState
from coldsnap.journal.marks import digest
from coldsnap.memory.ranking import Index
from coldsnap.ports._internal.dates import to_date
from coldsnap.ports._internal.text import well_formed
from coldsnap.ports.memory import MemoryRecord
from coldsnap.ports.model import Correction, ModelRequest
from coldsnap.ports.turns import LearnFrom

View = TypeVar("View")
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
    turns: list[Any], records: list[Any], abridged: list[Any], hidden: int, more: Mapping[str, Any]
) -> str:
    rest: dict[str, object] = (
        {"abridgedRecords": abridged, "recordsNotListed": hidden} if abridged or hidden else {}
    )
    rest |= {key: value for key, value in more.items() if value}
    return _json({"notice": NOTICE, "workspaceRecords": records, **rest, "turns": turns})


_RESERVED = _CORRECTION + _size(_data([], [], [], 10**9, {"removedRecords": [0]}))
MIN_REQUEST_BYTES = 8192 + 1024
LEAST_BUDGET: dict[LearnFrom, int] = {"words": MIN_REQUEST_BYTES, "work": 12 * 1024}
_CONTEXT_CHARACTERS = 1500
_BARE_TURN = 200  # The cost of a turn that holds nothing.
_KEYS_OF_MEMORY = ("workspaceRecords", "abridgedRecords", "globalRecords", "removedRecords")


@dataclass(frozen=True)
class Background:
    """What a request shows beside turns and records. `context` is the reply before the turns."""

    removed: Sequence[RecordState] = ()
    observed: Container[str] = ()
    secret_names: Container[str] = ()
    shared: Sequence[MemoryRecord] = ()
    context: str = ""


@dataclass(frozen=True)
class Part:
    """One request. `shown` has the name of each record that it holds whole, by the name shown.

    With `kinds`, it asks for quotes. The records in `observed` are of that kind.
    """

    request: ModelRequest
    size: int
    turns: tuple[Turn, ...]
    shown: Mapping[str, str]
    kinds: bool = False
    observed: Container[str] = ()

    @property
    def budget(self) -> int:
        """The least budget that has room for this request."""
        return self.size + _RESERVED

    def corrected(self, arguments: str, problem: str, budget: int) -> ModelRequest:
        problem = problem[: _fitting(problem, _CORRECTION - 16)]
        arguments = well_formed(arguments)
        # Servers parse the call that is sent back to them, so it must be an object.
        if _size(arguments) + _size(problem) > budget - self.size or not _is_object(arguments):
            arguments = "{}"
        correction = Correction(arguments=arguments, problem=problem)
        return self.request.model_copy(update={"correction": correction})


def records_alone(request: ModelRequest) -> ModelRequest | None:
    """With the memory that it shows, and nothing of a conversation. None if it shows none."""
    data = json.loads(request.data)
    memory = {key: data[key] for key in _KEYS_OF_MEMORY if data.get(key)}
    if not memory:
        return None
    text = _json({"notice": NOTICE, "workspaceRecords": [], **memory, "turns": []})
    return request.model_copy(update={"data": text, "correction": None})


def _is_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False


class Packer:
    """Makes the parts of one review. Memory is redacted once, however many parts show it."""

    def __init__(self, budget: int, prompt: Prompt = PROMPTS["words"]) -> None:
        self._prompt = prompt
        self._fixed = _ENVELOPE + _size(prompt.instructions) + _size(prompt.tool.model_dump())
        self.room = budget - _RESERVED - self._fixed
        self._index = Index()
        self._global_index = Index()
        self._views: dict[object, tuple[dict[str, str], int]] = {}

    def next_part(
        self,
        turns: Sequence[Turn],
        records: Sequence[MemoryRecord],
        date_of: Callable[[str], str | None],
        background: Background,
    ) -> Part:
        """As many leading turns as fit. Memory may take half the room, and what turns leave."""
        views = {
            each.name: self.view(
                each,
                date_of(each.name),
                each.name in background.observed,
                each.name in background.secret_names,
            )
            for each in records
        }
        memory_cost = sum(cost for _, cost in views.values())
        more, room = self._beside(background, turns)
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
        data = _data(sent, shown, abridged, len(records) - len(shown) - len(abridged), more)
        names = {view["name"]: name for name, (view, _) in views.items()}
        return Part(
            request=self._request(data),
            size=self._fixed + _size(data),
            turns=tuple(taken),
            shown={view["name"]: names[view["name"]] for view in shown},
            kinds=self._prompt.kinds,
            observed=background.observed,
        )

    def part_of_records(self, views: Mapping[str, dict[str, str]]) -> Part:
        """With no turns. The views are by name, and their costs must fit the `room`."""
        data = _json({"notice": NOTICE, "records": list(views.values())})
        shown = {view["name"]: name for name, view in views.items()}
        return Part(self._request(data), self._fixed + _size(data), (), shown)

    def _request(self, data: str) -> ModelRequest:
        prompt = self._prompt
        return ModelRequest(instructions=prompt.instructions, data=data, tool=prompt.tool)

    def _beside(self, background: Background, turns: Sequence[Turn]) -> tuple[dict[str, Any], int]:
        """Each kind in at most an eighth of the room, and the room that is left."""
        share = self.room // 8
        gone = _within(map(_removed_view, background.removed), share)  # The latest first.
        hidden = background.secret_names
        views = {r: self.view(r, None, False, r.name in hidden)[0] for r in background.shared}
        shared = list(views.values())
        if sum(map(_cost, shared)) > share:
            ranked = self._global_index.by_relevance(background.shared, _said(turns[:100]))
            shared = _within((views[each] for each in ranked), share)
        end = background.context[-_CONTEXT_CHARACTERS:]
        more = {
            "globalRecords": shared,
            "contextBefore": end[len(end) - _fitting(end[::-1], share) :],
        }
        cost = sum(map(_cost, gone)) + sum(_cost({k: v}) for k, v in more.items() if v)
        return {"removedRecords": gone, **more}, self.room - cost

    def view(
        self, record: MemoryRecord, date: str | None, observed: bool, hide: bool
    ) -> tuple[dict[str, str], int]:
        """The record as it is shown, and its cost."""
        if (known := self._views.get((record, date, observed))) is None:
            name = _name_shown(record.name, f"{record.description}\n{record.content}", hide=hide)
            view = as_shown(record) | {"name": name} | ({"date": date} if date else {})
            view |= {"kind": "observed" if observed else "stated"} if self._prompt.kinds else {}
            known = self._views[record, date, observed] = view, _cost(view)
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
        return shown, _within(lines, room)


def _within(views: Iterable[View], room: int) -> list[View]:
    kept = []
    for view in views:
        if (cost := _cost(view)) <= room:
            kept.append(view)
            room -= cost
    return kept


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
    steps = (step for turn in turns for step in turn.work)
    work = (text for s in steps for text in (*_texts_of(s).values(), *s.paths))
    return "\n".join([*texts, *answers, *work])


def _texts_of(step: Step) -> dict[str, str]:
    return {key: text for key, text in step if isinstance(text, str) and key != "status"}


def _wire(turn: Turn) -> dict[str, Any]:
    return turn.model_dump(by_alias=True)


def _fitting(text: str, room: int) -> int:
    """How many leading characters cost at most `room`."""
    lengths = range(min(len(text), max(room, 0)) + 1)
    return max(bisect_right(lengths, room, key=lambda length: _cost(text[:length])) - 1, 0)


def length(turn: Turn) -> int:
    """The turn's characters, tools and steps. Also a lower bound on its cost, with no encoding."""
    texts = (*turn.summaries, *turn.user, *(each.answer for each in turn.answers))
    return sum(map(len, texts)) + len(turn.tools) + len(turn.assistant_final or "") + len(turn.work)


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
        "work": within(turn.work),  # Last, so that the rest has the same places without it.
    }
    return turn.model_copy(update=fields)


def _first_piece(turn: Turn, room: int) -> Turn:
    """As much as fits, up to the end of a line or a word if one is near."""

    def head(end: int) -> Turn:
        # Labels are no evidence, and one may be too long even for an empty request.
        cut = piece(turn, 0, end)
        tools = [each.model_copy(update={"name": label(each.name)}) for each in cut.tools]
        answers = [Answer(question=label(a.question), answer=a.answer) for a in cut.answers]
        work = tuple(map(within_room, cut.work))
        return cut.model_copy(
            update={"tools": tuple(tools), "answers": tuple(answers), "work": work}
        )

    def within_room(step: Step) -> Step:
        if _cost(step.model_dump(by_alias=True)) <= room - _BARE_TURN:
            return step
        texts = {key: label(text) for key, text in _texts_of(step).items()}
        paths = (label(", ".join(step.paths)),) if step.paths and not step.command else ()
        return step.model_copy(update={**texts, "paths": paths})

    def label(text: str) -> str:
        fits = _fitting(text, room // 3)
        return text if fits == len(text) else f"{text[:fits]}[omitted: the rest]"

    ends = range(1, min(length(turn), max(room, 1)) + 1)
    end = max(bisect_right(ends, room, key=lambda end: _cost(_wire(head(end)))), 1)
    cut = head(end)
    texts = (*cut.summaries, *cut.user, *(each.answer for each in cut.answers))
    if cut.work:
        return cut
    last = cut.assistant_final or ("" if cut.tools else texts[-1])
    for separator in "\n " if end < length(turn) else "":
        if (found := last.rfind(separator, len(last) * 9 // 10)) >= 0:
            return head(end - len(last) + found + 1)
    return cut
