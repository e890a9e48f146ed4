"""Connecting OpenCode: one plugin file, which calls the hook and adds the MCP server.

The plugin is a copy, so that OpenCode still starts once coldsnap is uninstalled.
"""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from coldsnap.adapters.homes.connector import TIMEOUT, Commands, Connector, HookEvent
from coldsnap.adapters.homes.rows import row_of
from coldsnap.adapters.homes.settings import SettingsError, SettingsFiles
from coldsnap.adapters.opencode.home import PREFIX
from coldsnap.ports._internal.paths import absolute

_SETTINGS = re.compile(r"^const settings = (\{.*\})$", re.MULTILINE)
_MARK = "`coldsnap connect`"


class OpenCodeConnector(Connector):
    instruction_files = ("AGENTS.md",)
    knows_project = True
    advice = "Restart OpenCode if it is running. It ends its Sessions only when it quits."

    def install(self, files: SettingsFiles, home: Path, commands: Commands) -> None:
        if (present := files.read(_plugin())) and _MARK not in present:
            raise SettingsError(_plugin(), "is not coldsnap's plugin. Give it another name")
        settings = json.dumps({"hook": commands.hook, "mcp": commands.mcp, "timeout": TIMEOUT})
        source = Path(__file__).with_name("plugin.mjs").read_text("utf-8")
        files.write(_plugin(), _SETTINGS.sub(lambda _: f"const settings = {settings}", source))

    def remove(self, files: SettingsFiles, home: Path) -> None:
        if _MARK in files.read(_plugin()):
            files.made.add(str(_plugin()))
            files.write(_plugin(), "", empty=True)

    def installed(self, files: SettingsFiles, home: Path) -> Sequence[str] | None:
        found = _SETTINGS.search(files.read(_plugin()))
        return (row_of(found[1].encode()) or {}).get("hook") if found else None

    def event_of(self, payload: Mapping[str, Any]) -> HookEvent | None:
        session_id = PREFIX + payload["session_id"]
        return HookEvent(payload["moment"], session_id, payload["cwd"], payload.get("prompt", ""))

    def reply(self, payload: Mapping[str, Any], memory: str, notice: str) -> str:
        return json.dumps({"memory": memory, "notice": notice})


def _plugin() -> Path:
    """OpenCode's settings lie apart from its home."""
    settings = absolute(os.environ.get("XDG_CONFIG_HOME") or "~/.config")
    return Path(settings, "opencode", "plugins", "coldsnap.js")


CONNECTOR = OpenCodeConnector()
