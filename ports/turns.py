"""The events of one turn, for a Host that does not know DSH's vocabulary."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import msgspec

from coldsnap.ports._internal.dates import to_time
from coldsnap.ports._internal.values import WireValue

ToolStatus = Literal["succeeded", "failed"]
LearnFrom = Literal["words", "work"]


class ToolUse(WireValue):
    """One answered tool call, without its arguments or its result."""

    name: str
    status: ToolStatus


@dataclass(frozen=True, slots=True)
class Excerpt:
    """The human's words in a message that holds more, such as an editor's context.

    Only `text` is evidence. The message is known by its `whole`, so it stays reviewed when the
    rules for cutting change. With an empty `whole`, it never makes a turn new.
    """

    text: str
    whole: str


class Work(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel", gc=False):
    """What one call did. It is evidence only with `learn_from="work"`, redacted and cut short.

    Args:
        command: The shell command that it ran.
        exit_code: Any but 0 makes the call a failed one.
        output: What the command printed. Shown only if it failed, and fetched or printed nothing.
        background: The command was left running, so its outcome is not known.
        paths: The files that it edited.
        refused: A person, or a rule of theirs, did not allow it.
        plan: The plan that a person approved with it.
        note: What the agent said just before it. Never its reasoning.
        memory: What it wrote into the agent's own memory file.
    """

    command: str = ""
    exit_code: int | None = None
    output: str = ""
    background: bool = False
    paths: tuple[str, ...] = ()
    refused: bool = False
    plan: str = ""
    note: str = ""
    memory: str = ""


Tool = (
    str | tuple[str, str | bool] | tuple[str, str | bool, Work] | Mapping[str, str | bool] | ToolUse
)

_STATUSES = ("succeeded", "failed")


def turn_events(
    *,
    user: str | Iterable[str | Excerpt] | None = None,
    assistant: str | None = None,
    tools: Iterable[Tool] | Mapping[str, str | bool] | None = (),
    answers: Iterable[tuple[str, str | Excerpt]] = (),
    summary: str | None = None,
    plan: str | None = None,
    time: datetime | float | None = None,
    cwd: str | Iterable[str] = (),
    repository: str | None = None,
    id: str | None = None,
    also_in: str | Iterable[str] = (),
) -> list[dict[str, Any]]:
    """The event dicts of one whole turn, without `seq`. Turns can be concatenated.

    `user` is the human's message, or several, and `assistant` the final answer. Each of `tools`
    is a name, a `(name, status)` pair, a `{"name": ..., "status": ...}` dict or a `ToolUse`;
    a mapping of name to status does too. A status is "succeeded" (the default) or True, or
    "failed" or False. A `(name, status, Work(...))` triple also tells what the call did, and
    `plan` is one that the human approved with this turn's message.

    `answers` are pairs of an agent's question and the human's answer. `summary` is a model's digest
    of the conversation so far, which is never taken for the human's words. `time` is when the turn
    took place, as a datetime or in epoch milliseconds.

    `cwd` is where it took place, or each such directory, if not only in the Session's. `repository`
    is the URL of the Git remote of the Session's directory. `id` is the same in every copy of this
    turn, and in no other turn of any Session. `also_in` names Sessions that hold it too.

    Raises TypeError or ValueError for anything else.
    """
    texts = {"assistant": assistant, "summary": summary, "repository": repository, "id": id}
    for argument, given in (texts | {"plan": plan}).items():
        if not isinstance(given, str | None):
            raise TypeError(f"{argument} must be a string or None, not {type(given).__name__}")
    if not isinstance(time, datetime | int | float | None) or isinstance(time, bool):
        raise TypeError(f"time must be a datetime or milliseconds, not {type(time).__name__}")
    about = {
        "cwds": _strings("cwd", cwd),
        "repository": repository,
        "id": id,
        "plan": plan,
        "alsoIn": _strings("also_in", also_in),
    }
    start = {key: value for key, value in about.items() if value}
    events: list[dict[str, Any]] = [{"type": "turn/start", "data": start}]
    if summary is not None:
        events.append(_user_message("compact-checkpoint", summary))
    events += (_user_message("user", text) for text in _user_texts(user))
    events += map(_reply, answers)
    for number, (tool, work) in enumerate(map(_without_work, _each_tool(tools)), 1):
        name, succeeded = _name_and_outcome(tool)
        call_id = f"call-{number}"
        result = {"role": "tool", "toolCallId": call_id, "content": [], "isError": not succeeded}
        events.append({"type": "tool/call", "data": {"callId": call_id, "name": name}})
        events.append(_on_surface("tool/result", {"message": result} | work))
    if assistant is not None:
        message = {"role": "assistant", "content": _blocks(assistant)}
        events.append(_on_surface("assistant/message", {"message": message}))
    events.append({"type": "turn/end", "data": {"reason": {"kind": "completed"}}})
    if time is None:
        return events
    moment = to_time(time) if isinstance(time, datetime) else time
    return [event | {"time": moment} for event in events]


def _user_message(kind: str, said: str | Excerpt) -> dict[str, Any]:
    text, whole = (said, said) if isinstance(said, str) else (said.text, said.whole)
    data = {"role": "user", "source": {"kind": kind}, "content": _blocks(text)}
    return _on_surface("user/message", data if whole == text else data | {"whole": whole})


def _reply(pair: object) -> dict[str, Any]:
    match pair:
        case (str(question), str() | Excerpt() as said):
            answer = said if isinstance(said, str) else said.text
            text = json.dumps({"answers": [{"question": question, "custom": answer}]})
            whole = text if isinstance(said, str) else said.whole
            return _user_message("user-question-reply", Excerpt(text, whole))
    raise TypeError("each answer must be a pair of strings: the question, and the answer")


def _on_surface(kind: str, data: dict[str, Any]) -> dict[str, Any]:
    return {"type": kind, "data": data, "surfaceOp": "append"}


def _blocks(text: str) -> list[dict[str, str]]:
    return [{"type": "text", "text": text}]


def _in_order(argument: str, values: object) -> list[object]:
    # A set would give another order in each process.
    unordered = isinstance(values, set | frozenset)
    if unordered or isinstance(values, bytes | Mapping) or not isinstance(values, Iterable):
        raise TypeError(f"{argument} must be a string or a list, not {type(values).__name__}")
    return list(values)


def _strings(argument: str, given: object) -> list[object]:
    values: list[object] = [given] if isinstance(given, str) else _in_order(argument, given)
    if not all(isinstance(each, str) for each in values):
        raise TypeError(f"{argument} must be a string or a list of strings")
    return values


def _user_texts(user: object) -> list[str | Excerpt]:
    if user is None:
        return []
    texts = []
    for text in [user] if isinstance(user, str) else _in_order("user", user):
        if not isinstance(text, str | Excerpt):
            raise TypeError(f"each user message must be a string, not {type(text).__name__}")
        texts.append(text)
    return texts


def _each_tool(tools: object) -> list[object]:
    if tools is None:
        return []
    match tools:
        case str() | ToolUse() | (str(), bool() | "succeeded" | "failed"):
            return [tools]
        case (str(), _, Work()):
            return [tools]
        case {"name": str(name), **rest} if rest.keys() <= {"status"} and name not in _STATUSES:
            return [tools]
        case Mapping():
            return list(tools.items())
    return _in_order("tools", tools)


def _without_work(tool: object) -> tuple[object, dict[str, Any]]:
    match tool:
        case [name, status, Work() as work]:
            told = msgspec.to_builtins(work)
            try:
                msgspec.convert(told, Work)
            except msgspec.ValidationError as error:
                raise TypeError(f"the work of tool {name!r} is not valid: {error}") from None
            lists = {"paths": list(work.paths)} if work.paths else {}
            return (name, status), {"work": told | lists} if told else {}
    return tool, {}


def _name_and_outcome(tool: object) -> tuple[str, bool]:
    name: object
    status: object
    match tool:
        case str():
            name, status = tool, True
        case ToolUse(name=name, status=status) | [name, status]:
            pass
        case {"name": name, **rest} if rest.keys() <= {"status"}:
            status = rest.get("status", True)
        case _:
            raise TypeError(
                "each tool must be a name, a (name, status) pair, or a dict of "
                f"'name' and 'status' alone; this {type(tool).__name__} is not"
            )
    if not isinstance(name, str):
        raise TypeError(f"a tool's name must be a string, not {type(name).__name__}")
    if not name.strip():
        raise ValueError("a tool's name must not be blank")
    if isinstance(status, bool):
        return name, status
    if status not in _STATUSES:
        raise ValueError(
            f"the status of tool {name!r} must be 'succeeded', 'failed' or a bool, not {status!r}"
        )
    return name, status == "succeeded"
