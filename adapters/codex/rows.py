"""What the payloads of a rollout's rows say."""

import re

from coldsnap.adapters._rows import Row, members, objects, row_of, string
from coldsnap.adapters._turns import packed

SAID = ("/payload/message", "/payload/content/text", "/payload/item/content/text")

# Such as "# Context from my IDE setup:" and "# Files mentioned by the user:".
_EDITOR_PREAMBLE = re.compile(r"\s*# [^\n]*:\r?\n")
_REQUEST = re.compile(r"^## My request for Codex:[ \t\r]*\n?", re.MULTILINE)
_IMAGE_LABEL = re.compile(r"<image( [^\n]*)?>|</image>")
_INJECTED = re.compile(
    r"\s*(# AGENTS\.md instructions|Warning: (apply_patch|The maximum number of unified exec)"
    r"|<(environment_context|user_instructions|turn_aborted)>"
    r"|<(skill|[a-z]+_[a-z_]+)[ >].*</\4>\s*\Z)",
    re.DOTALL,
)
_FAILED = re.compile(
    r"^(Process exited with code|Exit code:) -?[1-9]|\A(Script failed|aborted|execution error"
    r"|unsupported call|failed |apply_patch verification failed|(exec command|patch) rejected)",
    re.MULTILINE,
)
_ITEM_TOOLS = {"CommandExecution": "exec_command", "FileChange": "apply_patch"}


def texts(content: object) -> list[str]:
    if isinstance(content, str):
        return [content]
    return [text for block in objects(content) if isinstance(text := block.get("text"), str)]


def kinds_of(message: Row) -> list[object] | None:
    """Who wrote each block. Older releases do not tell."""
    marks = members(message.get("internal_chat_message_metadata_passthrough"))
    return kinds if isinstance(kinds := marks.get("content_item_kinds"), list) else None


def is_injected(text: str) -> bool:
    """For where there are no kinds: whether this reads like something that Codex put in."""
    return _INJECTED.match(text) is not None


def human_part(parts: list[str]) -> str:
    """Without the labels around images, and what an editor puts before the request."""
    text = "\n".join(part for part in parts if not _IMAGE_LABEL.fullmatch(part))
    if _EDITOR_PREAMBLE.match(text):
        return _REQUEST.split(text)[-1]
    return text


def tool_name(call: Row) -> str:
    return "__".join(filter(None, (string(call.get("namespace")), string(call.get("name")))))


def item_tool_name(item: Row) -> str | None:
    """Code mode shows the calls inside its script only as items."""
    if item.get("type") == "McpToolCall":
        return f"mcp__{string(item.get('server'))}__{string(item.get('tool'))}"
    return None if item.get("source") == "user_shell" else _ITEM_TOOLS.get(string(item.get("type")))


def output_failed(output: object) -> bool:
    """An output has no flag, but Codex puts a command's status before what it printed."""
    text = next(iter(texts(output)), "")
    if text.startswith('{"output":'):
        return bool(members(_parsed(text).get("metadata")).get("exit_code"))
    return _FAILED.search(text[:400].partition("Output:")[0]) is not None


def questions_in(arguments: object) -> dict[str, str]:
    """Those of a `request_user_input` call, by id, unless they ask for a secret."""
    return {
        string(asked.get("id")): string(asked.get("question"))
        for asked in objects(_parsed(string(arguments)).get("questions"))
        if not (asked.get("isSecret") or asked.get("is_secret"))
    }


def answers_in(output: object, questions: dict[str, str]) -> tuple[tuple[str, str], ...]:
    given = members(_parsed("".join(texts(output))).get("answers"))
    pairs = []
    for key, question in questions.items():
        parts = members(given.get(key)).get("answers")
        said = [string(part) for part in parts] if isinstance(parts, list) else []
        if answer := "\n".join(part.removeprefix("user_note: ") for part in said).strip():
            pairs.append((question, answer))
    return tuple(pairs)


def _parsed(text: str) -> Row:
    return row_of(packed(text)) or {}
