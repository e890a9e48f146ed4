"""The frame of an agent's connection: what goes into its settings, and what its hooks say."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

from coldsnap.adapters.homes.settings import JsonFile, SettingsFiles
from coldsnap.system.processes import arguments_of, command_line

HOOK_MODULE = "coldsnap.hook"
SERVER = "coldsnap"
# The hook gives up by itself sooner, so that it can say why.
TIMEOUT = 10

Moment = Literal["start", "resume", "compact", "prompt", "subagent", "end"]
"""After `start`, `compact` and `subagent`, the model holds no memory yet."""


class Commands(NamedTuple):
    """What an agent is to start. There is no `mcp` without that extra."""

    hook: Sequence[str]
    mcp: Sequence[str] | None


class HookEvent(NamedTuple):
    """`session_id` is coldsnap's, and for a subagent that of its parent."""

    moment: Moment
    session_id: str
    directory: str
    """The one whose memory the agent needs."""
    prompt: str = ""


class Connector(ABC):
    """One agent's side of `connect`. Its package has one, as `connector.CONNECTOR`."""

    max_bytes: ClassVar[int | None] = None
    """The most memory that a hook can pass on whole."""
    instruction_files: ClassVar[tuple[str, ...]] = ()
    """A project's files that the agent reads, where `--into` may have put the memory."""
    knows_project: ClassVar[bool] = False
    """An event's `directory` is the Session's own, and not wherever it has gone since."""
    advice: ClassVar[str] = ""
    """Said once it is connected."""

    @abstractmethod
    def install(self, files: SettingsFiles, home: Path, commands: Commands) -> None:
        """Add what is missing, and replace what an earlier release or installation left."""

    @abstractmethod
    def remove(self, files: SettingsFiles, home: Path) -> None: ...

    @abstractmethod
    def installed(self, files: SettingsFiles, home: Path) -> Sequence[str] | None:
        """The hook's command as the settings have it."""

    def obstacle(self, files: SettingsFiles, home: Path) -> tuple[str, str] | None:
        """Why the agent will not run the installed hooks, and what the person can do."""
        return None

    @abstractmethod
    def event_of(self, payload: Mapping[str, Any]) -> HookEvent | None:
        """From the JSON on the hook's stdin. None if there is nothing to do."""

    def in_context(self, payload: Mapping[str, Any]) -> str:
        """What the model still holds of earlier replies, where only the agent's log can tell."""
        return ""

    @abstractmethod
    def reply(self, payload: Mapping[str, Any], memory: str, notice: str) -> str:
        """The hook's stdout: `memory` for the model, and `notice` for the person."""


