"""Turn evidence, as a pure function of a frozen input."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby
from typing import NamedTuple, get_args

from coldsnap.evidence.redaction import redact, without_private
from coldsnap.evidence.redaction.shapes import Pattern
from coldsnap.evidence.transcript import SurfaceMessage, TurnSpan, surface_messages
from coldsnap.evidence.values import Answer, Evidence, Step, Turn
from coldsnap.evidence.work import Call, private_words, steps_of
from coldsnap.ports._internal.dates import to_date
from coldsnap.ports._internal.text import well_formed
from coldsnap.ports.results import FrozenInput
from coldsnap.ports.sessions import Inspected
from coldsnap.ports.turns import LearnFrom, ToolUse, Work

_MAX_CODE_BYTES = 4096
_PASTE_START, _PASTE_END = 8192, 4096
_FENCE = Pattern(
    r"(?m)(?P<leads>^[ \t>]*+)?(?P<fence>`{3,}+|~{3,}+)"
    r"(?=(?P<info>[\w+#.-]*+)(?P<ends>[ \t\r]*+$)?)"
)


def project_evidence(frozen: FrozenInput, learn_from: LearnFrom = "words") -> Evidence:
    """What the human said, what was summarized and answered, and how each tool fared, by turn.

    With `learn_from="work"`, also what the agent did: commands, failures, edits and notes.

    Only the Session's own turns count, and only what is still on its surface. Private passages
    are left out, and all text is redacted, which is best effort. Takes time in step with the log
    and never yields, so a Host with long Sessions calls it in a worker thread.
    """
    return Evidence(turns=tuple(each.turn for each in read_turns(frozen, learn_from)))


class Text:
    """One text of a turn, as it was `written` and as it is `sent`.

    A summary `retells` what the human said and what was summarized before, where that is known,
    and has the `time` of the newest of those. `turn_seq` is where the text's turn begins.
    An `answer` is sent as a pair with its question.
    """

    def __init__(
        self, role: str, text: str, message: SurfaceMessage, question: str | None = None
    ) -> None:
        written = text if message.whole is None else message.whole
        self.role = role
        self.written = well_formed(
            written if question is None else f"{question}\n{written}"
        ).strip()
        self.cwds = message.cwds
        self.turn_seq = message.turn.from_seq
        self.time = message.time
        self.retells: list[Text] | None = None
        self._raw = text
        self._question = question or ""

    @property
    def date(self) -> str | None:
        return to_date(self.time)

    @cached_property
    def sent(self) -> str:
        return _clean(self._raw, keep_pastes=self.role in ("user", "answer"))

    @cached_property
    def without_pastes(self) -> str:
        """With no long code block, which is how marks of format 1 know the text."""
        return _clean(self._raw)

    @property
    def answer(self) -> Answer:
        return Answer(question=_clean(self._question), answer=self.sent)


class TurnTexts(NamedTuple):
    turn: Turn
    texts: list[Text]
    span: TurnSpan


def read_turns(frozen: FrozenInput | Inspected, learn_from: LearnFrom = "words") -> list[TurnTexts]:
    """The turns of `project_evidence`, with the texts that identify them. For the Host only."""
    if learn_from not in get_args(LearnFrom):
        raise ValueError(f"learn_from must be 'words' or 'work', not {learn_from!r}")
    with_work = learn_from == "work"
    # A subagent's prompts are marked as a human's, but a model wrote them.
    reader = _TurnReader(
        has_human=not frozen.header.subagent, with_work=with_work, cwd=frozen.header.cwd
    )
    messages = surface_messages(frozen.events, frozen.inherited, with_work=with_work)
    turns = (reader.turn(extent, list(own)) for extent, own in groupby(messages, lambda m: m.turn))
    return [turn for turn in turns if turn is not None]


class _TurnReader:
    def __init__(self, *, has_human: bool, with_work: bool, cwd: str | None) -> None:
        self._with_work = with_work
        self._cwd = cwd
        self._private: set[str] = set()
        self._has_human = has_human
        self._summaries: dict[SurfaceMessage, Text] = {}

    def turn(self, extent: TurnSpan, messages: list[SurfaceMessage]) -> TurnTexts | None:
        said = [text for message in messages for text in self._said(message)]
        user = [text for text in said if text.role == "user"]
        retold = [self._summary(each) for each in messages if each.role == "summary"]
        summaries = [text for text in retold if text.sent]
        last = [each for each in messages if each.role == "assistant"][-1:]
        final = [Text("assistant", each.text, each) for each in last if _shows(each.text)]
        answers = [text for text in said if text.role == "answer"]
        tools = tuple(
            ToolUse(
                name=_clean(each.text) or "unknown", status="failed" if each.failed else "succeeded"
            )
            for each in messages
            if each.role == "tool"
        )
        had_private = any(each.private for each in messages)
        if not (said or summaries or final or (tools and not had_private)):
            return None
        # When the human spoke: a resume can close a turn, and a summary retell it, months later.
        times = [text.time for text in said or retold] or [messages[0].time]
        turn = Turn(
            from_seq=extent.from_seq,
            to_seq=extent.to_seq,
            date=to_date(_latest(times)),
            user=tuple(text.sent for text in user),
            answers=tuple(text.answer for text in answers),
            summaries=tuple(text.sent for text in summaries),
            assistant_final=final[0].sent if final else None,
            tools=tools,
            work=self._work(extent, messages) if self._with_work else (),
        )
        return TurnTexts(turn, user + summaries + final + answers, extent)

    def _work(self, extent: TurnSpan, messages: list[SurfaceMessage]) -> tuple[Step, ...]:
        if hidden := [each for each in messages if each.private]:
            texts = (text for each in hidden for text in (each.text, *map(" ".join, each.answers)))
            self._private.update(*map(private_words, texts))
            return ()  # This work is likely to be about that passage.
        calls = [Call(_clean(m.text), m.failed, m.work) for m in messages if m.work is not None]
        return steps_of([Call("", False, Work(plan=extent.plan)), *calls], self._cwd, self._private)

    def _answers(self, message: SurfaceMessage) -> list[tuple[str, str]]:
        return [pair for pair in message.answers if self._has_human and _shows(pair[1])]

    def _said(self, message: SurfaceMessage) -> list[Text]:
        if message.role == "human" and self._has_human and _shows(message.text):
            return [Text("user", message.text, message)]
        return [Text("answer", said, message, asked) for asked, said in self._answers(message)]

    def _summary(self, message: SurfaceMessage) -> Text:
        unread, chain = [message], []
        while unread:  # Not by recursion: each of a thousand summaries may retell the one before.
            if (summary := unread.pop()) not in self._summaries:
                chain.append(summary)
                unread += [each for each in summary.retells or () if each.role == "summary"]
        for summary in reversed(chain):
            text = Text("summary", "" if summary.private else summary.text, summary)
            if summary.retells is not None:
                text.retells = [each for m in summary.retells for each in self._retold(m)]
            if text.retells:
                text.time = _latest(each.time for each in text.retells)
            self._summaries[summary] = text
        return self._summaries[message]

    def _retold(self, message: SurfaceMessage) -> list[Text]:
        return [self._summaries[message]] if message in self._summaries else self._said(message)


def _latest(times: Iterable[float | None]) -> float | None:
    return max((time for time in times if time is not None), default=None)


def _shows(text: str) -> bool:
    return bool(without_private(text).strip())


def _clean(text: str, *, keep_pastes: bool = False) -> str:
    text = redact(without_private(text))
    kept, position = [], 0
    for start, end in _code_blocks(text):
        if len(block := text[start:end].encode()) > _MAX_CODE_BYTES:
            shown = _ends_of(block) if keep_pastes else f"[omitted code block: {len(block)} bytes]"
            kept += [text[position:start], shown]
            position = end
    return "".join([*kept, text[position:]]).strip()


def _ends_of(paste: bytes) -> str:
    """A person may paste the very rules that are to be followed."""
    if (omitted := len(paste) - _PASTE_START - _PASTE_END) <= 0:
        return paste.decode()
    start, end = (
        part.decode(errors="ignore") for part in (paste[:_PASTE_START], paste[-_PASTE_END:])
    )
    return f"{start}\n[omitted from this code block: {omitted} bytes]\n{end}"


def _code_blocks(text: str) -> Iterator[tuple[int, int]]:
    """Each closed block with its fences. An unclosed one may hold the rest of what was said."""
    if "```" not in text and "~~~" not in text:
        return
    opener: re.Match[str] | None = None
    line_end = -1
    for mark in _FENCE.compiled.finditer(text):
        if opener is not None:
            same_line = mark.start() < line_end
            if not same_line and not _at_an_edge(opener):  # Prose that mentions a fence.
                opener = None
            elif mark["fence"].startswith(opener["fence"]):
                if same_line or (_at_an_edge(mark) and not mark["info"].strip(".")):
                    yield opener.start("fence"), mark.end()
                    opener = None
                continue
        if opener is None and (mark["fence"][0] == "`" or mark["leads"] is not None):
            opener = mark
            if line_end < mark.end():
                found = text.find("\n", mark.end())
                line_end = len(text) if found < 0 else found


def _at_an_edge(mark: re.Match[str]) -> bool:
    """People also open a block at the end of a sentence, and close it on its last line."""
    return mark["leads"] is not None or mark["ends"] is not None
