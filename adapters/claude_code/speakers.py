"""Who speaks in one row of a transcript, which words are the person's, and what a call did."""

import re
from typing import Literal

from coldsnap.adapters.homes.rows import Row, looks_human, members, objects, string
from coldsnap.adapters.homes.turns import GatheredCall, without_wrappers
from coldsnap.ports.turns import Excerpt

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
_LOCAL = r"command-name|local-command-(?:stdout|stderr|caveat)|bash-(?:input|stdout|stderr)"
_OF_OTHERS = r"(?:task|bash|agent)-notification|(?:teammate|cross-session|agent)-message"
_LOCAL_COMMAND = re.compile(rf"<({_LOCAL})>")
# What Claude Code writes before and after such a message is not the person's either.
_FROM_OTHERS = re.compile(
    rf"(?:[^\n]{{0,80}} sent a message[^\n]{{0,80}}:\s*)?<({_OF_OTHERS})[ >].*</\1>", re.DOTALL
)
_WRAPPER = re.compile(
    rf"<(system-reminder|ide_\w+|user-prompt-submit-hook|command-(?:message|args)"
    rf"|{_LOCAL}|{_OF_OTHERS})(?:\s[^<>]*+)?>"
)
_CHANNEL = re.compile(r"<channel(?:\s[^<>]*+)?>(.*?)(?:</channel>|\Z)", re.DOTALL)
_PLAN_FEEDBACK = "\nUser feedback on this plan: "
# Anchored, since a failed tool can print anything.
_REFUSAL = re.compile(
    r"(?:The user doesn't want to|The tool use was rejected|Permission for this tool use was)"
    r"[^\n]*the user said:\n"
)
_DENIAL = re.compile(
    r"The user doesn't want to|The tool use was rejected|Permission (?:for|to use) "
    r"|Claude requested permissions|PreToolUse:\S+ hook"
    r"|This (?:\w+ )?command (?:requires|contains)[^\n]*approval"
)
_EXIT = re.compile(r"Exit code (-?\d{1,10})\n?")
_EDITORS = ("Edit", "MultiEdit", "Write", "NotebookEdit")
# Its own projects are named after an absolute path, which tells them from a person's.
_MEMORY_FILE = re.compile(r"[/\\]projects[/\\](?:[A-Za-z]-)?-[\w-]*[/\\]memory[/\\].+\.md\Z")
_AFTER_REFUSAL = "\n\nNote: The user's next message"
_PERSONS = ("human", "channel")
_PROGRAMS = ("task-notification", "peer", "coordinator", "auto-continuation", "system")
_SENT_AS_PROMPT = ("typed", "sdk", "queued", "suggestion_accepted")
_INJECTED = re.compile(r"(?:\s*(?><(system-reminder|ide_\w+)>.*?</\1>))++\s*", re.DOTALL)
_FEEDBACK = "the user said:\n"
_COMMAND = re.compile(r"<command-name>/?([^<]*)</command-name>")
_ARGUMENTS = re.compile(r"<command-args>(.*)</command-args>", re.DOTALL)
_PASTE = re.compile(r'<pasted_content id="[^"]*">\n?|\n?</pasted_content(?: id="[^"]*")?>')


def meaning_of(row: Row) -> tuple[Meaning, str | Excerpt]:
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
        case {"type": "queue-operation"}:
            meaning, text = _from_user(row, row.get("content"))
            if meaning == "prompt":
                return "queued", text
        case {"type": "system", "subtype": "turn_duration"}:
            return "end", ""
        case {"type": "attachment" | "system" | "progress"}:
            pass
        case _ if looks_human(row):
            return "unknown", ""
    return "other", ""


