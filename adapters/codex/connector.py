"""Connecting Codex: hooks in `hooks.json`, and the MCP server in `config.toml`."""

import json
import re
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from coldsnap.adapters.codex.rollouts import PREFIX
from coldsnap.adapters.homes.connector import (
    SERVER,
    TIMEOUT,
    Commands,
    HookEvent,
    JsonHooks,
    Moment,
    is_our_server,
)
from coldsnap.adapters.homes.settings import SettingsError, SettingsFiles

_CONFIG = "config.toml"
_END_TIMEOUT = 3  # Codex warns of a longer one.
_OUR_HEADING = re.compile(rf"""\s*\[\s*mcp_servers\s*\.\s*["']?{SERVER}["']?\s*[].]""")


class CodexConnector(JsonHooks):
    prefix = PREFIX
    hooks_file = "hooks.json"
    instruction_files = ("AGENTS.md", "AGENTS.override.md")

    def handler_options(self, moment: Moment) -> dict[str, object]:
        if moment == "end":
            return {"timeout": _END_TIMEOUT}
        # Without this, Codex cuts the text at about 10,000 characters.
        return {"timeout": TIMEOUT, "additionalContextLimit": 0}

    def install(self, files: SettingsFiles, home: Path, commands: Commands) -> None:
        super().install(files, home, commands)
        _set_server(files, home / _CONFIG, commands.mcp)

    def remove(self, files: SettingsFiles, home: Path) -> None:
        super().remove(files, home)
        _set_server(files, home / _CONFIG, None)

    def obstacle(self, files: SettingsFiles, home: Path) -> tuple[str, str] | None:
        config = _parse(home / _CONFIG, files.read(home / _CONFIG))
        if _table(config, "features").get("hooks") is False:
            return "Its hooks are switched off.", f"Remove `features.hooks` from its {_CONFIG}."
        file, states = self.hooks_in(files, home), _table(config, "hooks", "state")
        for event in self.moments:
            label = re.sub("(?<=.)(?=[A-Z])", "_", event).lower()
            for (group, index), handler in self.handlers(file, event):
                keys = [
                    f"{folder / self.hooks_file}:{label}:{group}:{index}"
                    for folder in (home.resolve(), home)
                ]
                state = _table(states, keys[0]) or _table(states, keys[1])
                trusted = state.get("trusted_hash") == _hash_of(label, handler)
                if not trusted or state.get("enabled") is False:
                    return (
                        "Its hooks are not trusted yet, so it gets no memory.",
                        "Start Codex, type /hooks, and trust and enable coldsnap's four hooks.",
                    )
        return None

    def event_of(self, payload: Mapping[str, Any]) -> HookEvent | None:
        event = super().event_of(payload)
        if event and event.moment == "subagent" and _is_fork(payload.get("transcript_path")):
            return None  # It has its parent's context, and with that the memory.
        return event


def _is_fork(rollout: str | None) -> bool:
    with suppress(OSError, ValueError, LookupError), open(rollout or "", "rb") as file:
        return bool(json.loads(file.readline())["payload"].get("forked_from_id"))
    return False


def _hash_of(event: str, handler: Mapping[str, Any]) -> str:
    """What Codex stores when a person trusts this hook."""
    identity = {"event_name": event, "hooks": [{"async": False, **handler}]}
    text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return f"sha256:{sha256(text.encode()).hexdigest()}"


def _parse(path: Path, text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise SettingsError(path, f"is not valid TOML: {error}") from None


def _table(data: Mapping[str, Any], *keys: str) -> Mapping[str, Any]:
    for key in keys:
        data = value if isinstance(value := data.get(key), dict) else {}
    return data


def _set_server(files: SettingsFiles, path: Path, command: Sequence[str] | None) -> None:
    """Never `required`: Codex would wait for it, and not start at all if it failed."""
    text = files.read(path)
    before = _parse(path, text)
    present = _table(before, "mcp_servers", SERVER)
    wanted = {"command": command[0], "args": list(command[1:])} if command else {}
    if present and not is_our_server(present):
        return
    if {key: present[key] for key in ("command", "args", "required") if key in present} == wanted:
        return
    # By lines, because tomlkit drops the comments that follow a table along with it.
    text = _without_our_table(text)
    if wanted:
        pairs = [f"{key} = {json.dumps(each, ensure_ascii=False)}" for key, each in wanted.items()]
        table = "\n".join([f"[mcp_servers.{SERVER}]", *pairs])
        if text and not text.endswith("\n"):
            text += f"\n\n{table}"
        else:
            text += "\n" * bool(text) + f"{table}\n"
    with suppress(ValueError):
        after = tomllib.loads(text)
        if _table(after, "mcp_servers", SERVER) == wanted and _others(after) == _others(before):
            files.write(path, text, empty=not text.strip())
            return
    raise SettingsError(path, "has its `mcp_servers` inline. Give each one a [mcp_servers.NAME]")


def _others(config: Mapping[str, Any]) -> object:
    return {**config, "mcp_servers": {**_table(config, "mcp_servers"), SERVER: None}}


def _without_our_table(text: str) -> str:
    kept: list[str] = []
    ours = False
    for line in text.split("\n"):
        if line.lstrip().startswith("["):
            ours = bool(_OUR_HEADING.match(line))
            if ours and kept and not kept[-1].strip():
                kept.pop()
        if not ours or line.lstrip()[:1] in ("", "#"):
            kept.append(line)
    return "\n".join(kept)


CONNECTOR = CodexConnector()