class JsonHooks(Connector):
    """The format of hooks that Claude Code began, and that other agents have taken over."""

    prefix: ClassVar[str]
    hooks_file: ClassVar[str]
    comments: ClassVar[bool] = False
    moments: ClassVar[Mapping[str, Moment]] = {
        "SessionStart": "start",
        "SubagentStart": "subagent",
        "UserPromptSubmit": "prompt",
        "SessionEnd": "end",
    }

    def handler_options(self, moment: Moment) -> dict[str, object]:
        return {"timeout": TIMEOUT}

    def install(self, files: SettingsFiles, home: Path, commands: Commands) -> None:
        file = self.hooks_in(files, home)
        line = command_line(commands.hook)
        for event, moment in self.moments.items():
            handler = {"type": "command", "command": line}
            wanted = handler | self.handler_options(moment)
            places = [place for place, _ in self.handlers(file, event)]
            for place in reversed(places[1:]):
                _remove_handler(file, event, *place)
            # In its place, because an agent may know the person's other hooks by their position.
            if places and not file.get("hooks", event, places[0][0], "matcher"):
                file.put("hooks", event, places[0][0], "hooks", places[0][1], value=wanted)
                continue
            if places:
                _remove_handler(file, event, *places[0])
            file.put("hooks", event, len(file.items("hooks", event)), value={"hooks": [wanted]})

    def remove(self, files: SettingsFiles, home: Path) -> None:
        file = self.hooks_in(files, home)
        for event in self.moments:
            for place, _ in reversed(list(self.handlers(file, event))):
                _remove_handler(file, event, *place)

    def installed(self, files: SettingsFiles, home: Path) -> Sequence[str] | None:
        file = self.hooks_in(files, home)
        handlers = (each for event in self.moments for _, each in self.handlers(file, event))
        commands = (arguments_of(each["command"]) for each in handlers)
        return next((each for each in commands if HOOK_MODULE in each), None)

    def hooks_in(self, files: SettingsFiles, home: Path) -> JsonFile:
        return JsonFile(files, home / self.hooks_file, comments=self.comments)

    def handlers(
        self, file: JsonFile, event: str
    ) -> Iterator[tuple[tuple[int, int], dict[str, Any]]]:
        """Ours, each with the index of its group and its own."""
        for group in range(len(file.items("hooks", event))):
            for index, handler in enumerate(file.items("hooks", event, group, "hooks")):
                line = file.get("hooks", event, group, "hooks", index, "command")
                if isinstance(line, str) and _gives_memory(arguments_of(line)):
                    yield (group, index), handler

    def event_of(self, payload: Mapping[str, Any]) -> HookEvent | None:
        moment = self.moments.get(payload["hook_event_name"])
        if moment is None or (moment == "prompt" and payload.get("agent_id")):
            return None
        if moment == "start" and payload.get("source") in ("resume", "compact"):
            moment = payload["source"]
        session_id = self.prefix + payload["session_id"]
        return HookEvent(moment, session_id, payload["cwd"], payload.get("prompt", ""))

    def reply(self, payload: Mapping[str, Any], memory: str, notice: str) -> str:
        reply: dict[str, object] = {"systemMessage": notice} if notice else {}
        if memory:
            event = payload["hook_event_name"]
            reply["hookSpecificOutput"] = {"hookEventName": event, "additionalContext": memory}
        return json.dumps(reply) if reply else ""


def _remove_handler(file: JsonFile, event: str, group: int, index: int) -> None:
    if len(file.items("hooks", event, group, "hooks")) == 1:
        file.remove("hooks", event, group)
    else:
        file.remove("hooks", event, group, "hooks", index)


def _gives_memory(arguments: Sequence[str]) -> bool:
    """Our hook, or a plain `coldsnap memory`. A person's own script around either is theirs."""
    if {"&&", "||", "|", ";", ">", "--into"}.intersection(arguments):
        return False
    if HOOK_MODULE in arguments:
        return True
    rest = _after_coldsnap(arguments)
    return rest[:1] == ["memory"] and all(each.startswith("--") for each in rest[1::2])


def put_server(file: JsonFile, command: Sequence[str] | None, **fields: object) -> None:
    """Under `mcpServers`, unless a person's own has that name. With no command, ours goes."""
    present = file.get("mcpServers", SERVER)
    if not command:
        remove_server(file)
    elif present is None or is_our_server(present):
        server = fields | {"command": command[0], "args": list(command[1:])}
        file.put("mcpServers", SERVER, value=(present or {}) | server)


def remove_server(file: JsonFile) -> None:
    if is_our_server(file.get("mcpServers", SERVER)):
        file.remove("mcpServers", SERVER)


def is_our_server(server: object) -> bool:
    """Whether an MCP server's `command` and `args` start `coldsnap mcp`."""
    if not (isinstance(server, dict) and isinstance(server.get("args"), list)):
        return False
    return _after_coldsnap([*map(str, [server.get("command"), *server["args"]])])[:1] == ["mcp"]


def _after_coldsnap(arguments: Sequence[str]) -> list[str]:
    for index, each in enumerate(arguments):
        if os.path.basename(each).removesuffix(".exe") == "coldsnap":
            return list(arguments[index + 1 :])
    return []
