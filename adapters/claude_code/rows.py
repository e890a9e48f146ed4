"""What one row of a transcript means for the conversation."""

import re
from typing import Literal

from coldsnap.adapters._rows import Row, looks_human, members, objects, string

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
