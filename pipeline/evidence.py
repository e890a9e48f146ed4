"""Turn evidence, as a pure function of a frozen input."""

import re
from collections.abc import Iterator
from itertools import groupby

from coldsnap.pipeline.redaction import redact
from coldsnap.pipeline.secret_shapes import Pattern
from coldsnap.pipeline.transcript import Extent, Message, surface_messages
from coldsnap.ports.evidence import Evidence, ToolUse, Turn
from coldsnap.ports.results import FrozenInput

_MAX_CODE_BYTES = 4096
_FENCE = Pattern(
    r"(?m)(?P<leads>^[ \t>]*+)?(?P<fence>`{3,}+|~{3,}+)"
    r"(?=(?P<info>[\w+#.-]*+)(?P<ends>[ \t\r]*+$)?)"
)


def project_evidence(frozen: FrozenInput) -> Evidence:
    """What the human said, what was summarized and answered, and how each tool fared, by turn.

    Only the Session's own turns count, and only what is still on its surface. All text is
    redacted, which is best effort. Takes time in step with the log and never yields, so a Host
    with long Sessions calls it in a worker thread.
    """
    messages = surface_messages(frozen.events, frozen.inherited)
    if frozen.header.subagent:  # Its prompts are marked as a human's, but a model wrote them.
        messages = [message for message in messages if message.role != "human"]
    turns = (_turn(extent, list(own)) for extent, own in groupby(messages, lambda m: m.turn))
    return Evidence(turns=tuple(turn for turn in turns if turn is not None))


def _turn(extent: Extent, messages: list[Message]) -> Turn | None:
    def texts(role: str) -> list[str]:
        return [message.text for message in messages if message.role == role]

    user = tuple(filter(None, map(_clean, texts("human"))))
    summaries = tuple(filter(None, map(_clean, texts("summary"))))
    final = _clean("".join(texts("assistant")[-1:])) or None
    tools = tuple(
        ToolUse(
            name=_clean(tool.text) or "unknown", status="failed" if tool.failed else "succeeded"
        )
        for tool in messages
        if tool.role == "tool"
    )
    if not (user or summaries or final or tools):
        return None
    return Turn(
        from_seq=extent.from_seq,
        to_seq=extent.to_seq,
        user=user,
        summaries=summaries,
        assistant_final=final,
        tools=tools,
    )


def _clean(text: str) -> str:
    text = redact(text)
    kept, position = [], 0
    for start, end in _code_blocks(text):
        if (size := len(text[start:end].encode())) > _MAX_CODE_BYTES:
            kept += [text[position:start], f"[omitted code block: {size} bytes]"]
            position = end
    return "".join([*kept, text[position:]]).strip()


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
