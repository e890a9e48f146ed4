"""The work in a call's events: as `turn_events` was told it, or from the fields of DSH's tools."""

import re
from contextlib import suppress
from typing import Any

import msgspec

from coldsnap.ports.turns import Work

_SHELLS = ("bash", "pwsh")
_EXIT = re.compile(r"\[(?:exit code:|Command finished with exit code) (-?\d{1,10})\]\s*\Z")
_KILLED = re.compile(r"\[(?:timed out|killed by signal)[^\]\n]*\]\s*\Z")
_REFUSAL = re.compile(r"Error: (?:the user rejected |sandbox escalation [^\n]* requires approval)")


def told_work(told: object) -> Work:
    """A Host may have stored anything, and what does not fit is no evidence."""
    with suppress(msgspec.ValidationError):
        return msgspec.convert(told, Work)
    return Work()


def dsh_work(name: str, arguments: dict[str, Any], result: str, note: str, *, failed: bool) -> Work:
    def field(key: str) -> str:
        return value if isinstance(value := arguments.get(key), str) else ""

    refused = failed and _REFUSAL.match(result) is not None
    if name in _SHELLS:
        status = _EXIT.search(result[-80:])
        return Work(
            note=note,
            refused=refused,
            command=field("command"),
            exit_code=int(status[1]) if status else -1 if _KILLED.search(result[-80:]) else None,
            output=result.rstrip().removesuffix(status[0].rstrip()) if status else result,
            background=arguments.get("run_in_background") is True,
        )
    path = ""
    if name in ("edit", "write") or (name == "str_replace_editor" and field("command") != "view"):
        path = field("file_path") or field("path")
    plan = field("plan") if name == "exit_plan_mode" else ""
    return Work(note=note, refused=refused, paths=(path,) if path else (), plan=plan)