def _from_user(row: Row, content: object) -> tuple[Meaning, str | Excerpt]:
    blocks = [block.get("type") for block in objects(content)]
    if "tool_result" in blocks or row.get("isCompactSummary"):
        return "other", ""
    speaker = _speaker_of(row)
    if speaker not in (None, *_PERSONS):
        return "notice" if speaker in _PROGRAMS else "unknown", ""
    texts = _texts(content)
    if speaker == "channel":
        whole = "\n".join(texts)
        words = "\n".join(each.strip() for each in _CHANNEL.findall(whole)) or whole
        return "prompt", Excerpt(without_wrappers(words, _WRAPPER), whole)
    if row.get("isMeta"):
        return "other", ""
    if not (texts or "image" in blocks or "document" in blocks):
        return "unknown", ""
    said = [text for text in texts if not _INJECTED.fullmatch(text)]
    only_injected = not said and len(texts) >= len(blocks)
    text = "\n".join(texts if only_injected else said)
    if plan := string(row.get("planContent")):  # The model's, with which a new Session opens.
        feedback = text.rpartition(plan)[2].partition(_PLAN_FEEDBACK)[2]
        return ("prompt", Excerpt(feedback, text)) if feedback else ("notice", "")
    if text.startswith("<command-message>") and (command := _COMMAND.search(text)):
        arguments = _ARGUMENTS.search(text)
        text = f"/{command[1]} {arguments[1] if arguments else ''}".rstrip()
    whole = _PASTE.sub("", text) if "pasted_content" in text else text
    words = without_wrappers(whole, _WRAPPER)
    # Newer releases mark what was sent as a prompt, and a person may send any marker.
    source = row.get("promptSource")
    if source not in _SENT_AS_PROMPT and _INTERRUPT.fullmatch(text):
        return "interrupt", ""
    if source != "typed" and speaker is None and _FROM_OTHERS.match(text):
        return "notice", ""
    if whole and not words:
        if source in _SENT_AS_PROMPT:
            return "prompt", whole
        return "other" if only_injected else "notice", ""
    return "prompt", Excerpt(words, whole)


def _speaker_of(row: Row) -> object:
    """None where the row does not say."""
    if (origin := row.get("origin")) is not None:
        return origin.get("kind") if isinstance(origin, dict) else origin
    return None if (source := row.get("promptSource")) in _SENT_AS_PROMPT else source


def may_rewind(row: Row, meaning: Meaning) -> bool:
    """Whether a person sent this from the agent's own prompt line. A `!` line counts."""
    texts = _texts(members(row.get("message")).get("content")) if meaning == "notice" else []
    is_shell_line = any(text.startswith("<bash-input>") for text in texts)
    return (meaning == "prompt" or is_shell_line) and not row.get("isMeta")


def leads_to_a_prompt(row: Row) -> bool:
    """Whether a person who has rewound can cause this row before they send the next prompt."""
    if row.get("type") == "user":
        content = members(row.get("message")).get("content")
        return any(map(_LOCAL_COMMAND.match, _texts(content)))
    return (
        row.get("subtype") == "local_command"
        or members(row.get("compactMetadata")).get("trigger") == "manual"
        or members(row.get("attachment")).get("hookEvent") == "SessionStart"
    )


def queue_keys(row: Row) -> set[str]:
    """What a queue's row shares with the attachment that repeats it."""
    queued = members(row.get("attachment"))
    text = "\n".join(_texts(queued.get("prompt", row.get("content")))).strip()
    return {text, string(queued.get("source_uuid", row.get("commandUuid")))} - {""}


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


def objection_in(row: Row, result: Row) -> Excerpt | None:
    """What the human typed when they refused a tool call."""
    if not result.get("is_error"):
        return None
    text = "\n".join(_texts(result.get("content")))
    if not (row.get("holdsPersonsWords") or _REFUSAL.match(text)):
        return None
    whole = text.split(_FEEDBACK, 1)[-1].strip()
    words = without_wrappers(whole, _WRAPPER).partition(_AFTER_REFUSAL)[0]
    return Excerpt(words, whole) if words else None


def call_in(block: Row) -> GatheredCall:
    call, given = GatheredCall(string(block.get("name"))), members(block.get("input"))
    path = string(given.get("file_path", given.get("notebook_path")))
    if call.name in ("Bash", "PowerShell"):
        call.describe(command=string(given.get("command")))
    elif call.name == "ExitPlanMode":
        call.describe(plan=string(given.get("plan")))
    elif call.name in _EDITORS and path:
        call.describe(paths=(path,))
        if _MEMORY_FILE.search(path):
            edits = [given, *objects(given.get("edits"))]
            written = (string(each.get("content", each.get("new_string"))) for each in edits)
            call.describe(memory="\n".join(written).strip())
    return call


def note_outcome(call: GatheredCall, row: Row, result: Row) -> None:
    call.succeeded = not result.get("is_error")
    details = members(row.get("toolUseResult"))
    if call.succeeded:
        if call.name == "ExitPlanMode":  # The person may have edited it.
            call.describe(plan=string(details.get("plan")) or call.work.plan)
        # It explains away a status of 1 from programs such as grep and diff.
        code = 1 if details.get("returnCodeInterpretation") else None
        call.describe(exit_code=code, background=bool(details.get("backgroundTaskId")), output="")
        return
    text = "\n".join(_texts(result.get("content")))
    status = _EXIT.match(text) if call.work.command else None
    call.describe(
        exit_code=int(status[1]) if status else None,
        refused=not status and bool(row.get("toolDenialKind") or _DENIAL.match(text)),
        output=without_wrappers(text[status.end() if status else 0 :], _WRAPPER),
    )
