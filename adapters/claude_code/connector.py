"""Connecting Claude Code: hooks in `settings.json`, and the MCP server in `.claude.json`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from coldsnap.adapters.claude_code.transcripts import PREFIX, lies_in_project_of
from coldsnap.adapters.homes.connector import (
    SERVER,
    Commands,
    HookEvent,
    JsonHooks,
    is_our_server,
    put_server,
    remove_server,
)
from coldsnap.adapters.homes.settings import JsonFile, SettingsFiles


class ClaudeCodeConnector(JsonHooks):
    prefix = PREFIX
    hooks_file = "settings.json"
    max_bytes = 9900  # From 10,000 characters on, the model gets only the start.
    instruction_files = ("CLAUDE.md", "CLAUDE.local.md")
    knows_project = True
    advice = (
        "Claude Code deletes its logs after 30 days, unless you raise `cleanupPeriodDays` in its "
        "settings.json. Older history cannot be learned from after that."
    )

    def install(self, files: SettingsFiles, home: Path, commands: Commands) -> None:
        super().install(files, home, commands)
        file = JsonFile(files, _state_file(home))
        # `claude mcp add` puts it there, where it would hide ours and give the memory again.
        for project in list(projects if isinstance(projects := file.get("projects"), dict) else ()):
            if is_our_server(file.get("projects", project, "mcpServers", SERVER)):
                file.remove("projects", project, "mcpServers", SERVER)
        put_server(file, commands.mcp, type="stdio")

    def remove(self, files: SettingsFiles, home: Path) -> None:
        super().remove(files, home)
        remove_server(JsonFile(files, _state_file(home)))

    def obstacle(self, files: SettingsFiles, home: Path) -> tuple[str, str] | None:
        if self.hooks_in(files, home).get("disableAllHooks"):
            return "Its hooks are switched off.", "Remove `disableAllHooks` from its settings.json."
        return None

    def event_of(self, payload: Mapping[str, Any]) -> HookEvent | None:
        """The `cwd` follows a shell's `cd`. The Session moves only with `/cd`, as its log shows."""
        if (event := super().event_of(payload)) is None:
            return None
        first = os.environ.get("CLAUDE_PROJECT_DIR") or event.directory
        log = payload.get("transcript_path") or ""
        places = [first, event.directory, *map(str, Path(event.directory).parents)]
        project = next((each for each in places if lies_in_project_of(log, each)), first)
        return event._replace(directory=project)


def _state_file(home: Path) -> Path:
    """It lies beside the usual home, and inside one that `CLAUDE_CONFIG_DIR` names."""
    inside = home / ".claude.json"
    named = Path(os.environ.get("CLAUDE_CONFIG_DIR", "")).expanduser() == home
    is_usual = home == Path.home() / ".claude" and not named
    beside = home.with_name(".claude.json")
    return beside if is_usual and (beside.exists() or not inside.exists()) else inside


CONNECTOR = ClaudeCodeConnector()
