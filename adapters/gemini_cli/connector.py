"""Connecting Gemini CLI: hooks and the MCP server in `settings.json`.

Memory goes with a prompt, and never with `SessionStart`. That one's text is ignored after `/clear`,
and with `gemini -p` it makes a later resume drop the person's prompt. No hook follows a compaction
or a rewind, so the log has to tell whether the model still holds the memory.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from coldsnap.adapters.gemini_cli.chats import PREFIX
from coldsnap.adapters.gemini_cli.conversation import REFERENCED_FILES
from coldsnap.adapters.homes.connector import (
    TIMEOUT,
    Commands,
    HookEvent,
    JsonHooks,
    Moment,
    put_server,
    remove_server,
)
from coldsnap.adapters.homes.rows import members, objects, row_of, string
from coldsnap.adapters.homes.settings import SettingsFiles
from coldsnap.system.files import open_regular

_HEADING = "From coldsnap:\n"
# Gemini CLI escapes `<` and `>` in a hook's text, but not `&`.
_AMBIGUOUS = re.compile("&(?=lt;|gt;|amp;)")
_MESSAGE = re.compile(rb'\{"id":"([^"]*)"')


class GeminiCliConnector(JsonHooks):
    prefix = PREFIX
    hooks_file = "settings.json"
    comments = True
    moments: ClassVar[Mapping[str, Moment]] = {
        "SessionStart": "start",
        "BeforeAgent": "prompt",
        "SessionEnd": "end",
    }
    instruction_files = ("GEMINI.md",)
    knows_project = True
    advice = (
        "Gemini CLI runs hooks only in folders that you trust. It deletes its logs after 30 days, "
        "unless you change `general.sessionRetention` in its settings.json."
    )

    def handler_options(self, moment: Moment) -> dict[str, object]:
        return {"name": "coldsnap", "timeout": TIMEOUT * 1000}

    def install(self, files: SettingsFiles, home: Path, commands: Commands) -> None:
        super().install(files, home, commands)
        put_server(self.hooks_in(files, home), commands.mcp)

    def remove(self, files: SettingsFiles, home: Path) -> None:
        super().remove(files, home)
        remove_server(self.hooks_in(files, home))

    def obstacle(self, files: SettingsFiles, home: Path) -> tuple[str, str] | None:
        file = self.hooks_in(files, home)
        if file.get("hooksConfig", "enabled") is False:
            return "Its hooks are switched off.", "Remove `hooksConfig.enabled` from settings.json."
        if "coldsnap" in file.items("hooksConfig", "disabled"):
            return "Our hook is switched off.", "Type `/hooks enable coldsnap` in Gemini CLI."
        return None

    def event_of(self, payload: Mapping[str, Any]) -> HookEvent | None:
        event = super().event_of(payload)
        if event and event.moment == "prompt":
            event = event._replace(prompt=event.prompt.partition(REFERENCED_FILES)[0])
            context = _context_of(payload)
            if context.in_doubt or not context.memories:
                return event._replace(moment="compact")
        return event

    def in_context(self, payload: Mapping[str, Any]) -> str:
        text = "".join(_context_of(payload).memories)
        return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")

    def reply(self, payload: Mapping[str, Any], memory: str, notice: str) -> str:
        gives = memory and payload.get("hook_event_name") == "BeforeAgent"
        text = _HEADING + _AMBIGUOUS.sub("&amp;", memory)
        return super().reply(payload, text if gives else "", notice)


class _Context(NamedTuple):
    memories: list[str]
    """The texts in the model's context that came from our hook."""
    in_doubt: bool
    """One of them has been dropped, or it has just been resumed and the memory may have changed."""


def _context_of(payload: Mapping[str, Any]) -> _Context:
    """Replays the log. A person waits, so it parses only the few rows that matter."""
    messages: dict[str, list[str]] = {}
    resumed, dropped, mark = False, False, _HEADING.strip().encode()
    path = payload.get("transcript_path") or ""
    # Unbuffered, lines would be read a byte at a time.
    with suppress(OSError), BufferedReader(open_regular(path)) as log:
        for line in log:
            if message := _MESSAGE.match(line):
                row = (mark in line and row_of(line)) or {}
                texts = (string(part.get("text")) for part in objects(row.get("content")))
                ours = [t for t in texts if t.startswith("<hook_context>") and _HEADING in t]
                messages[message[1].decode(errors="replace")] = ours
                resumed &= b'"type":"gemini"' not in line[:200]
            elif line.startswith(b'{"$set":{"sessionId"'):
                resumed = True
            elif line.startswith((b'{"$patch"', b'{"$rewindTo"')) and (row := row_of(line) or {}):
                while row.get("$rewindTo") in messages:
                    dropped |= bool(messages.popitem()[1])
                for name in members(row.get("$patch")).get("removeIds") or ():
                    dropped |= bool(messages.pop(name, None))
    return _Context([text for texts in messages.values() for text in texts], resumed or dropped)


CONNECTOR = GeminiCliConnector()
