"""Turns, as they are gathered from another program's log, and their events."""

import json
import re
from codecs import iterdecode
from io import BytesIO
from uuid import uuid4

import msgspec

from coldsnap.adapters.homes.home import checkpoint
from coldsnap.adapters.homes.rows import Row, string
from coldsnap.evidence.work import reduced
from coldsnap.ports import EventLog, UnsupportedFormat
from coldsnap.ports._internal import jsontext
from coldsnap.ports.events import event_json
from coldsnap.ports.turns import Excerpt, Work, turn_events

_LONG = 1 << 16
_MARK = uuid4().hex
_MARKS = re.compile(rf"{_MARK}(\d+)".encode())
_PLAN_FILE = re.compile(r"(^|[/\\])plans[/\\][^/\\]+\.md$")


def packed(text: str) -> bytes:
    """A text for keeping until the log is read: one emoji makes a `str` four times as large."""
    if len(text) <= _LONG:
        return _compact(text.encode("utf-8", "surrogatepass"))
    whole = BytesIO()
    for start in range(0, len(text), _LONG):
        whole.write(packed(text[start : start + _LONG]))
    return whole.getvalue()


def _compact(encoded: bytes) -> bytes:
    """A copy. Encoding reserves for the worst case, which leaves a gap behind each result."""
    return bytes(memoryview(encoded))


def _unpacked(text: bytes) -> str:
    return text.decode("utf-8", "surrogatepass")


def without_wrappers(text: str, opening: re.Pattern[str]) -> str:
    """Less each closed element whose start tag matches, with its name as the first group."""
    kept, position, unclosed = [], 0, set()
    for tag in opening.finditer(text):
        if tag.start() >= position and (closing := f"</{tag[1]}>") not in unclosed:
            if (end := text.find(closing, tag.end())) < 0:
                unclosed.add(closing)
            else:
                kept.append(text[position : tag.start()])
                position = end + len(closing)
    return "".join([*kept, text[position:]]).strip() if kept else text


class Words(msgspec.Struct, gc=False):
    """A human's message, `packed`. `whole` is as in an `Excerpt`, where it differs."""

    text: bytes = b""
    whole: bytes | None = None

    @classmethod
    def of(cls, said: str | Excerpt) -> "Words":
        if isinstance(said, str):
            return cls(packed(said))
        return cls(packed(said.text), None if said.whole == said.text else packed(said.whole))


class GatheredCall(msgspec.Struct, gc=False):
    """A tool call. `succeeded` is None while it has no result."""

    name: str
    succeeded: bool | None = None
    answers: tuple[tuple[str, str | Excerpt], ...] = ()
    packed_work: bytes = b""

    @property
    def work(self) -> Work:
        return msgspec.convert(json.loads(_unpacked(self.packed_work) or "{}"), Work)

    def describe(self, **fields: object) -> None:
        """Set fields of its `Work`. Give `output` last, and after `succeeded` is set."""
        work = msgspec.structs.replace(self.work, **fields)
        if "output" in fields:
            work = reduced(work, failed=self.succeeded is False)
        self.packed_work = packed(json.dumps(msgspec.to_builtins(work), ensure_ascii=False))

    def add_note(self, text: bytes) -> None:
        """Something `packed` that the agent said before this call."""
        self.describe(note=f"{self.work.note}\n{_unpacked(text)}".strip())


class GatheredTurn(msgspec.Struct, gc=False):
    """For `turn_events`. `final` is `packed`. A message with no text, as an image, is empty."""

    time: int | None
    user: list[Words] = []
    calls: list[GatheredCall] = []
    final: bytes = b""
    cwds: list[str] = []
    id: str | None = None
    also_in: tuple[str, ...] = ()
    plan: str | None = None

    def visit(self, cwd: str) -> None:
        if cwd and cwd not in self.cwds:
            self.cwds.append(cwd)

    @property
    def has_human(self) -> bool:
        return bool(self.user or self.plan) or any(call.answers for call in self.calls)


class _Unpacker:
    """Gives a long text as a random mark, and puts it into its event's line piece by piece.

    As a `str`, and then in the JSON encoder, it would take twelve times its size.
    """

    def __init__(self) -> None:
        self._marked: list[bytes] = []

    def text(self, text: bytes) -> str:
        if len(text) <= _LONG:
            return _unpacked(text)
        self._marked.append(text)
        return f"{_MARK}{len(self._marked) - 1}"

    def words(self, words: Words) -> str | Excerpt:
        text = self.text(words.text)
        return text if words.whole is None else Excerpt(text, self.text(words.whole))

    def filled(self, line: bytes) -> bytes:
        if not self._marked:
            return _compact(line)
        whole, position = BytesIO(), 0
        for mark in _MARKS.finditer(line):
            whole.write(line[position : mark.start()])
            text, position = self._marked[int(mark[1])], mark.end()
            pieces = (text[start : start + _LONG] for start in range(0, len(text), _LONG))
            for piece in iterdecode(pieces, "utf-8", "surrogatepass"):
                whole.write(jsontext.encode(piece)[1:-1])
        whole.write(line[position:])
        return whole.getvalue()


class PlanFiles:
    """Follows an agent that writes its plan to a file, and asks for approval without its text."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self.latest = ""

    def edit(self, path: str, given: Row, *, old: str, new: str) -> None:
        """`given` has the file's `content`, or a replacement under the keys `old` and `new`."""
        if _PLAN_FILE.search(path):
            edited = self._texts.get(path, "")
            if before := string(given.get(old)):
                edited = edited.replace(before, string(given.get(new)), 1)
            self.latest = self._texts[path] = string(given.get("content", edited))


def events_of(
    turns: list[GatheredTurn], *, unknown_rows: int, strict: bool, repository: str | None = None
) -> EventLog:
    """Empties `turns` as it goes, so that no text is held twice.

    `unknown_rows` counts the rows that look like a human's but were not understood. They are an
    error if no message is left, or with `strict`.
    """
    rows = "1 row looks" if unknown_rows == 1 else f"{unknown_rows:,} rows look"
    if unknown_rows and not any(each.text for turn in turns for each in turn.user):
        raise UnsupportedFormat(
            f"{rows} like a human's, but no message could be read: the format may have changed"
        )
    if unknown_rows and strict:
        raise UnsupportedFormat(
            f"{rows} like a human's, but could not be classified. The rest is read without that"
        )
    lines: list[bytes] = []
    turns.reverse()
    while turns:
        checkpoint()
        turn, unpacker = turns.pop(), _Unpacker()
        events = turn_events(
            user=[unpacker.words(each) for each in turn.user if each.text],
            assistant=unpacker.text(turn.final) or None,
            tools=[
                (call.name.strip() or "unknown", call.succeeded, call.work)
                for call in turn.calls
                if call.succeeded is not None
            ],
            answers=[pair for call in turn.calls for pair in call.answers],
            plan=turn.plan,
            time=turn.time,
            cwd=turn.cwds,
            repository=repository,
            id=turn.id,
            also_in=turn.also_in,
        )
        for event in events:
            lines.append(unpacker.filled(event_json(event, len(lines))))
    return EventLog(lines)
