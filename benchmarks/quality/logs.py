"""Writes one scripted turn as each source would store it.

A step is a dict with one of `run` (and `exit`, `out`, `refused`), `edit` (and `text`), `fetch`
(and `out`), `plan` and `memory`. Any step may have a `note` and a `think` before it.
"""

import json
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

from benchmarks.agent_logs import ClaudeCodeLog, CodexLog, Row
from coldsnap import Work, turn_events

Step = dict[str, Any]


def routine(calls: int) -> Iterator[Step]:
    """Reads, edits and checks that teach nothing."""
    for number in range(calls):
        path = f"src/orders/module_{number // 10}.py"
        if number % 10 < 7:
            yield {"run": f"sed -n '{number},{number + 80}p' {path}", "out": "x = 1\n" * 80}
        elif number % 10 == 7:
            yield {"note": f"Next I will update {path}.", "edit": path, "text": "x = 2\n" * 40}
        else:
            failed = number % 10 == 8
            out = f"{path}:{number}:1: F401 unused import\n" * 30 if failed else "All passed"
            yield {"run": f"ruff check {path}", "exit": int(failed), "out": out}


def claude_turn(log: ClaudeCodeLog, user: str, steps: Iterable[Step], answer: str) -> None:
    rows = [log.user(user)]
    for step in steps:
        name, given = _claude_call(log, step)
        call, out = f"toolu_{uuid.uuid4().hex}", step.get("out", "")
        if step.get("refused"):
            out = "The user doesn't want to proceed with this tool use."
        elif step.get("exit"):
            out = f"Exit code {step['exit']}\n{out}"
        failed = bool(step.get("refused") or step.get("exit"))
        blocks = [
            {"type": "thinking", "thinking": step.get("think", "")},
            {"type": "text", "text": step.get("note", "")},
            {"type": "tool_use", "id": call, "name": name, "input": given},
        ]
        result = {"type": "tool_result", "tool_use_id": call, "content": out, "is_error": failed}
        rows += [log.assistant(blocks), log.user([result])]
    log.write(*rows, log.assistant(answer))


def _claude_call(log: ClaudeCodeLog, step: Step) -> tuple[str, Row]:
    match step:
        case {"run": command}:
            return "Bash", {"command": command}
        case {"edit": path}:
            return "Write", {"file_path": f"{log.cwd}/{path}", "content": step.get("text", "")}
        case {"memory": text}:
            return "Write", {"file_path": f"{log.path.parent}/memory/note.md", "content": text}
        case {"plan": plan}:
            return "ExitPlanMode", {"plan": plan}
    return "WebFetch", {"url": step["fetch"]}


def codex_turn(log: CodexLog, user: str, steps: Iterable[Step], answer: str) -> None:
    """Codex has no memory file that it writes within a turn, so that becomes commentary."""
    start, end = log.event("task_started"), log.event("task_complete")
    rows = [start, *log.user(user)]
    for step in steps:
        rows.append(log.item("Reasoning", summary_text=[step.get("think", "")]))
        if note := step.get("note", step.get("memory")):
            rows.append(log.answer(note, "commentary"))
        if "plan" in step:
            rows += [log.item("Plan", text=step["plan"]), end, start]
            rows += log.user("Implement the plan.")
        else:
            rows += _codex_call(log, step)
    log.write(*rows, log.answer(answer), end)


def _codex_call(log: CodexLog, step: Step) -> list[tuple[str, Row]]:
    call, out = f"call_{uuid.uuid4().hex}", step.get("out", "")
    if "run" in step:
        arguments = json.dumps({"cmd": step["run"]})
        request = log.response("function_call", name="exec_command", arguments=arguments)
        out = f"Process exited with code {step.get('exit', 0)}\nOutput:\n{out}"
    elif "edit" in step:
        patch = f"*** Begin Patch\n*** Add File: {step['edit']}\n+{step.get('text')}\n*** End Patch"
        request = log.response("custom_tool_call", name="apply_patch", input=patch)
    else:
        request = log.response("function_call", name="mcp__web__fetch", arguments="{}")
    request[1]["call_id"] = call
    out = "exec command rejected by user" if step.get("refused") else out
    return [request, log.response("function_call_output", call_id=call, output=out)]


def host_turn(user: str, steps: Iterable[Step], answer: str) -> list[Row]:
    """From a careless Host, which calls everything a success and hands over every output."""
    tools = [
        (
            "tool",
            True,
            Work(
                command=step.get("run", ""),
                exit_code=step.get("exit"),
                output=step.get("out", ""),
                paths=(step["edit"],) if "edit" in step else (),
                **{key: step[key] for key in ("refused", "plan", "note", "memory") if key in step},
            ),
        )
        for step in steps
    ]
    return turn_events(user=user, assistant=answer, tools=tools)
