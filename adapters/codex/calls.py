"""What a call did. Codex tells of it twice, as the model saw it and as an item, or only once."""

import re
import shlex

from coldsnap.adapters.homes.rows import Row, members, row_of, string
from coldsnap.adapters.homes.turns import GatheredCall, packed

_SHELLS = ("exec_command", "shell", "shell_command", "local_shell", "container.exec")
_PATCHED = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+?)\r?$", re.MULTILINE)
_EXIT = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d{1,10})", re.MULTILINE)
_RUNNING = re.compile(r"^Process running with session ID (\d+)", re.MULTILINE)
_REFUSAL = re.compile(
    r"(?:exec command|patch) rejected|\w+ failed[^\n]*?\bRejected\(|[^\n]*rejected by user"
    r"|approval policy is "
)


def parsed(text: str) -> Row:
    return row_of(packed(text)) or {}


def note_request(call: GatheredCall, payload: Row) -> None:
    if call.name in _SHELLS:
        given = members(payload.get("action")) or parsed(string(payload.get("arguments")))
        _note_command(call, given.get("cmd", given.get("command")))
    elif call.name == "apply_patch":
        patch = payload.get("input") or parsed(string(payload.get("arguments"))).get("input")
        call.describe(paths=tuple(_PATCHED.findall(string(patch))))


def note_item(call: GatheredCall, item: Row) -> None:
    if item.get("status") == "declined":
        call.describe(refused=True)
    if item.get("type") == "FileChange":
        call.describe(paths=tuple(members(item.get("changes"))) or call.work.paths)
    elif item.get("type") == "CommandExecution":
        _note_command(call, item.get("command"))
        code = code if type(code := item.get("exit_code")) is int else None
        output = string(item.get("aggregated_output"))
        running = code is None and item.get("status") == "in_progress"
        call.describe(exit_code=code, background=running, output=output)


def note_output(call: GatheredCall, text: str) -> str | None:
    """Gives the number by which later calls ask for more, if the command is still running."""
    # Its item has told the outcome already, or it is another tool, which can print anything.
    if call.work.exit_code is not None or not (call.work.command or call.work.paths):
        return None
    code: object
    if text.startswith('{"output":'):
        whole = parsed(text)
        head, output = "", string(whole.get("output"))
        code = members(whole.get("metadata")).get("exit_code")
    else:
        head, _, output = text.partition("Output:")
        code = int(status[1]) if (status := _EXIT.search(head[:400])) else None
    if running := _RUNNING.search(head[:400]):
        call.describe(background=True)
        return running[1]
    call.describe(
        exit_code=code if type(code) is int else None,
        background=False,
        refused=call.work.refused or _REFUSAL.match(head[:4000]) is not None,
        output=output if code is not None else text,
    )
    return None


def _note_command(call: GatheredCall, command: object) -> None:
    match command:
        case str(script) | [_, "-c" | "-lc" | "-Command", str(script)]:
            call.describe(command=script)
        case ["apply_patch", str(patch)]:
            call.describe(paths=tuple(_PATCHED.findall(patch)))
        case list():
            call.describe(command=shlex.join(map(string, command)))
